"""A kept `jitonce.jit(f)` on a list of 100 arrays."""

from _calls import with_leaves

KIND = "dispatch"
EXTRA_VARIANTS = ("jax_jit", "tree_partial", "filter_jit")

workload, jax_jit, tree_partial, filter_jit = with_leaves(100)

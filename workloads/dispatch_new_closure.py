"""`jitonce.jit` of a new closure over an array, on every call."""

import jax

import jitonce

from _calls import add, apply, calling
from _inputs import Step, normal

KIND = "dispatch"
EXTRA_VARIANTS = ("jax_jit", "tree_partial")


def workload(size: str) -> Step:
    x, y = normal(0, 4), normal(1, 4)
    return lambda i: jitonce.jit(lambda x: x + y)(x)


def jax_jit(size: str) -> Step:
    return calling(jax.jit(add), normal(0, 4), normal(1, 4))


def tree_partial(size: str) -> Step:
    x, y = normal(0, 4), normal(1, 4)
    return lambda i: apply(jax.tree_util.Partial(add, y), x)

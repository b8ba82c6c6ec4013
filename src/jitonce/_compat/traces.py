"""Prunes JAX's cache of traces, which has no limit."""

import collections

from jax._src import pjit
from jax._src.interpreters import partial_eval

_cache = getattr(partial_eval, "trace_to_jaxpr", None)
CAN_FORGET = hasattr(_cache, "cache_keys") and hasattr(_cache, "evict_weakref")
# Up to 0.10: by function and by types, the mutable state that each trace has seen.
_states = getattr(pjit, "_seen_qdds", {})


def forget_functions_over(most: int) -> None:
    """Drops the traces of each function that has more than `most`."""
    if _cache is None or not CAN_FORGET:
        return
    functions = [key[0]() for key in _cache.cache_keys()]
    counts = collections.Counter(map(id, functions))
    for function in functions:
        if function is not None and counts.pop(id(function), 0) > most:
            _cache.evict_weakref(function)
    for by_types in [table for table in list(_states.values()) if len(table) > most]:
        for types in [types for types, seen in by_types.copy().items() if seen == [[]]]:
            by_types.pop(types, None)

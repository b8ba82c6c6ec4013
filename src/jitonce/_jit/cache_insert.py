"""Puts a trace into the cache, and makes the fast path to it."""

from jitonce._capture.functions import ClosureCell
from jitonce._capture.guard import compile_guard
from jitonce._capture.node import Node
from jitonce._jit import cache
from jitonce._jit.cache import CacheEntry, CodeCache, FastPath
from jitonce._jit.call import PARAMETERS
from jitonce._jit.identity import weakly_held
from jitonce._jit.specialisation import Specialisation
from jitonce._jit.state import CallState
from jitonce._programs.tokens import identity

MAX_EAGER_GUARD = 500  # nodes. A larger guard is compiled only once it is needed.


def add(
    specialisation: Specialisation, state: CallState, code_cache: CodeCache, is_kept: bool
) -> FastPath | None:
    """Caches a specialisation, and returns a fast path to it if one is worth compiling now.

    If `is_kept` is true it serves this very function, and otherwise all of equal value.
    """
    key, graph = state.key(is_kept), state.graph
    changing = [
        i
        for i in specialisation.reach
        if graph.nodes[i].mutable or type(graph.nodes[i]) is ClosureCell
    ]
    held_objects = {index: identity(graph.originals[index]) for index in changing}
    entry = cache.entries.get(key)
    if entry is None or any(entry.held_objects.get(i, t) != t for i, t in held_objects.items()):
        entry = CacheEntry(key, state.read_options, graph.patches)
        entry.discard_with(weakly_held(key.identity_keys or ()))
    if specialisation.program.is_retired:
        return None
    if not held_objects.keys() <= entry.held_objects.keys():
        entry.held_objects = entry.held_objects | held_objects
        entry.drop_fast_paths()
    entry.add(state.signature, specialisation)
    parts: list[Specialisation | Node] = [*entry.specialisations.values(), *graph.nodes]
    entry.size = sum(512 + part.nbytes for part in parts)
    cache.entries.put(key, entry)
    code_cache.entries.add(entry)
    # An impure function may never be called again. But a call that is read with options of its
    # own can be found only by a guard.
    is_worth_a_guard = len(graph.nodes) <= MAX_EAGER_GUARD and not is_kept
    if is_worth_a_guard or state.has_own_options:
        return fast_path_to(entry, state, code_cache)
    return None


def fast_path_to(entry: CacheEntry, state: CallState, code_cache: CodeCache) -> FastPath:
    """Finds or compiles the fast path from this call to its entry, and adds it to `code_cache`."""
    graph = state.graph
    own_keys = {} if entry.key.identity_keys is None else state.identity_keys
    identity_keys = own_keys | entry.held_objects
    fast_path = entry.fast_path_for(
        state.call[:3],
        lambda: compile_guard(graph, PARAMETERS, graph.captured + graph.passed, identity_keys),
    )
    code_cache.fast_paths = cache.with_fast_path(code_cache.fast_paths, fast_path)
    return fast_path

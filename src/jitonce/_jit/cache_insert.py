"""Puts a trace into the cache, and makes the shortcut to it."""

from typing import Any

from jitonce._capture.functions import ClosureCell
from jitonce._capture.guard import compile_guard
from jitonce._jit import cache
from jitonce._jit.cache import CacheEntry, CodeCache, FastPath
from jitonce._jit.call import PARAMETERS
from jitonce._jit.identity import weakly_held
from jitonce._jit.specialisation import Specialisation
from jitonce._jit.state import State
from jitonce._programs.tokens import identity

MAX_EAGER_GUARD = 500  # nodes. A larger guard is compiled only once it is needed.


def add(variant: Specialisation, state: State, site: CodeCache, is_kept: bool) -> FastPath | None:
    """If it `is_kept`, the variant serves this very function, and else all of equal value."""
    key, graph = state.key(is_kept), state.graph
    changing = [
        i for i in variant.reach if graph.nodes[i].mutable or type(graph.nodes[i]) is ClosureCell
    ]
    targets = {index: identity(graph.originals[index]) for index in changing}
    entry = cache.entries.get(key)
    if entry is None or any(entry.targets.get(i, t) != t for i, t in targets.items()):
        entry = CacheEntry(key, state.reading)
        entry.die_with(weakly_held(key.anchors or ()))
    if variant.program.is_retired:
        return None
    if not targets.keys() <= entry.targets.keys():
        entry.targets = entry.targets | targets
        entry.disarm()
    entry.add(state.signature, variant)
    parts: list[Any] = [*entry.variants.values(), *graph.nodes]
    entry.size = sum(512 + part.nbytes for part in parts)
    cache.entries.put(key, entry)
    site.entries.add(entry)
    # A function in doubt may never come again. Only a guard finds one that is read in its own way.
    is_worth_a_guard = len(graph.nodes) <= MAX_EAGER_GUARD and not is_kept
    return shortcut_to(entry, state, site) if is_worth_a_guard or state.is_special else None


def shortcut_to(entry: CacheEntry, state: State, site: CodeCache) -> FastPath:
    graph = state.graph
    anchors = ({} if entry.key.anchors is None else state.anchors) | entry.targets
    shortcut = entry.shortcut_for(
        state.call[:3],
        lambda: compile_guard(graph, PARAMETERS, graph.captured + graph.passed, anchors),
    )
    site.shortcuts = cache.with_shortcut(site.shortcuts, shortcut)
    return shortcut

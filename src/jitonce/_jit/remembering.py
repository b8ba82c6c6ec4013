"""Puts a trace into the cache, and makes the shortcut to it."""

from typing import Any

from jitonce._capture.functions import Cell
from jitonce._capture.glimpse import Glimpse
from jitonce._capture.graph import Graph
from jitonce._capture.guard import compile_guard
from jitonce._jit import cache
from jitonce._jit.anchors import weakly_held
from jitonce._jit.cache import Entry, Shortcut, Site
from jitonce._jit.call import PARAMETERS
from jitonce._jit.state import State, are_same
from jitonce._jit.variant import Variant
from jitonce._programs.tokens import identity

MAX_EAGER_GUARD = 500  # nodes. A larger guard is compiled only once it is needed.
MAX_FUTILE_GLIMPSES = 3
MAX_SITE_BYTES = 2**16  # that a site may keep alive. Only entries are counted in a table.


def entry_for(state: State, found: Entry | None, is_kept: bool) -> Entry:
    """The entry for the call as it is now. `found` was the one for it before tracing."""
    key = state.key(is_kept)
    if found is not None and found.key == key:
        return found
    if found is not None and is_kept and found.key.anchors is not None:
        entry = found  # `jax.jit` would keep the function's other traces too
        cache.entries.take(entry.key)
        entry.disarm()
        entry.targets = {}
    else:
        entry = cache.entries.get(key) or Entry()
    entry.key = key
    entry.die_with(weakly_held(key.anchors or ()))
    return entry


def add(
    entry: Entry, variant: Variant, state: State, site: Site, held: set[int]
) -> Shortcut | None:
    """`held` are the nodes whose objects the variant's callbacks, rules or results hold."""
    graph = state.graph
    if entry.is_retired or variant.program.is_retired:
        return None
    if entry.layout != state.layout:
        entry.forget()
    entry.layout = state.layout
    changing = [i for i in held if graph.nodes[i].mutable or type(graph.nodes[i]) is Cell]
    targets = entry.targets | {index: identity(graph.originals[index]) for index in changing}
    glimpse = _glimpse_for(graph, site)
    if targets != entry.targets or glimpse is not entry.glimpse:
        entry.targets, entry.glimpse = targets, glimpse
        entry.disarm()
    entry.add(state.signature, variant)
    parts: list[Any] = [*entry.variants.values(), *graph.nodes, *filter(None, [glimpse])]
    entry.size = sum(512 + part.nbytes for part in parts)
    cache.entries.put(entry.key, entry)
    site.entries.add(entry)
    is_worth_a_guard = len(graph.nodes) <= MAX_EAGER_GUARD and not site.history.is_rebuilt
    return shortcut_to(entry, state, site) if is_worth_a_guard else None


def _glimpse_for(graph: Graph, site: Site) -> Glimpse | None:
    roots = [item for node in graph.nodes for item in node.hidden if item is not None]
    if not roots or site.futile_glimpses >= MAX_FUTILE_GLIMPSES:
        return None
    if site.glimpse and are_same(site.glimpse.roots, roots) and site.glimpse.is_unchanged():
        return site.glimpse
    glimpse = Glimpse(roots, graph.names) or None
    site.glimpse = glimpse if glimpse and glimpse.nbytes <= MAX_SITE_BYTES else None
    return glimpse


def shortcut_to(entry: Entry, state: State, site: Site) -> Shortcut:
    graph = state.graph
    anchors = ({} if entry.key.anchors is None else state.anchors) | entry.targets
    also = None if entry.glimpse is None else entry.glimpse.is_unchanged
    shortcut = entry.shortcut_for(
        state.call[:3],
        lambda: compile_guard(graph, PARAMETERS, graph.captured + graph.passed, anchors, also),
    )
    site.shortcuts = cache.with_shortcut(site.shortcuts, shortcut)
    return shortcut

"""The way of a call that no guard has recognised: read it, and trace it if need be."""

from collections.abc import Sequence
from typing import Any

from jitonce._capture.functions import Function
from jitonce._capture.graph import Graph
from jitonce._capture.node import Doubt, Risk
from jitonce._compat import core
from jitonce._jit import cache, checking, reasons, remembering, scope, tracing
from jitonce._jit.cache import Entry, Shortcut, Site
from jitonce._jit.call import Call, bound_leaves
from jitonce._jit.compilable import Compilable
from jitonce._jit.reasons import Why
from jitonce._jit.state import State, are_same
from jitonce._jit.variant import Variant, is_host
from jitonce._programs.program import Miss


def is_worth_retrying(error: Exception) -> bool:
    """Whether the slow path has an answer to what a shortcut raised."""
    return type(error) is Miss or core.is_device_clash(error) or core.is_nan_found(error)


class Resolution:
    """One call on the slow path. `shortcut` is then the way for the next one, if there is any."""

    def __init__(self, call: Call, site: Site) -> None:
        self.call, self.site = call, site
        self.state = State(call, site)
        self.shortcut: Shortcut | None = None

    def run(self) -> Any:
        state = self.state
        if checking.IS_ON:
            checking.check_guards(state, self.site.shortcuts)
        entry = self._lookup()
        if entry is None:
            return self._trace(None, None)
        if entry.glimpse is not None and not entry.glimpse.is_unchanged():
            return self._trace(entry, Why.UNREAD_CHANGED)
        if not all(token.matches(state.graph.originals[i]) for i, token in entry.targets.items()):
            entry.forget()
            entry.targets = {}
            return self._trace(entry, Why.TARGET)
        variant = entry.variants.get(state.signature)
        if variant is None or not variant.accepts(state.leaves):
            return self._trace(entry, Why.CLEARED if variant is None else Why.PINNED)
        if checking.IS_ON:
            checking.check_variant(state, variant)
        try:
            outputs = variant.program.run(*variant.inputs(state.leaves))
        except (Miss, ValueError) as error:
            if not is_worth_retrying(error):
                raise
        else:
            entry.calls += 1
            self.shortcut = remembering.shortcut_to(entry, state, self.site)
            return variant.result(outputs, state.graph)
        return self._trace(entry, Why.CLEARED)

    def _lookup(self) -> Entry | None:
        state = self.state
        shared = None if state.graph.doubts else cache.entries.get(state.key(is_kept=False))
        if shared is not None and state.signature in shared.variants:
            return shared
        return cache.entries.get(state.key(is_kept=True)) or shared

    def _trace(self, entry: Entry | None, why: Why | None) -> Any:
        site = self.site
        is_hidden_change = why is Why.UNREAD_CHANGED or (
            self.state.graph.doubts and site.glimpse and not site.glimpse.is_unchanged()
        )
        if is_hidden_change:
            site.glimpse = None
            scope.renew()
        trace = self._traced()
        cache.count_miss()
        before = self.state
        earlier = None if entry is None else entry.variants.get(before.signature)
        changed = [] if earlier is None else earlier.changed_pins(before.leaves)
        after = self._as_left_by(trace)
        state = self.state = after or before
        compilable = Compilable(self.call, state.graph, trace)
        doubt = before.doubt or state.doubt or compilable.doubt
        if after is not before:
            doubt = doubt or Doubt(Risk.EFFECT, "an object that it changes")

        known = set(map(id, state.leaves))
        arrays = *compilable.constants, *compilable.embedded
        strangers = [c for c in arrays if not is_host(c) and id(c) not in known]
        swapped = _swapped(entry, earlier, changed, strangers)
        is_wary = strangers or state.graph.risks(Risk.UNREAD, Risk.STATE)
        variant = Variant(compilable, state.graph, swapped if is_wary else None)
        compiles = variant.program.is_new
        with tracing.naming_inputs(state.graph, len(compilable.constants)):
            outputs = variant.run_traced(state.leaves)

        if entry is not None and why is Why.UNREAD_CHANGED:
            is_futile = earlier is not None and variant.computes_as(earlier)
            site.futile_glimpses = site.futile_glimpses + 1 if is_futile else 0
            entry.forget()
        if why is Why.PINNED and earlier is not None and earlier.wary_of.issuperset(changed):
            why = Why.WARY
        event = reasons.Event(why, changed, doubt, variant.key, compiles, trace.jaxpr)
        futile = reasons.record(site, before, event)
        if futile in compilable.called_back and _may_be_written(before.graph, futile):
            node = before.graph.nodes[futile]
            edge = id(before.graph.originals[node.parent]), node.label
            site.reading = site.reading._replace(unread={*site.reading.unread, edge})
        elif after is not None and not any(isinstance(c, core.Tracer) for c in strangers):
            entry = remembering.entry_for(state, entry, is_kept=doubt is not None)
            entry.swapped = swapped
            self.shortcut = remembering.add(entry, variant, state, site, compilable.held)
        return variant.result(outputs, before.graph)

    def _traced(self) -> tracing.Trace:
        try:
            return tracing.trace(self.call, self.state.graph, self.state.passed)
        except Exception:
            if not bound_leaves(self.state.graph):
                raise
        # `jax.jit` would have met the numbers in a Partial as they are.
        site, reading = self.site, self.site.reading
        site.reading = reading._replace(binds_numbers=False)
        self.state = State(self.call, site)
        try:
            return tracing.trace(self.call, self.state.graph, self.state.passed)
        except Exception:
            site.reading = reading
            raise

    def _as_left_by(self, trace: tracing.Trace) -> State | None:
        """The call after tracing, which the next call will meet. None if the trace won't fit it."""
        before, site = self.state, self.site
        graph = before.graph
        if graph.doubts and not graph.risks(Risk.EFFECT) and site.unchanged == graph.key:
            return before  # if that is wrong this time, a kept function is traced once more
        after = State(self.call, site)
        if after.graph.key == graph.key and are_same(before.leaves, after.leaves):
            site.unchanged = graph.key
            return before
        own = [state.graph.at(state.graph.returnable) for state in (before, after)]
        fits = all(p < len(own[1]) and own[0][p] is own[1][p] for p in trace.packing.own)
        return after if fits and are_same(before.passed, after.passed) else None


def _may_be_written(graph: Graph, index: int) -> bool:
    """Whether a host callback that reaches this node may be what keeps changing it."""
    writers = (node.assigns for node in graph.nodes if type(node) is Function)
    return graph.nodes[index].mutable or any(writers)


def _swapped(
    entry: Entry | None, earlier: Variant | None, changed: Sequence[int], strangers: Sequence[Any]
) -> set[int]:
    """The captured positions whose arrays are known to reach the program as inputs alone.

    An array may also reach it by a way that was not read, or as a `stranger`: a constant that was
    computed from it. A second trace shows that it does not, if another array has taken its place
    and no new stranger has come.
    """
    held = set(map(id, [*earlier.held, *earlier.embedded])) if earlier is not None else set()
    if entry is None or not held.issuperset(map(id, strangers)):
        return set()
    return entry.swapped.union(changed)

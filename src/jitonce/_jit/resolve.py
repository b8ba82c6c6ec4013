"""The way of a call that no guard has recognised: read it, and trace it if need be."""

import os
from collections.abc import Hashable, Sequence
from typing import Any

from jitonce._capture.glimpse import Glimpse
from jitonce._capture.graph import Graph
from jitonce._capture.guard import compile_guard
from jitonce._capture.node import Doubt, Risk
from jitonce._compat import core
from jitonce._errors import CaptureError
from jitonce._jit import cache, reasons, scope, tracing
from jitonce._jit.anchors import anchors_of, weakly_held
from jitonce._jit.cache import Entry, Shortcut, Site
from jitonce._jit.call import PARAMETERS, Call, bound_leaves, read_call
from jitonce._jit.compilable import Compilable
from jitonce._jit.variant import Variant
from jitonce._programs.program import Miss
from jitonce._programs.tokens import array_token

MAX_EAGER_GUARD = 500  # nodes. A larger guard is compiled only once it is needed.
MAX_FUTILE_GLIMPSES = 3

IS_CHECKING = os.environ.get("JITONCE_CHECK", "0") not in ("", "0")


class Resolution:
    """One call on the slow path. `shortcut` is then the way for the next one, if there is any."""

    def __init__(self, call: Call, site: Site) -> None:
        self.call, self.site = call, site
        self.shortcut: Shortcut | None = None
        self._read()

    def _read(self) -> None:
        self.graph = graph = read_call(self.call, self.site.reading, self.site.too_large)
        self.passed = graph.passed_leaves()
        self.leaves = (*graph.at(graph.captured), *self.passed)
        self.anchors: dict[int, Any] | None = None

    def _key(self, is_kept: bool) -> Hashable:
        if not is_kept:
            return self.graph.key, self.call.options.key
        if self.anchors is None:
            self.anchors = anchors_of(self.graph)
        return self.graph.key, self.call.options.key, *self.anchors.values()

    def _lookup(self) -> Entry | None:
        shared = None if self.graph.doubts else cache.entries.get(self._key(False))
        return shared or cache.entries.get(self._key(True))

    def run(self) -> Any:
        entry, why = self._lookup(), None
        if IS_CHECKING:
            self._check_guards(entry)
        if entry is not None and entry.glimpse is not None and not entry.glimpse.is_unchanged():
            return self._trace(entry, reasons.Why.UNREAD_CHANGED)
        if entry is not None:
            variant = entry.variants.get(cache.signature_of(self.leaves))
            if variant is not None and variant.accepts(self.leaves):
                if IS_CHECKING:
                    self._check_variant(variant)
                try:
                    outputs = variant.program.run(*variant.inputs(self.leaves))
                except (Miss, ValueError) as error:
                    if not (type(error) is Miss or core.is_device_clash(error)):
                        raise
                    why = reasons.Why.CLEARED
                else:
                    entry.calls += 1
                    self._make_shortcut(entry)
                    return _built(variant, outputs, self.graph)
            elif variant is not None:
                why = reasons.Why.PINNED
        return self._trace(entry, why)

    def _traced(self) -> tracing.Trace:
        try:
            return tracing.trace(self.call, self.graph, self.passed)
        except Exception:
            if not bound_leaves(self.graph):
                raise
        # `jax.jit` would have met the numbers in a Partial as they are.
        reading, self.site.reading = (
            self.site.reading,
            self.site.reading._replace(binds_numbers=False),
        )
        self._read()
        try:
            return tracing.trace(self.call, self.graph, self.passed)
        except Exception:
            self.site.reading = reading
            raise

    def _trace(self, entry: Entry | None, why: reasons.Why | None) -> Any:
        site = self.site
        if why is reasons.Why.UNREAD_CHANGED or (
            self.graph.doubts and site.glimpse is not None and not site.glimpse.is_unchanged()
        ):
            site.glimpse = None
            scope.renew()
        trace = self._traced()
        cache.count_miss()
        before = self.graph
        signature = cache.signature_of(self.leaves)
        earlier = None if entry is None else entry.variants.get(signature)
        changed = earlier.changed_pins(self.leaves) if earlier is not None else []
        is_kept_track_of = self._read_again(trace)
        graph, leaves = self.graph, self.leaves
        compilable = Compilable(self.call, graph, trace)
        doubt = next(iter(graph.doubts or before.doubts), compilable.doubt)
        if graph is not before:
            doubt = doubt or Doubt(Risk.EFFECT, "a change made while tracing")
            signature = cache.signature_of(leaves)

        entry = entry or Entry()
        known = set(map(id, leaves))
        strangers = [c for c in compilable.constants if core.is_array(c) and id(c) not in known]
        # An array may reach the program by a way that was not read, or one computed from it may.
        # A second trace shows that it does not, by following the array that has taken its place.
        if earlier is None or not set(map(id, earlier.held)).issuperset(map(id, strangers)):
            entry.swapped = set() if strangers else entry.swapped
        else:
            entry.swapped |= set(changed)
        is_wary = strangers or graph.risks(Risk.UNREAD, Risk.STATE)
        variant = Variant(compilable, graph, entry.swapped if is_wary else None)

        compiles = variant.program.is_new
        try:
            outputs = variant.program.run_traced(variant.inputs(leaves))
        except ValueError as error:
            if not (core.is_device_clash(error) and compilable.constants):
                raise
            variant.keep_on_host(leaves)
            outputs = variant.program.run_traced(variant.inputs(leaves))

        is_futile = (
            earlier is not None and earlier.key == variant.key and _holds_the_same(earlier, variant)
        )
        if why is reasons.Why.UNREAD_CHANGED:
            site.futile_glimpses = site.futile_glimpses + 1 if is_futile else 0
            entry.forget()
        event = reasons.Event(why, changed, doubt, variant.key, compiles, compilable.reached)
        skipped = reasons.record(site, self.call.name, before, event)
        if skipped is not None and compilable.has_callbacks:
            site.reading = site.reading._replace(unread={*site.reading.unread, skipped})
        elif is_kept_track_of and not any(isinstance(c, core.Tracer) for c in strangers):
            self._remember(entry, signature, variant, is_kept=doubt is not None)
        return _built(variant, outputs, before)

    def _read_again(self, trace: tracing.Trace) -> bool:
        """Takes up what tracing has changed. Returns whether the trace fits the call as it is."""
        before, passed, leaves = self.graph, self.passed, self.leaves
        if not any(node.shared for node in before.nodes):
            return True
        self._read()
        after = self.graph
        if after.key == before.key and _are_same(leaves, self.leaves):
            self.graph = before
            return True
        own = [
            [g.originals[g.returnable[p]] for p in trace.packing.own if p < len(g.returnable)]
            for g in (before, after)
        ]
        if _are_same(passed, self.passed) and _are_same(*own):
            return True
        self.graph, self.passed, self.leaves = before, passed, leaves
        return False

    def _remember(self, entry: Entry, signature: Any, variant: Variant, is_kept: bool) -> None:
        graph = self.graph
        key = self._key(is_kept)
        layout = tuple(map(graph.path, graph.captured)), len(graph.returnable), len(self.passed)
        if entry.key != key:
            if entry.key is not None and len(entry.key) > 2:  # type: ignore[arg-type]
                cache.entries.take(entry.key)  # JAX would keep its traces too
                entry.disarm()
            else:
                entry = cache.entries.get(key) or Entry()
            entry.die_with(weakly_held(self.anchors.values()) if is_kept and self.anchors else ())
        if entry.is_retired or variant.program.is_retired:
            return
        if entry.layout != layout:
            entry.forget()
        entry.key, entry.layout = key, layout
        entry.add(signature, variant)
        self._take_glimpse(entry)
        held = sum(v.nbytes for v in entry.variants.values())
        entry.size = held + sum(512 + node.nbytes for node in graph.nodes)
        cache.entries.put(key, entry)
        self.site.entries.add(entry)
        if len(graph.nodes) <= MAX_EAGER_GUARD and (
            not is_kept or entry.shortcuts or not self.site.history.is_rebuilt
        ):
            self._make_shortcut(entry)

    def _take_glimpse(self, entry: Entry) -> None:
        site = self.site
        roots = [item for node in self.graph.nodes for item in node.hidden if item is not None]
        if not roots or site.futile_glimpses >= MAX_FUTILE_GLIMPSES:
            glimpse = None
        elif site.glimpse and _are_same(site.glimpse.roots, roots) and site.glimpse.is_unchanged():
            glimpse = site.glimpse
        else:
            glimpse = site.glimpse = Glimpse(roots, self.graph.names) or None
        if glimpse is not entry.glimpse:
            entry.glimpse = glimpse
            entry.disarm()

    def _make_shortcut(self, entry: Entry) -> None:
        graph = self.graph
        anchors = self.anchors if len(entry.key) > 2 and self.anchors else {}  # type: ignore[arg-type]
        also = None if entry.glimpse is None else entry.glimpse.is_unchanged
        self.shortcut = entry.shortcut_for(
            self.call[:3],
            lambda: compile_guard(graph, PARAMETERS, graph.captured + graph.passed, anchors, also),
        )
        self.site.shortcuts = cache.with_shortcut(self.site.shortcuts, self.shortcut)

    def _check_guards(self, entry: Entry | None) -> None:
        for shortcut in self.site.shortcuts:
            found = shortcut.guard(*self.call[:3])
            if found is not None and shortcut.entry.key[0] != self.graph.key:
                raise self._disagreement("its guard passed, but the call now reads differently")
            if found is not None and not _are_same(found[0], self.leaves):
                raise self._disagreement("its guard found other leaves than a new reading")

    def _check_variant(self, variant: Variant) -> None:
        scope.renew()
        fresh = Compilable(self.call, self.graph, tracing.trace(self.call, self.graph, self.passed))
        inputs = variant.inputs(self.leaves)
        if fresh.key.tokens[0] != variant.key.tokens[0]:
            raise self._disagreement("a new trace gives another program")
        if not all(map(_has_same_content, fresh.constants, inputs)):
            raise self._disagreement("a new trace has other constants")

    def _disagreement(self, how: str) -> CaptureError:
        doubts = "".join(
            f" It reaches {d.what}, which {d.risk.value}." for d in self.graph.doubts[:1]
        )
        return CaptureError(
            f"JITONCE_CHECK: {self.call.name} would not have been traced, but {how}.{doubts}"
        )


def _built(variant: Variant, outputs: Any, graph: Graph) -> Any:
    return outputs if variant.build is None else variant.build(outputs, graph.at(graph.returnable))


def _are_same(left: Sequence[Any], right: Sequence[Any]) -> bool:
    return len(left) == len(right) and all(a is b for a, b in zip(left, right))


def _has_same_content(left: Any, right: Any) -> bool:
    if left is right or not (core.has_content(left) and core.has_content(right)):
        return left is right
    left, right = core.to_host(left), core.to_host(right)
    return array_token(left.astype(right.dtype)) == array_token(right)


def _holds_the_same(left: Variant, right: Variant) -> bool:
    return all(map(_has_same_content, left.held, right.held))

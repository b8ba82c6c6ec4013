"""The way of a call that no shortcut has served: read it, and trace it if need be.

What it does follows from the call and the entries in the cache, and from no earlier miss.
"""

from collections.abc import Iterable
from typing import Any

from jitonce._capture.facts import ReadOptions
from jitonce._compat import core
from jitonce._jit import cache, cache_insert, changes, checking, placement, reasons, scope, tracing
from jitonce._jit.cache import CacheEntry, CodeCache, FastPath
from jitonce._jit.call import Call, bound_leaves
from jitonce._jit.compilable import Compilable
from jitonce._jit.reasons import Why
from jitonce._jit.specialisation import Specialisation
from jitonce._jit.state import State
from jitonce._programs.program import CacheMiss

Outcome = tuple[Any, FastPath | None]  # the result, and the way for the next call


def is_worth_retrying(error: Exception) -> bool:
    """Whether the slow path has an answer to what a shortcut raised."""
    checks = core.is_device_clash, core.is_nan_found, core.is_use_of_deleted
    return type(error) is CacheMiss or any(check(error) for check in checks)


def resolve(call: Call, site: CodeCache, shortcuts: Iterable[FastPath]) -> Outcome:
    # A call that an entry has only lacked a variant for is read as that entry's was.
    passing = (shortcut for shortcut in shortcuts if shortcut.guard(*call[:3]) is not None)
    known = next(passing, None)
    state = State(call, ReadOptions() if known is None else known.entry.reading)
    if checking.IS_ON and known is not None:
        checking.check_guards(call, [known, *passing])
    if (entry := _look_up(state)) is None:
        return _trace(state, site)
    if not all(token.matches(state.graph.originals[i]) for i, token in entry.targets.items()):
        cache.entries.discard(entry.key, entry)
        return _trace(state, site, Why.TARGET)
    if (variant := entry.variants.get(state.signature)) is None:
        return _trace(state, site, Why.CLEARED)
    if changed := variant.changed_pins(state.leaves):
        return _trace(state, site, Why.PINNED, state.graph.captured[changed[0]])
    if checking.IS_ON:
        checking.check_variant(state, variant)
    try:
        with placement.naming_deleted(state.graph):
            outputs = variant.program.run(*variant.inputs(state.leaves))
    except (CacheMiss, ValueError) as error:
        if not is_worth_retrying(error):
            raise
    else:
        entry.calls += 1
        return variant.result(outputs, state.graph), cache_insert.shortcut_to(entry, state, site)
    return _trace(state, site, Why.CLEARED)


def _look_up(state: State) -> CacheEntry | None:
    shared = None if state.doubt else cache.entries.get(state.key(is_kept=False))
    if shared is not None and state.signature in shared.variants:
        return shared
    return cache.entries.get(state.key(is_kept=True)) or shared


def _trace(state: State, site: CodeCache, why: Why | None = None, culprit: int = 0) -> Outcome:
    before, trace = _traced(state)
    cache.count_miss()
    after = changes.as_left(before)
    if after is not before:
        scope.note(after.graph, is_own_doing=True)
    compilable = Compilable(before.call, after.graph, trace)
    after = changes.without_logs(before, after, compilable.run_later)
    can_serve_next = changes.fits(trace, before, after)
    ran = after if can_serve_next else before
    doubt = before.doubt or after.doubt or compilable.doubt or changes.doubt(before, after)

    variant = Specialisation(compilable, ran.graph)
    with tracing.naming_inputs(ran.graph, variant.count), placement.naming_deleted(ran.graph):
        outputs, compiles = variant.run_traced(ran.leaves)
    event = reasons.TraceRecord(why, culprit, doubt, compiles, trace.jaxpr, compilable.padding)
    reasons.record(site, before, after, event)
    shortcut = None
    if can_serve_next and not variant.holds_tracer:
        shortcut = cache_insert.add(variant, after, site, is_kept=doubt is not None)
    return variant.result(outputs, before.graph), shortcut


def _traced(state: State) -> tuple[State, tracing.Trace]:
    try:
        return state, tracing.trace(state.call, state.graph, state.passed)
    except Exception:
        if not bound_leaves(state.graph):
            raise
    state = State(state.call, state.reading._replace(binds_numbers=False))
    return state, tracing.trace(state.call, state.graph, state.passed)

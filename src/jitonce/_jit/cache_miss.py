"""Handles a call that no fast path has served: reads it, and traces it if no entry matches.

What it does follows from the call and the entries in the cache, and from no earlier miss.
"""

from collections.abc import Iterable

from jitonce._capture.facts import ReadOptions
from jitonce._compat import core
from jitonce._jit import (
    cache,
    cache_insert,
    changes,
    checking,
    placement,
    reasons,
    trace_scope,
    tracing,
)
from jitonce._jit.cache import CacheEntry, CodeCache, FastPath
from jitonce._jit.call import Call, bound_leaves
from jitonce._jit.compilable import Compilable
from jitonce._jit.reasons import RetraceKind
from jitonce._jit.specialisation import Specialisation
from jitonce._jit.state import CallState
from jitonce._programs.program import CacheMiss

MissResult = tuple[object, FastPath | None]  # the result, and the fast path for the next call


def is_worth_retrying(error: Exception) -> bool:
    """Whether the slow path can handle an error that a fast path has raised."""
    checks = core.is_device_clash, core.is_nan_found, core.is_use_of_deleted
    return type(error) is CacheMiss or any(check(error) for check in checks)


def resolve(call: Call, code_cache: CodeCache, fast_paths: Iterable[FastPath]) -> MissResult:
    """Runs a call from its cache entry if that is still valid, and otherwise traces it."""
    # If a guard passes, its entry only lacks a specialisation, so its read options are used.
    passing = (fast_path for fast_path in fast_paths if fast_path.guard(*call[:3]) is not None)
    known = next(passing, None)
    state = CallState(call, ReadOptions() if known is None else known.entry.read_options)
    if checking.IS_ON and known is not None:
        checking.check_guards(call, [known, *passing])
    if (entry := _look_up(state)) is None:
        return _trace(state, code_cache)
    if not all(token.matches(state.graph.originals[i]) for i, token in entry.held_objects.items()):
        cache.entries.discard(entry.key, entry)
        return _trace(state, code_cache, RetraceKind.HELD_OBJECT)
    if (specialisation := entry.specialisations.get(state.signature)) is None:
        return _trace(state, code_cache, RetraceKind.CLEARED)
    if changed := specialisation.changed_pins(state.leaves):
        return _trace(state, code_cache, RetraceKind.PINNED, state.graph.captured[changed[0]])
    if checking.IS_ON:
        checking.check_specialisation(state, specialisation)
    try:
        with placement.explaining_deleted_arrays(state.graph):
            outputs = specialisation.program.run(*specialisation.inputs(state.leaves))
    except (CacheMiss, ValueError) as error:
        if not is_worth_retrying(error):
            raise
    else:
        entry.calls += 1
        result = specialisation.result(outputs, state.graph)
        return result, cache_insert.fast_path_to(entry, state, code_cache)
    return _trace(state, code_cache, RetraceKind.CLEARED)


def _look_up(state: CallState) -> CacheEntry | None:
    shared = None if state.impurity else cache.entries.get(state.key(is_kept=False))
    if shared is not None and state.signature in shared.specialisations:
        return shared
    return cache.entries.get(state.key(is_kept=True)) or shared


def _trace(
    state: CallState, code_cache: CodeCache, why: RetraceKind | None = None, pinned: int = 0
) -> MissResult:
    """Traces, runs and caches a call. `pinned` is the node of a changed pinned array, if any."""
    before, trace = _traced(state)
    cache.count_miss()
    after = changes.after_tracing(before)
    if after is not before:
        trace_scope.note(after.graph, records_only=True)
    compilable = Compilable(before.call, after.graph, trace)
    after = changes.without_logs(before, after, compilable.run_later)
    can_serve_next = changes.trace_still_fits(trace, before, after)
    ran = after if can_serve_next else before
    impurity = (
        before.impurity or after.impurity or compilable.impurity or changes.impurity(before, after)
    )

    specialisation = Specialisation(compilable, ran.graph)
    with (
        tracing.naming_inputs(ran.graph, specialisation.count),
        placement.explaining_deleted_arrays(ran.graph),
    ):
        outputs, compiles = specialisation.run_traced(ran.leaves)
    trace_record = reasons.TraceRecord(
        why, pinned, impurity, compiles, trace.jaxpr, compilable.padding
    )
    reasons.record(code_cache, before, after, trace_record)
    fast_path = None
    if can_serve_next and not specialisation.holds_tracer:
        fast_path = cache_insert.add(
            specialisation, after, code_cache, is_kept=impurity is not None
        )
    return specialisation.result(outputs, before.graph), fast_path


def _traced(state: CallState) -> tuple[CallState, tracing.Trace]:
    """Traces a call. If that fails, it tries again with the bound numbers as static values."""
    try:
        return state, tracing.trace(state.call, state.graph, state.passed)
    except Exception:
        if not bound_leaves(state.graph):
            raise
    state = CallState(state.call, state.read_options._replace(binds_numbers=False))
    return state, tracing.trace(state.call, state.graph, state.passed)

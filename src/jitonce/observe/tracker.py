"""Turns JAX's events into records."""

import contextlib
import logging
import threading
import weakref
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from jitonce._compat import array_reads, backend, core, events, frames, trace_hooks
from jitonce._compat.events import Event, Stage
from jitonce._programs.digest import Digest, digest_of
from jitonce._programs.prediction import Prediction
from jitonce.observe.detector import RecompileDetector
from jitonce.observe.findings import many_small, unwatched
from jitonce.observe.findings.disk_cache import DiskMissFinder
from jitonce.observe.findings.memory import MemoryFinder
from jitonce.observe.findings.new_processes import WorkerCompileFinder
from jitonce.observe.findings.retraces import RetraceFinder
from jitonce.observe.findings.slow_compile import SlowCompileAnalysis
from jitonce.observe.places import Place
from jitonce.observe.reading import stack as stacks
from jitonce.observe.reading.compiled import ObservedCompile
from jitonce.observe.reading.stack import Stack
from jitonce.observe.records import (
    CompileCost,
    Evidence,
    Gain,
    RepeatStatus,
    StageTime,
    WatchRecord,
    clock,
)

if TYPE_CHECKING:
    from jitonce._programs.forecast import Forecaster

_NESTED = 2048  # nested events whose time can be subtracted from that of the outer one


@dataclass
class _AwaitingLowering:
    """The time spent tracing in one call into JAX, which has not yet led to a compile."""

    call: object
    place: Place
    user_path: Hashable
    seconds: float = 0.0
    is_used: bool = False  # by an earlier compile of the same call


@dataclass
class _AwaitingCompile:
    """What is known of a module that has been lowered and is yet to be compiled."""

    tracing: float = 0.0
    lowering: float = 0.0
    digest: Digest | None = None
    options: dict[str, object] = field(default_factory=dict)
    ahead_of_time: ObservedCompile | None = None  # read early, while the arguments exist
    analysis: SlowCompileAnalysis = field(default_factory=SlowCompileAnalysis)


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.is_busy = False
        self.outermost: deque[Event] = deque(maxlen=_NESTED)
        self.traced: _AwaitingLowering | None = None
        self.ahead_of_time: ObservedCompile | None = None


class Tracker:
    """Listens to JAX's trace, lowering and compile events, and publishes records of them."""

    def __init__(
        self, publish: Callable[[Sequence[WatchRecord]], None], remember_earlier: bool
    ) -> None:
        self._publish = publish
        self._detector = RecompileDetector(frames.compiled_functions() if remember_earlier else {})
        self._disk_cache, self._retraces = DiskMissFinder(), RetraceFinder()
        self._new_processes, self._memory = WorkerCompileFinder(), MemoryFinder()
        self._forecaster, self._forecasting = _forecaster(), threading.Lock()
        self._lowered: weakref.WeakKeyDictionary[object, _AwaitingCompile] = (
            weakref.WeakKeyDictionary()
        )
        self._cache: trace_hooks.ClearCachesHook | None = None
        self._clearing: Place | None = None
        self._lock, self._thread = threading.RLock(), _ThreadState()

    def start(self) -> None:
        with contextlib.suppress(AttributeError):  # on the oldest releases
            self._cache = trace_hooks.ClearCachesHook("jitonce.watch", self._on_clearing)
        self._stop_timing = trace_hooks.time_traces(self._on_any_trace)
        events.listen(self.on_event)

    def stop(self) -> None:
        events.stop_listening(self.on_event)
        self._stop_timing()
        self._cache = None

    def forget(self) -> None:
        self._detector = RecompileDetector({})

    def after_fork(self) -> None:
        self._new_processes = WorkerCompileFinder()

    def flush(self) -> None:
        self._publish([*self._close_traces(), *self._check_listener()])

    def _on_clearing(self) -> None:
        self._clearing = Stack().place
        self._forecaster = _forecaster()  # `reuse` would forget its programs too

    def _on_any_trace(self, event: Event) -> None:
        self._handle(self._on_trace, event)

    def on_event(self, event: Event) -> None:
        if event.stage is Stage.LOWER:
            self._handle(self._on_lowering, event)
        elif event.stage is not Stage.TRACE:
            self._handle(self._on_compile, event)
        elif not core.is_staging():  # Old releases report each of `jax.numpy`'s functions.
            self._handle(self._on_jit_trace, event)

    def _handle(
        self, handler: Callable[[Event, Stack, list[WatchRecord]], None], event: Event
    ) -> None:
        """Runs a handler on an event, unless one is running already, and publishes its records."""
        thread, records = self._thread, list[WatchRecord]()
        if thread.is_busy:
            return
        thread.is_busy = True
        try:
            own = event._replace(seconds=events.without_inner(event, thread.outermost))
            with array_reads.ignored():  # `jitonce.jit` would take them for the function's own
                handler(own, Stack(), records)
        except Exception as error:  # whatever happens, the user's program goes on
            records.append(unwatched.failed(error))
        finally:
            thread.is_busy = False
        self._publish(records)

    def _on_trace(self, event: Event, stack: Stack, records: list[WatchRecord]) -> None:
        thread, call = self._thread, stack.jax_call()
        is_first = thread.traced is None or thread.traced.call is not call
        if is_first:
            records += [*self._close_traces(), *self._check_listener()]
        thread.traced = thread.traced or _AwaitingLowering(call, stack.place, stack.user_path())
        thread.traced.seconds += event.seconds
        records.append(StageTime(stack.place, "trace", event.seconds, clock(), count=is_first))

    def _on_jit_trace(self, event: Event, stack: Stack, records: list[WatchRecord]) -> None:
        self._on_trace(event, stack, records)
        is_wanted = stacks.is_tracing_ahead_of_time()
        self._thread.ahead_of_time = _compiled(stack) if is_wanted else None

    def _on_lowering(self, event: Event, stack: Stack, records: list[WatchRecord]) -> None:
        thread, at = self._thread, clock()
        records.append(StageTime(stack.place, "lower", event.seconds, at))
        is_ahead_of_time = stack.has(frames.is_stage)
        lowered = _AwaitingCompile(self._trace_seconds(stack, is_ahead_of_time), event.seconds)
        if is_ahead_of_time:
            # After a separate `.trace()`, the arguments are no longer on the stack.
            now, traced, thread.ahead_of_time = _compiled(stack), thread.ahead_of_time, None
            lowered.ahead_of_time = traced if traced and now.api is None else now
        with contextlib.suppress(Exception):  # The programs are then not compared.
            self._lowered[stack.innermost(frames.lowered_module)] = lowered
            jaxpr = stack.outermost(frames.lowered_jaxpr)
            lowered.digest = digest_of(jaxpr)
            lowered.options = stack.innermost(frames.lowering_options) or {}
            lowered.analysis = SlowCompileAnalysis(jaxpr, lowered.digest, stack.place)
            records += lowered.analysis.before_compile(lowered.tracing + lowered.lowering, at)

    def _predict(self, stack: Stack, digest: Digest | None, seconds: float) -> Prediction:
        """Predicts what `reuse` would have done in place of this compile."""
        call = None if stack.has(frames.is_reuse_hook) else stack.innermost(frames.jit_call)
        # It may trace, so to wait for another thread could be a deadlock in JAX's caches.
        if not (call and digest and self._forecaster and self._forecasting.acquire(blocking=False)):
            return Prediction()
        try:
            return self._forecaster.predict(
                *call, stack.innermost(frames.executable), digest, seconds
            )
        except Exception:  # Nothing is then promised.
            return Prediction()
        finally:
            self._forecasting.release()

    def _on_compile(self, event: Event, stack: Stack, records: list[WatchRecord]) -> None:
        at, is_load = clock(), event.stage is Stage.LOAD
        records.append(
            spent := StageTime(stack.place, "compile", event.seconds, at, is_load=is_load)
        )
        module, lowered = stack.innermost(frames.lowered_module), _AwaitingCompile()
        with contextlib.suppress(KeyError, TypeError):
            lowered = self._lowered[module]  # It may be compiled again, with other options.
            self._lowered[module] = _AwaitingCompile(digest=lowered.digest, options=lowered.options)
        tracing = lowered.tracing + self._trace_seconds(stack, False)
        cost = CompileCost(tracing, lowered.lowering, event.seconds, at)
        now = lowered.ahead_of_time or _compiled(stack)
        now.digest, now.clearing = lowered.digest, self._clearing
        now.prediction = self._predict(stack, lowered.digest, cost.seconds)
        now.options = {**lowered.options, **(stack.innermost(frames.compiler_options) or {})}
        with self._lock:
            repeats = self._detector.repeats_of(now, stack, cost)
        is_recompile = bool(repeats) and repeats[-1].status is RepeatStatus.RECOMPILE
        is_stored = now.prediction.is_stored and not (is_recompile or is_load or event.was_stored)
        records[-1] = spent._replace(
            place=spent.place if stack.user else now.place,
            function=now.name,
            stored=Gain(cost.building, 1) if is_stored else Gain(),
        )
        records += repeats
        try:
            records += self._new_processes.evidence(now, cost.seconds, at)
            records += self._memory.evidence(now, is_recompile, at)
            records += many_small.evidence(now, cost.seconds, at, repeats)
            records += (  # One compile gets one finding.
                lowered.analysis.fixable_causes(now, stack, cost)
                or self._disk_cache.evidence(now, stack, event, module, at)
                or ([] if is_recompile else lowered.analysis.unexplained(now, cost))
            )
        except Exception:  # No budget depends on these.
            logging.getLogger("jitonce.watch").debug("a finding has failed", exc_info=True)

    def _trace_seconds(self, stack: Stack, of_any_call: bool) -> float:
        """Takes the seconds of the traces that have led to this lowering or compile."""
        traced = self._thread.traced
        if traced is None or not (of_any_call or traced.call is stack.jax_call()):
            return 0.0
        seconds, traced.seconds, traced.is_used = traced.seconds, 0.0, True
        return seconds

    def _close_traces(self) -> list[Evidence]:
        """Closes the last call's traces, and reports them if they were repeated with no compile."""
        traced, self._thread.traced = self._thread.traced, None
        if traced is None:
            return []
        with self._lock:
            is_again = self._retraces.note(traced.user_path) and not traced.is_used
        return self._retraces.evidence(traced.place, traced.seconds, clock()) if is_again else []

    def _check_listener(self) -> list[Evidence]:
        return [] if events.is_listening() else [unwatched.listener_removed()]


def _compiled(stack: Stack) -> ObservedCompile:
    try:
        return ObservedCompile(stack.call(), stack)
    except Exception:  # JAX's internals have moved, but the user's line is still known.
        return ObservedCompile(None, stack)


def _forecaster() -> "Forecaster | None":
    """Makes a `Forecaster`, or returns None on a release that `reuse` does not run on."""
    with contextlib.suppress(Exception):  # Its hooks may have moved, which ends no watch.
        if backend.can_reuse():
            from jitonce._programs.forecast import Forecaster

            return Forecaster()
    return None

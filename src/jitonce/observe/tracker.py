"""Turns JAX's events into records."""

import contextlib
import threading
import weakref
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from jitonce._compat import core, events, frames, moments
from jitonce._compat.events import Event, Stage
from jitonce._programs.digest import Digest, digest_of
from jitonce.observe import stack as stacks
from jitonce.observe.diagnosis.compiled import Compiled
from jitonce.observe.diagnosis.engine import Engine
from jitonce.observe.findings import (
    large_constant,
    large_program,
    many_numbers,
    many_small,
    unwatched,
)
from jitonce.observe.findings.disk_cache import DiskCache
from jitonce.observe.findings.new_processes import NewProcesses
from jitonce.observe.findings.retraces import Retraces
from jitonce.observe.records import Clue, Place, Record, Spent, clock
from jitonce.observe.stack import Stack

_NESTED = 2048  # events inside one other, whose time is told apart from its


@dataclass
class _Traced:
    """The traces of one call into JAX, which has not yet led to a compile."""

    call: object
    place: Place
    site: Hashable
    seconds: float = 0.0
    is_used: bool = False  # by an earlier compile of the same call


@dataclass
class _Lowered:
    """A module that is yet to be compiled."""

    seconds: float
    digest: Digest | None = None
    ahead_of_time: Compiled | None = None  # whose arguments will be gone by then
    clues: list[Clue] = field(default_factory=list)


class _Thread(threading.local):
    def __init__(self) -> None:
        self.is_busy = False
        self.outermost: deque[Event] = deque(maxlen=_NESTED)
        self.traced: _Traced | None = None
        self.ahead_of_time: Compiled | None = None


class Tracker:
    def __init__(self, publish: Callable[[Sequence[Record]], None], remember_earlier: bool) -> None:
        self._publish = publish
        self._engine = Engine(frames.compiled_functions() if remember_earlier else {})
        self._disk_cache, self._retraces = DiskCache(), Retraces()
        self._new_processes = NewProcesses()
        self._lowered: weakref.WeakKeyDictionary[Any, _Lowered] = weakref.WeakKeyDictionary()
        self._cache: moments.Cache | None = None
        self._clearing: Place | None = None
        self._lock, self._thread = threading.RLock(), _Thread()

    def start(self) -> None:
        with contextlib.suppress(AttributeError):  # on the oldest releases
            self._cache = moments.Cache("jitonce.watch", self._on_clearing)
        self._stop_timing = moments.time_traces(self._on_any_trace)
        events.listen(self.on_event)

    def stop(self) -> None:
        events.stop_listening(self.on_event)
        self._stop_timing()
        self._cache = None

    def forget(self) -> None:
        self._engine = Engine({})

    def after_fork(self) -> None:
        self._new_processes = NewProcesses()

    def flush(self) -> None:
        self._publish([*self._settle(), *self._unheard()])

    def _on_clearing(self) -> None:
        self._clearing = Stack().place

    def _on_any_trace(self, event: Event) -> None:
        self._handle(self._on_trace, event)

    def on_event(self, event: Event) -> None:
        if event.stage is Stage.LOWER:
            self._handle(self._on_lowering, event)
        elif event.stage is not Stage.TRACE:
            self._handle(self._on_compile, event)
        elif not core.is_staging():  # Old releases report each of `jax.numpy`'s functions.
            self._handle(self._on_jit_trace, event)

    def _handle(self, handler: Callable[[Event, Stack, list[Record]], None], event: Event) -> None:
        thread, records = self._thread, list[Record]()
        if thread.is_busy:
            return
        thread.is_busy = True
        try:
            own = event._replace(seconds=events.without_inner(event, thread.outermost))
            handler(own, Stack(), records)
        except Exception as error:  # whatever happens, the user's program goes on
            records.append(unwatched.broken(error))
        finally:
            thread.is_busy = False
        self._publish(records)

    def _on_trace(self, event: Event, stack: Stack, records: list[Record]) -> None:
        thread, call = self._thread, stack.jax_call()
        is_first = thread.traced is None or thread.traced.call is not call
        if is_first:
            records += [*self._settle(), *self._unheard()]
        thread.traced = thread.traced or _Traced(call, stack.place, stack.site())
        thread.traced.seconds += event.seconds
        records.append(Spent(stack.place, "trace", event.seconds, clock(), count=is_first))

    def _on_jit_trace(self, event: Event, stack: Stack, records: list[Record]) -> None:
        self._on_trace(event, stack, records)
        is_wanted = stacks.is_tracing_ahead_of_time()
        self._thread.ahead_of_time = _compiled(stack) if is_wanted else None

    def _on_lowering(self, event: Event, stack: Stack, records: list[Record]) -> None:
        thread, at = self._thread, clock()
        records.append(Spent(stack.place, "lower", event.seconds, at))
        is_ahead_of_time = stack.has(frames.is_stage)
        lowered = _Lowered(event.seconds + self._trace_seconds(stack, is_ahead_of_time))
        if is_ahead_of_time:
            # After a separate `.trace()`, the arguments are no longer on the stack.
            now, traced, thread.ahead_of_time = _compiled(stack), thread.ahead_of_time, None
            lowered.ahead_of_time = traced if traced and now.via is None else now
        with contextlib.suppress(Exception):  # The programs are then not compared.
            self._lowered[stack.innermost(frames.lowered_module)] = lowered
            jaxpr = stack.outermost(frames.lowered_jaxpr)
            lowered.digest = digest_of(jaxpr)
            # Now, since the compile of a huge program may never end.
            lowered.clues = large_program.clues(jaxpr, lowered.digest, stack, lowered.seconds, at)
            records += lowered.clues

    def _on_compile(self, event: Event, stack: Stack, records: list[Record]) -> None:
        at, is_load = clock(), event.stage is Stage.LOAD
        records.append(spent := Spent(stack.place, "compile", event.seconds, at, is_load=is_load))
        module = stack.innermost(frames.lowered_module)
        lowered = _Lowered(0.0)
        with contextlib.suppress(KeyError, TypeError):
            lowered = self._lowered[module]
            self._lowered[module] = _Lowered(0.0, lowered.digest)  # It may be compiled again.
        seconds = lowered.seconds + self._trace_seconds(stack, False) + event.seconds
        now = lowered.ahead_of_time or _compiled(stack)
        now.digest, now.clearing = lowered.digest, self._clearing
        records[-1] = spent._replace(
            place=spent.place if stack.user else now.place, function=now.name
        )
        with self._lock:
            repeats = self._engine.judge(now, stack, seconds, at)
        records += repeats
        with contextlib.suppress(Exception):  # No budget depends on these.
            records += [
                large_program.with_compile(clue, event.seconds, at) for clue in lowered.clues
            ]
            records += many_small.clues(now, seconds, at, repeats)
            records += many_numbers.clues(now, seconds, at)
            records += self._new_processes.clues(now, seconds, at)
            records += large_constant.clues(now, stack, seconds, at)
            records += self._disk_cache.clues(now, stack, event, module, at)

    def _trace_seconds(self, stack: Stack, of_any_call: bool) -> float:
        """Those that have led to this lowering or compile."""
        traced = self._thread.traced
        if traced is None or not (of_any_call or traced.call is stack.jax_call()):
            return 0.0
        seconds, traced.seconds, traced.is_used = traced.seconds, 0.0, True
        return seconds

    def _settle(self) -> list[Clue]:
        traced, self._thread.traced = self._thread.traced, None
        if traced is None:
            return []
        with self._lock:
            is_again = self._retraces.note(traced.site) and not traced.is_used
        return self._retraces.clues(traced.place, traced.seconds, clock()) if is_again else []

    def _unheard(self) -> list[Clue]:
        return [] if events.is_heard() else [unwatched.unheard()]


def _compiled(stack: Stack) -> Compiled:
    try:
        return Compiled(stack.call(), stack)
    except Exception:  # a release whose insides have moved: the user's line is still known
        return Compiled(None, stack)

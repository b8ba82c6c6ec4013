"""Turns JAX's events into findings, for every watch that is open."""

import contextlib
import threading
from collections import deque
from collections.abc import Callable

from jitonce._compat import events, frames
from jitonce._compat.events import Event, Stage
from jitonce.observe.history import Finding, History, Subject
from jitonce.observe.stack import Stack, is_tracing_ahead_of_time

Sink = Callable[[float, list[Finding]], None]  # the seconds of one compilation, and what it shows

_PAUSE_S = 0.5  # a trace that ended longer before a lowering began was for something else


class _Thread(threading.local):
    def __init__(self) -> None:
        self.is_busy = False
        self.trace: Event | None = None
        self.seconds = 0.0
        self.traced: Subject | None = None


class Tracker:
    """Shared by the open watches, so that an inner one knows what an outer one has seen."""

    def __init__(self, remember_earlier: bool) -> None:
        self.sinks: tuple[Sink, ...] = ()
        self._history = History(frames.compiled_functions() if remember_earlier else {})
        self._lock = threading.RLock()
        self._thread = _Thread()
        self._lowered: deque[tuple[Subject, float]] = deque(maxlen=64)

    def on_event(self, event: Event) -> None:
        thread = self._thread
        if thread.is_busy:
            return
        thread.is_busy = True
        try:
            with contextlib.suppress(Exception):  # whatever happens, the user's program goes on
                self._handle(event, thread)
        finally:
            thread.is_busy = False

    def _handle(self, event: Event, thread: _Thread) -> None:
        if event.stage is Stage.TRACE:
            # Ahead of time, the arguments are on the stack now and gone when it compiles.
            thread.trace, thread.traced = event, None
            if is_tracing_ahead_of_time():
                thread.traced = _subject(Stack())
        elif event.stage is Stage.LOWER:
            trace, thread.trace = thread.trace, None
            is_own = trace is not None and event.end - event.seconds - trace.end < _PAUSE_S
            thread.seconds = event.seconds + (trace.seconds if trace and is_own else 0.0)
            if thread.traced is not None:
                self._lowered.append((thread.traced, thread.seconds))
                thread.traced, thread.seconds = None, 0.0
        else:
            seconds, thread.seconds = thread.seconds + event.seconds, 0.0
            findings: list[Finding] = []
            with self._lock:
                with contextlib.suppress(Exception):  # it is counted all the same
                    findings = self._judge(Stack(), seconds)
                for sink in self.sinks:
                    sink(seconds, findings)

    def _judge(self, stack: Stack, seconds: float) -> list[Finding]:
        if stack.is_ahead_of_time() and self._lowered:
            name = stack.compiled_name()
            named = [pair for pair in self._lowered if pair[0].name == name] or [self._lowered[-1]]
            shapes = stack.lowered_shapes()
            chosen = ([pair for pair in named if pair[0].has_shapes(shapes)] or named)[-1]
            subject, earlier_seconds = chosen
            self._lowered.remove(chosen)
            return self._history.judge(subject, seconds + earlier_seconds)
        return self._history.judge(_subject(stack), seconds)


def _subject(stack: Stack) -> Subject:
    try:
        return Subject(stack.call(), stack)
    except Exception:  # a release whose insides have moved: the user's line is still known
        return Subject(None, stack)


_tracker: Tracker | None = None
_lock = threading.Lock()


def subscribe(sink: Sink, remember_earlier: bool) -> None:
    global _tracker
    with _lock:
        if _tracker is None:
            _tracker = Tracker(remember_earlier)
            events.listen(_tracker.on_event)
        _tracker.sinks = (*_tracker.sinks, sink)


def unsubscribe(sink: Sink) -> None:
    global _tracker
    with _lock:
        if _tracker is not None:
            _tracker.sinks = tuple(other for other in _tracker.sinks if other != sink)
            if not _tracker.sinks:
                events.stop_listening(_tracker.on_event)
                _tracker = None

"""JAX's compile events, delivered the same way on every release."""

import contextlib
import enum
import sys
import threading
import time
from collections.abc import Callable, Iterator, MutableSequence
from typing import NamedTuple

import jax.monitoring


class Stage(enum.Enum):
    """A stage on the way to an executable. The values are JAX's names for their events, if any."""

    TRACE = "/jax/core/compile/jaxpr_trace_duration"
    LOWER = "/jax/core/compile/jaxpr_to_mlir_module_duration"
    COMPILE = "/jax/core/compile/backend_compile_duration"
    LOAD = "a program came from the disk cache"


class Event(NamedTuple):
    """A stage that has just ended, at `end` on the clock of `time.perf_counter`."""

    stage: Stage
    seconds: float
    end: float
    was_stored: bool = False  # whether JAX tried to write the result to its disk cache


def without_inner(event: Event, outermost: MutableSequence[Event]) -> float:
    """An event's duration, less that of the events in `outermost` that it encloses.

    The event takes their place in `outermost`. A trace contains the traces of the jitted functions
    that it calls, and may contain whole compilations. An inner event is always reported first.
    """
    inner = 0.0
    while outermost and outermost[-1].end - outermost[-1].seconds / 2 > event.end - event.seconds:
        inner += outermost.pop().seconds
    outermost.append(event)
    return max(event.seconds - inner, 0.0)


Listener = Callable[[Event], None]

_HOME = sys.modules[jax.monitoring.register_event_listener.__module__]
_STAGES = {stage.value: stage for stage in Stage}
_listeners: tuple[Listener, ...] = ()
_lock = threading.Lock()
_thread = threading.local()
_is_registered = False


def _on_event(event: str, **_: object) -> None:
    if event == "/jax/compilation_cache/cache_hits":
        _thread.was_hit = True
    elif event == "/jax/compilation_cache/cache_misses":  # only those that it goes on to store
        _thread.was_stored = True


def _on_duration(event: str, duration_secs: float, **_: object) -> None:
    stage = _STAGES.get(event)
    if stage is None:
        return
    # JAX reports a load from its disk cache as a compilation, right after reporting the hit.
    if stage is Stage.COMPILE and vars(_thread).pop("was_hit", False):
        stage = Stage.LOAD
    was_stored = stage is Stage.COMPILE and vars(_thread).pop("was_stored", False)
    ended = Event(stage, duration_secs, time.perf_counter(), was_stored)
    for listener in _listeners:
        listener(ended)


def listen(listener: Listener) -> None:
    """Calls `listener` after every stage, in the thread and on the stack that ran it."""
    global _listeners, _is_registered
    with _lock:
        _listeners = (*_listeners, listener)
        if not _is_registered:
            jax.monitoring.register_event_listener(_on_event)
            jax.monitoring.register_event_duration_secs_listener(_on_duration)
            _is_registered = True


def stop_listening(listener: Listener) -> None:
    """Undoes `listen`. With the last listener gone, JAX's lists of listeners are as they were."""
    global _listeners, _is_registered
    with _lock:
        _listeners = tuple(other for other in _listeners if other != listener)
        if not _listeners and _is_registered:
            _unregister("_event_listeners", _on_event)
            _unregister("_event_duration_secs_listeners", _on_duration)
            _is_registered = False


@contextlib.contextmanager
def stages() -> Iterator[list[Stage]]:
    """Collects the stages that this thread goes through."""
    found: list[Stage] = []
    thread = threading.get_ident()

    def note(event: Event) -> None:
        if threading.get_ident() == thread:
            found.append(event.stage)

    listen(note)
    try:
        yield found
    finally:
        stop_listening(note)


def is_listening() -> bool:
    """False if JAX has dropped our listener, or has another name for its compile event."""
    dispatch = vars(sys.modules["jax._src.dispatch"])
    if dispatch.get("BACKEND_COMPILE_EVENT") != Stage.COMPILE.value:
        return False
    return _on_duration in getattr(_HOME, "_event_duration_secs_listeners", [_on_duration])


def _unregister(name: str, callback: Callable[..., None]) -> None:
    # Older releases have no public way. A new list, since another thread may be reading the old.
    if hasattr(_HOME, name):
        setattr(_HOME, name, [other for other in getattr(_HOME, name) if other is not callback])

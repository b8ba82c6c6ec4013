"""JAX's compile events, delivered the same way on every release."""

import enum
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.monitoring


class Stage(enum.Enum):
    TRACE = "/jax/core/compile/jaxpr_trace_duration"
    LOWER = "/jax/core/compile/jaxpr_to_mlir_module_duration"
    COMPILE = "/jax/core/compile/backend_compile_duration"
    LOAD = "a program came from the disk cache"


class Event(NamedTuple):
    """A stage that has just ended, at `end` on the clock of `time.perf_counter`."""

    stage: Stage
    seconds: float
    end: float


Listener = Callable[[Event], None]

_STAGES = {stage.value: stage for stage in Stage}
_listeners: tuple[Listener, ...] = ()
_lock = threading.Lock()
_thread = threading.local()
_is_registered = False


def _on_event(event: str, **_: Any) -> None:
    if event == "/jax/compilation_cache/cache_hits":
        _thread.was_hit = True


def _on_duration(event: str, duration_secs: float, **_: Any) -> None:
    stage = _STAGES.get(event)
    if stage is None:
        return
    # JAX reports a load from its disk cache as a compilation, right after reporting the hit.
    if stage is Stage.COMPILE and vars(_thread).pop("was_hit", False):
        stage = Stage.LOAD
    ended = Event(stage, duration_secs, time.perf_counter())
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
    """Undoes `listen`. The last one out leaves JAX's lists of listeners as they were."""
    global _listeners, _is_registered
    with _lock:
        _listeners = tuple(other for other in _listeners if other != listener)
        if not _listeners and _is_registered:
            _unregister("_event_listeners", _on_event)
            _unregister("_event_duration_secs_listeners", _on_duration)
            _is_registered = False


def _unregister(name: str, callback: Callable[..., None]) -> None:
    # Older releases have no public way. A new list, since another thread may be reading the old.
    home = sys.modules[jax.monitoring.register_event_listener.__module__]
    if hasattr(home, name):
        setattr(home, name, [other for other in getattr(home, name) if other is not callback])

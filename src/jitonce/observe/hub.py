"""Passes this process's records to every listener, and runs the tracker while there is one.

It does not import JAX, and waits until the program has.
"""

import os
import sys
import threading
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import TYPE_CHECKING

from jitonce.observe.findings import unwatched
from jitonce.observe.importing import after_jax
from jitonce.observe.records import WatchRecord

if TYPE_CHECKING:
    from jitonce.observe.tracker import Tracker

Listener = Callable[[Sequence[WatchRecord]], None]

_listeners: tuple[Listener, ...] = ()
_tracker: "Tracker | None" = None  # shared, so that an inner watch knows what an outer has seen
_stop_waiting: Callable[[], None] | None = None
_lock = threading.RLock()


def subscribe(listener: Listener, remember_earlier: bool) -> None:
    global _listeners, _stop_waiting
    if _listeners:
        flush()  # The new listener must not get earlier records.
    with _lock:
        _listeners = (*_listeners, listener)
        if len(_listeners) == 1:
            _stop_waiting = after_jax(lambda: _start(remember_earlier))


def unsubscribe(listener: Listener) -> None:
    global _listeners, _tracker
    flush()
    with _lock:
        _listeners = tuple(other for other in _listeners if other != listener)
        if not _listeners:
            if _stop_waiting is not None:
                _stop_waiting()
            if _tracker is not None:
                _tracker.stop()
            _tracker = None


def _start(remember_earlier: bool) -> None:
    global _tracker
    try:
        from jitonce.observe.tracker import Tracker

        tracker = Tracker(publish, remember_earlier)
        tracker.start()
        _tracker = tracker
    except Exception as error:  # whatever happens, the user's program goes on
        publish([unwatched.failed(error)])


def flush() -> None:
    """Publishes what the tracker still holds, or reports that the tracker never started."""
    if (tracker := _tracker) is not None:
        tracker.flush()
    elif (jax := sys.modules.get("jax")) and not _is_importing(jax):
        publish([unwatched.never_started()])


def _is_importing(module: ModuleType) -> bool:
    return getattr(module.__spec__, "_initializing", False)


def forget() -> None:
    """Forgets all compiles so far, so that no later one is taken for a repeat of them."""
    if (tracker := _tracker) is not None:
        tracker.forget()


def publish(records: Sequence[WatchRecord]) -> None:
    for listener in _listeners:
        listener(records)


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()
    if _tracker is not None:
        _tracker.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)

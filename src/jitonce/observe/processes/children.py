"""Brings the records of this process's descendants to the watches that are open in it."""

import atexit
import os
import threading

from jitonce.observe.processes import reporting, spool, unfollowed
from jitonce.observe.processes.follower import ChildListener, Follower

# It outlasts the watches while there are children, so that a pool can serve the next.
_follower: Follower | None = None
_lock = threading.RLock()


def subscribe(listener: ChildListener) -> None:
    global _follower
    with _lock:
        if _follower and not _follower.listeners and not spool.is_intact(_follower.folder):
            stop()
        _follower = _follower or Follower(reporting.FOLDERS, can_scan=True)
        _follower.add(listener)


def collect() -> None:
    if (follower := _follower) is not None:
        follower.collect(scan=False)


def unsubscribe(listener: ChildListener) -> None:
    with _lock:
        if _follower is not None:
            _follower.remove(listener)
            if not (_follower.listeners or unfollowed.descendants()):
                stop()


@atexit.register
def stop() -> None:
    global _follower
    follower, _follower = _follower, None
    if follower is not None:
        follower.stop()


def _after_fork() -> None:
    """Makes a fork report to its parent's spool, which it must leave in place."""
    global _follower, _lock
    inherited, _follower, _lock = _follower, None, threading.RLock()
    if inherited is not None and inherited.listeners:
        reporting.report_to(inherited.folder)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)

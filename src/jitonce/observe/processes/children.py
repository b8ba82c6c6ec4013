"""Brings the records of this process's descendants to the watches that are open in it."""

import _thread
import atexit
import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Callable, Sequence
from time import thread_time

from jitonce.observe.findings import unwatched
from jitonce.observe.processes import launching, patrol, reporting, spool
from jitonce.observe.records import Record

Listener = Callable[[Sequence[Record], int], None]  # with the id of their process

_PAUSE_S = 0.1
_IDLE_SHARE = 20  # times as long as a look took, on a machine with very many processes


class _Follower:
    """It outlasts the watches while there are children, so that a pool can serve the next."""

    def __init__(self) -> None:
        self.listeners: tuple[Listener, ...] = ()
        self.folder = tempfile.mkdtemp(prefix="jitonce-watch-")
        spool.prepare(self.folder)
        self._patrol, self._lock = patrol.Patrol(), threading.RLock()
        self._is_over = threading.Event()
        self._added: list[tuple[str, str]] = []
        _thread.start_new_thread(self._run, ())  # Programs join all the threads that they can list.

    def _run(self) -> None:
        if hasattr(signal, "pthread_sigmask"):
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        pause = _PAUSE_S
        while not self._is_over.wait(pause):
            start = thread_time()
            self.collect(with_patrol=bool(self.listeners))
            pause = max(_PAUSE_S, _IDLE_SHARE * (thread_time() - start))

    def collect(self, with_patrol: bool) -> None:
        with self._lock:
            try:
                strays = self._patrol.strays() if with_patrol else {}
                for sender, records in () if self._is_over.is_set() else spool.take(self.folder):
                    self._patrol.followed.add(sender)
                    self._tell(records, sender[0])
                for identity in strays.keys() - self._patrol.followed:
                    self._tell([unwatched.stray(strays[identity])], identity[0])
            except Exception as error:
                self._tell([unwatched.broken(error)], os.getpid())

    def _tell(self, records: Sequence[Record], process: int) -> None:
        for listener in self.listeners:
            listener(records, process)

    def add(self, listener: Listener) -> None:
        with self._lock:
            self.collect(with_patrol=True)  # What came before is none of the newcomer's.
            self.listeners = (*self.listeners, listener)
        for name, entry in ((reporting.FOLDERS, self.folder), ("PYTHONPATH", launching.STARTUP)):
            if entry not in _entries(name):
                os.environ[name] = os.pathsep.join([entry, *_entries(name)])
                self._added.append((name, entry))

    def remove(self, listener: Listener) -> None:
        with self._lock:
            self.collect(with_patrol=True)
            self.listeners = tuple(other for other in self.listeners if other != listener)
        while self._added and not self.listeners:
            name, entry = self._added.pop()
            if rest := [other for other in _entries(name) if other != entry]:
                os.environ[name] = os.pathsep.join(rest)
            else:
                os.environ.pop(name, None)

    def stop(self) -> None:
        with self._lock:
            self._is_over.set()
            shutil.rmtree(self.folder, ignore_errors=True)


def _entries(name: str) -> list[str]:
    return os.environ[name].split(os.pathsep) if os.environ.get(name) else []


_follower: _Follower | None = None
_lock = threading.RLock()


def subscribe(listener: Listener) -> None:
    global _follower
    with _lock:
        if _follower and not _follower.listeners and not spool.is_intact(_follower.folder):
            stop()
        _follower = _follower or _Follower()
        _follower.add(listener)


def collect() -> None:
    if (follower := _follower) is not None:
        follower.collect(with_patrol=False)


def unsubscribe(listener: Listener) -> None:
    with _lock:
        if _follower is not None:
            _follower.remove(listener)
            if not (_follower.listeners or patrol.descendants()):
                stop()


@atexit.register
def stop() -> None:
    global _follower
    follower, _follower = _follower, None
    if follower is not None:
        follower.stop()


def _after_fork() -> None:
    """The fork reports to its parent's spool, which it must leave in place."""
    global _follower, _lock
    inherited, _follower, _lock = _follower, None, threading.RLock()
    if inherited is not None and inherited.listeners:
        reporting.report_to(inherited.folder)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)

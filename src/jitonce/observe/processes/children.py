"""Brings the records of this process's descendants to the watches that are open in it."""

import atexit
import os
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Sequence

from jitonce.observe.findings import unwatched
from jitonce.observe.processes import child, spool
from jitonce.observe.processes.patrol import Patrol
from jitonce.observe.records import Record

Listener = Callable[[Sequence[Record], int], None]  # with the id of their process

_STARTUP = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")
_PAUSE_S = 0.1
_IDLE_SHARE = 20  # times as long as a look took, on a machine with very many processes


class _Follower:
    def __init__(self) -> None:
        self.listeners: tuple[Listener, ...] = ()
        self.folder = tempfile.mkdtemp(prefix="jitonce-watch-")
        spool.prepare(self.folder)
        self._patrol, self._lock, self._is_over = Patrol(), threading.RLock(), threading.Event()
        self._added = [
            (name, entry)
            for name, entry in ((child.FOLDERS, self.folder), ("PYTHONPATH", _STARTUP))
            if entry not in _entries(name)
        ]
        for name, entry in self._added:
            os.environ[name] = os.pathsep.join([entry, *_entries(name)])
        self._thread = threading.Thread(target=self._run, name="jitonce-watch", daemon=True)
        self._thread.start()

    def _run(self) -> None:
        pause = _PAUSE_S
        while not self._is_over.wait(pause):
            start = time.thread_time()
            self.collect(with_patrol=True)
            pause = max(_PAUSE_S, _IDLE_SHARE * (time.thread_time() - start))

    def collect(self, with_patrol: bool) -> None:
        with self._lock:
            try:
                busy = self._patrol.at_work() if with_patrol else {}
                for process, records in spool.take(self.folder):
                    self._patrol.followed.add(process)
                    self._tell(records, process)
                for process in busy.keys() - self._patrol.followed:
                    self._tell([unwatched.stray(busy[process])], process)
            except Exception as error:
                self._tell([unwatched.broken(error)], os.getpid())

    def _tell(self, records: Sequence[Record], process: int) -> None:
        for listener in self.listeners:
            listener(records, process)

    def stop(self) -> None:
        self._is_over.set()
        self._thread.join()
        for name, entry in self._added:
            if rest := [other for other in _entries(name) if other != entry]:
                os.environ[name] = os.pathsep.join(rest)
            else:
                os.environ.pop(name, None)
        shutil.rmtree(self.folder, ignore_errors=True)


def _entries(name: str) -> list[str]:
    return os.environ[name].split(os.pathsep) if os.environ.get(name) else []


_follower: _Follower | None = None
_lock = threading.RLock()


def subscribe(listener: Listener) -> None:
    global _follower
    with _lock:
        _follower = _follower or _Follower()
        _follower.collect(with_patrol=True)  # What came before is none of the newcomer's.
        _follower.listeners = (*_follower.listeners, listener)


def collect() -> None:
    if (follower := _follower) is not None:
        follower.collect(with_patrol=False)


def unsubscribe(listener: Listener) -> None:
    global _follower
    with _lock:
        if _follower is not None:
            _follower.collect(with_patrol=True)
            _follower.listeners = tuple(other for other in _follower.listeners if other != listener)
            if not _follower.listeners:
                _stop()


@atexit.register
def _stop() -> None:
    global _follower
    follower, _follower = _follower, None
    if follower is not None:
        follower.stop()


def _after_fork() -> None:
    """The fork reports to its parent's spool, which it must leave in place."""
    global _follower, _lock
    inherited, _follower, _lock = _follower, None, threading.RLock()
    if inherited is not None:
        child.report_to(inherited.folder)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)

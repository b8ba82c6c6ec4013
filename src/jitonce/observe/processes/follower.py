"""Hands on the records that this process's descendants send, from a thread of its own."""

import _thread
import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Callable, Sequence
from time import thread_time
from typing import Any

from jitonce.observe.findings import unwatched
from jitonce.observe.processes import launching, spool, unfollowed

Listener = Callable[[Sequence[Any], int], None]  # with the id of their process

_PAUSE_S = 0.1
_IDLE_SHARE = 20  # times as long as a look took, on a machine with very many processes


class Follower:
    """While it has listeners, the environment's `variable` names its spool to new children."""

    def __init__(self, variable: str, has_patrol: bool) -> None:
        self._variable, self._has_patrol = variable, has_patrol
        self.listeners: tuple[Listener, ...] = ()
        self.folder = tempfile.mkdtemp(prefix="jitonce-watch-")
        spool.prepare(self.folder)
        self._patrol, self._lock = unfollowed.UnfollowedScanner(), threading.RLock()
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
                strays = self._patrol.strays() if with_patrol and self._has_patrol else {}
                for sender, records in () if self._is_over.is_set() else spool.take(self.folder):
                    self._patrol.followed.add(sender)
                    self._tell(records, sender[0])
                for identity in strays.keys() - self._patrol.followed:
                    self._tell([unwatched.stray(strays[identity])], identity[0])
            except Exception as error:
                self._tell([unwatched.broken(error)], os.getpid())

    def _tell(self, records: Sequence[Any], process: int) -> None:
        for listener in self.listeners:
            listener(records, process)

    def add(self, listener: Listener) -> None:
        with self._lock:
            self.collect(with_patrol=True)  # What came before is none of the newcomer's.
            self.listeners = (*self.listeners, listener)
        for name, entry in ((self._variable, self.folder), ("PYTHONPATH", launching.STARTUP)):
            if launching.add_entry(name, entry):
                self._added.append((name, entry))

    def remove(self, listener: Listener) -> None:
        with self._lock:
            self.collect(with_patrol=True)
            self.listeners = tuple(other for other in self.listeners if other != listener)
        while self._added and not self.listeners:
            launching.remove_entry(*self._added.pop())

    def stop(self) -> None:
        with self._lock:
            self._is_over.set()
            shutil.rmtree(self.folder, ignore_errors=True)

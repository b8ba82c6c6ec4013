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

ChildListener = Callable[[Sequence[Any], int], None]  # with the id of their process

_PAUSE_S = 0.1
_IDLE_SHARE = 20  # The pause is this many times a scan, which is slow among very many processes.


class Follower:
    """Polls a spool folder for the records of child processes, and passes them to listeners.

    While it has listeners, the environment variable `variable` names that folder to new children.
    """

    def __init__(self, variable: str, can_scan: bool) -> None:
        self._variable, self._can_scan = variable, can_scan
        self.listeners: tuple[ChildListener, ...] = ()
        self.folder = tempfile.mkdtemp(prefix="jitonce-watch-")
        spool.prepare(self.folder)
        self._scanner, self._lock = unfollowed.UnfollowedScanner(), threading.RLock()
        self._is_over = threading.Event()
        self._added: list[tuple[str, str]] = []
        _thread.start_new_thread(self._run, ())  # Programs join all the threads that they can list.

    def _run(self) -> None:
        if hasattr(signal, "pthread_sigmask"):
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        pause = _PAUSE_S
        while not self._is_over.wait(pause):
            start = thread_time()
            self.collect(scan=bool(self.listeners))
            pause = max(_PAUSE_S, _IDLE_SHARE * (thread_time() - start))

    def collect(self, scan: bool) -> None:
        with self._lock:
            try:
                commands = self._scanner.scan() if scan and self._can_scan else {}
                for sender, records in () if self._is_over.is_set() else spool.take(self.folder):
                    self._scanner.followed.add(sender)
                    self._dispatch(records, sender[0])
                for identity in commands.keys() - self._scanner.followed:
                    self._dispatch([unwatched.not_followed(commands[identity])], identity[0])
            except Exception as error:
                self._dispatch([unwatched.failed(error)], os.getpid())

    def _dispatch(self, records: Sequence[object], process: int) -> None:
        for listener in self.listeners:
            listener(records, process)

    def add(self, listener: ChildListener) -> None:
        with self._lock:
            self.collect(scan=True)  # The new listener must not get earlier records.
            self.listeners = (*self.listeners, listener)
        for name, entry in ((self._variable, self.folder), ("PYTHONPATH", launching.STARTUP)):
            if launching.add_entry(name, entry):
                self._added.append((name, entry))

    def remove(self, listener: ChildListener) -> None:
        with self._lock:
            self.collect(scan=True)
            self.listeners = tuple(other for other in self.listeners if other != listener)
        while self._added and not self.listeners:
            launching.remove_entry(*self._added.pop())

    def stop(self) -> None:
        with self._lock:
            self._is_over.set()
            shutil.rmtree(self.folder, ignore_errors=True)

"""The side of a process that is followed."""

import atexit
import contextlib
import os
import signal
import sys

from jitonce.observe import hub
from jitonce.observe.processes.spool import Writer

FOLDERS = "JITONCE_WATCH"  # the spools of all the processes above that are watching
SUPERVISOR = "JITONCE_WHY"  # the id of the process that stands in for its script

_PR_SET_PDEATHSIG = 1

_writers: dict[str, Writer] = {}


def start() -> None:
    """In a new interpreter."""
    if os.environ.pop(SUPERVISOR, None) == str(os.getppid()) and sys.platform == "linux":
        with contextlib.suppress(Exception):
            import ctypes

            # SIGKILL cannot be passed on, and must not leave the script running.
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
    for folder in os.environ.get(FOLDERS, "").split(os.pathsep):
        if os.path.isdir(folder):
            report_to(folder)


def report_to(folder: str) -> None:
    if folder not in _writers:
        _writers[folder] = writer = Writer(folder)
        writer.begin()
        hub.subscribe(writer, remember_earlier=False)


def _after_fork() -> None:
    for writer in _writers.values():
        writer.begin()


@atexit.register
def _finish() -> None:
    if _writers:
        hub.flush()
    for writer in _writers.values():
        writer.flush()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)

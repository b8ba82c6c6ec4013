"""Runs in a child process, and sends its records to each ancestor that is watching."""

import atexit
import os

from jitonce.observe import hub
from jitonce.observe.processes.spool import Writer

FOLDERS = "JITONCE_WATCH"  # the spools of all the processes above that are watching

_inherited = os.environ.get(FOLDERS, "").split(os.pathsep)  # before this process adds its own
_writers: dict[str, Writer] = {}


def start() -> None:
    for folder in filter(os.path.isdir, _inherited):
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

"""Starts a Python that runs our `sitecustomize`."""

import os
import subprocess
import sys
from collections.abc import Sequence

STARTUP = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")  # for PYTHONPATH
_ISOLATING_FLAGS = ("-I", "-E", "-S")  # With these, Python would not run it.


def python(arguments: Sequence[str]) -> list[str]:
    """Returns the command that runs this interpreter, with its options."""
    flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    return [sys.executable, *(flag for flag in flags if flag not in _ISOLATING_FLAGS), *arguments]


def add_entry(name: str, entry: str) -> bool:
    """Puts `entry` first in a variable that lists folders. False if it is there already."""
    if is_new := entry not in _entries(name):
        os.environ[name] = os.pathsep.join([entry, *_entries(name)])
    return is_new


def remove_entry(name: str, entry: str) -> None:
    if rest := [other for other in _entries(name) if other != entry]:
        os.environ[name] = os.pathsep.join(rest)
    else:
        os.environ.pop(name, None)


def _entries(name: str) -> list[str]:
    return os.environ[name].split(os.pathsep) if os.environ.get(name) else []

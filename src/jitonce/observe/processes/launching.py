"""Starts a Python that runs our `sitecustomize`."""

import os
import subprocess
import sys
from collections.abc import Sequence

STARTUP = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")  # for PYTHONPATH
_BLINDING = ("-I", "-E", "-S")  # Python would not run it.


def python(arguments: Sequence[str]) -> list[str]:
    """The command for this interpreter, with its options."""
    flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    return [sys.executable, *(flag for flag in flags if flag not in _BLINDING), *arguments]

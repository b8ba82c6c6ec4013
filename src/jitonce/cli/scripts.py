"""What the commands that run a user's script have in common. It imports neither JAX nor NumPy."""

import contextlib
import importlib.machinery
import importlib.util
import os
import re
import shlex
import sys
from collections.abc import Callable, Sequence
from typing import Any

import click

from jitonce._errors import InputError
from jitonce.observe.text import printable


def parameters(command: Callable[..., Any]) -> Callable[..., Any]:
    """Gives a command `is_module`, `target` and `arguments`."""
    rest = click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="[ARGS ...]")
    target = click.argument("target", metavar="SCRIPT.py")
    as_module = click.option(
        "-m", "is_module", is_flag=True, help="SCRIPT is a module, as for `python -m`."
    )
    return as_module(target(rest(command)))


def check(target: str, is_module: bool) -> None:
    top = target.partition(".")[0]
    if is_module and not (
        importlib.machinery.PathFinder.find_spec(top, ["."]) or importlib.util.find_spec(top or "?")
    ):
        raise InputError(f"no module is called {target!r}")
    if not is_module and not os.path.exists(target):
        is_python = re.fullmatch(r"python[\d.]*", target)
        hint = ". Name the script alone: jitonce runs it with its own Python" if is_python else ""
        raise InputError(f"{target}: no such file{hint}")
    is_folder = not is_module and os.path.isdir(target)
    if is_folder and not importlib.machinery.PathFinder.find_spec("__main__", [target]):
        raise InputError(f"{target}: a folder with no __main__.py")


def for_python(target: str, arguments: Sequence[str], is_module: bool) -> list[str]:
    """Returns the arguments that make Python run the script."""
    options = ["-m"] if is_module else ["--"] if target.startswith("-") else []
    return [*options, target, *arguments]


def for_shell(target: str, arguments: Sequence[str], is_module: bool) -> str:
    """Returns the same arguments, quoted for a command line that is shown to the user."""
    return shlex.join(for_python(target, arguments, is_module))


def say(text: str) -> None:
    """Writes to stderr. A failure must not replace the script's exit status."""
    if sys.__stderr__ is not None:  # Else it is closed, and its number may be another file's.
        with contextlib.suppress(OSError):  # a full disk, or a pipe that nobody reads
            lines = "".join(f"{printable(line)}\n" for line in text.split("\n"))
            os.write(2, lines.encode(errors="replace"))

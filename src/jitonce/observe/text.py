"""Small helpers that format the text of a report."""

import linecache
import os
import textwrap
from collections.abc import Iterable

from jitonce.observe.places import is_cell

_WIDTH = 98


def duration(seconds: float) -> str:
    return f"{seconds * 1e3:.0f} ms" if seconds < 1 else f"{seconds:,.1f} s"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def label(file: str, line: int) -> str:
    """Formats a file and line briefly, in a form that an editor or a terminal can follow."""
    if is_cell(file) and os.path.isabs(file):  # Jupyter's name for it tells the user nothing.
        return f"a cell, line {line}"
    is_below = file.startswith(os.path.join(os.getcwd(), ""))
    return f"{os.path.relpath(file) if is_below else file}:{line}" if line else file


def code_at(file: str, line: int) -> str:
    return linecache.getline(file, line).strip()


def printable(line: str) -> str:
    """Escapes each character that a terminal would obey and not show."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)


def block(head: str, code: str, rows: Iterable[tuple[str, str | None]]) -> str:
    """Formats a heading, a line of code, and the rows that have a value."""
    lines = [printable(head), f"    {printable(code)}"] if code else [printable(head)]
    wrapper = textwrap.TextWrapper(_WIDTH, "", " " * 11, break_on_hyphens=False)
    for name, value in rows:
        wrapper.initial_indent = f"  {name}:".ljust(11)
        lines += wrapper.wrap(printable(value or ""))
    return "\n".join(lines)

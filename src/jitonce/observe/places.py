"""Identifies a line of the user's code, in a file or in a notebook's cell."""

import linecache
import os
from collections.abc import Hashable
from typing import NamedTuple


class Place(NamedTuple):
    """A line of the user's code. `key` stays the same when a notebook's cell is run again."""

    file: str
    line: int
    key: Hashable


NOWHERE = Place("<no line of the user's>", 0, None)


def place_at(file: str, line: int) -> Place:
    return Place(file if file.startswith("<") else os.path.abspath(file), line, key_of(file, line))


def key_of(file: str, line: int) -> Hashable:
    """A line of a notebook is known by its text, since a cell gets a new file on each run."""
    if is_cell(file) and (text := linecache.getline(file, line).strip()):
        return text
    return file, line


def is_cell(file: str) -> bool:
    """Whether IPython or Jupyter has given this name to a cell."""
    return "ipy" in file and (
        file.startswith("<ipython-input-") or "ipykernel_" in os.path.dirname(file)
    )

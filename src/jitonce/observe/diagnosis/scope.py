"""Finds the user's name for a value, among the variables of the lines that led to a compile.

A library hides the user's data in its closures. This is the one place that reads the user's frames.
"""

import contextlib
import functools
import inspect
import linecache
import re
from collections.abc import Callable, Sequence
from types import FrameType, ModuleType
from typing import Any

from jitonce.observe.diagnosis import changes
from jitonce.observe.diagnosis.changes import Trail
from jitonce.observe.diagnosis.description import Description, describe
from jitonce.observe.stack import file_of, locals_of

_FRAMES = 3
_VARIABLES = 40  # of each frame
_STATEMENT_LINES = 6


class Scope:
    """It holds frames, so must not be kept."""

    def __init__(self, frames: Sequence[FrameType]) -> None:
        self._frames = frames[:_FRAMES]

    def name_of(self, is_it: Callable[[Description], bool], with_parts: bool = True) -> str | None:
        """A variable itself is preferred to a part of one."""
        for name, value in self._variables:
            if is_it(value):
                return name
        for name, value in self._variables if with_parts else ():
            for trail, part in changes.reached(value, Trail(name)):
                if trail.library is None and is_it(part):
                    return trail.name
        return None

    @functools.cached_property
    def _variables(self) -> list[tuple[str, Description]]:
        found = []
        for frame in self._frames:
            for name, value in _variables_of(frame)[:_VARIABLES]:
                with contextlib.suppress(Exception):
                    found.append((name, describe(value)))
        return found


def _variables_of(frame: FrameType) -> list[tuple[str, Any]]:
    """Those that the current statement mentions come first."""
    code = frame.f_code
    found = {name: frame.f_globals[name] for name in code.co_names if name in frame.f_globals}
    if code.co_flags & inspect.CO_OPTIMIZED:
        found.update(locals_of(frame))
    lines = range(frame.f_lineno, frame.f_lineno + _STATEMENT_LINES)
    words = re.findall(r"\w+", "".join(linecache.getline(file_of(frame), n) for n in lines))
    names = [name for name in dict.fromkeys([*words, *found]) if name in found]
    names = [name for name in names if name.isidentifier() and name != "_"]
    return [(name, found[name]) for name in names if not isinstance(found[name], ModuleType)]

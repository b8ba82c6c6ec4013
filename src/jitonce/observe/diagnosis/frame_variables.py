"""Finds the user's name for a value, among the variables of the lines that led to a compile.

A library hides the user's data in its closures. This is the one place that reads the user's frames.
"""

import contextlib
import functools
import inspect
from collections.abc import Callable, Sequence
from types import FrameType, ModuleType

from jitonce.observe.diagnosis import changes
from jitonce.observe.diagnosis.changes import ValueLocation
from jitonce.observe.reading.description import Description, describe
from jitonce.observe.reading.source import names_in_statement
from jitonce.observe.reading.stack import locals_of

_FRAMES = 3
_VARIABLES = 40  # of each frame


class FrameVariables:
    """Searches the variables in the user's innermost frames.

    It holds those, so must not be kept.
    """

    def __init__(self, frames: Sequence[FrameType]) -> None:
        self._frames = frames[:_FRAMES]

    def name_of(
        self, matches: Callable[[Description], bool], is_specific: bool = True
    ) -> str | None:
        """Returns the name of a variable that `matches`, or else of a part of one.

        A test of a shape or of a small integer may match by chance. With `is_specific` false, only
        the variables that the running statements mention are tried.
        """
        variables = [
            (name, value)
            for name, value, is_mentioned in self._variables
            if is_specific or is_mentioned
        ]
        for name, value in variables:
            if matches(value):
                return name
        for name, value in variables:
            for location, part in changes.reached(value, ValueLocation(name)):
                if location.library is None and matches(part):
                    return location.name
        return None

    @functools.cached_property
    def _variables(self) -> list[tuple[str, Description, bool]]:
        found = []
        for frame in self._frames:
            values, mentioned = _variables_of(frame), names_in_statement(frame)
            names = [name for name in dict.fromkeys([*mentioned, *values]) if name in values]
            for name in names[:_VARIABLES]:
                with contextlib.suppress(Exception):
                    found.append((name, describe(values[name]), name in mentioned))
        return found


def _variables_of(frame: FrameType) -> dict[str, object]:
    code = frame.f_code
    found = {name: frame.f_globals[name] for name in code.co_names if name in frame.f_globals}
    if code.co_flags & inspect.CO_OPTIMIZED:
        found.update(locals_of(frame))
    return {
        name: value
        for name, value in found.items()
        if name.isidentifier() and name != "_" and not isinstance(value, ModuleType)
    }

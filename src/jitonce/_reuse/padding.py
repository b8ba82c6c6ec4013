"""Asks for a padded executable, for a call that has none for its real sizes."""

import sys
from collections.abc import Hashable
from types import FrameType

from jitonce._compat.lowering import Call
from jitonce._origin import is_installed
from jitonce._programs.padded import family
from jitonce._programs.padded.refusal import Reason
from jitonce._programs.padded.request import Request
from jitonce._reuse.keying import Keyed


def choose(call: Call, program: Keyed, is_watched: bool) -> family.Choice:
    obstacle = None
    if call.places_itself() or call.has_compiler_options():
        obstacle = Reason.PLACEMENT
    elif is_watched:
        obstacle = Reason.WATCHED
    caller = _caller(sys._getframe()) if call.is_operation() else None
    surroundings = call.name, program.settings
    parts = call.name, call.jaxpr, program.outline, call.arguments, call.donated()
    # Whoever has compiled ahead of time expects no compile now.
    return family.choose(Request(*parts, surroundings, obstacle, caller), call.was_lowered)


def _caller(frame: FrameType | None) -> Hashable:
    """The stack up to the user's line. All code shares `add`, and two uses are no varying size."""
    stack = []
    while frame is not None:
        stack.append((frame.f_code, frame.f_lasti))
        frame = frame.f_back if is_installed(frame.f_globals) else None
    return hash(tuple(stack))

"""Asks for a padded executable, for a call that has none for its real sizes."""

import sys
from collections.abc import Hashable
from types import FrameType

from jitonce._compat.lowering import Call
from jitonce._origin import is_installed
from jitonce._programs.padded import family
from jitonce._programs.padded.refusal import Reason
from jitonce._programs.padded.request import Reading, Request
from jitonce._programs.tokens import Key
from jitonce._reuse.keying import Keyed
from jitonce._reuse.storing import Storage
from jitonce._store.folder import Kind


def choose(call: Call, program: Keyed, is_watched: bool, storage: Storage | None) -> family.Choice:
    obstacle = None
    if call.places_itself() or call.has_compiler_options():
        obstacle = Reason.PLACEMENT
    elif is_watched:
        obstacle = Reason.WATCHED
    caller = _caller(sys._getframe()) if call.is_operation() else None
    surroundings = call.name, program.settings
    parts = call.name, call.jaxpr, program.outline, call.arguments, call.donated()
    archive = None if storage is None else _Archive(storage, call)
    # Whoever has compiled ahead of time expects no compile now.
    return family.choose(Request(*parts, surroundings, obstacle, caller), call.was_lowered, archive)


class _Archive:
    """A history is a mere hint, since a padded executable is looked up by its module."""

    def __init__(self, storage: Storage, call: Call) -> None:
        self._storage, self._call = storage, call

    def recall(self, reading: Reading) -> family.SizeHistory | None:
        return self._storage.recall(Kind.HISTORY, self._key(reading))

    def remember(self, reading: Reading, history: family.SizeHistory) -> None:
        self._storage.remember(Kind.HISTORY, self._key(reading), self._call.name, history)

    def _key(self, reading: Reading) -> str:
        tokens = "sizes", reading.lasting_key, reading.request.caller
        return self._storage.own_key(self._call.device, *tokens).digest


def _caller(frame: FrameType | None) -> Hashable:
    """The stack up to the user's line. All code shares `add`, and two uses are no varying size."""
    stack = []
    while frame is not None:
        stack.append((frame.f_code, frame.f_lasti))
        frame = frame.f_back if is_installed(frame.f_globals) else None
    return Key(*stack)

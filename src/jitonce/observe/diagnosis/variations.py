"""Remembers all that has differed between the static values, or the rebuilt objects, of one line.

Two compiles of a grid search may differ in one variable alone. Advice that named only that one
would freeze the others.
"""

import enum
from collections import OrderedDict
from collections.abc import Hashable

from jitonce._programs.digest import Similarity
from jitonce.observe.diagnosis import lru
from jitonce.observe.diagnosis.blame import Diagnosis
from jitonce.observe.diagnosis.changes import MAX_CHANGES, Cause, Change
from jitonce.observe.reading.description import ValueKind

MAX_LINES = 256


class _VariableRole(enum.IntEnum):
    """What a variable has been seen to change in the program. A higher role replaces a lower."""

    NOTHING = enum.auto()
    STRUCTURE = enum.auto()  # or nothing, beside another that did
    DATA = enum.auto()


def _role_of(change: Change, program: Similarity | None) -> _VariableRole:
    if change.kind is ValueKind.ARRAY or program in (None, Similarity.DATA):
        return _VariableRole.DATA
    return _VariableRole.NOTHING if program is Similarity.SAME else _VariableRole.STRUCTURE


class VariationHistory:
    def __init__(self) -> None:
        self._lines: OrderedDict[Hashable, dict[str | None, tuple[_VariableRole, Change]]] = (
            OrderedDict()
        )

    def with_earlier(self, found: Diagnosis) -> Diagnosis:
        """Adds the variables that differed in the line's earlier compiles, sorted by their role."""
        if found.is_static:
            static = [change for change in found.changes if change.cause is Cause.STATIC_VALUE]
            found = found._replace(varying=static)
        elif not found.is_rebuilt:
            return found
        key = found.now.group_key, found.now.place.key, found.is_rebuilt
        known = lru.get_or_add(self._lines, key, {}, MAX_LINES)
        roles = [(_role_of(change, found.program), change) for change in found.varying]
        for role, change in [*roles, *((_VariableRole.NOTHING, change) for change in found.unused)]:
            old = known.get(change.location.name)
            tells_more = old is None or (role, change.is_resized) > (old[0], old[1].is_resized)
            if tells_more and (old is not None or len(known) < MAX_CHANGES):
                known[change.location.name] = role, change
        unused, structural, data = (
            [c for r, c in known.values() if r is role] for role in _VariableRole
        )
        return found._replace(varying=data, structural=structural, unused=unused)

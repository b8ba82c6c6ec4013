"""A family's part of the store: its history, and shortcuts from its jaxprs to their executables.

No plan is stored. A history only says which data to make arguments of, and the plan is made anew
for the data at hand. A shortcut's key holds what that plan passes, and all that it compiles in.
"""

import functools
from typing import Any, NamedTuple

from jitonce._compat import hlo, libraries, primitives, serial
from jitonce._compat.lowering import Call, Ready
from jitonce._programs.family import Family, Pattern, Rewrite
from jitonce._programs.opacity import function_token
from jitonce._programs.outline import Outline
from jitonce._programs.parameters import Deferred, Role
from jitonce._programs.spelling import Spelling, spelling_of
from jitonce._reuse.keying import Keyed
from jitonce._reuse.storing import Storage, forgiven
from jitonce._store.folder import Kind


class Shortcut(NamedTuple):
    executable: str  # its key
    wrapping: serial.Wrapping
    warnings: list[tuple[Any, ...]]
    choices: hlo.Choices
    seconds: float  # that lowering and compiling took


class StoredFamily:
    """For one call. One whose key is not sure has a history, and is lowered to be looked up."""

    def __init__(self, storage: Storage, call: Call, program: Keyed) -> None:
        self._storage, self._call, self._program = storage, call, program
        deferred = _functions_in(program.outline)
        self._functions = [found.function for found in deferred]
        # A callback is taken from the present trace, so all that counts is where one is used twice.
        firsts: dict[int, int] = {}
        tokens = [
            firsts.setdefault(id(found.function), at)
            if found.role is Role.CALLBACK
            else function_token(found)
            for at, found in enumerate(deferred)
        ]
        rules = _basic_rules(program.rules)
        parts = program.lasting_key, rules.digest, *tokens
        self._key, is_sure = storage.own_key(call.device, *parts)
        callbacks = (found.function for found in deferred if found.role is Role.CALLBACK)
        self._has_shortcuts = (
            is_sure
            and rules.is_sure
            and not program.is_opaque
            and len(call.devices) == 1
            and all(map(libraries.equinox_error, callbacks))
        )

    def recall(self, family: Family) -> None:
        """Tells `family` what other processes have learnt."""
        history = self._program.data and self._storage.recall(Kind.HISTORY, self._key)
        if history:
            family.recall(history)

    def remember(self, family: Family) -> None:
        if self._program.data and family.has_patterns():
            known = self._storage.recall(Kind.HISTORY, self._key)  # It may have grown meanwhile.
            if known is not None:
                family.recall(known)
            if (history := family.history()) != known:
                self._storage.remember(Kind.HISTORY, self._key, self._call.name, history)

    def shortcut_key(self, pattern: Pattern, made: Rewrite) -> str | None:
        """Equal for two programs that one version of the family would serve."""
        if not self._has_shortcuts:
            return None
        types = tuple(argument.aval for argument in made.plan.arguments)
        declined = frozenset((d.node.name, d.checksum) for d in made.plan.declined)
        spelling = spelling_of(self._key, pattern, made.edits, types, declined)
        return spelling.digest if spelling.is_sure else None

    def follow(self, key: str) -> tuple[Ready, hlo.Choices, float] | None:
        with forgiven():
            shortcut = self._storage.recall(Kind.SHORTCUT, key)
            entry = shortcut and self._storage.store.read(Kind.EXECUTABLE, shortcut.executable)
            if entry:
                loaded = shortcut.wrapping.around(entry.content, self._call.device, self._functions)
                return Ready(loaded, (), shortcut.warnings), shortcut.choices, shortcut.seconds
        return None

    def add(self, key: str, to: str, ready: Ready, choices: hlo.Choices, seconds: float) -> None:
        """A shortcut to the stored executable `to`, if that can run with no lowering before it."""
        with forgiven():
            wrapping = serial.wrapping_of(ready.executable, choices.custom_calls, self._functions)
            if wrapping is not None and not ready.leading:
                shortcut = Shortcut(to, wrapping, list(ready.warnings), choices, seconds)
                self._storage.remember(Kind.SHORTCUT, key, self._call.name, shortcut)


@functools.cache
def _basic_rules(state: primitives.RuleState) -> Spelling:
    """`state` counts only the replacements that this process has seen being made."""
    return spelling_of(*map(primitives.rules_of, primitives.basic_primitives()))


def _functions_in(outline: Outline) -> list[Deferred]:
    """Those of a jaxpr that is called twice come twice, so their order follows from the key."""
    holders: dict[Outline, list[Deferred]] = {}
    for part in outline.each():
        below = [found for inner in part.inner for found in holders[inner.outline]]
        holders[part] = [*part.parameters.functions, *below]
    return holders[outline]

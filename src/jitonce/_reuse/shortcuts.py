"""A family's part of the store: its history, and shortcuts from its jaxprs to their executables.

No plan is stored. A history only says which data to make arguments of, and the plan is made anew
for the data at hand. A shortcut's key holds what that plan passes, and all that it compiles in.
"""

import functools
from typing import Any, NamedTuple

from jitonce._compat import hlo, libraries, primitives, serial, sources
from jitonce._compat.lowering import PendingLowering, Ready
from jitonce._programs.family import DataPattern, Family, Rewrite
from jitonce._programs.keying import Keyed
from jitonce._programs.opacity import function_token
from jitonce._programs.outline import Outline
from jitonce._programs.parameters import Deferred, FunctionRole
from jitonce._programs.portable_key import PortableKey, spelling_of
from jitonce._reuse.storing import Storage, forgiven
from jitonce._store.folder import EntryKind


class _Stored(NamedTuple):
    executable: str  # its key
    wrapping: serial.Wrapping
    warnings: list[tuple[Any, ...]]
    choices: hlo.Choices
    seconds: float  # that lowering and compiling took


class Shortcut(NamedTuple):
    """The place of one in the store, which may be empty."""

    storage: Storage
    key: str
    call: PendingLowering
    functions: list[Any]  # of the call's jaxpr

    def follow(self) -> tuple[Ready, hlo.Choices, float] | None:
        with forgiven():
            stored = self.storage.recall(EntryKind.SHORTCUT, self.key)
            if stored and (
                entry := self.storage.store.read(EntryKind.EXECUTABLE, stored.executable)
            ):
                loaded = stored.wrapping.around(entry.content, self.call.device, self.functions)
                return Ready(loaded, (), stored.warnings), stored.choices, stored.seconds
        return None

    def lead_to(self, key: str, ready: Ready, choices: hlo.Choices, seconds: float) -> None:
        """To the stored executable with `key`, if that can run with no lowering before it."""
        with forgiven():
            wrapping = serial.wrapping_of(ready.executable, choices.custom_calls, self.functions)
            if wrapping is not None and not ready.leading:
                stored = _Stored(key, wrapping, list(ready.warnings), choices, seconds)
                self.storage.remember(EntryKind.SHORTCUT, self.key, self.call.name, stored)


class StoredFamily:
    """For one call. One whose key is not sure has a history, and is lowered to be looked up."""

    def __init__(self, storage: Storage, call: PendingLowering, program: Keyed) -> None:
        self._storage, self._call, self._program = storage, call, program
        deferred = _functions_in(program.outline)
        self._functions = [found.function for found in deferred]
        # A callback is taken from the present trace, so all that counts is where one is used twice.
        firsts: dict[int, int] = {}
        tokens = [
            firsts.setdefault(id(found.function), at)
            if found.role is FunctionRole.CALLBACK
            else function_token(found)
            for at, found in enumerate(deferred)
        ]
        rules = _basic_rules(program.rules)
        parts = program.lasting_key, rules.digest, *tokens
        self._key, is_sure = storage.own_key(call.device, *parts)
        callbacks = (found.function for found in deferred if found.role is FunctionRole.CALLBACK)
        self._has_shortcuts = (
            is_sure
            and rules.is_sure
            and not program.is_opaque
            and len(call.devices) == 1
            and all(map(libraries.equinox_error, callbacks))
        )

    def recall(self, family: Family) -> None:
        """Tells `family` what other processes have learnt."""
        history = self._program.data and self._storage.recall(EntryKind.HISTORY, self._key)
        if history:
            family.recall(history)

    def remember(self, family: Family) -> None:
        if self._program.data and family.has_patterns():
            known = self._storage.recall(
                EntryKind.HISTORY, self._key
            )  # It may have grown meanwhile.
            if known is not None:
                family.recall(known)
            if (history := family.history()) != known:
                self._storage.remember(EntryKind.HISTORY, self._key, self._call.name, history)

    def shortcut_for(self, pattern: DataPattern, made: Rewrite) -> Shortcut | None:
        """The same for two programs that one version of the family would serve."""
        if not self._has_shortcuts:
            return None
        types = tuple(argument.aval for argument in made.plan.arguments)
        declined = frozenset((d.node.name, d.checksum) for d in made.plan.declined)
        key, is_sure = spelling_of(self._key, pattern, made.edits, types, declined)
        return Shortcut(self._storage, key, self._call, self._functions) if is_sure else None


@functools.cache
def _basic_rules(state: primitives.RuleState) -> PortableKey:
    """`state` counts only the replacements that this process has seen being made."""
    digest, is_sure = spelling_of(*primitives.basic_primitives())
    return PortableKey(digest, is_sure and not sources.is_jax_patched())


def _functions_in(outline: Outline) -> list[Deferred]:
    """Those of a jaxpr that is called twice come twice, so their order follows from the key."""
    holders: dict[Outline, list[Deferred]] = {}
    for part in outline.each():
        below = [found for inner in part.inner for found in holders[inner.outline]]
        holders[part] = [*part.parameters.functions, *below]
    return holders[outline]

"""A family's part of the store: its history, and shortcuts from its jaxprs to their executables.

No plan is stored. A history only says which data to make arguments of, and the plan is made anew
for the data at hand. A shortcut's key holds what that plan passes, and all that it compiles in.
"""

import functools
from typing import Any, NamedTuple

from jitonce._compat import hlo, libraries, patches, primitives, serialisation
from jitonce._compat.lowering import PendingLowering, ReadyExecutable
from jitonce._programs.family import DataPattern, Family, PlannedRewrite
from jitonce._programs.family_key import KeyedProgram
from jitonce._programs.opacity import function_token
from jitonce._programs.outline import Outline
from jitonce._programs.parameters import DeferredFunction, FunctionRole
from jitonce._programs.portable_key import PortableKey, portable_key_of
from jitonce._reuse.store_client import StoreClient, ignoring_errors
from jitonce._store.folder import EntryKind


class _ShortcutContent(NamedTuple):
    """What a shortcut holds: all that is needed to run an executable without lowering."""

    executable: str  # its key
    wrapping: serialisation.CallMetadata
    warnings: list[tuple[Any, ...]]
    choices: hlo.XlaChoices
    seconds: float  # that lowering and compiling took


class Shortcut(NamedTuple):
    """An entry of the store that leads from a jaxpr to its executable. It may not exist yet."""

    client: StoreClient
    key: str
    call: PendingLowering
    functions: list[object]  # of the call's jaxpr

    def load(self) -> tuple[ReadyExecutable, hlo.XlaChoices, float] | None:
        """Returns the executable, XLA's choices and the seconds that it took, or None on a miss."""
        with ignoring_errors():
            stored = self.client.load_object(EntryKind.SHORTCUT, self.key)
            if stored and (
                entry := self.client.store.read(EntryKind.EXECUTABLE, stored.executable)
            ):
                loaded = stored.wrapping.around(entry.content, self.call.device, self.functions)
                return ReadyExecutable(loaded, (), stored.warnings), stored.choices, stored.seconds
        return None

    def save(
        self, key: str, ready: ReadyExecutable, choices: hlo.XlaChoices, seconds: float
    ) -> None:
        """Points the shortcut at the stored executable `key`, if that can run without lowering."""
        with ignoring_errors():
            wrapping = serialisation.call_metadata_of(
                ready.executable, choices.custom_calls, self.functions
            )
            if wrapping is not None and not ready.leading:
                stored = _ShortcutContent(key, wrapping, list(ready.warnings), choices, seconds)
                self.client.save_object(EntryKind.SHORTCUT, self.key, self.call.name, stored)


class StoredFamily:
    """Reads and writes the history and the shortcuts of one call's family.

    A family whose portable key is incomplete has only a history, so its programs are lowered to be
    looked up.
    """

    def __init__(self, client: StoreClient, call: PendingLowering, program: KeyedProgram) -> None:
        self._client, self._call, self._program = client, call, program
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
        rules = _basic_rules(program.rules, patches.in_jax())
        parts = program.key_without_functions, rules.digest, *tokens
        self._key, is_complete = client.versioned_key(call.device, *parts)
        callbacks = (found.function for found in deferred if found.role is FunctionRole.CALLBACK)
        self._has_shortcuts = (
            is_complete
            and rules.is_complete
            and not program.is_opaque
            and len(call.devices) == 1
            and all(map(libraries.equinox_error, callbacks))
        )

    def load_history(self, family: Family) -> None:
        """Tells `family` what other processes have learnt."""
        history = self._program.data and self._client.load_object(EntryKind.HISTORY, self._key)
        if history:
            family.merge_history(history)

    def save_history(self, family: Family) -> None:
        """Stores the family's history, merged with what is there, if that adds anything."""
        if self._program.data and family.has_patterns():
            # It may have grown meanwhile.
            known = self._client.load_object(EntryKind.HISTORY, self._key)
            if known is not None:
                family.merge_history(known)
            if (history := family.history()) != known:
                self._client.save_object(EntryKind.HISTORY, self._key, self._call.name, history)

    def shortcut_for(self, pattern: DataPattern, made: PlannedRewrite) -> Shortcut | None:
        """Returns the shortcut, which is the same for all programs that one version serves."""
        if not self._has_shortcuts:
            return None
        types = tuple(argument.aval for argument in made.plan.arguments)
        declined = frozenset((d.expr.name, d.checksum) for d in made.plan.declined)
        key, is_complete = portable_key_of(self._key, pattern, made.edits, types, declined)
        return Shortcut(self._client, key, self._call, self._functions) if is_complete else None


@functools.lru_cache(maxsize=8)
def _basic_rules(state: primitives.RuleState, patched: patches.Patches) -> PortableKey:
    """Returns the portable key of the lowering rules of JAX's basic primitives.

    The arguments only key the cache: they show just the changes that this process has seen.
    """
    return portable_key_of(*primitives.basic_primitives(), *patches.lax_aliases())


def _functions_in(outline: Outline) -> list[DeferredFunction]:
    """Lists the Python functions that a jaxpr holds, at any depth.

    Those of a jaxpr that is called twice come twice, so that their order follows from the key.
    """
    holders: dict[Outline, list[DeferredFunction]] = {}
    for part in outline.each():
        below = [found for inner in part.inner for found in holders[inner.outline]]
        holders[part] = [*part.parameters.functions, *below]
    return holders[outline]

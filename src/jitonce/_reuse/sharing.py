"""Finds an executable for a traced program, by its jaxpr, which spares lowering as well.

One whose jaxpr cannot vouch for it is lowered, with its varying data as arguments all the same, and
is left to `modules`.
"""

import logging
import time
import warnings
from collections.abc import Sequence
from typing import Any

import jax

from jitonce._compat import hooks, lowering
from jitonce._compat.lowering import Call, Ready
from jitonce._origin import distance_to_user
from jitonce._programs.datum import Datum, Kind
from jitonce._programs.lifting import lifted
from jitonce._programs.outline import Outline, outline_of
from jitonce._programs.program import BYTES_PER_EQUATION, BYTES_PER_PROGRAM
from jitonce._programs.table import Table
from jitonce._programs.tokens import Equal, Key
from jitonce._reuse import family as families
from jitonce._reuse.family import Family, Pattern, Version
from jitonce._reuse.modules import Lookup, Modules
from jitonce._reuse.tally import Compile, Tallies

_KEY_BYTES_PER_EQUATION = 2**10
_log = logging.getLogger("jitonce.reuse")


class Sharer:
    def __init__(self, table: Table[Any]) -> None:
        self.table, self.tallies = table, Tallies()
        self.modules = Modules(table, self.tallies)
        self.is_exact = False

    def ready_for(self, call: Call) -> Ready:
        if call.memo.ready is None:
            with jax.transfer_guard("allow"):  # JAX reads a program's constants unguarded too
                call.memo.ready = self._prepare(call)
        return call.memo.ready

    def first_pattern(self, data: Sequence[Datum]) -> Pattern:
        return families.as_made(data)

    def _prepare(self, call: Call) -> Ready:
        family, kind, has_failed = None, Compile.PROGRAM, False
        try:
            kind = Compile.OPERATION if call.is_operation() else kind
            outline = outline_of(call.jaxpr)
            key = self._family_key(call, outline)
            family = self.table.setdefault(key, Family())
            if ready := self._from_family(call, outline, key, family, kind):
                return ready
        except Exception:  # If the fault is the program's own, JAX raises it again below.
            _log.debug("%s is compiled as it is, after this error", call.name, exc_info=True)
            has_failed = True
        with self.modules.expecting(Lookup.CODE, kind):
            ready = call.compile(call.jaxpr)
        if has_failed and family is not None:
            family.can_lift = False
        return ready

    def _from_family(
        self, call: Call, outline: Outline, key: Key, family: Family, kind: Compile
    ) -> Ready | None:
        """None if the program is better compiled as it is."""
        data = outline.data
        family.calls += 1
        known = family.find(data)
        if known is not None and known.ready is not None:
            return self._share(known.ready, known, data)
        if not family.can_lift:
            return None
        if known is not None:
            pattern = known.pattern
        else:
            pattern = family.widened(data) if family.versions else self.first_pattern(data)
            kind = Compile.FIRST_LIFT if len(family.versions) == 1 else kind
            if families.arguments(pattern, data) and call.was_lowered():
                return None  # Whoever has compiled ahead of time expects no compile now.
        version, ready = self._compile(call, outline, pattern, kind)
        if not family.admit(lowering.results_of(ready.executable)):
            return None
        if known is None and not family.is_retired:
            family.add(version)
            self.table.put(key, family)
        return ready

    def _share(self, ready: Ready, version: Version, data: Sequence[Datum]) -> Ready:
        ready = _with_data(ready, families.arguments(version.pattern, data))
        for message, category in ready.warnings:
            warnings.warn(message, category, stacklevel=distance_to_user())
        self.tallies.add_shared(version.seconds)
        return ready

    def _compile(
        self, call: Call, outline: Outline, pattern: Pattern, kind: Compile
    ) -> tuple[Version, Ready]:
        start = time.perf_counter()
        jaxpr, inputs = call.jaxpr, families.inputs_of(pattern)
        if arguments := families.arguments(pattern, outline.data):
            jaxpr = lifted(jaxpr, outline, inputs, arguments)
        with self.modules.expecting(Lookup.CODE if outline.is_opaque else Lookup.NONE, kind):
            ready = call.compile(jaxpr, [datum.array for datum in arguments])
        seconds = time.perf_counter() - start
        if outline.is_opaque or ready.leading:
            version = Version(pattern, None, seconds, _KEY_BYTES_PER_EQUATION * outline.equations)
        else:
            held = {id(d.array): d.array.nbytes for d, i in zip(outline.data, inputs) if i is None}
            size = BYTES_PER_PROGRAM + BYTES_PER_EQUATION * outline.equations + sum(held.values())
            version = Version(pattern, ready, seconds, size)
        return version, _with_data(ready, arguments)

    def _family_key(self, call: Call, outline: Outline) -> Key:
        hoisted = [lowering.placement_of(d.array) for d in outline.data if d.kind is Kind.HOISTED]
        free = self._free_kinds(call.devices())
        fixed = [datum.content() for datum in outline.data if datum.kind not in free]
        context, options = hooks.settings()
        surroundings = call.signature, context, Equal(options), free, outline.is_opaque
        return Key(outline.key, surroundings, *hoisted, *fixed)

    def _free_kinds(self, devices: set[Any]) -> tuple[Kind, ...]:
        """The kinds of data that may become arguments."""
        if self.is_exact:
            return (Kind.HOISTED,)
        if len(devices) > 1:  # A slice that can move would gather the whole array.
            return Kind.HOISTED, Kind.VALUE
        if devices.pop().platform != "cpu":  # The host would be asked about each turn of a loop.
            return Kind.HOISTED, Kind.VALUE, Kind.START
        return tuple(Kind)


def _with_data(ready: Ready, data: Sequence[Datum]) -> Ready:
    return lowering.place(ready, [datum.array for datum in data]) if data else ready

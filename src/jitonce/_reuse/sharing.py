"""Finds an executable for a traced program, by its jaxpr, which spares lowering as well.

One whose jaxpr cannot vouch for it is lowered, with its varying data as arguments all the same, and
is left to `modules`.
"""

import logging
import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import jax

from jitonce._compat import devices, lowering, transfers
from jitonce._compat.lowering import Call, Detour, Ready
from jitonce._compat.primitives import LoweringRules
from jitonce._origin import distance_to_user
from jitonce._programs.content import content_of
from jitonce._programs.data import Datum
from jitonce._programs.exact.host import Values
from jitonce._programs.exact.plan import Plan
from jitonce._programs.family import Family, Match, Pattern, Version, rewrite
from jitonce._programs.padded.family import Runner
from jitonce._programs.program import BYTES_PER_EQUATION, BYTES_PER_PROGRAM
from jitonce._programs.table import Table
from jitonce._reuse import padding
from jitonce._reuse.keying import Keyed, keyed
from jitonce._reuse.mode import Mode
from jitonce._reuse.modules import Lookup, Modules
from jitonce._reuse.tally import Occasion, Tallies

_KEY_BYTES_PER_EQUATION = 2**10
_log = logging.getLogger("jitonce.reuse")


class Sharer:
    """`can_lift_on` says whether constants may become arguments on a device."""

    def __init__(self, table: Table[Any], can_lift_on: Callable[[Any], bool]) -> None:
        self.table, self.tallies = table, Tallies()
        self.modules = Modules(table, self.tallies)
        self.mode = Mode.DEFAULT
        self._can_lift_on, self._rules = can_lift_on, LoweringRules()

    def ready_for(self, call: Call) -> Ready | Detour:
        memo = call.memo
        if memo.ready is not None:
            return memo.ready
        if self.mode is Mode.PAD and memo.detour and memo.detour.is_wanted(call.arguments):
            return memo.detour
        is_watched = transfers.is_watched()
        with jax.transfer_guard("allow"):  # JAX reads a program's constants unguarded too
            found = self._prepare(call, is_watched)
        memo.ready, memo.detour = (found, None) if isinstance(found, Ready) else (None, found)
        return found

    def next_pattern(self, family: Family, data: Sequence[Datum]) -> Pattern:
        """Which data count as varying in the version that is compiled next."""
        return family.next_pattern(data)

    def _prepare(self, call: Call, is_watched: bool) -> Ready | Detour:
        family, occasion, has_failed = None, Occasion(), False
        try:
            occasion = Occasion(is_operation=call.is_operation())
            program, family, found = self._look_up(call, self.mode is Mode.EXACT)
            if found is None and self.mode is Mode.PAD:
                with self.modules.expecting(Lookup.NONE, occasion._replace(is_padded=True)):
                    choice = padding.choose(call, program, is_watched)
                if choice.runner is not None:
                    return self._pad(choice.runner, choice.has_compiled, program, family)
                occasion = occasion._replace(
                    unpadded=choice.refusal, has_earned=choice.is_worth_a_compile
                )
            if ready := self._from_family(call, program, family, found, occasion):
                return ready
        except Exception:  # If the fault is the program's own, JAX raises it again below.
            _log.debug("%s is compiled as it is, after this error", call.name, exc_info=True)
            has_failed = True
        with self.modules.expecting(Lookup.CODE, occasion):
            ready = call.compile(call.jaxpr)
        if has_failed and family is not None:
            family.can_lift = False
        return ready

    def _look_up(self, call: Call, is_exact: bool) -> tuple[Keyed, Family, Match | None]:
        rules = self._rules.state(devices.platform(call.device))
        # The table is made for JAX's own lowering, and for XLA's usual options.
        is_exact = is_exact or rules.is_patched or call.has_compiler_options()
        program = keyed(call, rules, is_exact)
        family = self.table.setdefault(program.key, Family())
        family.calls += 1
        found = family.find(program.data)
        # Asked no sooner than data vary, since the answer may take compiles.
        if found is None and family.versions and not (is_exact or self._can_lift_on(call.device)):
            return self._look_up(call, is_exact=True)
        return program, family, found

    def _from_family(
        self, call: Call, program: Keyed, family: Family, found: Match | None, occasion: Occasion
    ) -> Ready | None:
        """None if the program is better compiled as it is."""
        if found is not None and found.version.ready is not None:
            return self._share(found.version.ready, found.version.seconds, found.arguments)
        if not family.can_lift:
            return None
        start, data = time.perf_counter(), program.data
        pattern = self.next_pattern(family, data) if found is None else found.version.pattern
        if family.versions and (first := family.versions[0].ready) is not None:
            family.learn_from(first.executable)
        setting = family.setting(call.device, is_spread=len(call.devices) > 1)
        plan, jaxpr, arguments = rewrite(call.jaxpr, program.outline, data, pattern, setting)
        if found is None:
            if arguments and call.was_lowered():
                return None  # Whoever has compiled ahead of time expects no compile now.
            occasion = _explained(occasion, family, plan, data)
        with self.modules.expecting(Lookup.CODE if program.is_opaque else Lookup.NONE, occasion):
            ready = call.compile(jaxpr, arguments)
        if found is None and not family.admit(ready.executable, plan):
            return None
        if found is None and not family.is_retired:
            kept = None if program.is_opaque or ready.leading else ready
            size = _size(program, pattern, plan) if kept else _key_size(program)
            family.add(Version(pattern, plan, kept, time.perf_counter() - start, size))
            self.table.put(program.key, family)
        return lowering.place(ready, arguments)

    def _pad(self, runner: Runner, has_compiled: bool, program: Keyed, family: Family) -> Detour:
        if not family.versions:  # One for each size would push the others out of the table.
            self.table.discard(program.key, family)
        if not has_compiled:
            self.tallies.add_shared(runner.seconds)
        return runner

    def _share(self, ready: Ready, seconds: float, arguments: Sequence[Any]) -> Ready:
        ready = lowering.place(ready, arguments)
        for message, category in ready.warnings:
            warnings.warn(message, category, stacklevel=distance_to_user())
        self.tallies.add_shared(seconds)
        return ready


def _explained(occasion: Occasion, family: Family, plan: Plan, data: Sequence[Datum]) -> Occasion:
    values = Values(data)
    declined = [(d.refusal, _text(values[d.node])) for d in family.to_blame(plan)]
    is_first_lift = plan.lifts() and not family.has_lifted()
    return occasion._replace(is_first_lift=is_first_lift, declined=declined)


def _text(value: Any) -> str:
    """A number has all the digits that tell it from its neighbours."""
    return str(content_of(value) if value.ndim else value[()])


def _key_size(program: Keyed) -> int:
    return _KEY_BYTES_PER_EQUATION * program.outline.equations


def _size(program: Keyed, pattern: Pattern, plan: Plan) -> int:
    """An estimate of an executable's bytes, with the arrays that are compiled into it."""
    declined = {source.datum for d in plan.declined for source in d.node.sources}
    held = {
        id(datum.array): datum.array.nbytes
        for index, (datum, entry) in enumerate(zip(program.data, pattern))
        if index in declined or not isinstance(entry, int)
    }
    return BYTES_PER_PROGRAM + BYTES_PER_EQUATION * program.outline.equations + sum(held.values())

"""Finds an executable for a traced program, by its jaxpr, which spares lowering as well.

One whose jaxpr cannot vouch for it is lowered, with its varying data as arguments all the same, and
is left to `modules`.
"""

import logging
import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax

from jitonce._compat import devices, lowering, transfers
from jitonce._compat.hlo import Choices
from jitonce._compat.lowering import HostWrapper, PendingLowering, Ready
from jitonce._compat.primitives import LoweringRules
from jitonce._origin import distance_to_user
from jitonce._programs.bounded_cache import BoundedCache
from jitonce._programs.content import content_of
from jitonce._programs.data import Datum
from jitonce._programs.exact.host import Values
from jitonce._programs.exact.plan import Plan
from jitonce._programs.family import DataPattern, Family, Rewrite, Version, VersionMatch, rewrite
from jitonce._programs.keying import Keyed, forbids_lifting, keyed
from jitonce._programs.padded.family import Runner
from jitonce._programs.program import BYTES_PER_EQUATION, BYTES_PER_PROGRAM
from jitonce._reuse import padding
from jitonce._reuse.mode import ReuseMode
from jitonce._reuse.modules import Lookup, Modules
from jitonce._reuse.records import CompilePurpose, Limit, Limited, Listeners, Occasion, Shared
from jitonce._reuse.shortcuts import StoredFamily
from jitonce._reuse.storing import Storage, forgiven

_KEY_BYTES_PER_EQUATION = 2**10
_log = logging.getLogger("jitonce.reuse")


class _Found(NamedTuple):
    program: Keyed
    family: Family
    match: VersionMatch | None
    stored: StoredFamily | None  # if there is a store, and no match


class Sharer:
    """`can_lift_on` says whether constants may become arguments on a device."""

    def __init__(self, table: BoundedCache[Any], can_lift_on: Callable[[Any], bool]) -> None:
        self.table, self.listeners = table, Listeners()
        self.mode = ReuseMode.DEFAULT
        self.storage: Storage | None = None
        self._modules = Modules(table, self.listeners)
        self._can_lift_on, self._rules = can_lift_on, LoweringRules()

    def ready_for(self, call: PendingLowering) -> Ready | HostWrapper:
        memo = call.memo
        if memo.ready is not None:
            return memo.ready
        if self.mode is ReuseMode.PAD and memo.detour and memo.detour.is_wanted(call.arguments):
            return memo.detour
        is_watched = transfers.is_watched()
        with jax.transfer_guard("allow"):  # JAX reads a program's constants unguarded too
            found = self._prepare(call, is_watched)
        memo.ready, memo.detour = (found, None) if isinstance(found, Ready) else (None, found)
        return found

    def next_pattern(self, family: Family, data: Sequence[Datum]) -> DataPattern:
        """Which data count as varying in the version that is compiled next."""
        return family.next_pattern(data)

    def executable_for(self, module: lowering.PendingCompile) -> Any:
        return self._modules.executable_for(module, self.storage)

    def _prepare(self, call: PendingLowering, is_watched: bool) -> Ready | HostWrapper:
        family, occasion, has_failed = None, Occasion(), False
        try:
            occasion = Occasion(call.is_operation(), call.jaxpr.in_avals)
            program, family, match, _ = found = self._look_up(call, self.mode is ReuseMode.EXACT)
            if match is None and self.mode is ReuseMode.PAD:
                with self._modules.expecting(Lookup.NONE, occasion.meant(CompilePurpose.SIZES)):
                    choice = padding.choose(call, program, is_watched, self.storage)
                if choice.runner is not None:
                    return self._pad(choice.runner, choice.has_compiled, program, family)
                occasion = occasion._replace(unpadded=choice.refusal)
                occasion = occasion.meant(CompilePurpose.REAL_SIZES, choice.is_worth_a_compile)
            if ready := self._from_family(call, found, occasion):
                return ready
        except Exception:  # If the fault is the program's own, JAX raises it again below.
            _log.debug("%s is compiled as it is, after this error", call.name, exc_info=True)
            has_failed = True
        with self._modules.expecting(Lookup.CODE, occasion):
            ready = call.compile(call.jaxpr)
        if has_failed and family is not None:
            family.can_lift = False
        return ready

    def _look_up(self, call: PendingLowering, is_exact: bool) -> _Found:
        rules = self._rules.state(devices.platform(call.device))
        is_exact = is_exact or forbids_lifting(call, rules)
        program = keyed(call, rules, is_exact)
        family = self.table.setdefault(program.key, Family())
        family.calls += 1
        match, stored = family.find(program.data), None
        if match is None and (storage := self.storage) is not None:
            with forgiven():
                stored = StoredFamily(storage, call, program)
                stored.recall(family)
        # Asked no sooner than data vary, since the answer may take compiles.
        may_lift = match is None and not is_exact and family.has_varied(program.data)
        if may_lift and not self._can_lift_on(call.device):
            return self._look_up(call, is_exact=True)
        return _Found(program, family, match, stored)

    def _from_family(
        self, call: PendingLowering, found: _Found, occasion: Occasion
    ) -> Ready | None:
        """None if the program is better compiled as it is."""
        program, family, match, stored = found
        if match is not None and match.version.ready is not None:
            return self._share(match.version.ready, Shared(match.version.seconds), match.arguments)
        if not family.takes(program.data):
            self.listeners.tell(Limited(Limit.EXACT, f"arguments did not suit `{call.name}`"))
            return None
        start, data = time.perf_counter(), program.data
        pattern = self.next_pattern(family, data) if match is None else match.version.pattern
        if family.versions and (first := family.versions[0].ready) is not None:
            family.learn_from(Choices(first.executable))
        setting = family.setting(call.device, is_spread=len(call.devices) > 1)
        made = rewrite(call.jaxpr, program.outline, data, pattern, setting)
        if match is not None:
            return lowering.place(self._compile(call, program, made, occasion)[0], made.arguments)
        if made.arguments and call.was_lowered():
            return None  # Whoever has compiled ahead of time expects no compile now.
        shortcut = None if stored is None else stored.shortcut_for(pattern, made)
        if (followed := None if shortcut is None else shortcut.follow()) is not None:
            ready, choices, seconds = followed
        else:
            occasion = _explained(occasion, family, made.plan, data)
            ready, stored_as = self._compile(call, program, made, occasion)
            choices, seconds = Choices(ready.executable), time.perf_counter() - start
            if shortcut is not None and stored_as is not None:
                shortcut.lead_to(stored_as, ready, choices, seconds)
        if not _adopt(found, Version(pattern, made.plan, ready, seconds, 0), choices):
            return None
        if not family.is_retired:
            self.table.put(program.key, family)
        if followed:
            return self._share(ready, Shared(seconds, is_from_store=True), made.arguments)
        return lowering.place(ready, made.arguments)

    def _compile(
        self, call: PendingLowering, program: Keyed, made: Rewrite, occasion: Occasion
    ) -> tuple[Ready, str | None]:
        """And the key of its executable, if that is in the store."""
        jaxpr = made.applied_to(call.jaxpr, program.outline)
        lookup = Lookup.CODE if program.is_opaque else Lookup.NONE
        with self._modules.expecting(lookup, occasion) as expected:
            return call.compile(jaxpr, made.arguments), expected.stored_as

    def _pad(
        self, runner: Runner, has_compiled: bool, program: Keyed, family: Family
    ) -> HostWrapper:
        if not family.versions:  # One for each size would push the others out of the table.
            self.table.discard(program.key, family)
        if not has_compiled:
            self.listeners.tell(Shared(runner.seconds))
        return runner

    def _share(self, ready: Ready, record: Shared, arguments: Sequence[Any]) -> Ready:
        ready = lowering.place(ready, arguments)
        for message, category in ready.warnings:
            warnings.warn(message, category, stacklevel=distance_to_user())
        self.listeners.tell(record)
        return ready


def _adopt(found: _Found, version: Version, choices: Choices) -> bool:
    """Adds a version to its family, unless XLA has made other choices than its plan relies on."""
    program, family, _, stored = found
    if stored and program.data and not (program.is_opaque or family.has_patterns()):
        family.learn_from(choices)  # now, since a later process will not have this executable
    if is_admitted := family.admit(choices, version.plan):
        is_kept = not (program.is_opaque or version.ready.leading)
        size = _size(program, version.pattern, version.plan) if is_kept else _key_size(program)
        family.add(version._replace(ready=version.ready if is_kept else None, size=size))
    if stored:
        stored.remember(family)
    return is_admitted


def _explained(occasion: Occasion, family: Family, plan: Plan, data: Sequence[Datum]) -> Occasion:
    values = Values(data)
    declined = [(d.refusal, _text(values[d.node])) for d in family.to_blame(plan)]
    is_first_lift = plan.lifts() and not family.has_lifted()
    return occasion._replace(declined=declined).meant(CompilePurpose.DATA, is_first_lift)


def _text(value: Any) -> str:
    """A number has all the digits that tell it from its neighbours."""
    return str(content_of(value) if value.ndim else value[()])


def _key_size(program: Keyed) -> int:
    return _KEY_BYTES_PER_EQUATION * program.outline.equations


def _size(program: Keyed, pattern: DataPattern, plan: Plan) -> int:
    """An estimate of an executable's bytes, with the arrays that are compiled into it."""
    declined = {source.datum for d in plan.declined for source in d.node.sources}
    held = {
        id(datum.array): datum.array.nbytes
        for index, (datum, entry) in enumerate(zip(program.data, pattern))
        if index in declined or not isinstance(entry, int)
    }
    return BYTES_PER_PROGRAM + BYTES_PER_EQUATION * program.outline.equations + sum(held.values())

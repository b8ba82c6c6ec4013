"""Finds an executable for a traced program by its jaxpr, which spares lowering as well.

An opaque program, whose jaxpr does not decide its executable, has its varying data lifted all the
same. It is then lowered, and left to `modules`.
"""

import logging
import time
import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import jax

from jitonce._compat import devices, lowering, transfers
from jitonce._compat.hlo import XlaChoices
from jitonce._compat.lowering import HostWrapper, PendingLowering, ReadyExecutable
from jitonce._compat.primitives import LoweringRules
from jitonce._origin import user_stacklevel
from jitonce._programs.bounded_cache import BoundedCache
from jitonce._programs.content import content_of
from jitonce._programs.data import Datum
from jitonce._programs.exact.host import HostValues
from jitonce._programs.exact.plan import Plan
from jitonce._programs.family import (
    DataPattern,
    Family,
    FamilyVersion,
    PlannedRewrite,
    VersionMatch,
    rewrite,
)
from jitonce._programs.family_key import KeyedProgram, forbids_lifting, keyed_program
from jitonce._programs.padded.family import PaddedRunner
from jitonce._programs.program import BYTES_PER_EQUATION, BYTES_PER_PROGRAM
from jitonce._reuse import padding
from jitonce._reuse.mode import ReuseMode
from jitonce._reuse.modules import ModuleCache, ModuleLookup
from jitonce._reuse.records import (
    CompileContext,
    CompilePurpose,
    Limitation,
    LimitKind,
    Listeners,
    SharedExecutable,
)
from jitonce._reuse.shortcuts import StoredFamily
from jitonce._reuse.store_client import StoreClient, ignoring_errors

if TYPE_CHECKING:
    import numpy as np

_KEY_BYTES_PER_EQUATION = 2**10
_log = logging.getLogger("jitonce.reuse")


class _FamilyLookup(NamedTuple):
    """The result of looking a call up: its family, and the version that fits if there is one."""

    program: KeyedProgram
    family: Family
    match: VersionMatch | None
    stored: StoredFamily | None  # if there is a store, and no match


class ExecutableSharer:
    """Answers JAX's hooks with an executable that is shared if it can be, and else compiled.

    `can_lift_on` says whether constants may become arguments on a device.
    """

    def __init__(self, cache: BoundedCache[Any], can_lift_on: Callable[[jax.Device], bool]) -> None:
        self.cache, self.listeners = cache, Listeners()
        self.mode = ReuseMode.DEFAULT
        self.client: StoreClient | None = None
        self._modules = ModuleCache(cache, self.listeners)
        self._can_lift_on, self._rules = can_lift_on, LoweringRules()

    def ready_for(self, call: PendingLowering) -> ReadyExecutable | HostWrapper:
        """Returns the executable for a call, or under `pad` a host wrapper that pads it."""
        memo = call.memo
        if memo.ready is not None:
            return memo.ready
        if (
            self.mode is ReuseMode.PAD
            and memo.host_wrapper
            and memo.host_wrapper.is_wanted(call.arguments)
        ):
            return memo.host_wrapper
        is_watched = transfers.is_watched()
        with jax.transfer_guard("allow"):  # JAX reads a program's constants unguarded too
            found = self._prepare(call, is_watched)
        memo.ready, memo.host_wrapper = (
            (found, None) if isinstance(found, ReadyExecutable) else (None, found)
        )
        return found

    def next_pattern(self, family: Family, data: Sequence[Datum]) -> DataPattern:
        """Returns which data count as varying in the version that is compiled next."""
        return family.next_pattern(data)

    def executable_for(self, module: lowering.PendingCompile) -> Any:
        return self._modules.executable_for(module, self.client)

    def _prepare(self, call: PendingLowering, is_watched: bool) -> ReadyExecutable | HostWrapper:
        family, context, has_failed = None, CompileContext(), False
        try:
            context = CompileContext(call.is_operation(), call.jaxpr.in_avals)
            program, family, match, _ = found = self._look_up(call, self.mode is ReuseMode.EXACT)
            if match is None and self.mode is ReuseMode.PAD:
                for_sizes = context.with_purpose(CompilePurpose.SIZES)
                with self._modules.expecting(ModuleLookup.NONE, for_sizes):
                    choice = padding.choose(call, program, is_watched, self.client)
                if choice.runner is not None:
                    return self._pad(choice.runner, choice.has_compiled, program, family)
                context = context._replace(unpadded=choice.decline)
                context = context.with_purpose(CompilePurpose.REAL_SIZES, choice.is_worth_a_compile)
            if ready := self._from_family(call, found, context):
                return ready
        except Exception:  # If the fault is the program's own, JAX raises it again below.
            _log.debug("%s is compiled as it is, after this error", call.name, exc_info=True)
            has_failed = True
        with self._modules.expecting(ModuleLookup.CODE, context):
            ready = call.compile(call.jaxpr)
        if has_failed and family is not None:
            family.can_lift = False
        return ready

    def _look_up(self, call: PendingLowering, is_exact: bool) -> _FamilyLookup:
        rules = self._rules.state(devices.platform(call.device))
        is_exact = is_exact or forbids_lifting(call, rules)
        program = keyed_program(call, rules, is_exact)
        family = self.cache.setdefault(program.key, Family())
        family.calls += 1
        match, stored = family.find(program.data), None
        if match is None and (client := self.client) is not None:
            with ignoring_errors():
                stored = StoredFamily(client, call, program)
                stored.load_history(family)
        # Asked no sooner than data vary, since the answer may take compiles.
        may_lift = match is None and not is_exact and family.has_varied(program.data)
        if may_lift and not self._can_lift_on(call.device):
            return self._look_up(call, is_exact=True)
        return _FamilyLookup(program, family, match, stored)

    def _from_family(
        self, call: PendingLowering, found: _FamilyLookup, context: CompileContext
    ) -> ReadyExecutable | None:
        """Returns the executable of a version of the family, which it finds, loads or compiles.

        Returns None if the program is better compiled as it is.
        """
        program, family, match, stored = found
        if match is not None and match.version.ready is not None:
            return self._share(
                match.version.ready, SharedExecutable(match.version.seconds), match.arguments
            )
        if not family.can_add_version(program.data):
            self.listeners.notify(
                Limitation(LimitKind.EXACT, f"arguments did not suit `{call.name}`")
            )
            return None
        start, data = time.perf_counter(), program.data
        pattern = self.next_pattern(family, data) if match is None else match.version.pattern
        if family.versions and (first := family.versions[0].ready) is not None:
            family.note_first_choices(XlaChoices(first.executable))
        setting = family.setting(call.device, is_spread=len(call.devices) > 1)
        made = rewrite(call.jaxpr, program.outline, data, pattern, setting)
        if match is not None:
            return lowering.place(self._compile(call, program, made, context)[0], made.arguments)
        if made.arguments and call.was_lowered():
            return None  # Whoever has compiled ahead of time expects no compile now.
        shortcut = None if stored is None else stored.shortcut_for(pattern, made)
        if (loaded := None if shortcut is None else shortcut.load()) is not None:
            ready, choices, seconds = loaded
        else:
            context = _with_causes(context, family, made.plan, data)
            ready, stored_as = self._compile(call, program, made, context)
            choices, seconds = XlaChoices(ready.executable), time.perf_counter() - start
            if shortcut is not None and stored_as is not None:
                shortcut.save(stored_as, ready, choices, seconds)
        if not _add_version(found, FamilyVersion(pattern, made.plan, ready, seconds, 0), choices):
            return None
        if not family.is_retired:
            self.cache.put(program.key, family)
        if loaded:
            return self._share(ready, SharedExecutable(seconds, is_from_store=True), made.arguments)
        return lowering.place(ready, made.arguments)

    def _compile(
        self,
        call: PendingLowering,
        program: KeyedProgram,
        made: PlannedRewrite,
        context: CompileContext,
    ) -> tuple[ReadyExecutable, str | None]:
        """Compiles a rewritten program. Also returns the executable's key, if it is stored."""
        jaxpr = made.applied_to(call.jaxpr, program.outline)
        lookup = ModuleLookup.CODE if program.is_opaque else ModuleLookup.NONE
        with self._modules.expecting(lookup, context) as expected:
            return call.compile(jaxpr, made.arguments), expected.stored_as

    def _pad(
        self, runner: PaddedRunner, has_compiled: bool, program: KeyedProgram, family: Family
    ) -> HostWrapper:
        if not family.versions:  # One for each size would push the others out of the cache.
            self.cache.discard(program.key, family)
        if not has_compiled:
            self.listeners.notify(SharedExecutable(runner.seconds))
        return runner

    def _share(
        self, ready: ReadyExecutable, record: SharedExecutable, arguments: Sequence[object]
    ) -> ReadyExecutable:
        """Binds `arguments` to a shared executable, repeats its warnings, and reports the hit."""
        ready = lowering.place(ready, arguments)
        for message, category in ready.warnings:
            warnings.warn(message, category, stacklevel=user_stacklevel())
        self.listeners.notify(record)
        return ready


def _add_version(found: _FamilyLookup, version: FamilyVersion, choices: XlaChoices) -> bool:
    """Adds a version to its family, unless XLA has made other choices than its plan relies on."""
    program, family, _, stored = found
    if stored and program.data and not (program.is_opaque or family.has_patterns()):
        family.note_first_choices(
            choices
        )  # now, since a later process will not have this executable
    if is_admitted := family.admit(choices, version.plan):
        is_kept = not (program.is_opaque or version.ready.leading)
        size = _size(program, version.pattern, version.plan) if is_kept else _key_size(program)
        family.add(version._replace(ready=version.ready if is_kept else None, size=size))
    if stored:
        stored.save_history(family)
    return is_admitted


def _with_causes(
    context: CompileContext, family: Family, plan: Plan, data: Sequence[Datum]
) -> CompileContext:
    """Adds to `context` the declined values that cause the compile, and its purpose."""
    values = HostValues(data)
    declined = [(d.decline, _text(values[d.expr])) for d in family.changed_declines(plan)]
    is_first_lift = plan.lifts() and not family.has_lifted()
    return context._replace(declined=declined).with_purpose(CompilePurpose.DATA, is_first_lift)


def _text(value: "np.ndarray") -> str:
    """Formats a value for the summary. A number has all the digits that identify it."""
    return str(content_of(value) if value.ndim else value[()])


def _key_size(program: KeyedProgram) -> int:
    return _KEY_BYTES_PER_EQUATION * program.outline.equations


def _size(program: KeyedProgram, pattern: DataPattern, plan: Plan) -> int:
    """Estimates an executable's bytes, with the arrays that are compiled into it."""
    declined = {source.datum for d in plan.declined for source in d.expr.sources}
    held = {
        id(datum.array): datum.array.nbytes
        for index, (datum, entry) in enumerate(zip(program.data, pattern))
        if index in declined or not isinstance(entry, int)
    }
    return BYTES_PER_PROGRAM + BYTES_PER_EQUATION * program.outline.equations + sum(held.values())

"""Families of programs that differ in their data alone, and which of those data have varied.

The first program is compiled as JAX made it. When another comes, a plan makes arguments of the data
that differ, as far as that is exact. Data that have always been equal to each other form a group,
and count as one.
"""

import collections
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from jitonce._compat import hlo
from jitonce._compat.types import ClosedJaxpr
from jitonce._programs.bounded_cache import CacheItem
from jitonce._programs.data import Checksum, Datum, DatumKind
from jitonce._programs.exact.plan import DeclinedExpr, Plan, plan_for
from jitonce._programs.exact.scope import ExecutionSetting
from jitonce._programs.lifting import Edits, lifted
from jitonce._programs.outline import Outline

if TYPE_CHECKING:
    import jax
    import numpy as np

MAX_VERSIONS = 8

# For each datum, its checksum if it has never varied, or else the number of its group.
DataPattern = tuple[Checksum | int, ...]


class FamilyVersion(NamedTuple):
    """One compiled form of a family, for the data that fit its pattern and its plan."""

    pattern: DataPattern
    plan: Plan
    ready: Any  # `reuse`'s executable (None if lowered every time), or a weakref to `jit`'s program
    seconds: float  # that lowering and compiling it took
    size: int


class VersionMatch(NamedTuple):
    """A version that fits some data, and the arguments to pass to it for those data."""

    version: FamilyVersion
    arguments: "list[jax.Array | np.ndarray]"


class PlannedRewrite(NamedTuple):
    """A plan, the edits that apply it to a jaxpr, and its arguments for the present data."""

    plan: Plan
    edits: Edits
    arguments: "list[jax.Array | np.ndarray]"

    def applied_to(self, jaxpr: ClosedJaxpr, outline: Outline) -> ClosedJaxpr:
        """Returns a jaxpr that takes the plan's arguments ahead of its own inputs."""
        avals = [argument.aval for argument in self.plan.arguments]
        return lifted(jaxpr, outline, self.edits, avals) if avals else jaxpr


class FamilyHistory(NamedTuple):
    """What a family has learnt, for another process to start from."""

    patterns: tuple[DataPattern, ...]
    can_widen: bool
    results: object
    loops: hlo.CompiledLoops | None
    small_sizes: frozenset[int]
    has_hoisted: bool


class Family(CacheItem):
    """The versions compiled for one outline, and what their executables have shown of XLA."""

    def __init__(self) -> None:
        self.versions: tuple[FamilyVersion, ...] = ()  # replaced whole: a race costs just a compile
        self.can_lift = True
        self._results: object = None
        self._loops: hlo.CompiledLoops | None = None
        self._small_sizes: frozenset[int] = frozenset()
        self._has_hoisted = False
        self._stored_patterns: tuple[DataPattern, ...] = ()
        self._can_widen = True  # Once lifting has ended elsewhere, only those patterns are safe.

    def find(self, data: Sequence[Datum]) -> VersionMatch | None:
        """Returns the earliest version that fits `data`, since that has the most compiled in."""
        for version in self.versions:
            arguments = version.plan.arguments_for(data) if fits(version.pattern, data) else None
            if arguments is not None:
                return VersionMatch(version, arguments)
        return None

    def next_pattern(self, data: Sequence[Datum]) -> DataPattern:
        """Returns the pattern of the version to add for data that no version fits.

        A pattern from the store may have an executable there, so the earliest that fits wins.
        """
        for pattern in self._stored_patterns:
            if fits(pattern, data):
                return pattern
        known = self._patterns()
        return widened(max(reversed(known), key=_width), data) if known else initial_pattern(data)

    def can_add_version(self, data: Sequence[Datum]) -> bool:
        """Whether a version may be added for `data`."""
        return self.can_lift and (
            self._can_widen or any(fits(p, data) for p in self._stored_patterns)
        )

    def has_varied(self, data: Sequence[Datum]) -> bool:
        """Whether `data` would have to be compiled with arguments."""
        return self.has_patterns() and self.next_pattern(data) != initial_pattern(data)

    def has_patterns(self) -> bool:
        return bool(self.versions or self._stored_patterns)

    def _patterns(self) -> tuple[DataPattern, ...]:
        return tuple(dict.fromkeys((*self._stored_patterns, *[v.pattern for v in self.versions])))

    def history(self) -> FamilyHistory:
        first, *later = self._patterns()
        kept = first, *sorted(later, key=_width)[1 - MAX_VERSIONS :]
        learnt = self._results, self._loops, self._small_sizes, self._has_hoisted
        return FamilyHistory(kept, self.can_lift and self._can_widen, *learnt)

    def merge_history(self, history: FamilyHistory) -> None:
        """Merges in what another process has learnt about this family."""
        self._stored_patterns = history.patterns
        self._can_widen &= history.can_widen
        self._results, self._loops = self._results or history.results, self._loops or history.loops
        self._small_sizes |= history.small_sizes
        self._has_hoisted |= history.has_hoisted

    def setting(self, device: "jax.Device", is_spread: bool) -> ExecutionSetting:
        """Returns the setting for the next plan, with what is known of the family's loops."""
        return ExecutionSetting(
            device.platform == "cpu", is_spread, self._small_sizes, self._has_hoisted
        )

    def note_first_choices(self, first: hlo.XlaChoices) -> None:
        """Records XLA's choices for the first version, in which nothing is lifted."""
        if self._loops is None:
            self._results, self._loops = first.results, first.loops
            self._small_sizes |= self._loops.small_sizes

    def admit(self, choices: hlo.XlaChoices, plan: Plan) -> bool:
        """Records XLA's choices for a new version, and says whether `plan` is exact under them.

        With more inputs XLA may shard the results in another way, or find a loop no longer small,
        which changes the loop's speed and what is fused in it. Then lifting ends. After any other
        unexpected choice, the next plan declines more.
        """
        if self._results is None:
            self._results = choices.results
        self.can_lift &= choices.results == self._results
        if not plan.lifts():
            return self.can_lift
        first, loops = self._loops, choices.loops
        self.can_lift &= first is None or loops.small >= first.small
        has_hoisted = plan.risks_hoisting and (first is None or loops.hoists_more_than(first))
        # The first program may have lacked such an array, if all its elements were equal.
        new_sizes = loops.small_sizes - self._small_sizes
        is_overlooked = any(argument.aval.size in new_sizes for argument in plan.arguments)
        self._small_sizes |= new_sizes
        self._has_hoisted |= has_hoisted
        return self.can_lift and not (has_hoisted or is_overlooked)

    def add(self, version: FamilyVersion) -> None:
        versions = (*self.versions, version)
        self.versions = (versions[0], *versions[1:][1 - MAX_VERSIONS :])
        self.size = sum(version.size for version in self.versions)

    def has_lifted(self) -> bool:
        return any(version.plan.lifts() for version in self.versions)

    def changed_declines(self, plan: Plan) -> list[DeclinedExpr]:
        """Returns the declined values of a new plan that have changed, as far as can be told.

        These caused the compile. A condition on varying data often comes out the same every time,
        and then costs nothing.
        """
        earlier = {(d.decline, d.checksum) for v in self.versions[-1:] for d in v.plan.declined}
        changed = [d for d in plan.declined if (d.decline, d.checksum) not in earlier]
        data = [declined for declined in changed if declined.expr.datum is not None]
        return changed if earlier or not (data or plan.lifts()) else data


def initial_pattern(data: Sequence[Datum]) -> DataPattern:
    """Returns the pattern of a program as plain JAX compiles it."""
    numbers: dict[bytes, int] = collections.defaultdict(lambda: len(numbers))
    return tuple(numbers[d.sample] if d.kind is DatumKind.HOISTED else d.checksum() for d in data)


def widened(pattern: DataPattern, data: Sequence[Datum]) -> DataPattern:
    """Returns a pattern that fits `data`, and all that `pattern` fits."""
    numbers: dict[Hashable, int] = collections.defaultdict(lambda: len(numbers))
    return tuple(
        old
        if not isinstance(old, int) and datum.has(old)
        else numbers[old, datum.checksum(), datum.aval]
        for old, datum in zip(pattern, data)
    )


def rewrite(
    jaxpr: ClosedJaxpr,
    outline: Outline,
    data: Sequence[Datum],
    pattern: DataPattern,
    setting: ExecutionSetting,
) -> PlannedRewrite:
    """Plans how the data that vary in `pattern` become arguments, as far as that is exact."""
    groups = [entry if isinstance(entry, int) else None for entry in pattern]
    plan, edits = plan_for(jaxpr, outline, data, groups, setting)
    arguments = plan.arguments_for(data)
    assert arguments is not None, "a plan serves the data that it was made for"
    return PlannedRewrite(plan, edits, arguments)


def _width(pattern: DataPattern) -> tuple[int, int]:
    """Counts a pattern's varying data and their groups. Widening makes the result greater."""
    groups = [entry for entry in pattern if isinstance(entry, int)]
    return len(groups), len(set(groups))


def fits(pattern: DataPattern, data: Sequence[Datum]) -> bool:
    """Whether the fixed data have the pattern's checksums, and those of each group are equal."""
    first: dict[int, Datum] = {}
    return all(
        first.setdefault(entry, datum).equals(datum) if isinstance(entry, int) else datum.has(entry)
        for entry, datum in zip(pattern, data)
    )

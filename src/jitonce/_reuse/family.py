"""Programs that differ in their data alone, and which of those data become arguments.

The first is compiled as JAX made it. When another comes, exactly the data that differ become
arguments. Data that have always been equal to each other share one argument.
"""

import collections
from collections.abc import Sequence
from typing import Any, NamedTuple

from jitonce._compat.lowering import Ready
from jitonce._programs.datum import Datum, Kind
from jitonce._programs.lifting import Inputs
from jitonce._programs.table import Item

MAX_VERSIONS = 8

# For each datum, its content if that is compiled in, or else the number of its argument.
Pattern = tuple[tuple[bytes, bytes] | int, ...]


class Version(NamedTuple):
    pattern: Pattern
    ready: Ready | None  # None for an opaque program, which has to be lowered every time
    seconds: float  # that lowering and compiling it took
    size: int


class Family(Item):
    def __init__(self) -> None:
        self.versions: tuple[Version, ...] = ()  # replaced whole: a race costs just a compile
        self.can_lift = True
        self._results: Any = None

    def find(self, data: Sequence[Datum]) -> Version | None:
        """The earliest version that fits, which has the most compiled in."""
        return next((v for v in self.versions if _fits(v.pattern, data)), None)

    def admit(self, results: Any) -> bool:
        """Whether a version leaves its results where the first did. If not, lifting ends.

        XLA chooses their shardings, and may choose others when it has more inputs.
        """
        if self._results is None:
            self._results = results
        self.can_lift &= results == self._results
        return self.can_lift

    def add(self, version: Version) -> None:
        versions = (*self.versions, version)
        self.versions = (versions[0], *versions[1:][1 - MAX_VERSIONS :])
        self.size = sum(version.size for version in self.versions)

    def widened(self, data: Sequence[Datum]) -> Pattern:
        """A pattern that fits `data`, and all that the latest version fits."""
        numbers: dict[Any, int] = collections.defaultdict(lambda: len(numbers))
        return tuple(
            old
            if not isinstance(old, int) and datum.has(old)
            else numbers[old, datum.content(), datum.aval]
            for old, datum in zip(self.versions[-1].pattern, data)
        )


def as_made(data: Sequence[Datum]) -> Pattern:
    """The pattern of a program as plain JAX compiles it."""
    numbers: dict[bytes, int] = collections.defaultdict(lambda: len(numbers))
    return tuple(numbers[d.sample] if d.kind is Kind.HOISTED else d.content() for d in data)


def inputs_of(pattern: Pattern) -> Inputs:
    return tuple(entry if isinstance(entry, int) else None for entry in pattern)


def arguments(pattern: Pattern, data: Sequence[Datum]) -> list[Datum]:
    """One datum for each argument, in their order."""
    found = {entry: datum for entry, datum in zip(pattern, data) if isinstance(entry, int)}
    return [found[number] for number in range(len(found))]


def _fits(pattern: Pattern, data: Sequence[Datum]) -> bool:
    first: dict[int, Datum] = {}
    return all(
        first.setdefault(entry, datum).equals(datum) if isinstance(entry, int) else datum.has(entry)
        for entry, datum in zip(pattern, data)
    )

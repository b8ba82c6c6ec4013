"""Finds the neighbouring releases between which something changes.

A history need not be one step. So the search goes on until the steps that it has found add up to
the change between the ends, and it blames one release only if that alone accounts for the change.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

from jitonce.harness.releases.index import Release, Unavailable
from jitonce.harness.verdicts import Comparison

_MOST_STEPS = 5  # more than these are no use to a reader, and each takes time
_FEW_STEPS = 3

Shape = Literal["none", "one", "steps", "gradual"]


@dataclass
class Change:
    """From one release to a later one. `size` is positive for the worse, and 0 for no change."""

    before: str
    after: str
    row: Comparison
    size: float
    is_certain: bool = True


@dataclass(frozen=True)
class Exact:
    """The scale of counts, and of passing or failing."""

    adds_up: bool = True  # whether the sizes of two spans in a row make that of both
    least = 1  # the size of the smallest change that counts

    def slack(self, total: float) -> float:
        """How much of a change may be left over once its steps have been found."""
        return 0


@dataclass(frozen=True)
class Timing:
    """The scale of timings, whose sizes are logarithms of ratios."""

    threshold: float
    adds_up = True

    @property
    def least(self) -> float:
        """A little under the threshold, or noise would hide a step that is just over it."""
        return 0.75 * math.log(self.threshold)

    def slack(self, total: float) -> float:
        return max(abs(total) / 10, min(math.log(self.threshold), abs(total) / 3))


class Trial(Protocol):
    """What is being bisected."""

    scale: Exact | Timing

    def compare(self, before: str, after: str) -> Change:
        """Raises `Unavailable` for a release on which it cannot be tried."""


@dataclass
class Search:
    trial: Trial
    releases: Sequence[str]  # in order, with both ends
    whole: Change
    skipped: dict[str, str] = field(default_factory=dict)  # release -> why
    steps: list[Change] = field(default_factory=list)  # between neighbours, in either direction
    measured: dict[tuple[str, str], Change] = field(default_factory=dict)

    @classmethod
    def over(cls, releases: Sequence[Release], trial: Trial, whole: Change) -> "Search":
        skipped = {release.name: release.obstacle for release in releases if release.obstacle}
        return cls(trial, [release.name for release in releases], whole, skipped)

    def run(self) -> Iterator[Change | Unavailable]:
        """Yields each comparison and each release that has to be skipped, as they come."""
        ends = self.whole.before, self.whole.after
        self.measured[ends] = self.whole
        spans = {ends: self.whole.size} if self._has_changed else {}
        while spans and len(self.steps) < _MOST_STEPS and not self._is_explained:
            direction = math.copysign(1, self._unexplained) if self.trial.scale.adds_up else 1
            span = max(spans, key=lambda span: direction * spans[span])
            # A smaller one means that the rest of the change is spread over too many releases.
            if direction * spans[span] < max(self.trial.scale.least, self._share):
                break
            first, last = map(self.releases.index, span)
            inner = [r for r in self.releases[first + 1 : last] if r not in self.skipped]
            if inner:
                yield from self._split(span, inner[len(inner) // 2], spans)
                continue
            del spans[span]
            yield from self._measure(*span)
            step = self.measured[span]
            if step.is_certain and abs(step.size) >= self.trial.scale.least:
                self.steps.append(step)
                self.steps.sort(key=lambda step: self.releases.index(step.before))

    def _measure(self, before: str, after: str) -> Iterator[Change]:
        if (before, after) not in self.measured:
            self.measured[before, after] = self.trial.compare(before, after)
            yield self.measured[before, after]

    def _split(
        self, span: tuple[str, str], middle: str, spans: dict[tuple[str, str], float]
    ) -> Iterator[Change | Unavailable]:
        left, right = (span[0], middle), (middle, span[1])
        try:
            yield from self._measure(*left)
        except Unavailable as refusal:
            if refusal.release != middle:
                raise
            self.skipped[middle] = refusal.reason
            yield refusal
            return
        spans[left] = self.measured[left].size
        spans[right] = spans.pop(span) - spans[left]
        if spans[left] and not self.trial.scale.adds_up:
            yield from self._measure(*right)
            spans[right] = self.measured[right].size

    @property
    def _has_changed(self) -> bool:
        return self.whole.row.verdict not in ("same", "undecided")

    @property
    def _unexplained(self) -> float:
        return self.whole.size - sum(step.size for step in self.steps)

    @property
    def _share(self) -> float:
        return abs(self._unexplained) / _MOST_STEPS if self.trial.scale.adds_up else 0

    @property
    def _is_explained(self) -> bool:
        return self.trial.scale.adds_up and abs(self._unexplained) <= self.trial.scale.slack(
            self.whole.size
        )

    @property
    def lasting(self) -> list[Change]:
        """The steps in the direction of the whole that no later ones have wholly undone."""
        sizes = [step.size * math.copysign(1, self.whole.size) for step in self.steps]
        lowest = (min(itertools.accumulate(sizes[i:])) for i in range(len(sizes)))
        return [step for step, left in zip(self.steps, lowest) if left >= self.trial.scale.least]

    def _accounts_for_it(self, steps: Sequence[Change]) -> bool:
        total = abs(self.whole.size)
        return sum(abs(step.size) for step in steps) >= total - self.trial.scale.slack(total)

    @property
    def culprit(self) -> Change | None:
        """The one step that accounts for the whole change, if there is one."""
        if not self.lasting or (len(self.lasting) > 1 and not self.trial.scale.adds_up):
            return None
        largest = max(self.lasting, key=lambda step: abs(step.size))
        return largest if self._accounts_for_it([largest]) else None

    @property
    def shape(self) -> Shape:
        if not self._has_changed:
            return "none"
        if self.culprit:
            return "one"
        is_few = 0 < len(self.lasting) <= _FEW_STEPS
        return "steps" if is_few and self._accounts_for_it(self.lasting) else "gradual"

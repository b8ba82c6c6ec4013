"""Finds the neighbouring releases, or commits, between which something changes.

A change between two neighbours is a step, and there may be several. So the search goes on until the
steps that it has found add up to the change between the ends, and it blames one point only if that
alone accounts for the change.
"""

import math
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

from jitonce._errors import Unavailable
from jitonce.harness.verdicts import KeyComparison

_MOST_STEPS = 5  # more than these are no use to a reader, and each takes time
_FEW_STEPS = 3
_MAIN_PART = 2 / 3  # the share of the whole change that a step must have to account for it

ChangeShape = Literal["none", "one", "steps", "gradual"]
PointPair = tuple[str, str]


@dataclass
class Transition:
    """The comparison of one point with a later one.

    `size` is positive for a change for the worse, and 0 for no change.
    """

    before: str
    after: str
    row: KeyComparison
    size: float
    is_certain: bool = True

    @property
    def error(self) -> float:
        """By how much `size` may be off."""
        interval = self.row.interval
        return math.log(interval.high / interval.low) / 2 if interval else 0

    def accounts_for(self, other: "Transition") -> bool:
        """Whether this change has the direction of `other`, and is the main part of it."""
        return self.row.has_changed and self.size / other.size >= _MAIN_PART


@dataclass(frozen=True)
class ExactScale:
    """The scale of counts, and of passing or failing."""

    adds_up: bool = True  # whether the sizes of two spans in a row make that of both
    least = 1  # the size of the smallest change that counts

    def slack(self, total: float) -> float:
        """How much of a change may be left over once its steps have been found."""
        return 0


@dataclass(frozen=True)
class RatioScale:
    """The scale of timings and of programs' sizes, whose changes are logarithms of ratios."""

    threshold: float
    adds_up = True

    @property
    def least(self) -> float:
        """A little under the threshold, or noise would hide a step that is just over it."""
        return 0.75 * math.log(self.threshold)

    def slack(self, total: float) -> float:
        return max(abs(total) / 10, min(math.log(self.threshold), abs(total) / 3))


class Trial(Protocol):
    """What is being bisected: it measures the change between any two points."""

    scale: ExactScale | RatioScale

    def compare(self, before: str, after: str) -> Transition:
        """Compares two points. Raises `Unavailable` for one at which it cannot be tried."""


@dataclass
class Search:
    """One bisection of `points`. `whole` is the change between the first and the last."""

    trial: Trial
    points: Sequence[str]  # in order, with both ends
    whole: Transition
    skipped: dict[str, str] = field(default_factory=dict)  # point -> why
    steps: list[Transition] = field(default_factory=list)  # between neighbours, in either direction
    measured: dict[PointPair, Transition] = field(default_factory=dict)
    branches: dict[PointPair, "Search"] = field(default_factory=dict)  # inside merges
    _levels: dict[str, float] = field(default_factory=dict)  # the change since the first point
    _total: float = 0  # the magnitude that the steps have to account for

    def run(self) -> Iterator[Transition | Unavailable]:
        """Yields each comparison and each point that has to be skipped, as they come."""
        ends = self.whole.before, self.whole.after
        self.measured[ends] = self.whole
        while self._has_changed:
            try:
                yield from self._search(ends)
                return (yield from self._check_the_rest(ends))
            except Unavailable as error:  # start again without it, from what has been measured
                if error.release in ends:
                    raise
                self.skipped[error.release] = error.reason
                yield error

    def _search(self, ends: PointPair) -> Iterator[Transition]:
        scale, spans = self.trial.scale, {ends: self.whole.size}
        self.steps, self._levels = [], dict(zip(ends, (0, self.whole.size)))
        self._total = abs(self.whole.size)
        while spans and len(self.steps) < _MOST_STEPS:
            rest = self.whole.size - sum(step.size for step in self.steps) if scale.adds_up else 1
            direction = math.copysign(1, rest)
            span = max(spans, key=lambda span: direction * spans[span])
            # Beneath this, the rest of the change is spread over too many points.
            floor = max(scale.least, abs(rest) / _MOST_STEPS)
            if abs(rest) <= self._slack(self.steps) or direction * spans[span] < floor:
                return
            size = spans.pop(span)
            if middle := self._middle(span):
                spans |= yield from self._split(span, size, middle)
                continue
            step = yield from self._measure(*span)
            if step.is_certain and abs(step.size) >= scale.least:
                self.steps.append(step)
                self.steps.sort(key=lambda step: self.points.index(step.before))

    def _check_the_rest(self, ends: PointPair) -> Iterator[Transition]:
        """Measures the spans between the steps, as what is left over may be the ends' noise."""
        if self.shape != "gradual" or not 0 < len(self.steps) <= _FEW_STEPS:
            return
        marks = [ends[0], *(r for step in self.steps for r in (step.before, step.after)), ends[1]]
        total = sum(step.size for step in self.steps)
        for before, after in zip(marks[::2], marks[1::2]):
            if before != after:
                total += (yield from self._measure(before, after)).size
        self._total = min(self._total, total * math.copysign(1, self.whole.size))

    def _middle(self, span: PointPair) -> str | None:
        first, last = map(self.points.index, span)
        inner = [r for r in self.points[first + 1 : last] if r not in self.skipped]
        inner = [r for r in inner if (span[0], r) in self.measured] or inner
        return inner[len(inner) // 2] if inner else None

    def _measure(self, before: str, after: str) -> Generator[Transition, None, Transition]:
        if (before, after) not in self.measured:
            self.measured[before, after] = self.trial.compare(before, after)
            yield self.measured[before, after]
        return self.measured[before, after]

    def _split(
        self, span: PointPair, size: float, middle: str
    ) -> Generator[Transition, None, dict[PointPair, float]]:
        left = (yield from self._measure(span[0], middle)).size
        right = size - left
        self._levels[middle] = self._levels[span[0]] + left
        if left and not self.trial.scale.adds_up:
            right = (yield from self._measure(middle, span[1])).size
        return {(span[0], middle): left, (middle, span[1]): right}

    @property
    def _has_changed(self) -> bool:
        return self.whole.row.has_changed

    def _slack(self, steps: Sequence[Transition]) -> float:
        """How much of the whole change these steps may leave unexplained, given their noise."""
        noise = math.hypot(*(transition.error for transition in (self.whole, *steps)))
        return max(self.trial.scale.slack(self.whole.size), min(noise, abs(self.whole.size) / 3))

    def _lasting_size(self, step: Transition) -> float:
        """How much of a step, in the direction of the whole, no later point has undone."""
        if not self.trial.scale.adds_up:
            return step.size
        sign, later = math.copysign(1, self.whole.size), self.points.index(step.after)
        levels = [sign * self._levels[r] for r in self.points[later:] if r in self._levels]
        undone = levels[0] - min(levels)
        return sign * step.size - (undone if undone >= self.trial.scale.least else 0)

    @property
    def lasting(self) -> list[Transition]:
        """The steps in the direction of the whole change that no later point has undone."""
        return [step for step in self.steps if self._lasting_size(step) >= self.trial.scale.least]

    @property
    def culprit(self) -> Transition | None:
        """The one step that accounts for the whole change, if there is one."""
        if not self.lasting or (len(self.lasting) > 1 and not self.trial.scale.adds_up):
            return None
        step = max(self.lasting, key=self._lasting_size)
        is_enough = abs(step.size) >= self._total - self._slack([step])
        is_main = self._lasting_size(step) >= _MAIN_PART * abs(self.whole.size)
        return step if is_enough and is_main else None

    @property
    def shape(self) -> ChangeShape:
        if not self._has_changed:
            return "none"
        if self.culprit:
            return "one"
        rest = self._total - sum(map(self._lasting_size, self.lasting))
        is_few = 1 < len(self.lasting) <= _FEW_STEPS
        return "steps" if is_few and rest <= self._slack(self.lasting) else "gradual"

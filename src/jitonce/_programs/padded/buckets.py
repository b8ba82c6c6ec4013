"""How far each varying axis is padded: coarsely where a compile dominates, finer as work grows."""

import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jitonce._programs.padded.cost import CostModel

Capacities = dict[int, int]  # by group

# Octaves between one capacity and the next. A third is the most that `GROWTH` allows a linear cost.
LADDERS = (1 / 12, 1 / 6, 1 / 3, 1, 2, 3, 6)
GROWTH = 1.3  # of a large step's time, and of its arrays
SMALL_ARRAYS = 2**25  # bytes of all its values, few of them alive at once, that may grow by more
# Of the time of a compile, what a call may waste however small it is, and at most.
NEGLIGIBLE, MOST = 1 / 100, 1 / 4
SMALL_GROWTH, UNNOTICED = 4, 3e-5  # what a new bucket may make of a small step, and seconds more
_ENDLESS = 1e6  # turns, for a `while` loop that has not been counted yet


class Allowance:
    """What padding may cost one program. `turns` are those of its loops, if they are known."""

    def __init__(self, cost: CostModel, real: Sequence[int], turns: Sequence[float] | None) -> None:
        self._cost, self._real = cost, real
        self._turns = [_ENDLESS] * cost.loops if turns is None else turns
        self._most = math.inf if turns is None and cost.loops else MOST * cost.compile
        self._seconds = self.seconds(real)
        self._arrays = [max(GROWTH * size, SMALL_ARRAYS) for size in cost.arrays(real)]

    def is_large(self) -> bool:
        """A small program is padded coarsely on purpose, whatever its memory is."""
        return max(self._arrays, default=0) > SMALL_ARRAYS

    def seconds(self, capacities: Any) -> float:
        work = self._cost.seconds(self._real, capacities, self._turns)
        return work + self._cost.copying(capacities)

    def admits(self, capacities: Capacities, is_new: bool = False) -> bool:
        """An executable that is there already may waste more, since it spares a compile."""
        slack = NEGLIGIBLE * self._cost.compile
        if is_new:
            slack = min(slack, (SMALL_GROWTH - 1) * self._seconds + UNNOTICED)
        allowed = min(max((GROWTH - 1) * self._seconds, slack), self._most)
        return (
            all(self._real[group] <= capacity for group, capacity in capacities.items())
            and all(map(operator.le, self._cost.arrays(capacities), self._arrays))
            and self.seconds(capacities) <= self._seconds + allowed
        )


class _DerivedSize(NamedTuple):
    """A size that has grown in step with others, as `n + 1`, `n // 2` or `n * m` would."""

    measure: Callable[[Any], Any]  # of the values by group
    slope: float
    intercept: float

    def capacity(self, capacities: Capacities) -> int:
        return math.ceil(self.slope * self.measure(capacities) + self.intercept - 1e-6)


def capacities_for(
    axes: Sequence[int], real: Sequence[int], samples: np.ndarray, allowance: Allowance
) -> Capacities:
    """The coarsest that the allowance admits.

    A size that follows others gets what their capacities imply, so that all fill up together. That
    is a guess, which can only cost a compile: the rules hold for any capacities.
    """
    followers: dict[int, _DerivedSize] = {}
    leaders: list[int] = []
    for axis in axes:
        if (found := _follower(samples, axis, leaders)) is None:
            leaders.append(axis)
        else:
            followers[axis] = found

    def completed(own: Capacities) -> Capacities:
        return {**own, **{axis: max(own[axis], f.capacity(own)) for axis, f in followers.items()}}

    chosen = exact = {axis: real[axis] for axis in axes}
    doubtful = list(followers) if len(samples) < 3 else []  # any two points lie on a line
    for free in (leaders, doubtful):
        for ladder, axis in itertools.product(LADDERS, free):
            trial = {**chosen, axis: max(chosen[axis], _rung(real[axis], ladder))}
            if allowance.admits(completed(trial), is_new=True):
                chosen = trial
    return exact if chosen is exact else completed(chosen)


def _rung(size: int, octaves: float) -> int:
    steps = math.ceil(math.log2(size) / octaves - 1e-9)
    rung = max(size, math.floor(2 ** (steps * octaves) + 1e-6))
    return rung if rung % 256 else rung + 8  # Rows of such a length collide in a CPU's cache.


def _measures(leaders: Sequence[int]) -> Iterator[Callable[[Any], Any]]:
    yield from map(operator.itemgetter, leaders)
    for a, b in itertools.combinations_with_replacement(leaders, 2):
        yield lambda values, a=a, b=b: values[a] * values[b]  # type: ignore[misc]
        yield lambda values, a=a, b=b: values[a] + values[b]  # type: ignore[misc]


def _follower(samples: np.ndarray, axis: int, leaders: Sequence[int]) -> _DerivedSize | None:
    columns = samples.T.astype(float)
    sizes = columns[axis]
    for measure in _measures(leaders):
        x = measure(columns)
        if (span := np.ptp(x)) and (slope := (sizes[x.argmax()] - sizes[x.argmin()]) / span) > 0:
            intercepts = sizes - slope * x
            # A line that starts far below zero is chance, and would ask for a huge capacity.
            if np.ptp(intercepts) <= 1 and intercepts.min() >= -sizes.min() / 2:
                return _DerivedSize(measure, slope, intercepts.max())
    return None

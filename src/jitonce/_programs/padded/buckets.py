"""Chooses how far to pad each varying axis: coarsely if compiling dominates, else finely."""

import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jitonce._programs.padded.cost import ByGroup, CostModel

Capacities = dict[int, int]  # by group

# The spacings to try between one capacity and the next, in octaves. A third is the widest at which
# a linear cost stays within `MAX_GROWTH`.
SPACINGS = (1 / 12, 1 / 6, 1 / 3, 1, 2, 3, 6)
MAX_GROWTH = 1.3  # the factor by which padding may grow a large program's time and arrays
# A program's arrays may grow by more, up to this many bytes in all. Few are alive at once.
SMALL_ARRAYS = 2**25
# Shares of the compile time: what a call may waste however small it is, and the most that any may.
MIN_WASTE, MAX_WASTE = 1 / 100, 1 / 4
# New capacities may multiply a small program's time by this factor, and add these seconds.
SMALL_GROWTH, SMALL_EXTRA_SECONDS = 4, 3e-5
_UNKNOWN_ITERATIONS = 1e6  # assumed for a `while` loop that has not been counted yet


class PaddingBudget:
    """How much time and memory padding may add to one program.

    `iterations` has a count for each of its `while` loops, if they are known.
    """

    def __init__(
        self, cost: CostModel, real: Sequence[int], iterations: Sequence[float] | None
    ) -> None:
        self._cost, self._real = cost, real
        self._iterations = [_UNKNOWN_ITERATIONS] * cost.loops if iterations is None else iterations
        self._max_waste = (
            math.inf if iterations is None and cost.loops else MAX_WASTE * cost.compile
        )
        self._seconds = self.seconds(real)
        self._arrays = [max(MAX_GROWTH * size, SMALL_ARRAYS) for size in cost.arrays(real)]

    def is_large(self) -> bool:
        """Whether memory matters. A small program is padded coarsely on purpose."""
        return max(self._arrays, default=0) > SMALL_ARRAYS

    def seconds(self, capacities: ByGroup) -> float:
        work = self._cost.seconds(self._real, capacities, self._iterations)
        return work + self._cost.copying(capacities)

    def admits(self, capacities: Capacities, is_new: bool = False) -> bool:
        """Whether the real sizes fit these capacities, and the waste is within the budget.

        An executable that exists already may waste more than a new one, since it saves a compile.
        """
        slack = MIN_WASTE * self._cost.compile
        if is_new:
            slack = min(slack, (SMALL_GROWTH - 1) * self._seconds + SMALL_EXTRA_SECONDS)
        allowed = min(max((MAX_GROWTH - 1) * self._seconds, slack), self._max_waste)
        return (
            all(self._real[group] <= capacity for group, capacity in capacities.items())
            and all(map(operator.le, self._cost.arrays(capacities), self._arrays))
            and self.seconds(capacities) <= self._seconds + allowed
        )


class _DerivedSize(NamedTuple):
    """A size that has grown in step with others, as `n + 1`, `n // 2` or `n * m` would."""

    measure: Callable[[Any], Any]  # takes the values by group, and gives the one that it follows
    slope: float
    intercept: float

    def capacity(self, capacities: Capacities) -> int:
        return math.ceil(self.slope * self.measure(capacities) + self.intercept - 1e-6)


def capacities_for(
    axes: Sequence[int], real: Sequence[int], samples: np.ndarray, budget: PaddingBudget
) -> Capacities:
    """The coarsest capacities that the budget admits.

    A size that is derived from others gets what their capacities imply, so that all fill up
    together. That is a guess, which at worst costs a compile: the rules hold for any capacities.
    """
    derived: dict[int, _DerivedSize] = {}
    independent: list[int] = []
    for axis in axes:
        if (found := _fit_derived(samples, axis, independent)) is None:
            independent.append(axis)
        else:
            derived[axis] = found

    def completed(own: Capacities) -> Capacities:
        return {**own, **{axis: max(own[axis], f.capacity(own)) for axis, f in derived.items()}}

    chosen = exact = {axis: real[axis] for axis in axes}
    uncertain = list(derived) if len(samples) < 3 else []  # any two points lie on a line
    for free in (independent, uncertain):
        for spacing, axis in itertools.product(SPACINGS, free):
            trial = {**chosen, axis: max(chosen[axis], _round_up(real[axis], spacing))}
            if budget.admits(completed(trial), is_new=True):
                chosen = trial
    return exact if chosen is exact else completed(chosen)


def _round_up(size: int, octaves: float) -> int:
    """Rounds a size up to the next capacity, where capacities are `octaves` apart."""
    steps = math.ceil(math.log2(size) / octaves - 1e-9)
    capacity = max(size, math.floor(2 ** (steps * octaves) + 1e-6))
    # Rows whose length is a multiple of 256 collide in a CPU's cache.
    return capacity if capacity % 256 else capacity + 8


def _measures(independent: Sequence[int]) -> Iterator[Callable[[Any], Any]]:
    """What a size may be derived from: each independent size, and products and sums of two."""
    yield from map(operator.itemgetter, independent)
    for a, b in itertools.combinations_with_replacement(independent, 2):
        yield lambda values, a=a, b=b: values[a] * values[b]  # type: ignore[misc]
        yield lambda values, a=a, b=b: values[a] + values[b]  # type: ignore[misc]


def _fit_derived(samples: np.ndarray, axis: int, independent: Sequence[int]) -> _DerivedSize | None:
    """Fits a size to a linear function of the independent ones. None if none fits the samples."""
    columns = samples.T.astype(float)
    sizes = columns[axis]
    for measure in _measures(independent):
        x = measure(columns)
        if (span := np.ptp(x)) and (slope := (sizes[x.argmax()] - sizes[x.argmin()]) / span) > 0:
            intercepts = sizes - slope * x
            # A line that starts far below zero is chance, and would ask for a huge capacity.
            if np.ptp(intercepts) <= 1 and intercepts.min() >= -sizes.min() / 2:
                return _DerivedSize(measure, slope, intercepts.max())
    return None

"""Ratios with their intervals. Timings are taken as logarithms, since noise is a factor."""

import math
import statistics
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from jitonce.harness.records import Result

# Two interpreters that run the same code in turns differ by up to this much, however long we wait.
BIAS = 0.02

# The factor by which identical code may differ when it was not measured in turns: for medians of
# several processes, and for single ones. A machine with busy neighbours comes near these. The last
# is a wide margin for two machines or two versions of a scenario, whose difference has no bound.
NOISE = 2.0
NOISE_OF_ONE = 2.5
NOISE_OF_UNLIKE = 10.0

Pair = tuple[float, float]


class Ratio(NamedTuple):
    """A value with the two ends of its interval."""

    value: float
    low: float
    high: float


def of_counts(a: Sequence[float], b: Sequence[float]) -> Ratio:
    """Returns b / a, with an interval that covers every two processes of the two sides."""

    def over(top: float, bottom: float) -> float:
        return top / bottom if bottom else math.inf if top else 1.0

    return Ratio(over(b[0], a[0]), over(min(b), max(a)), over(max(b), min(a)))


def _around(value: float, half: float) -> Ratio:
    factor = math.exp(min(half, 50))
    return Ratio(value, value / factor, value * factor)


def _student(freedom: float, risk: float) -> float:
    """Returns the two-sided critical value of Student's t distribution."""
    from scipy.special import stdtrit  # slow to import, and not always needed

    return float(stdtrit(freedom, 1 - risk / 2))


def _trimmed(pairs: Sequence[Pair]) -> list[Pair]:
    """Sorts pairs by their ratio, and drops the most extreme sixth at either end."""
    cut = len(pairs) // 6
    return sorted(pairs, key=lambda pair: pair[1] / pair[0])[cut : len(pairs) - cut]


def typical(pairs: Sequence[Pair]) -> Pair:
    """Returns each side's geometric mean over the same pairs, so that their ratio is paired."""
    a, b = map(statistics.geometric_mean, zip(*_trimmed(pairs)))
    return a, b


def in_turns(pairs: Sequence[Pair], risk: float = 0.05) -> Ratio:
    """Returns b / a for two or more pairs taken in turns: a trimmed mean, with Yuen's interval."""
    kept = [math.log(b / a) for a, b in _trimmed(pairs)]
    cut = (len(pairs) - len(kept)) // 2
    winsorised = [kept[0]] * cut + kept + [kept[-1]] * cut
    squares = statistics.variance(winsorised) * (len(pairs) - 1)
    error = math.sqrt(squares / (len(kept) * (len(kept) - 1)))
    half = math.hypot(_student(len(kept) - 1, risk) * error, BIAS)
    return _around(math.exp(statistics.fmean(kept)), half)


def noise_of(*samples: Sequence[float]) -> float:
    return NOISE if min(map(len, samples)) > 1 else NOISE_OF_ONE


def of_one_run(samples: Sequence[float]) -> Ratio:
    """Returns the median of one run's samples, with an interval.

    The intervals of two runs overlap unless they differ by more than the noise.
    """
    median, margin = statistics.median(samples), noise_of(samples) ** 0.5
    return Ratio(median, min(*samples, median / margin), max(*samples, median * margin))


def mean(found: Iterable[Ratio]) -> Ratio:
    """Returns the geometric mean of some ratios, and of the ends of their intervals.

    A machine's drift is common to all of a run, so averaging must not narrow the interval.
    """
    return Ratio(*map(statistics.geometric_mean, zip(*found)))


def samples_of(result: Result | None, key: str) -> list[float]:
    if result is None or result.status != "ok" or not (getattr(result, key) or 0) > 0:
        return []
    return [x for x in result.samples.get(key, ()) if x > 0] or [getattr(result, key)]


def apart(top: Result | None, bottom: Result | None, key: str, noise: float = 1) -> Ratio | None:
    """Returns the ratio of the medians of two results that were measured apart, if both are ok.

    The interval covers the noise between runs, and the most that any two samples disagree.
    """
    above, below = samples_of(top, key), samples_of(bottom, key)
    if not (above and below):
        return None
    value, noise = getattr(top, key) / getattr(bottom, key), max(noise, noise_of(above, below))
    low, high = min(above) / max(below), max(above) / min(below)
    return Ratio(value, min(value / noise, low), max(value * noise, high))


def within_run(top: Result | None, bottom: Result | None, key: str = "step_s") -> Ratio | None:
    """Like `apart`, for two variants of one run, with Welch's 95% interval if that is narrower."""
    found = apart(top, bottom, key)
    sides = [list(map(math.log, samples_of(result, key))) for result in (top, bottom)]
    if found is None or min(map(len, sides)) < 2:
        return found
    spreads = [statistics.variance(side) / len(side) for side in sides]
    weights = sum(spread**2 / (len(side) - 1) for spread, side in zip(spreads, sides))
    half = _student(sum(spreads) ** 2 / weights, 0.05) * sum(spreads) ** 0.5 if weights else 0.0
    return min(found, _around(found.value, max(half, BIAS)), key=lambda r: r.high / r.low)

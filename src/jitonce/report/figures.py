"""Ratios with their intervals, and numbers in words."""

import math
import statistics
from typing import NamedTuple

from jitonce.harness.records import Result
from jitonce.report.document import Cell

MISSING = Cell("not run", "missing")
NONE = Cell("-")


class Ratio(NamedTuple):
    value: float
    interval: tuple[float, float] | None

    def __str__(self) -> str:
        if self.interval is None:
            return f"{number(self.value)}x"
        return f"{number(self.value)}x ({number(self.interval[0])} to {number(self.interval[1])})"


def ratio(top: Result | None, bottom: Result | None, key: str = "step_s") -> Ratio | None:
    """The ratio of two results' medians, if both are sound and of the same scenario.

    With several processes a side it has a 95% interval: Welch's, on the logarithms, since noise
    between processes is a factor rather than an amount.
    """
    if not (
        top and bottom and top.status == bottom.status == "ok" and top.version == bottom.version
    ):
        return None
    above, below = getattr(top, key), getattr(bottom, key)
    if not (above and below and above > 0 and below > 0):
        return None
    sides = [[math.log(x) for x in r.samples.get(key, []) if x > 0] for r in (top, bottom)]
    if min(map(len, sides)) < 2:
        return Ratio(above / below, None)
    from scipy.special import stdtrit  # slow to import, and seldom needed

    spreads = [statistics.variance(side) / len(side) for side in sides]
    weights = sum(spread**2 / (len(side) - 1) for spread, side in zip(spreads, sides))
    half = stdtrit(sum(spreads) ** 2 / weights, 0.975) * sum(spreads) ** 0.5 if weights else 0.0
    factor = math.exp(min(half, 50))
    return Ratio(above / below, (above / below / factor, above / below * factor))


def number(value: float) -> str:
    """Two significant digits, which is all that these timings have."""
    rounded = float(f"{value:.2g}")
    return f"{rounded:,.0f}" if abs(rounded) >= 10 else f"{rounded:#.2g}"


def seconds(value: float | None) -> str:
    if value is None:
        return "-"
    if value == 0:
        return "0"
    scale, unit = (1, "s") if value >= 0.995 else (1e3, "ms") if value >= 995e-6 else (1e6, "us")
    return f"{number(value * scale)} {unit}"


def memory(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{number(value / 1e6)} MB" if abs(value) >= 1e5 else f"{round(value / 1e3)} kB"


def status_cell(result: Result | None) -> Cell | None:
    """What stands in place of figures that are absent or not to be trusted."""
    if result is None:
        return MISSING
    if result.status == "ok":
        return None
    return Cell(result.status, "skipped" if result.status == "skipped" else "failed")


def ratio_cell(found: Ratio | None) -> Cell:
    return NONE if found is None else Cell(str(found))

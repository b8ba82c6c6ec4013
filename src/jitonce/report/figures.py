"""Numbers and ratios in words."""

from jitonce.harness import judge
from jitonce.harness.intervals import Ratio
from jitonce.harness.records import Result
from jitonce.report.document import Cell

MISSING = Cell("not run", "missing")
NONE = Cell("-")

# The most that an interval's ends may lie apart, if it leaves out 1 and if it does not.
_WIDEST_IF_CHANGED = 4.01
_WIDEST_IF_UNCHANGED = 2.0


def factor(found: Ratio) -> str:
    """Writes a ratio if its interval is narrow enough to act on, or else the certain bound."""
    is_a_change = judge.is_a_change(found)
    if found.high / found.low <= (_WIDEST_IF_CHANGED if is_a_change else _WIDEST_IF_UNCHANGED):
        return f"{times(found.value)}x ({times(found.low)} to {times(found.high)})"
    if not is_a_change:
        return "too noisy to tell"
    return f"at least {times(found.low)}x" if found.low > 1 else f"at most {times(found.high)}x"


def times(value: float) -> str:
    return f"{value:.2f}" if 0.1 <= value < 1.995 else number(value)


def number(value: float) -> str:
    """Writes a number to two significant digits, which is all that these timings have."""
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
    """Returns the cell to show in place of absent or untrusted figures, or None if they are ok."""
    if result is None:
        return MISSING
    if result.status == "ok":
        return None
    return Cell(result.status, "skipped" if result.status == "skipped" else "failed")


def ratio_cell(found: Ratio | None) -> Cell:
    return NONE if found is None else Cell(factor(found))

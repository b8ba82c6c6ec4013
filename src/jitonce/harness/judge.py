"""Decides whether a figure has changed, for every command.

Every kind of evidence becomes an interval for B / A, which `verdict` compares with a threshold. The
functions named `of_...` give the fields of a `KeyComparison`.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

from jitonce.harness import intervals, machines
from jitonce.harness.intervals import Pair, Ratio
from jitonce.harness.records import Result, Run
from jitonce.harness.verdicts import COUNTED, TIMED, Comparison, KeyComparison, KeyVerdict, Skip

MINIMUM_PAIRS = 3

# The chance of calling any of a comparison's rows changed when none is. It is divided among them.
_RISK = 0.01

ComparisonFields = dict[str, Any]


def verdict(interval: Ratio, threshold: float = 1.0) -> KeyVerdict:
    """Judges a ratio: undecided unless all of its interval is beyond the threshold, or within."""
    if interval.low > threshold:
        return "slower"
    if interval.high < 1 / threshold:
        return "faster"
    return "same" if 1 / threshold <= interval.low <= interval.high <= threshold else "undecided"


def is_a_change(interval: Ratio | None) -> bool:
    """Whether an interval excludes 1, by however little."""
    return interval is not None and verdict(interval) in ("slower", "faster")


def of_counts(a: Sequence[float], b: Sequence[float], threshold: float = 1.0) -> ComparisonFields:
    """Judges a count, given its value in each process or the one that a table expects."""
    found = verdict(intervals.of_counts(a, b), threshold)
    varies = "it varies between processes, so make the scenario deterministic"
    fields = {"a": a[0], "b": b[0], "ratio": b[0] / a[0] if a[0] else None, "verdict": found}
    return {**fields, "note": varies if found == "undecided" else None}


def of_timings(pairs: Sequence[Pair], threshold: float, rows: int) -> ComparisonFields:
    """Judges timings that were taken in turns. `rows` is how many the comparison has in all."""
    if not all(a and b for a, b in pairs):  # such as the compile time of a step without `jit`
        return of_counts([a for a, _ in pairs], [b for _, b in pairs])
    a, b = intervals.typical(pairs)
    fields: ComparisonFields = {"a": a, "b": b, "ratio": b / a, "samples": len(pairs)}
    if len(pairs) < 2:
        return fields
    interval = intervals.in_turns(pairs)
    found, is_enough = verdict(interval, threshold), len(pairs) >= MINIMUM_PAIRS
    if found in ("slower", "faster"):
        strict = intervals.in_turns(pairs, _RISK / rows)
        if not (is_enough := is_enough and verdict(strict) == found):
            interval = strict
    fields |= {"low": interval.low, "high": interval.high}
    return {**fields, "verdict": found if is_enough else "undecided"}


def of_runs(before: Run, after: Run) -> Comparison:
    """Compares two stored runs. They were measured apart, so only a large change in time shows."""
    comparison = Comparison((before.environment, after.environment))
    olds, news = ({result.cell: result for result in run.results} for run in (before, after))
    for cell in {**olds, **news}:
        (scenario, size, variant), old, new = cell, olds.get(cell), news.get(cell)
        row = functools.partial(KeyComparison, scenario, variant, size)
        if new and new.is_broken:
            note = f"{new.status} on B: {new.reason}"
            comparison.comparisons.append(
                row("outputs", verdict="differs", note=note, stack=new.stack)
            )
        elif old and new and old.status == new.status == "ok":
            found = _of_results(before, old, after, new)
            comparison.comparisons += [row(key, **fields) for key, fields in found]
        else:
            states = [result.status if result else "not run" for result in (old, new)]
            reason = ", ".join(f"{s} on {name}" for name, s in zip("AB", states) if s != "ok")
            comparison.skipped.append(Skip(scenario, variant, size, reason))
    return comparison


def is_edited(before: Run, old: Result, after: Run, new: Result) -> bool:
    """Whether a scenario was edited between two runs.

    A version includes the method, so this is false for runs of different methods.
    """
    return old.version != new.version and before.method == after.method


def _of_results(
    before: Run, old: Result, after: Run, new: Result
) -> Iterator[tuple[str, ComparisonFields]]:
    note = "in an edited scenario" if is_edited(before, old, after, new) else None
    for key in counted_keys(before.jax, after.jax):
        if None not in (a := getattr(old, key), b := getattr(new, key)):
            yield key, {**of_counts([a], [b]), "note": note}
    if not (note or machines.share_a_machine([before, after])):
        note = "on another machine"
    for key in TIMED if before.method == after.method else ():
        if found := intervals.apart(new, old, key, intervals.NOISE_OF_UNLIKE if note else 1):
            fields = {"a": getattr(old, key), "b": getattr(new, key), "note": note}
            fields |= {"ratio": found.value, "low": found.low, "high": found.high}
            yield key, {**fields, "verdict": verdict(found)}


def counted_keys(jax_of_a: object, jax_of_b: object) -> tuple[str, ...]:
    """Returns the counts that can be compared. Retraces and sizes can only within one release."""
    return COUNTED if jax_of_a == jax_of_b else ("recompiles",)


def what_would_decide(row: KeyComparison, threshold: float, spent: float) -> str:
    """Returns advice on the budget or threshold that would decide an undecided timing.

    An interval narrows with the square root of the time spent on it.
    """
    interval = row.interval
    if interval is None or (row.samples or 0) <= MINIMUM_PAIRS:
        return f"needs more samples: try --budget {_rounded_up(8 / (row.samples or 1) * spent)}"
    margin = abs(abs(math.log(interval.value)) - math.log(threshold))
    if margin > intervals.BIAS * 1.5:
        times = (math.log(interval.high / interval.value) / margin) ** 2
        return f"needs more samples: try --budget {_rounded_up(min(max(times, 2), 8) * spent)}"
    reach = math.ceil(100 * max(interval.high, 1 / interval.low)) / 100
    return f"too near the threshold for its noise: it is within --threshold {reach:g}"


def _rounded_up(seconds: float) -> int:
    return 10 * math.ceil(seconds / 10)

"""Compares two stored runs. They were measured apart, so only a large change in time can show."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

from jitonce._errors import InputError
from jitonce.harness import ratios, stored, verdicts
from jitonce.harness.records import Result, Run
from jitonce.harness.verdicts import TIMED, Comparison, Outcome, Skip


def compare(before: Run, after: Run) -> Outcome:
    outcome = Outcome((before.environment, after.environment))
    olds, news = ({result.cell: result for result in run.results} for run in (before, after))
    for cell in {**olds, **news}:
        (scenario, size, variant), old, new = cell, olds.get(cell), news.get(cell)
        row = functools.partial(Comparison, scenario, variant, size)
        if _is_unmatched_reuse(before, old, after, new):
            continue
        if new and new.is_broken:
            note = f"{new.status} on B: {new.reason}"
            outcome.comparisons.append(
                row("outputs", verdict="differs", note=note, stack=new.stack)
            )
        elif old and new and old.status == new.status == "ok":
            outcome.comparisons += [
                row(k, **found) for k, found in _judged(before, old, after, new)
            ]
        else:
            states = [result.status if result else "not run" for result in (old, new)]
            reason = ", ".join(f"{s} on {name}" for name, s in zip("AB", states) if s != "ok")
            outcome.skipped.append(Skip(scenario, variant, size, reason))
    return outcome


def _is_unmatched_reuse(before: Run, old: Result | None, after: Run, new: Result | None) -> bool:
    """Nothing is worse if A never had this variant, if B is older than it, or if only one pads."""
    if new is None:
        return old is not None and before.is_reuse(old)
    if old is None or old.status == "skipped":
        return after.is_reuse(new)
    return before.is_padded(old) != after.is_padded(new) and not new.is_broken


def _judged(before: Run, old: Result, after: Run, new: Result) -> Iterator[tuple[str, Any]]:
    is_edited = old.version != new.version and before.method == after.method
    note = "in an edited scenario" if is_edited else None
    for key in verdicts.counted_keys(before.jax, after.jax):
        if None not in (a := getattr(old, key), b := getattr(new, key)):
            yield key, {**verdicts.of_counts([a], [b]), "note": note}
    elsewhere = not stored.share_a_machine([before, after])
    note = note or ("on another machine" if elsewhere else None)
    for key in TIMED if before.method == after.method else ():
        if found := ratios.apart(new, old, key, ratios.NOISE_OF_UNLIKE if note else 1):
            change = "slower" if found.value > 1 else "faster"
            fields = {"a": getattr(old, key), "b": getattr(new, key)}
            fields |= {"ratio": found.value, "low": found.low, "high": found.high}
            fields["verdict"] = change if found.excludes_one else "undecided"
            yield key, {**fields, "note": note}


def has_worsened(found: Sequence[tuple[Run, Run, Outcome]], by_any_key: bool) -> bool:
    """Recompiles and failures always count, and time, retraces and sizes only on request.

    Raises InputError rather than pass on nothing.
    """
    rows = [row for *_, outcome in found for row in outcome.comparisons]
    if any(row.is_finding and (by_any_key or row.key in ("recompiles", "outputs")) for row in rows):
        return True
    is_dispatch = all(a.dispatch and b.dispatch and not outcome.skipped for a, b, outcome in found)
    if not (rows or is_dispatch):
        raise InputError("no variant ran on both sides, so nothing was compared")
    if by_any_key and not any(outcome.has_timings for *_, outcome in found):
        raise InputError("no timing could be compared, so --fail-on-slower has nothing to judge")
    return False

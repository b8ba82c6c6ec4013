"""Decides which verdicts fail a command: not those that were accepted, nor A's own failures."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from jitonce._errors import InputError
from jitonce.harness.collecting import matches_name
from jitonce.harness.scenario import Scenario
from jitonce.harness.verdicts import KEYS, Comparison, KeyComparison, Skip


class Acceptance(NamedTuple):
    """One `--accept` option: the scenarios and the key that are allowed to get worse."""

    scenarios: frozenset[str]
    key: str | None  # none for all

    def covers(self, row: KeyComparison) -> bool:
        """Whether this accepts a row. A variant that fails can never be accepted."""
        return row.scenario in self.scenarios and self.key in (None, row.key) and not row.by_side


def acceptance(text: str, scenarios: Sequence[Scenario]) -> Acceptance:
    """Parses one `--accept NAME[:KEY]`."""
    name, _, key = text.rpartition(":")
    if names := _named(text, scenarios):
        return Acceptance(names, None)
    if not (names := _named(name, scenarios)):
        known = ", ".join(scenario.name for scenario in scenarios)
        raise InputError(f"--accept {text}: names none of those that are compared: {known}")
    if key not in KEYS:
        raise InputError(f"--accept {text}: {key!r} is none of the keys {', '.join(KEYS)}")
    return Acceptance(names, key)


def _named(word: str, scenarios: Sequence[Scenario]) -> frozenset[str]:
    """Returns the scenarios that `word` selects, by name, part of a name, file or folder."""
    file, _, test = word.partition("::")

    def lies_in(scenario: Scenario) -> bool:
        return bool(file) and scenario.path.is_relative_to(Path(file).resolve())

    return frozenset(
        scenario.name
        for scenario in scenarios
        if matches_name(word, scenario.name)
        or (lies_in(scenario) and (not test or matches_name(test, scenario.name)))
    )


def apply_accepted(comparison: Comparison, accepted: Sequence[Acceptance]) -> None:
    """Marks the accepted rows, and moves the variants that fail on A to the skipped ones."""
    unusable = [row for row in comparison.comparisons if "A" in row.by_side]
    comparison.comparisons = [row for row in comparison.comparisons if "A" not in row.by_side]
    comparison.skipped += [
        Skip(row.scenario, row.variant, row.size, row.note or "", row.by_side, True, row.stack)
        for row in unusable
    ]
    for row in comparison.comparisons:
        row.accepted = row.is_worse and any(acceptance.covers(row) for acceptance in accepted)


def check_usable(comparison: Comparison) -> None:
    """Raises InputError if nothing was compared, or if a benchmark fails on both sides."""
    failed = [skip for skip in comparison.skipped if skip.has_failed]
    if broken := dict.fromkeys(skip.scenario for skip in failed if "B" in skip.by_side):
        raise InputError(f"neither side can run {', '.join(broken)}, so that is no regression")
    if failed and not comparison.comparisons:
        base = comparison.sides[0]["name"]
        raise InputError(
            f"A ({base}) cannot run, so nothing was compared: {failed[0].by_side['A']}"
        )
    if not comparison.comparisons:
        raise InputError("every scenario was skipped, so nothing was compared")


def has_worsened(found: Sequence[Comparison], by_any_key: bool) -> bool:
    """Whether comparisons of stored runs show a regression.

    Recompiles and failures always count, and the other keys only with `by_any_key`. Raises
    InputError if nothing was compared.
    """
    rows = [row for comparison in found for row in comparison.comparisons]
    if any(
        row.is_regression and (by_any_key or row.key in ("recompiles", "outputs")) for row in rows
    ):
        return True
    if not rows:
        raise InputError("no variant ran on both sides, so nothing was compared")
    if by_any_key and not any(comparison.has_timings for comparison in found):
        raise InputError("no timing could be compared, so --fail-on-slower has nothing to judge")
    return False

"""Which of a comparison's rows count against B: not what was accepted, nor A's own failures."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from jitonce._errors import InputError
from jitonce.harness.collecting import is_meant
from jitonce.harness.scenario import Scenario
from jitonce.harness.verdicts import KEYS, Comparison, KeyComparison, Skip


class Acceptance(NamedTuple):
    scenarios: frozenset[str]
    key: str | None  # none for all

    def covers(self, row: KeyComparison) -> bool:
        """A variant that fails has no change to accept."""
        return row.scenario in self.scenarios and self.key in (None, row.key) and not row.by_side


def acceptance(text: str, scenarios: Sequence[Scenario]) -> Acceptance:
    """One `--accept NAME[:KEY]`."""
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
    """By a name, some parts of it, or the path of a file or a folder."""
    file, _, test = word.partition("::")

    def lies_in(scenario: Scenario) -> bool:
        return bool(file) and scenario.path.is_relative_to(Path(file).resolve())

    return frozenset(
        scenario.name
        for scenario in scenarios
        if is_meant(word, scenario.name)
        or (lies_in(scenario) and (not test or is_meant(test, scenario.name)))
    )


def rule(outcome: Comparison, accepted: Sequence[Acceptance]) -> None:
    """Marks what is accepted. A variant that fails on A has nothing to be held against."""
    unusable = [row for row in outcome.comparisons if "A" in row.by_side]
    outcome.comparisons = [row for row in outcome.comparisons if "A" not in row.by_side]
    outcome.skipped += [
        Skip(row.scenario, row.variant, row.size, row.note or "", row.by_side, True, row.stack)
        for row in unusable
    ]
    for row in outcome.comparisons:
        row.accepted = row.is_worse and any(acceptance.covers(row) for acceptance in accepted)


def check_usable(outcome: Comparison) -> None:
    """Raises InputError if a pass would be one on nothing, or on a benchmark that is broken."""
    failed = [skip for skip in outcome.skipped if skip.has_failed]
    if broken := dict.fromkeys(skip.scenario for skip in failed if "B" in skip.by_side):
        raise InputError(f"neither side can run {', '.join(broken)}, so that is no regression")
    if failed and not outcome.comparisons:
        base = outcome.sides[0]["name"]
        raise InputError(
            f"A ({base}) cannot run, so nothing was compared: {failed[0].by_side['A']}"
        )
    if not outcome.comparisons:
        raise InputError("every scenario was skipped, so nothing was compared")


def has_worsened(found: Sequence[Comparison], by_any_key: bool) -> bool:
    """For stored runs. Recompiles and failures always count, and the other keys only on request.

    Raises InputError rather than pass on nothing.
    """
    rows = [row for outcome in found for row in outcome.comparisons]
    if any(row.is_finding and (by_any_key or row.key in ("recompiles", "outputs")) for row in rows):
        return True
    if not rows:
        raise InputError("no variant ran on both sides, so nothing was compared")
    if by_any_key and not any(outcome.has_timings for outcome in found):
        raise InputError("no timing could be compared, so --fail-on-slower has nothing to judge")
    return False

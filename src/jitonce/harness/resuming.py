"""Resumes a run that was stored before it had ended."""

import dataclasses
from collections.abc import Sequence

from jitonce._errors import InputError
from jitonce.harness.records import Result, Run
from jitonce.harness.scenario import Scenario

# A cloud gives each job another host of one kind, and storing results makes another commit.
_MAY_DIFFER = ("date", "machine", "commit")
_LATER = "resumed"


def continued(earlier: Run, now: Run) -> Run:
    """Returns the earlier run, with a note of when and where it is resumed.

    Raises InputError unless the two environments match.
    """
    old, new = earlier.environment, now.environment
    for key in (*new, *old):  # the release and the device come first
        if key not in (*_MAY_DIFFER, _LATER) and old.get(key) != new.get(key):
            raise InputError(
                f"{earlier.origin}: cannot be resumed, since it has {key} {old.get(key)}, and this "
                f"run has {new.get(key)}. Name another file"
            )
    resumptions = [*old.get(_LATER, ()), {key: new.get(key) for key in _MAY_DIFFER}]
    return dataclasses.replace(earlier, environment={**old, _LATER: resumptions})


def unfinished(run: Run, scenarios: Sequence[Scenario], size: str, repeat: int) -> list[Scenario]:
    """Returns the scenarios that are still to be measured.

    Those without results come first, so that one which has timed out does not hold them up.
    """
    stored = [(scenario, results_of(run, scenario, size)) for scenario in scenarios]
    again = [s for s, results in stored if results and not _are_final(results, s, repeat)]
    return [scenario for scenario, results in stored if not results] + again


def results_of(run: Run, scenario: Scenario, size: str) -> list[Result]:
    return [r for r in run.results if (r.scenario, r.size) == (scenario.name, size)]


def are_sound(results: Sequence[Result]) -> bool:
    """Whether some of the results are ok, and none is broken."""
    return any(r.status == "ok" for r in results) and not any(r.is_broken for r in results)


def _are_final(results: Sequence[Result], scenario: Scenario, repeat: int) -> bool:
    taken = max(len(result.samples.get("first_step_s", ())) for result in results)
    return are_sound(results) and results[0].version == scenario.version and taken >= repeat

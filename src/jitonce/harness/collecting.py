"""Has pytest list the benchmarks in files of tests."""

import dataclasses
from collections.abc import Sequence

from jitonce._errors import InputError
from jitonce.harness.scenario import Scenario
from jitonce.harness.side_runner import SideRunner


def collected(scenarios: Sequence[Scenario], *runners: SideRunner) -> list[Scenario]:
    """Replaces each file of tests by one workload for each test and set of parameters.

    The first side that can list a file's tests is asked for them.
    """
    found = [
        test
        for scenario in scenarios
        for test in ([scenario] if scenario.test is None else _tests(scenario, runners))
    ]
    if scenarios and not found:
        files = ", ".join(scenario.path.name for scenario in scenarios)
        raise InputError(
            f"{files}: no test takes the fixture `benchmark`, and there is no `workload(size)`"
        )
    by_name: dict[str, Scenario] = {}
    for scenario in found:
        if by_name.setdefault(scenario.name, scenario).path != scenario.path:
            raise InputError(
                f"{by_name[scenario.name].path} and {scenario.path} have the same name"
            )
    return list(by_name.values())


def matches_name(word: str, name: str) -> bool:
    """Whether a word is a name such as `file::Class::test[8]`, or whole parts of it."""
    start, bracket, parameters = name.partition("[")
    parts, with_parameters = f"::{start}::", f"::{start}{bracket}{parameters}"
    return f"::{word}::" in parts or with_parameters.endswith(f"::{word}")


def _tests(file: Scenario, runners: Sequence[SideRunner]) -> list[Scenario]:
    listings = []
    for runner in runners:
        listings.append(listing := runner.listing(file.path))
        if listing["status"] == "ok":
            break
    else:
        if listings[0]["status"] == "skipped":  # and so it will be when it is measured
            return [file]
        raise InputError(listings[0]["reason"])
    tests = [test for test in listing["tests"] if not file.test or matches_name(file.test, test)]
    if file.test and not tests:
        known = ", ".join(listing["tests"]) or "none"
        raise InputError(f"{file.path.name} has no benchmark {file.test}. It has: {known}")
    return [dataclasses.replace(file, test=test) for test in tests]

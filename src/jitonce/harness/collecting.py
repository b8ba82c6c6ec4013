"""Has pytest list the benchmarks in files of tests."""

import dataclasses
from collections.abc import Sequence

from jitonce._errors import InputError
from jitonce.harness.bench import Bench
from jitonce.harness.scenario import Scenario


def collected(scenarios: Sequence[Scenario], *benches: Bench) -> list[Scenario]:
    """With one workload for each test and set of parameters, as the first side that can says."""
    found = [
        test
        for scenario in scenarios
        for test in ([scenario] if scenario.test is None else _tests(scenario, benches))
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


def is_meant(word: str, name: str) -> bool:
    """Whether a word is a name such as `file::Class::test[8]`, or whole parts of it."""
    start, bracket, parameters = name.partition("[")
    parts, with_parameters = f"::{start}::", f"::{start}{bracket}{parameters}"
    return f"::{word}::" in parts or with_parameters.endswith(f"::{word}")


def _tests(file: Scenario, benches: Sequence[Bench]) -> list[Scenario]:
    for bench in benches:
        job = {"task": "collect", "core": bench.choose_cores("small")[0], **bench.locate(file)}
        answer = bench.ask(job, bench.timeout)
        if answer["status"] == "skipped":  # and so it will be when it is measured
            return [file]
        if answer["status"] == "ok":
            break
    else:
        raise InputError(answer["reason"])
    tests = [test for test in answer["tests"] if not file.test or is_meant(file.test, test)]
    if file.test and not tests:
        known = ", ".join(answer["tests"]) or "none"
        raise InputError(f"{file.path.name} has no benchmark {file.test}. It has: {known}")
    variables = tuple(sorted(answer["variables"].items()))
    return [dataclasses.replace(file, test=test, variables=variables) for test in tests]

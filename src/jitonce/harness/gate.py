"""Holds a run against what is expected."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

from jitonce.harness.expected import SKIP, Expected
from jitonce.harness.records import DISPATCH_CASES, REUSE, Result, Run
from jitonce.harness.scenario import Scenario
from jitonce.harness.verdicts import PROGRAM_SIZES

# How far above its baseline a dispatch ratio may lie. docs/results.md has the noise behind these.
OVERALL_LIMIT = 1.3
CASE_LIMIT = 1.7

# Count -> what fewer and more of them mean.
_BY_RELEASE = {
    "retraces": ("it traces less often", "it traces more often"),
    "equations": ("its programs have shrunk", "its programs have grown"),
    "operations": ("its lowered programs have shrunk", "its lowered programs have grown"),
}


@dataclass
class Verdict:
    """`problems` can be put right only by a sound result, `differences` also by `--update`."""

    problems: list[str] = field(default_factory=list)
    differences: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    held: int = 0  # counts of recompiles
    held_by_release: int = 0  # counts of retraces and sizes
    unjudged: set[str] = field(default_factory=set)  # those of them that some result or row lacks
    resized: bool = False  # whether some program has another size
    has_unrecorded_reuse: bool = False  # whether some `reuse` ran that the table has no count for
    stand_ins: set[str] = field(default_factory=set)  # earlier releases whose entries were used

    @property
    def passes(self) -> bool:
        return not (self.problems or self.differences)


def judge_counts(
    run: Run,
    scenarios: Sequence[Scenario],
    size: str,
    table: Expected,
    verdict: Verdict,
    are_named: bool = True,
) -> None:
    """Each variant must be there at `size`. Results at another size are judged where present.

    A run or a table from before the `reuse` variant is whole without it, and without the
    scenarios that the catalogue gained with it, unless those `are_named`.
    """
    results = {result.cell: result for result in run.results}
    for scenario in scenarios:
        if not are_named and _is_later_addition(scenario, run, table):
            verdict.notes.append(f"{scenario.name}: not judged: it is newer than the table or run")
            continue
        sizes = {size} | {result.size for result in run.results if result.scenario == scenario.name}
        listed = {row[:3]: 0 for row in table.cells if row[0] == scenario.name and row[1] in sizes}
        wanted = [
            (scenario.name, s, variant) for s in sorted(sizes) for variant in scenario.variants
        ]
        for cell in listed:
            if cell not in wanted:
                verdict.differences.append(f"{_name(cell)}: is expected, but no longer exists")
        for cell in wanted:
            if cell[1] in scenario.sizes:
                _judge(cell, results.get(cell), scenario, table, run, verdict)


def _is_later_addition(scenario: Scenario, run: Run, table: Expected) -> bool:
    """Only one that needs an optional package may be absent, since it might as well be skipped."""
    results = [result for result in run.results if result.scenario == scenario.name]
    if not scenario.needs or any(result.is_broken for result in results):
        return False
    if not results:
        return _predates_reuse(run)
    return not any(row[0] == scenario.name or row[2] == REUSE for row in table.cells)


def _predates_reuse(run: Run) -> bool:
    return not any(map(run.is_reuse, run.results))


def _name(cell: Sequence[str]) -> str:
    return f"{cell[0]} {cell[2]}" + ("" if cell[1] == "small" else f" ({cell[1]})")


def _judge(
    cell: tuple[str, ...],
    result: Result | None,
    scenario: Scenario,
    table: Expected,
    run: Run,
    verdict: Verdict,
) -> None:
    name, entry = _name(cell), table.lookup((*cell, "recompiles"), run.jax)
    if scenario.is_reuse(cell[2]) and (_predates_reuse(run) or not _records_reuse(entry, run.jax)):
        return _pass_over_reuse(result, verdict)
    if result is None:
        return verdict.problems.append(f"{name}: has no result")
    if result.is_broken:
        return verdict.problems.append(f"{name}: {result.status}: {result.reason}")
    if result.version not in (None, scenario.version_under(run.method)):
        return verdict.problems.append(f"{name}: was measured on another version of the scenario")
    if result.status == "ok":
        _judge_by_release(result, table, run.jax, verdict)
    found = SKIP if result.status == "skipped" else result.recompiles
    if entry is None:
        said = "skipped" if found == SKIP else f"{found} recompiles"
        return verdict.differences.append(f"{name}: {said}, with no entry in the table")
    expected, release = entry
    verdict.stand_ins |= {release} - {run.jax}
    if found == expected:
        verdict.held += found != SKIP
    elif lacks_something_optional(result, scenario):
        verdict.notes.append(f"{name}: skipped: {result.reason}")
    elif expected == SKIP and scenario.needs:
        verdict.notes.append(
            f"{name}: {found} recompiles, not judged: the table has it as skipped, "
            f"for want of {scenario.needs[0]}"
        )
    elif SKIP in (found, expected):
        why = f" ({result.reason})" if result.reason else ""
        verdict.differences.append(f"{name}: expected {expected}, found {found}{why}")
    else:
        story = "the pitfall has vanished" if cell[2] == "naive" and not found else "it has changed"
        story = "it has started to recompile" if not expected else story
        verdict.differences.append(
            f"{name}: expected {expected} recompiles, found {found}: {story}"
        )


def _records_reuse(entry: tuple[object, str] | None, release: str) -> bool:
    """That an earlier release skips it says nothing of this one."""
    return entry is not None and (entry[0] != SKIP or entry[1] == release)


def _pass_over_reuse(result: Result | None, verdict: Verdict) -> None:
    """No file asks for this variant, so a table or a stored run is whole without it."""
    if result is not None and result.is_broken:
        verdict.notes.append(f"{_name(result.cell)}: {result.status}, not judged: {result.reason}")
    verdict.has_unrecorded_reuse |= result is not None and result.status == "ok"


def _judge_by_release(result: Result, table: Expected, release: str, verdict: Verdict) -> None:
    """Every release traces in its own way, so no other one's entry stands in."""
    for key in _BY_RELEASE:
        found, expected = (
            getattr(result, key),
            table.cells.get((*result.cell, key), {}).get(release),
        )
        if found is None or expected in (None, SKIP):
            verdict.unjudged.add(key)
        elif found == expected:
            verdict.held_by_release += 1
        else:
            story = _BY_RELEASE[key][found > expected]
            verdict.resized |= key in PROGRAM_SIZES
            verdict.differences.append(
                f"{_name(result.cell)}: expected {expected} {key}, found {found}: {story}"
            )


def lacks_something_optional(result: Result, scenario: Scenario) -> bool:
    """Whether a result was skipped for want of a package or a device that its file declares."""
    declared = [f"needs {package}," for package in scenario.needs]
    declared += [f"needs {scenario.devices} devices,"] * (scenario.devices > 1)
    return result.status == "skipped" and (result.reason or "").startswith(tuple(declared))


def judge_dispatch(run: Run, table: Expected, verdict: Verdict) -> None:
    """Fails if the library has become slower over all cases, or much slower in any one."""
    measured = {(entry.case, entry.peer): entry.ratio for entry in run.dispatch}
    if not measured:
        return verdict.problems.append("dispatch: has no result (--counts-only leaves it out)")
    by_case = {}
    for case, peers in DISPATCH_CASES.items():
        changes = []
        for peer in peers:
            ratio, entry = measured.get((case, peer)), table.lookup((case, peer), run.jax)
            if not ratio or ratio < 0:
                verdict.problems.append(f"dispatch {case} against {peer}: has no result")
            elif entry is None:
                verdict.differences.append(f"dispatch {case} against {peer}: has no baseline yet")
            else:
                changes.append(ratio / entry[0])
                verdict.stand_ins |= {entry[1]} - {run.jax}
        if changes:
            by_case[case] = statistics.geometric_mean(changes)
    for case, change in by_case.items():
        if change > CASE_LIMIT:
            verdict.differences.append(f"dispatch {case}: {_against(change, CASE_LIMIT)}")
    if by_case:
        overall = statistics.geometric_mean(by_case.values())
        where = verdict.differences if overall > OVERALL_LIMIT else verdict.notes
        where.append(f"dispatch overall: {_against(overall, OVERALL_LIMIT)}")


def _against(change: float, limit: float) -> str:
    return f"{change:.2f} times its baseline (the limit is {limit})"


def update_counts(run: Run, scenarios: Sequence[Scenario], table: Expected) -> None:
    """Takes a run's counts as the expected ones for its release."""
    by_name = {scenario.name: scenario for scenario in scenarios}
    for row in list(table.cells):
        scenario = by_name.get(row[0])
        if scenario and not (row[1] in scenario.sizes and row[2] in scenario.variants):
            del table.cells[row]
    for result in run.results:
        if result.scenario not in by_name or result.size not in by_name[result.scenario].sizes:
            continue
        if result.is_broken:  # a `reuse` that was not judged
            continue
        row = (*result.cell, "recompiles")
        if result.status == "ok":
            for key in ("recompiles", *_BY_RELEASE):
                if getattr(result, key) is not None:
                    table.set((*result.cell, key), run.jax, getattr(result, key))
            continue
        known, _ = table.lookup(row, run.jax) or (SKIP, None)
        if known == SKIP or not lacks_something_optional(result, by_name[result.scenario]):
            table.set(row, run.jax, SKIP)


def update_dispatch(run: Run, table: Expected) -> None:
    for entry in run.dispatch:
        table.set((entry.case, entry.peer), run.jax, float(f"{entry.ratio:.3g}"))

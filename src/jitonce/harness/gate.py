"""Checks a run against the table of expected counts. Any change fails, for better or worse."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from jitonce.harness import judge
from jitonce.harness.expected import SKIP, ExpectedCounts
from jitonce.harness.records import Result, Run
from jitonce.harness.scenario import Scenario
from jitonce.harness.verdicts import COUNTED, PROGRAM_SIZES
from jitonce.observe.text import counted

# Count -> what fewer and more of them mean.
_MEANINGS = {
    "recompiles": ("it recompiles less often", "it recompiles more often"),
    "retraces": ("it traces less often", "it traces more often"),
    "equations": ("its programs have shrunk", "its programs have grown"),
    "operations": ("its lowered programs have shrunk", "its lowered programs have grown"),
}


@dataclass
class GateResult:
    """What `jitonce check` has found.

    `problems` are missing, broken or outdated results, which have to be measured again.
    `differences` are changed counts, which `--update` can also accept.
    """

    problems: list[str] = field(default_factory=list)
    differences: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    held: int = 0  # how many counts of recompiles were as expected
    held_by_release: int = 0  # the same for retraces and sizes
    unjudged: set[str] = field(default_factory=set)  # keys that some result or row lacks
    resized: bool = False  # whether some program has another size
    fallback_releases: set[str] = field(
        default_factory=set
    )  # earlier releases whose entries were used

    @property
    def passes(self) -> bool:
        return not (self.problems or self.differences)


def check(
    run: Run, scenarios: Sequence[Scenario], size: str, table: ExpectedCounts, found: GateResult
) -> None:
    """Checks a run against the table, and adds what it finds to `found`.

    Each variant must have a result at `size`. Results at another size are checked if present.
    """
    results = {result.cell: result for result in run.results}
    for scenario in scenarios:
        sizes = {size} | {result.size for result in run.results if result.scenario == scenario.name}
        listed = {row[:3]: 0 for row in table.cells if row[0] == scenario.name and row[1] in sizes}
        wanted = [
            (scenario.name, s, variant) for s in sorted(sizes) for variant in scenario.variants
        ]
        for cell in listed:
            if cell not in wanted:
                found.differences.append(f"{_name(cell)}: is expected, but no longer exists")
        for cell in wanted:
            if cell[1] in scenario.sizes:
                _check_cell(cell, results.get(cell), scenario, table, run, found)


def _name(cell: Sequence[str]) -> str:
    return f"{cell[0]} {cell[2]}" + ("" if cell[1] == "small" else f" ({cell[1]})")


def _check_cell(
    cell: tuple[str, ...],
    result: Result | None,
    scenario: Scenario,
    table: ExpectedCounts,
    run: Run,
    found: GateResult,
) -> None:
    name, entry = _name(cell), table.lookup((*cell, "recompiles"), run.jax)
    if result is None:
        is_expected = entry is not None and entry[0] != SKIP
        return (found.problems if is_expected else found.notes).append(f"{name}: has no result")
    if result.is_broken:
        return found.problems.append(f"{name}: {result.status}: {result.reason}")
    if result.version not in (None, scenario.version):
        return found.problems.append(f"{name}: was measured on another version of the scenario")
    if result.status == "ok":
        _check_by_release(result, table, run.jax, found)
    count = SKIP if result.status == "skipped" else result.recompiles
    text = counted(count, "recompile") if isinstance(count, int) else "skipped"
    if entry is None:
        return found.differences.append(f"{name}: {text}, with no entry in the table")
    expected, release = entry
    found.fallback_releases |= {release} - {run.jax}
    if isinstance(expected, int) and isinstance(count, int):
        found.held += _check_count(result, "recompiles", expected, found)
    elif count == expected:
        pass
    elif lacks_something_optional(result, scenario):
        found.notes.append(f"{name}: skipped: {result.reason}")
    elif expected == SKIP and (scenario.needs or release != run.jax):
        why = f"for want of {scenario.needs[0]}" if release == run.jax else f"on JAX {release}"
        found.notes.append(f"{name}: {text}, not judged: the table has it as skipped, {why}")
    else:
        why = f" ({result.reason})" if result.reason else ""
        found.differences.append(f"{name}: expected {expected}, found {count}{why}")


def _check_by_release(
    result: Result, table: ExpectedCounts, release: str, found: GateResult
) -> None:
    """Checks retraces and program sizes against the entry for exactly this release.

    Every release traces differently, so there is no falling back to an earlier one.
    """
    for key in COUNTED[1:]:
        expected = table.cells.get((*result.cell, key), {}).get(release)
        if getattr(result, key) is None or not isinstance(expected, int):
            found.unjudged.add(key)
        else:
            found.held_by_release += _check_count(result, key, expected, found)


def _check_count(result: Result, key: str, expected: int, found: GateResult) -> bool:
    """Whether a count is as expected. If not, it adds the difference to `found`."""
    count = getattr(result, key)
    verdict = judge.of_counts([expected], [count])["verdict"]
    if verdict == "same":
        return True
    meaning = _MEANINGS[key][verdict == "slower"]
    if key == "recompiles" and not expected:
        meaning = "it has started to recompile"
    elif key == "recompiles" and not count and result.variant == "naive":
        meaning = "the pitfall has vanished"
    found.resized |= key in PROGRAM_SIZES
    text = f"expected {counted(expected, key.removesuffix('s'))}, found {count}: {meaning}"
    found.differences.append(f"{_name(result.cell)}: {text}")
    return False


def lacks_something_optional(result: Result, scenario: Scenario) -> bool:
    """Whether a result was skipped for want of a package or a device that its file declares."""
    declared = [f"needs {package}," for package in scenario.needs]
    if scenario.devices > 1:
        declared.append(f"needs {scenario.devices} devices,")
    return result.status == "skipped" and (result.reason or "").startswith(tuple(declared))


def update(run: Run, scenarios: Sequence[Scenario], table: ExpectedCounts) -> None:
    """Takes a run's counts as the expected ones for its release."""
    by_name = {scenario.name: scenario for scenario in scenarios}
    for row in list(table.cells):
        scenario = by_name.get(row[0])
        if scenario and not (row[1] in scenario.sizes and row[2] in scenario.variants):
            del table.cells[row]
    for result in run.results:
        if result.scenario not in by_name or result.size not in by_name[result.scenario].sizes:
            continue
        row = (*result.cell, "recompiles")
        if result.status == "ok":
            for key in COUNTED:
                if getattr(result, key) is not None:
                    table.set((*result.cell, key), run.jax, getattr(result, key))
            continue
        known, _ = table.lookup(row, run.jax) or (SKIP, None)
        if known == SKIP or not lacks_something_optional(result, by_name[result.scenario]):
            table.set(row, run.jax, SKIP)

"""What a report's charts show: compile time and steady step, each with its interval."""

from collections.abc import Iterator, Sequence

from jitonce.harness import intervals, machines
from jitonce.harness.intervals import Ratio
from jitonce.harness.records import MAIN_VARIANTS, Result, Run
from jitonce.observe.text import counted
from jitonce.report import tables
from jitonce.report.document import Chart, Lines

ScenarioKey = tuple[str, str]  # scenario, size

_COMPILE, _STEADY = "Compile time, first step", "Steady step"
_BARS = "Where two bars overlap, the difference may be noise."


def across_releases(runs: Sequence[Run]) -> Iterator[Chart]:
    """Charts geometric means over the small scenarios that were measured on every release."""
    for where, series in _series(runs):
        keys = [key for key in tables.by_scenario(series[-1]) if key[1] == "small"]
        found = [_panels({v: _timeline(series, key, v) for v in MAIN_VARIANTS}) for key in keys]
        lines = [{(t, n): p[t][n] for t in p for n in p[t] if all(p[t][n])} for p in found]
        drawn = list(dict.fromkeys(name for own in lines for name in own))
        whole = [own for own in lines if len(own) == len(drawn)]
        means: dict[str, Lines] = {}
        for title, name in drawn if whole else ():
            by_release = zip(*(own[title, name] for own in whole))
            means.setdefault(title, {})[name] = list(map(intervals.mean, by_release))
        if means:
            about = (
                f"Geometric mean over {counted(len(whole), 'scenario')}, on the {where}. {_BARS}"
            )
            yield Chart(about, [run.jax for run in series], means)


def of_scenario(key: ScenarioKey, runs: Sequence[Run]) -> Iterator[Chart]:
    for where, series in _series(runs):
        if panels := _panels({v: _timeline(series, key, v) for v in tables.LEADING}):
            yield Chart(f"On the {where}. {_BARS}", [run.jax for run in series], panels)


def of_run(run: Run) -> Iterator[Chart]:
    """Charts each scenario of one run."""
    found = tables.by_scenario(run)
    if panels := _panels({v: [each.get(v) for each in found.values()] for v in tables.LEADING}):
        yield Chart(_BARS, [tables.title_of(*key) for key in found], panels, is_by_scenario=True)


def _series(runs: Sequence[Run]) -> Iterator[tuple[str, list[Run]]]:
    """Groups the runs that may share a chart: one machine, one device, two releases or more."""
    groups: dict[str, dict[str, Run]] = {}
    for run in runs:
        where = f"{machines.device_of(run).upper()} of {machines.machine_of(run)}"
        groups.setdefault(where, {})[run.jax] = run
    return ((where, list(found.values())) for where, found in groups.items() if len(found) > 1)


def _timeline(series: list[Run], key: ScenarioKey, variant: str) -> list[Result | None]:
    """Returns one variant's result on each release, or None where it is of another version."""
    found = [next((r for r in run.results if r.cell == (*key, variant)), None) for run in series]
    newest = next((result.version for result in reversed(found) if result), None)
    return [result if result and result.version == newest else None for result in found]


def _panels(by_variant: dict[str, list[Result | None]]) -> dict[str, Lines]:
    """Returns the panels of compile time and steady step, without empty lines or panels."""
    panels = {}
    for title in (_COMPILE, _STEADY):
        lines = {name: [_point(r, title) for r in line] for name, line in by_variant.items()}
        if drawn := {name: line for name, line in lines.items() if any(line)}:
            panels[title] = drawn
    return panels


def _point(result: Result | None, title: str) -> Ratio | None:
    key = result.steady_key if result and title == _STEADY else "compile_s"
    samples = intervals.samples_of(result, key)
    return intervals.of_one_run(samples) if samples else None

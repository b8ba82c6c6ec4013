"""The published figures, as Markdown, from the measurements in benchmarks/results/.

A page asks for one with `<!-- figures: NAME -->` and `<!-- end -->`. NAME is a function of
`TABLES`, or else a set of figures whose script printed its own table.
"""

import json
import re
import statistics
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import click

from jitonce.harness import machines, stored
from jitonce.harness.catalogue import built_in
from jitonce.harness.intervals import within_run
from jitonce.harness.records import KEY_NAMES, MAIN_VARIANTS, REUSE, Result, Run
from jitonce.harness.run_files import read_run
from jitonce.harness.upgrades import history
from jitonce.harness.verdicts import KeyComparison
from jitonce.report import charts, markdown, sections, tables, timeline
from jitonce.report.document import Bullets, Cell, Table
from jitonce.report.figures import factor, ratio_cell, seconds, times

BENCHMARKS = Path(__file__).resolve().parents[2] / "benchmarks"
RESULTS = BENCHMARKS / "results"
HEADLINE = (BENCHMARKS / "headline.txt").read_text().split()

# A column of a table -> what it says of one variant.
COLUMNS: dict[str, Callable[[Result], str]] = {
    "recompiles": lambda result: str(result.recompiles),
    "compile time": lambda result: seconds(result.compile_s),
    "steady step": lambda result: seconds(result.steady_step_s),
    "mean step": lambda result: seconds(result.step_s),
}
TABLES: dict[str, Callable[[], list[str]]] = {}


def fill(page: str) -> str:
    def block(found: re.Match[str]) -> str:
        parts = TABLES[found[1]]() if found[1] in TABLES else [source(found[1]), printed(found[1])]
        return "\n\n".join([f"<!-- figures: {found[1]} -->", *parts, "<!-- end -->"])

    filled, count = re.subn(r"(?s)<!-- figures: (\w+) -->.*?<!-- end -->", block, page)
    if count != page.count("<!-- figures:"):  # or the text up to the next table would be lost
        raise click.ClickException("a `figures` comment has no `<!-- end -->` of its own")
    return filled


def drawings() -> dict[str, str]:
    return {
        "docs/chart.svg": charts.svg(sections.main_charts(runs_by_release())[0]),
        "docs/history.svg": charts.svg(timeline.chart(past())),
    }


def table(function: Callable[[], list[str]]) -> Callable[[], list[str]]:
    TABLES[function.__name__] = function
    return function


def source(name: str, with_jax: bool = True) -> str:
    """The command and the hardware of a set of figures."""
    about = json.loads((RESULTS / name / "about.json").read_text())
    where, (first, *others) = about["environment"], about["commands"]
    hardware = f"{where['cores']} cores of an {where['processor']}"
    command = "these commands" if others else f"`{first}`"
    software = f", with JAX {where['jax']} and Python {where['python']}" if with_jax else ""
    return f"From {command}, on {hardware}{software}."


def printed(name: str) -> str:
    return (RESULTS / name / "printed.md").read_text().strip()


def run_of(name: str) -> Run:
    return read_run(RESULTS / name / "run.json")


def scenarios_of(name: str) -> dict[str, tables.Variants]:
    return {key[0]: variants for key, variants in tables.by_scenario(run_of(name)).items()}


def runs_by_release() -> list[Run]:
    return stored.load(sorted((RESULTS / "releases").glob("[0-9]*.json")))


def past() -> history.ReleaseHistory:
    return history.read(RESULTS / "history/history.json")


def grid(header: Sequence[str], rows: Iterable[Sequence[object]], labels: int = 1) -> str:
    cells = [[Cell(str(value)) for value in row] for row in rows]
    return markdown.render([Table(list(header), cells, labels)]).strip()


def side_by_side(
    scenarios: dict[str, tables.Variants], variants: Sequence[str], speed_ups: Sequence[str] = ()
) -> str:
    """A line for each scenario, with a figure of each variant in each cell."""

    def line(name: str, found: tables.Variants) -> list[object]:
        shown = [found[variant] for variant in variants]
        cells = [
            " / ".join(column(r) if r.status == "ok" else r.status for r in shown)
            for column in COLUMNS.values()
        ]
        gains = [ratio_cell(within_run(found["naive"], found[v])).text for v in speed_ups]
        return [name, found["naive"].steps, *cells, *gains]

    header = ["scenario", "steps", *COLUMNS, *(f"speed-up of {v}" for v in speed_ups)]
    return grid(header, (line(*item) for item in scenarios.items()))


def with_fixes(name: str) -> list[str]:
    return [source(name), side_by_side(scenarios_of(name), MAIN_VARIANTS, MAIN_VARIANTS[1:])]


def against_naive(found: Iterable[tuple[Result, Result]], labels: Sequence[str]) -> str:
    """A line for each result, without the figures of the naive one that it is paired with."""
    rows = (
        [
            *(getattr(result, label) for label in labels),
            *(column(result) for column in COLUMNS.values()),
            ratio_cell(within_run(naive, result)).text,
        ]
        for naive, result in found
    )
    return grid([*labels, *COLUMNS, "speed-up"], rows, len(labels))


def further_variants(name: str) -> list[str]:
    """Those that only a few scenarios have."""
    found = [
        (variants["naive"], result)
        for variants in scenarios_of(name).values()
        for variant, result in variants.items()
        if variant not in tables.LEADING
    ]
    return [source(name), against_naive(found, ["scenario", "variant"])]


def under_reuse(pads: bool) -> list[tuple[Result, Result]]:
    names = {scenario.name for scenario in built_in() if scenario.lesson.reuse_pads == pads}
    return [
        (v["naive"], v[REUSE]) for name, v in scenarios_of("catalogue").items() if name in names
    ]


@table
def headline() -> list[str]:
    found = scenarios_of("catalogue")
    shown = {name: found[name] for name in sorted(HEADLINE)}
    costs = [v["fixed"].warm_step_s / v["manual"].warm_step_s for v in shown.values()]
    gains = [float(gain) for gain in re.findall(r"\| ([\d.]+)x \|", printed("reuse_repeats"))]
    return [
        side_by_side(shown, MAIN_VARIANTS),
        f"{source('catalogue')} In the geometric mean, fixed's steady step takes "
        f"{statistics.geometric_mean(costs):.1f} times as long as manual's, and "
        f"{max(costs):.1f} times at worst.",
        f"On {len(gains)} unedited programs of NumPyro, BlackJAX, Diffrax and others, "
        f"`jitonce reuse` cuts the time of a repeat on new data by {min(gains):.0f}x to "
        f"{max(gains):.0f}x. {source('reuse_repeats', with_jax=False)}",
    ]


@table
def catalogue() -> list[str]:
    return with_fixes("catalogue")


@table
def large() -> list[str]:
    return with_fixes("large")


@table
def gpu() -> list[str]:
    """Whatever `make gpu` has stored, though it was cut short or had failures."""
    files, parts = sorted((RESULTS / "gpu").glob("*.json")), []
    for run in stored.load(files) if files else ():
        if machines.device_of(run) != "gpu":
            raise click.ClickException(f"{run.origin} was not measured on a GPU")
        hardware = f"{tables.hardware(run.environment)}, {run.environment.get('processor')}"
        variants = [*MAIN_VARIANTS, REUSE]
        found = {
            tables.title_of(*key): own
            for key, own in tables.by_scenario(run).items()
            if own.keys() >= set(variants) and own["naive"].status == "ok"
        }
        repeat = max((len(own["naive"].samples["step_s"]) for own in found.values()), default=1)
        names = {own["naive"].scenario for own in found.values()}
        parts.append(
            f"From `make gpu REPEAT={repeat}`, with {markdown.escape(hardware)}. "
            f"It has figures for {len(names)} of the {len(built_in())} scenarios. "
            f"Four in a cell are for {' / '.join(variants)}, and a speed-up is of the mean step."
        )
        parts += [side_by_side(found, variants, ["fixed", REUSE])] if found else []
        parts += [markdown.render([b]).strip() for b in tables.reasons(run) if type(b) is Bullets]
    return parts or ["Nothing has been measured yet."]


@table
def first_steps() -> list[str]:
    found = [scenarios_of("catalogue")[name] for name in ("constant_folding", "unrolled_layers")]
    found.append(scenarios_of("large")["unrolled_layers"])
    rows = (
        [
            tables.title_of(v["naive"].scenario, v["naive"].size),
            " / ".join(seconds(v[name].first_step_s) for name in MAIN_VARIANTS),
        ]
        for v in found
    )
    return [grid(["scenario", "first step"], rows)]


@table
def other_remedies() -> list[str]:
    return further_variants("catalogue")


@table
def padding() -> list[str]:
    return further_variants("large")


@table
def reuse_scenarios() -> list[str]:
    found = under_reuse(pads=False)
    helped = [(naive, result) for naive, result in found if result.recompiles < naive.recompiles]
    others = [f"`{pair[0].scenario}`" for pair in found if pair not in helped]
    return [
        source("catalogue"),
        against_naive(helped, ["scenario"]),
        f"It spares no compile in the other {len(others)}: {', '.join(others)}.",
    ]


@table
def pad_scenarios() -> list[str]:
    return [source("catalogue"), against_naive(under_reuse(pads=True), ["scenario"])]


@table
def releases() -> list[str]:
    runs = runs_by_release()

    def cell(name: str, run: Run) -> str:
        found = tables.by_scenario(run)[name, "small"]
        return f"{seconds(found['naive'].compile_s)} / {seconds(found['fixed'].warm_step_s)}"

    rows = ([name, *(cell(name, run) for run in runs)] for name, _ in tables.by_scenario(runs[0]))
    return [source("releases", with_jax=False), grid(["scenario", *(r.jax for r in runs)], rows)]


@table
def workloads() -> list[str]:
    found, keys = past(), ("warm_step_s", "compile_s")
    changes: dict[tuple[str, str], dict[str, list[str]]] = {}
    for line, before, after, ratio in sorted(
        found.jumps(), key=lambda jump: stored.release_order(jump.after)
    ):
        by_key = changes.setdefault((before, after), {key: [] for key in keys})
        by_key[line.key].append(f"{line.scenario} {times(ratio)}x")
    rows = ([" to ".join(span), *map(", ".join, said.values())] for span, said in changes.items())
    return [
        source("history", with_jax=False),
        grid(["releases", *map(KEY_NAMES.__getitem__, keys)], rows, labels=3),
        *(markdown.escape(f"Not measured: {gap}") for gap in timeline.gaps(found)),
    ]


@table
def bisections() -> list[str]:
    def line(command: str) -> str:
        found = json.loads((RESULTS / f"bisections/{command.split()[2]}.json").read_text())
        return f"| `{command}` | {'; '.join(map(step, found['steps'])) or 'no step'} |"

    def step(found: dict[str, object]) -> str:
        row = KeyComparison(
            **{k: found[k] for k in KeyComparison.__dataclass_fields__.keys() & found}
        )
        change = factor(row.interval) if row.interval else f"{row.a}, then {row.b}"
        return f"{found['before']} to {found['after']}: {change}"

    commands = json.loads((RESULTS / "bisections/about.json").read_text())["commands"]
    lines = ["| command | found |", "| --- | --- |", *map(line, commands)]
    return [source("bisections", with_jax=False), "\n".join(lines)]


@table
def duration() -> list[str]:
    sets = [json.loads(file.read_text()) for file in RESULTS.glob("*/about.json")]
    minutes = sum(about["seconds"] for about in sets) / 60
    return [
        f"Measuring all {len(sets)} sets took {minutes:.0f} minutes, on the hardware named below."
    ]


@table
def dispatch() -> list[str]:
    return [
        source("dispatch"),
        markdown.render([tables.dispatch_table(run_of("dispatch"))]).strip(),
    ]

"""The report on runs from several machines: counts, and ratios that were taken within one run."""

from collections.abc import Sequence

from jitonce.harness import stored
from jitonce.harness.intervals import within_run
from jitonce.harness.records import REUSE, Run
from jitonce.report import sections, tables
from jitonce.report.document import Block, Cell, Details, Heading, Table
from jitonce.report.figures import NONE, ratio_cell


def document(runs: Sequence[Run]) -> list[Block]:
    labels, keys = stored.labels(runs), sections.keys_of(runs)
    blocks: list[Block] = []
    if keys:
        blocks += sections.overview(runs)
        for variant in ["fixed", REUSE] if any(run.has_reuse for run in runs) else ["fixed"]:
            if (table := _speed_ups(runs, labels, variant)).rows:
                blocks += [Heading(f"Speed-up of {variant} over naive, in each run"), table]
    if any(run.dispatch for run in runs):
        blocks += [Heading("The library's cost per call, as a ratio to its peer's")]
        blocks.append(_dispatch(runs, labels))
    for run, label in zip(runs, labels):
        if reasons := list(tables.reasons(run)):
            blocks.append(Details(f"Without figures on JAX {label}", reasons, run.has_failures))
    return blocks


def _speed_ups(runs: Sequence[Run], labels: list[str], variant: str) -> Table:
    table, grouped = Table(["scenario", *labels]), list(map(tables.by_scenario, runs))
    for key in sections.keys_of(runs):
        pairs = [(g.get(key, {}).get("naive"), g.get(key, {}).get(variant)) for g in grouped]
        if any(naive for naive, _ in pairs):
            cells = [ratio_cell(within_run(*pair)) for pair in pairs]
            table.rows.append([Cell(tables.title_of(*key)), *cells])
    return table


def _dispatch(runs: Sequence[Run], labels: list[str]) -> Table:
    table = Table(["case", "peer", *labels], labels=2)
    by_run = [{(entry.case, entry.peer): entry.ratio for entry in run.dispatch} for run in runs]
    for pair in dict.fromkeys(pair for ratios in by_run for pair in ratios):
        cells = [Cell(f"{ratios[pair]:.2f}") if ratios.get(pair) else NONE for ratios in by_run]
        table.rows.append([*map(Cell, pair), *cells])
    return table

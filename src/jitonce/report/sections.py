"""The report on a set of runs."""

import difflib
from collections.abc import Iterator, Sequence

from jitonce.harness import machines, stored
from jitonce.harness.records import REUSE, WORKLOAD, Lesson, Run
from jitonce.observe.text import counted
from jitonce.report import plots, tables
from jitonce.report.document import (
    Block,
    Cell,
    Chart,
    Details,
    Diff,
    Heading,
    Paragraph,
    Table,
)
from jitonce.report.figures import status_cell
from jitonce.report.plots import ScenarioKey

TITLE = Heading("JAX: recompiles, compile time and step cost", 1)


def keys_of(runs: Sequence[Run]) -> list[ScenarioKey]:
    return list(tables.by_scenario(Run({}, [r for run in runs for r in run.results])))


def document(runs: Sequence[Run], left_out: int = 0, brief: bool = False) -> list[Block]:
    labels, keys = stored.labels(runs), keys_of(runs)
    blocks: list[Block] = [*main_charts(runs)]
    blocks += [Heading("Each run" if len(runs) > 1 else "All figures")] if runs else []
    if left_out:
        older = f"{counted(left_out, 'older run')} not shown"
        blocks.append(Paragraph(f"Each row has its newest commit, with {older}: see --compare."))
    for run, label in reversed(list(zip(runs, labels))):
        commit = f" at {stored.commit_of(run)}" if run.environment.get("commit") else ""
        about = f"On {machines.machine_of(run)}{commit}."
        body = [*tables.summary(run, with_variants=False), Paragraph(about)]
        blocks.append(Details(f"JAX {label}", body, is_open=run is runs[-1]))
    blocks += [tables.legend(runs)] if keys else []
    if len(runs) > 1 and keys:
        blocks += overview(runs)
    if keys and not brief:
        blocks.append(Heading("Each scenario"))
        blocks += [_scenario(key, runs, labels) for key in keys]
    return blocks


def main_charts(runs: Sequence[Run]) -> list[Chart]:
    return list(plots.of_run(runs[0]) if len(runs) == 1 else plots.across_releases(runs))


def overview(runs: Sequence[Run]) -> list[Block]:
    grouped = list(map(tables.by_scenario, runs))
    table = Table(["scenario", "steps", *stored.labels(runs)])
    for key in keys_of(runs):
        steps = {r.steps for found in grouped for r in found.get(key, {}).values() if r.steps}
        table.rows.append([Cell(tables.title_of(*key)), Cell(", ".join(map(str, sorted(steps))))])
        for run, variants in zip(runs, (found.get(key, {}) for found in grouped)):
            naive, fixed = variants.get("naive"), variants.get("fixed")
            broken, only = [r for r in variants.values() if r.is_broken], variants.get(WORKLOAD)
            mark = status_cell(broken[0] if broken else naive or only) or status_cell(fixed or only)
            if mark is None and naive and fixed:
                shown = [naive, fixed, *filter(run.is_reuse, variants.values())]
                text = " / ".join(str(r.recompiles) for r in shown if r.status == "ok")
                mark = Cell(text, "bad" if naive.recompiles else "good")
            elif mark is None and only:
                mark = Cell(str(only.recompiles), "bad" if only.recompiles else "good")
            table.rows[-1].append(mark or Cell(""))
    third = f" / {REUSE}" if any(run.has_reuse for run in runs) else ""
    has_pitfalls = any(result.variant == "naive" for run in runs for result in run.results)
    cells = f", naive / fixed{third}" if has_pitfalls else ""
    return [Heading(f"Recompiles in each run{cells}"), table]


def _scenario(key: ScenarioKey, runs: Sequence[Run], labels: list[str]) -> Details:
    lesson = next((run.lessons[key[0]] for run in reversed(runs) if key[0] in run.lessons), None)
    blocks: list[Block] = list(_lesson(lesson)) if lesson else []
    blocks += plots.of_scenario(key, runs)
    merged: dict[tuple[str, ...], Table] = {}
    for run, label in zip(runs, labels):
        variants = tables.by_scenario(run).get(key, {})
        main = tables.variant_table(variants.values())
        for table in (main, tables.stages(variants)):
            target = merged.setdefault(tuple(table.header), Table(["JAX", *table.header], labels=2))
            target.rows += [[Cell("" if i else label), *row] for i, row in enumerate(table.rows)]
    title = tables.title_of(*key) + (
        f": {lesson.title}" if lesson and lesson.title != key[0] else ""
    )
    return Details(title, [*blocks, *merged.values()])


def _lesson(lesson: Lesson) -> Iterator[Block]:
    yield from (Paragraph(" ".join(text.split())) for text in lesson.story.split("\n\n") if text)
    if lesson.sources:
        yield Paragraph(f"Sources: {', '.join(lesson.sources)}")
    naive = lesson.code.get("naive", "").splitlines()[1:]
    for variant in ("manual", "fixed"):
        code = lesson.code.get(variant, "").splitlines()
        if code and not code[0].startswith("def "):
            yield Paragraph(f"{variant}: {' '.join(code)}")
        elif code:
            lines = list(difflib.unified_diff(naive, code[1:], lineterm="", n=1))[3:]
            yield Diff(
                f"From naive to {variant}", ["..." if s.startswith("@@") else s for s in lines]
            )

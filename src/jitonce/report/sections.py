"""The report on a set of runs."""

import difflib
import statistics
from collections.abc import Iterator, Sequence
from typing import Any

from jitonce.harness import stored
from jitonce.harness.records import MAIN_VARIANTS, REUSE, WORKLOAD, Lesson, Result, Run
from jitonce.report import changes, tables
from jitonce.report.cautions import cautions
from jitonce.report.document import (
    Block,
    Bullets,
    Cell,
    Chart,
    Details,
    Diff,
    Heading,
    Paragraph,
    Table,
)
from jitonce.report.figures import status_cell

TITLE = Heading("JAX: recompiles, compile time and step cost", 1)
Key = tuple[str, str]  # scenario, size
_PANELS = {"Compile time, first step": "compile_s", "Step cost, as paid": "step_s"}


def keys_of(runs: Sequence[Run]) -> list[Key]:
    return list(tables.by_scenario(Run({}, [r for run in runs for r in run.results])))


def document(runs: Sequence[Run], left_out: int = 0, brief: bool = False) -> list[Block]:
    labels, keys = stored.labels(runs), keys_of(runs)
    blocks: list[Block] = [Paragraph(text, "bad") for text in cautions(runs)]
    if left_out:
        blocks.append(Paragraph(f"{left_out} runs of older commits are not shown: see --compare."))
    for run, label in reversed(list(zip(runs, labels))):
        about = f"On {stored.machine_of(run)} at {stored.commit_of(run)}."
        body = [*tables.summary(run, with_variants=False), Paragraph(about)]
        blocks.append(Details(f"JAX {label}", body, is_open=run is runs[-1]))
    blocks += [tables.legend(runs)] * bool(keys)
    if len({run.jax for run in runs}) > 1:
        said = changes.between_releases(runs) or [
            "No count differs between releases that ran the same scenario, and no timing differs "
            "by more than runs that were measured apart do anyway."
        ]
        blocks += [Heading("What changed between releases"), Bullets(said), *main_charts(runs)]
    if len(runs) > 1 and keys:
        blocks += overview(runs)
    if keys and not brief:
        blocks.append(Heading("Each scenario"))
        blocks += [_scenario(key, runs, labels) for key in keys]
    return blocks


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
    third = f" / {REUSE}" * any(run.has_reuse for run in runs)
    return [Heading(f"Recompiles in each run, naive / fixed{third}"), table]


def _series(runs: Sequence[Run]) -> Iterator[tuple[str, list[Run]]]:
    """The runs that may share a chart: one machine, one device, two releases or more."""
    groups: dict[str, dict[str, Run]] = {}
    for run in runs:
        where = f"{stored.device_of(run).upper()} of {stored.machine_of(run)}"
        groups.setdefault(where, {})[run.jax] = run
    return ((where, list(found.values())) for where, found in groups.items() if len(found) > 1)


def _timeline(series: list[Run], key: Key, variant: str) -> list[Result | None]:
    """One cell through the releases, with gaps where it is unsound or of another version."""
    cell = (*key, variant)
    found = [next((r for r in run.results if r.cell == cell), None) for run in series]
    newest = next((result.version for result in reversed(found) if result), None)
    return [r if r and r.status == "ok" and r.version == newest else None for r in found]


def main_charts(runs: Sequence[Run]) -> list[Chart]:
    """Geometric means over the small scenarios that were measured on every release."""
    found = []
    for where, series in _series(runs):
        keys = [key for key in tables.by_scenario(series[-1]) if key[1] == "small"]
        variants = [v for v in MAIN_VARIANTS if any(all(_timeline(series, key, v)) for key in keys)]
        lines = {key: {v: _timeline(series, key, v) for v in variants} for key in keys}
        whole = [
            by_variant
            for by_variant in lines.values()
            if all(r and r.compile_s and r.step_s for line in by_variant.values() for r in line)
        ]
        if not (whole and variants):
            continue
        panels: dict[str, dict[str, list[float | None]]] = {
            title: {
                variant: [
                    statistics.geometric_mean(getattr(result, name) for result in results)
                    for results in zip(*(by_variant[variant] for by_variant in whole))
                ]
                for variant in variants
            }
            for title, name in _PANELS.items()
        }
        about = f"Geometric mean over {len(whole)} scenarios, on the {where}"
        found.append(Chart(about, [run.jax for run in series], panels))
    return found


def _scenario(key: Key, runs: Sequence[Run], labels: list[str]) -> Details:
    lesson = next((run.lessons[key[0]] for run in reversed(runs) if key[0] in run.lessons), None)
    blocks: list[Block] = list(_lesson(lesson)) if lesson else []
    for where, series in _series(runs):
        lines = {variant: _timeline(series, key, variant) for variant in tables.LEADING}
        panels: dict[str, dict[str, list[Any]]] = {
            title: {
                v: [r and getattr(r, name) for r in line] for v, line in lines.items() if any(line)
            }
            for title, name in _PANELS.items()
        }
        if any(panels.values()):
            blocks.append(Chart(f"On the {where}", [run.jax for run in series], panels))
    merged: dict[tuple[str, ...], Table] = {}
    for run, label in zip(runs, labels):
        variants = tables.by_scenario(run).get(key, {})
        main = tables.variant_table(variants.values())
        for table in (main, tables.stages(variants)):
            target = merged.setdefault(tuple(table.header), Table(["JAX", *table.header], labels=2))
            target.rows += [[Cell("" if i else label), *row] for i, row in enumerate(table.rows)]
    title = tables.title_of(*key) + (f": {lesson.title}" if lesson else "")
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

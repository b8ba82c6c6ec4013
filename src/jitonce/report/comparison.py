"""Two runs side by side."""

from collections.abc import Iterator, Sequence

from jitonce.harness import stored
from jitonce.harness.records import Result, Run
from jitonce.report import sections, tables
from jitonce.report.document import Block, Bullets, Cell, Details, Heading, Paragraph, Table
from jitonce.report.figures import NONE, ratio, ratio_cell, seconds, status_cell

_TIMINGS = {"first step": "first_step_s", "step": "step_s"}


def _cells(before: Run, after: Run) -> Iterator[tuple[Result, Result | None, Result | None]]:
    old, new = ({result.cell: result for result in run.results} for run in (before, after))
    for variants in tables.by_scenario(Run({}, [*before.results, *after.results])).values():
        for result in variants.values():
            yield result, old.get(result.cell), new.get(result.cell)


def regressions(before: Run, after: Run) -> list[str]:
    """What worked or compiled less often before."""
    found = []
    for result, old, new in _cells(before, after):
        name = f"{tables.title_of(result.scenario, result.size)} {result.variant}"
        if not (old and new and old.status == "ok"):
            continue
        if new.status in ("failed", "mismatch"):
            found.append(f"{name}: {new.status}: {new.reason}")
        elif (new.recompiles or 0) > (old.recompiles or 0):
            edited = "" if old.version == new.version else ", in an edited scenario"
            found.append(f"{name}: {old.recompiles} recompiles became {new.recompiles}{edited}")
    return found


def document(pairs: Sequence[tuple[Run, Run]]) -> list[Block]:
    blocks: list[Block] = [Heading("JAX recompilation: two runs side by side", 1)]
    for before, after in pairs:
        a, b = stored.labels([before, after])
        same_machine = stored.machine_of(before) == stored.machine_of(after)
        blocks += [Heading(f"A: {a}, B: {b}"), *sections.cautions([before, after])]
        blocks.append(Bullets([f"A: {tables.hardware(before)}", f"B: {tables.hardware(after)}"]))
        if worse := regressions(before, after):
            blocks += [Paragraph("Worse in B:", "failed"), Bullets(worse)]
        else:
            blocks.append(_all_clear(before, after))
        if before.results or after.results:
            table = _table(before, after, same_machine)
            blocks.append(Details("Every variant", [table], is_open=len(table.rows) < 40))
        if before.dispatch and after.dispatch:
            blocks.append(_dispatch(before, after))
    return blocks


def _all_clear(before: Run, after: Run) -> Paragraph:
    cells = [(old, new) for _, old, new in _cells(before, after)]
    both = sum(bool(old and new and old.status == new.status == "ok") for old, new in cells)
    if not both:
        return Paragraph("No variant ran on both sides, so no counts were compared.", "bad")
    text = f"Of the {both} variants that ran on both sides, none recompiles more often in B."
    if both < len(cells):
        return Paragraph(f"{text} Another {len(cells) - both} could not be compared.", "bad")
    return Paragraph(text, "good")


def _table(before: Run, after: Run, same_machine: bool) -> Table:
    header = [text for name in _TIMINGS for text in (f"{name}\nA, B", "B / A")]
    table = Table(["scenario", "variant", "recompiles\nA, B", *header], labels=2)
    for result, old, new in _cells(before, after):
        row = [Cell(tables.title_of(result.scenario, result.size)), Cell(result.variant)]
        table.rows.append(row)
        marks = status_cell(old), status_cell(new)
        texts = [
            mark.text if mark else str(r and r.recompiles) for mark, r in zip(marks, (old, new))
        ]
        if not (old and new) or any(marks):
            row += [Cell(", ".join(texts), next(m.tone for m in marks if m)), *[NONE] * len(header)]
            continue
        row.append(Cell(", ".join(texts), "plain" if texts[0] == texts[1] else "bad"))
        why = "edited" if old.version != new.version else "" if same_machine else "other machine"
        for key in _TIMINGS.values():
            row.append(Cell(f"{seconds(getattr(old, key))}, {seconds(getattr(new, key))}"))
            row.append(Cell(why, "skipped") if why else ratio_cell(ratio(new, old, key)))
    return table


def _dispatch(before: Run, after: Run) -> Table:
    old = {(entry.case, entry.peer): entry.ratio for entry in before.dispatch}
    table = Table(["dispatch case", "peer", "ratio in A", "ratio in B"], labels=2)
    for entry in after.dispatch:
        ratios = old.get((entry.case, entry.peer)), entry.ratio
        found = [NONE if value is None else Cell(f"{value:.2f}") for value in ratios]
        table.rows.append([Cell(entry.case), Cell(entry.peer), *found])
    return table

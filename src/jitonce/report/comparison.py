"""The report on a comparison: the verdict, then what changed, then the rest, folded."""

import math
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from jitonce.harness import git, stored
from jitonce.harness.records import KEY_NAMES, Run
from jitonce.harness.verdicts import COUNTED, TIMED, Comparison, KeyComparison, Skip
from jitonce.observe.text import counted
from jitonce.report import operations, tables
from jitonce.report.cautions import cautions
from jitonce.report.document import Block, Bullets, Cell, Details, Heading, Paragraph, Table, Tone
from jitonce.report.figures import NONE, factor, ratio_cell, seconds

_CHANGES = ("differs", "slower", "faster")
_HEADLINES: dict[str, Tone] = {
    "differs": "failed",
    "slower": "failed",
    "accepted": "plain",
    "faster": "good",
}
_UNDECIDED_SHOWN = 8


def in_turns(comparison: Comparison, show_all: bool) -> list[Block]:
    """Returns the report that `jitonce compare` prints."""
    a, b = comparison.sides
    undecided = sorted(_rows(comparison, "undecided"), key=magnitude, reverse=True)
    shown, rest = undecided[:_UNDECIDED_SHOWN], undecided[_UNDECIDED_SHOWN:]
    blocks = [_verdict(comparison, a["name"], b["name"]), *_changes(comparison)]
    if shown:
        blocks.append(Bullets([f"undecided: {sentence(row)}" for row in shown]))
    blocks += _folded(rest, "more figure", "undecided", show_all)
    blocks += _folded(_rows(comparison, "same"), "figure", "the same", show_all)
    explained = {_name(row) for row in comparison.comparisons if row.has_changed and row.origins}
    if minor := list(
        _operations(r for r in _rows(comparison, "same") if _name(r) not in explained)
    ):
        blocks.append(Details("Changes of size within the threshold", minor, show_all, True))
    if regressions := [
        row for row in comparison.comparisons if row.is_regression and not row.by_side
    ]:
        words = dict.fromkeys(
            f"--accept {shlex.quote(f'{r.scenario}:{r.key}')}" for r in regressions
        )
        blocks.append(Paragraph(f"If that is intended, add: `{' '.join(words)}`"))
    about = [
        f"{letter}: {side['name']}{_state(side)}, {tables.hardware(side)}"
        for letter, side in zip("AB", comparison.sides)
    ]
    placed = tables.placement_of_sides(comparison.sides)
    about.append(
        f"{placed} Ratios are B / A, and the threshold is {comparison.threshold:g}.".strip()
    )
    if a["jax"] != b["jax"]:
        about.append("Retraces and sizes are not compared between releases of JAX.")
    return [*blocks, Bullets(about)]


def apart(found: Sequence[tuple[Run, Run, Comparison]], show_all: bool) -> list[Block]:
    """Returns the report that `jitonce report --compare` prints."""
    runs = list({id(run): run for *pair, _ in found for run in pair}.values())
    label = dict(zip(map(id, runs), stored.labels(runs)))
    blocks: list[Block] = []
    for before, after, comparison in found:
        a, b = label[id(before)], label[id(after)]
        blocks.append(Heading(f"A: {a}, B: {b}"))
        if before.results or after.results:
            blocks += [_verdict(comparison, a, b), *_changes(comparison)]
        blocks += [Paragraph(text, "bad") for text in cautions([before, after])]
        blocks += _folded(_rows(comparison, "same"), "count", "the same", show_all)
        blocks += _folded(_rows(comparison, "undecided"), "timing", "within noise", show_all)
        if before.dispatch and after.dispatch:
            blocks.append(_dispatch(before, after))
        blocks.append(
            Bullets([f"{x}: {tables.hardware(s)}" for x, s in zip("AB", comparison.sides)])
        )
    text = (
        "These runs were measured apart, so only a change in time of twofold or more can show. "
        "`jitonce compare` measures two sides in turns, and sees one of 15%."
    )
    return [*blocks, Paragraph(text)]


def _state(side: dict[str, Any]) -> str:
    commit, packages = side.get("commit"), ", ".join(side.get("packages", ()))
    at = f" at {git.short(commit)}" if commit else ""
    return f"{at} (imported from it: {packages})" if packages else at


def _rows(comparison: Comparison, verdict: str) -> list[KeyComparison]:
    return [row for row in comparison.comparisons if row.verdict == verdict]


def _verdict(comparison: Comparison, a: str, b: str) -> Block:
    counts: Counter[str] = Counter(
        "accepted" if row.accepted else row.verdict for row in comparison.comparisons
    )
    if not counts:
        return Paragraph("NOTHING COMPARED: no variant ran on both sides.", "failed")
    words = {"undecided": "within noise"} if comparison.threshold is None else {}
    kinds = (*_HEADLINES, "undecided", "same")
    totals = [f"{counts[kind]} {words.get(kind, kind)}" for kind in kinds if counts[kind]]
    if comparison.skipped:
        totals.append(f"{counted(len(comparison.skipped), 'variant')} not compared")
    if failed := sum(skip.has_failed for skip in comparison.skipped):
        totals[-1] += f" ({failed} cannot run on A)"
    if not comparison.has_timings:
        totals.append("no timing compared")
    text = f"B ({b}) against A ({a}): {', '.join(totals)}."
    if worst := next((kind for kind in _HEADLINES if counts[kind]), None):
        return Paragraph(f"{worst.upper()}: {text}", _HEADLINES[worst])
    if counts["undecided"] or comparison.skipped or not comparison.has_timings:
        return Paragraph(f"NO CHANGE FOUND: {text}", "plain")
    return Paragraph(f"SAME: {text}", "good")


def _changes(comparison: Comparison) -> Iterator[Block]:
    changed = [row for kind in _CHANGES for row in _rows(comparison, kind)]
    if changed:
        marks = (f"{row.verdict}, accepted" if row.accepted else row.verdict for row in changed)
        yield Bullets([f"{mark}: {sentence(row)}" for mark, row in zip(marks, changed)])
    yield from _operations(changed)
    yield from tables.stacks((_name(row), row.stack) for row in changed)
    yield from (Paragraph(text, "bad") for text in comparison.cautions)
    skipped: dict[str, list[str]] = {}
    for skip in comparison.skipped:
        skipped.setdefault(skip.reason, []).append(tables.title_of(skip.scenario, skip.size))
    lines = [f"not compared: {', '.join(dict.fromkeys(v))}: {why}" for why, v in skipped.items()]
    if lines:
        yield Bullets(lines)
    yield from tables.stacks((_name(skip), skip.stack) for skip in comparison.skipped)


def _operations(rows: Iterable[KeyComparison]) -> Iterator[Block]:
    """Yields the added and removed operations, once for each variant."""
    by_variant = {_name(row): row.origins for row in rows if row.origins is not None}
    for name, origins in by_variant.items():
        yield from operations.changes(name, origins, ("A", "B"))


def _name(row: KeyComparison | Skip) -> str:
    return f"{tables.title_of(row.scenario, row.size)} {row.variant}"


def magnitude(row: KeyComparison) -> float:
    return abs(math.log(row.ratio)) if row.ratio else math.inf


def sentence(row: KeyComparison) -> str:
    if row.key in TIMED:
        a, b = seconds(row.a), seconds(row.b)
        change = f"{a} in A, {b} in B" if row.verdict == "undecided" else f"{a} became {b}"
        parts = [f"{KEY_NAMES[row.key]} {change}"]
        parts += [factor(row.interval)] if row.interval else []
    else:
        noun = row.key.removesuffix("s") if row.a == 1 else row.key
        parts = [f"{row.a} {noun} became {row.b}"] if row.key in COUNTED else []
    return f"{_name(row)}: " + "; ".join(filter(None, (", ".join(parts), row.note)))


def _folded(rows: Sequence[KeyComparison], noun: str, state: str, is_open: bool) -> list[Block]:
    """Returns a table of these rows, folded away under their count."""
    table = Table(["scenario", "variant", "figure", "A", "B", "B / A"], labels=3)
    for row in rows:
        names = (
            tables.title_of(row.scenario, row.size),
            row.variant,
            KEY_NAMES.get(row.key, row.key),
        )
        write = seconds if row.key in TIMED else str
        sides = [NONE if value is None else Cell(write(value)) for value in (row.a, row.b)]
        table.rows.append([*map(Cell, names), *sides, ratio_cell(row.interval)])
    summary = f"{counted(len(rows), noun)} {'is' if len(rows) == 1 else 'are'} {state}"
    return [Details(summary, [table], is_open, is_minor=True)] if rows else []


def _dispatch(before: Run, after: Run) -> Table:
    old = {(entry.case, entry.peer): entry.ratio for entry in before.dispatch}
    table = Table(["dispatch case", "peer", "ratio in A", "ratio in B"], labels=2)
    for entry in after.dispatch:
        ratios = old.get((entry.case, entry.peer)), entry.ratio
        found = [NONE if value is None else Cell(f"{value:.2f}") for value in ratios]
        table.rows.append([Cell(entry.case), Cell(entry.peer), *found])
    return table

"""The report on a bisection: the answer, and the evidence that a bug report needs."""

import platform
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from jitonce import _files
from jitonce.harness import git
from jitonce.harness.records import KEY_NAMES, WORKLOAD
from jitonce.harness.upgrades.bisection import Bisection
from jitonce.harness.upgrades.points import Commits, Points
from jitonce.harness.upgrades.search import Transition
from jitonce.harness.upgrades.trials import STATUS
from jitonce.harness.verdicts import COUNTED, TIMED, KeyComparison
from jitonce.report import operations, tables
from jitonce.report.document import Block, Bullets, Cell, Details, Listing, Paragraph, Table, Tone
from jitonce.report.figures import factor, seconds

_MOST_LINES = 200  # of a file that is quoted


def measured(transition: Transition) -> str:
    """Describes in a few words what was found between two releases or commits."""
    row = transition.row
    if row.key == STATUS:
        text = " ".join(f"({why})" for why in dict.fromkeys(row.by_side.values()) if why)
        return f"exit status {row.a}, then {row.b} {text}".strip()
    if row.by_side:
        states = ", then ".join("fails" if side in row.by_side else "runs" for side in "AB")
        return f"{states} ({[*row.by_side.values()][-1]})"
    if row.key in TIMED:
        ratio = f", {factor(row.interval)}" if row.interval else ""
        return f"{KEY_NAMES[row.key]} {seconds(row.a)}, then {seconds(row.b)}{ratio}"
    if row.key in COUNTED:
        return f"{row.a} {row.key}, then {row.b}"
    words = {"differs": f"other outputs: {row.note}", "same": "the same outputs"}
    return words.get(row.verdict, "outputs that cannot be compared")


def span(transition: Transition, points: Points) -> str:
    return f"{points.name(transition.before)} to {points.name(transition.after)}"


def subject(row: KeyComparison) -> str:
    name = tables.title_of(row.scenario, row.size)
    return name if row.variant in ("", WORKLOAD) else f"{name} {row.variant}"


def answer(bisection: Bisection) -> list[Block]:
    """Returns the first part of the report: the verdict, and the steps behind it."""
    whole, points, blamed = bisection.search.whole, bisection.points, bisection.blamed_steps
    lines = [line for step in blamed for line in _step(bisection, step)]
    others = [step for step in bisection.steps if step not in blamed]
    lines += [f"Also {span(step, points)}: {measured(step)}" for step in others]
    if whole is not bisection.culprit:
        lines.append(f"From end to end, {span(whole, points)}: {measured(whole)}")
    if whole.row.verdict == "undecided" and whole.row.note:
        lines.append(f"Undecided: {whole.row.note}")
    lines += [
        f"The ends also differ in `{_options(row)}`: {measured(replace(whole, row=row))}"
        for row in bisection.other_keys
    ]
    lines += [f"Skipped: {points.name(point)} {why}" for point, why in bisection.skipped.items()]
    blocks: list[Block] = [_verdict(bisection), Bullets(lines)]
    if isinstance(points, Commits) and bisection.ends:
        blocks += [Paragraph(text, "bad") for text in bisection.ends.cautions]
    for step in blamed:
        if step.row.origins is not None:
            sides = points.name(step.before), points.name(step.after)
            blocks += operations.changes(span(step, points), step.row.origins, sides)
    return blocks


def _options(row: KeyComparison) -> str:
    return f"--key {row.key}" + ("" if row.variant == WORKLOAD else f" --variant {row.variant}")


def _verdict(bisection: Bisection) -> Paragraph:
    whole, points = bisection.search.whole, bisection.points
    name, ends = subject(whole.row), f"between {points.both(whole.before, whole.after)}"
    if bisection.shape == "none":
        clear = "clear " if whole.row.verdict == "undecided" else ""
        what = f" in `{whole.row.key}`" if bisection.other_keys else ""
        return Paragraph(f"NOTHING TO BISECT: {name} shows no {clear}difference{what} {ends}.")
    tone: Tone = "failed" if bisection.is_regression else "good"
    word = "REGRESSION" if bisection.is_regression else "REPAIR"
    word = "CHANGE" if whole.row.key == "outputs" and not whole.row.by_side else word
    step, one = bisection.culprit, f"no one {points.noun}"
    if step and isinstance(points, Commits) and points.are_neighbours(step.before, step.after):
        text = f"{word}: {name} changed with commit {points.name(step.after)}."
    elif step:
        text = f"{word}: {name} changed between {points.both(step.before, step.after)}."
    elif bisection.shape == "steps":
        text = f"{word} IN {len(bisection.blamed_steps)} STEPS: {one} changed {name} {ends}."
    else:
        text = f"GRADUAL {word}: {name} changed {ends}, and {one} accounts for it."
    return Paragraph(text, tone)


def _step(bisection: Bisection, step: Transition) -> Iterator[str]:
    points = bisection.points
    yield f"{span(step, points)}: {measured(step)}"
    if isinstance(points, Commits):
        yield f"{step.after}: {git.subject(points.repository, step.after)}"
        if not points.are_neighbours(step.before, step.after):
            yield "The commits between these two were skipped, so one of them may be the cause"
        elif len(git.parents(points.repository, step.after)) > 1:
            yield "It is a merge, and the commits of its branch that could be run do not show that"
    else:
        yield f"What changed in JAX: {bisection.link(step)}"
    if others := bisection.also_changed(step):
        listed = ", ".join(f"{name} {old} to {new}" for name, (old, new) in others.items())
        yield f"Also new with {step.after}: {listed}"


def evidence(bisection: Bisection, command: str, files: Sequence[Path]) -> list[Block]:
    """Returns what a bug report needs: every comparison, the machine, the command and the files."""
    search, points = bisection.search, bisection.points
    table = Table(["from", "to", "found"], labels=3)
    order = defaultdict(lambda: len(search.points), {p: i for i, p in enumerate(search.points)})
    for ends in sorted(search.measured, key=lambda ends: [order[point] for point in ends]):
        names = map(points.name, ends)
        table.rows.append([*map(Cell, names), Cell(measured(search.measured[ends]))])
    about = [f"{platform.system()} {platform.machine()}"]
    if pythons := sorted({found.python_version for found in bisection.environments.values()}):
        about[0] += f", Python {' and '.join(pythons)}"
    if bisection.ends:
        sides = bisection.ends.sides
        about = [
            *about,
            *dict.fromkeys(map(tables.hardware, sides)),
            tables.placement_of_sides(sides),
        ]
    if bisection.environments:
        later = [release for release, found in bisection.environments.items() if not found.is_dated]
        why = "`--with` needed later ones, or the index has no dates"
        but = f", except on {', '.join(sorted(later))}: {why}"
        about.append(f"Each release has the packages of its date{but if later else ''}.")
    blocks: list[Block] = [table, Bullets(about), Listing([command])]
    for file in files:
        if len(lines := _files.read_source(file).splitlines()) <= _MOST_LINES:
            blocks.append(Details(file.name, [Listing(lines)]))
    return blocks

"""The report on a bisection: the answer, and the evidence that a bug report needs."""

import platform
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from jitonce import _files
from jitonce.harness.records import WORKLOAD
from jitonce.harness.upgrades.finding import Finding, link
from jitonce.harness.upgrades.search import Change
from jitonce.harness.upgrades.trials import STATUS
from jitonce.harness.verdicts import COUNTED, TIMED, Comparison
from jitonce.report import tables
from jitonce.report.document import Block, Bullets, Cell, Details, Listing, Paragraph, Table, Tone
from jitonce.report.figures import KEY_NAMES, factor, seconds

_MOST_LINES = 200  # of a file that is quoted


def measured(change: Change) -> str:
    """What was found between two releases, in a few words."""
    row = change.row
    if row.key == STATUS:
        said = " ".join(f"({why})" for why in dict.fromkeys(row.by_side.values()) if why)
        return f"exit status {row.a}, then {row.b} {said}".strip()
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


def span(change: Change) -> str:
    return f"{change.before} to {change.after}"


def subject(row: Comparison) -> str:
    name = tables.title_of(row.scenario, row.size)
    return name if row.variant in ("", WORKLOAD) else f"{name} {row.variant}"


def answer(finding: Finding) -> list[Block]:
    search, whole = finding.search, finding.search.whole
    culprit = search.culprit
    named = [culprit] if culprit else search.lasting
    points = [point for step in named for point in _step(finding, step)]
    points += [f"Also {span(step)}: {measured(step)}" for step in search.steps if step not in named]
    if whole is not culprit:
        points.append(f"From end to end, {span(whole)}: {measured(whole)}")
    if whole.row.verdict == "undecided" and whole.row.note:
        points.append(f"Undecided: {whole.row.note}")
    points += [
        f"The ends also differ in `{_options(row)}`: {measured(replace(whole, row=row))}"
        for row in finding.other_keys
    ]
    points += [f"Skipped: {release} {why}" for release, why in finding.skipped.items()]
    return [_verdict(finding), Bullets(points)]


def _options(row: Comparison) -> str:
    return f"--key {row.key}" + f" --variant {row.variant}" * (row.variant != WORKLOAD)


def _verdict(finding: Finding) -> Paragraph:
    search, whole = finding.search, finding.search.whole
    name, ends = subject(whole.row), f"between JAX {whole.before} and {whole.after}"
    if finding.shape == "none":
        clear = "clear " * (whole.row.verdict == "undecided")
        what = f" in `{whole.row.key}`" * bool(finding.other_keys)
        return Paragraph(f"NOTHING TO BISECT: {name} shows no {clear}difference{what} {ends}.")
    tone: Tone = "failed" if finding.is_regression else "good"
    word = "REGRESSION" if finding.is_regression else "REPAIR"
    word = "CHANGE" if whole.row.key == "outputs" and not whole.row.by_side else word
    if step := search.culprit:
        said = f"{word}: {name} changed between JAX {step.before} and {step.after}."
    elif finding.shape == "steps":
        said = f"{word} IN {len(search.lasting)} STEPS: no one release changed {name} {ends}."
    else:
        said = f"GRADUAL {word}: {name} changed {ends}, and no one release accounts for it."
    return Paragraph(said, tone)


def _step(finding: Finding, step: Change) -> Iterator[str]:
    yield f"{span(step)}: {measured(step)}"
    yield f"What changed in JAX: {link(step)}"
    if others := finding.also_changed(step):
        listed = ", ".join(f"{name} {old} to {new}" for name, (old, new) in others.items())
        yield f"Also new with {step.after}: {listed}"


def evidence(finding: Finding, command: str, files: Sequence[Path]) -> list[Block]:
    search = finding.search
    table = Table(["from", "to", "found"], labels=3)
    for ends in sorted(search.measured, key=lambda ends: [*map(search.releases.index, ends)]):
        table.rows.append([*map(Cell, ends), Cell(measured(search.measured[ends]))])
    pythons = sorted({found.python_version for found in finding.environments.values()})
    about = [f"{platform.system()} {platform.machine()}, Python {' and '.join(pythons)}"]
    if finding.ends:
        sides = finding.ends.sides
        placed = tables.placement((s.get("pinned"), s.get("cores_used", ())) for s in sides)
        about = [*about, *map(tables.hardware, sides), placed]
    later = ", ".join(sorted(r for r, found in finding.environments.items() if not found.is_dated))
    but = f", except where `--with` needed later ones: on {later}" * bool(later)
    about.append(f"Each release has the packages of its date{but}.")
    blocks: list[Block] = [table, Bullets(about), Listing([command])]
    for file in files:
        if len(lines := _files.read_source(file).splitlines()) <= _MOST_LINES:
            blocks.append(Details(file.name, [Listing(lines)]))
    return blocks

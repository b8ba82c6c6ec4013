"""The report on a history of releases."""

from collections.abc import Iterator

from jitonce.harness.intervals import Ratio
from jitonce.harness.records import KEY_NAMES, WORKLOAD
from jitonce.harness.upgrades.history import NOTABLE, ReleaseHistory, Series
from jitonce.report import tables
from jitonce.report.document import Block, Bullets, Cell, Chart, Heading, Lines, Paragraph, Table
from jitonce.report.figures import NONE, times


def document(history: ReleaseHistory) -> list[Block]:
    blocks: list[Block] = [
        Heading(f"Time on each release, as a ratio to JAX {history.reference}'s")
    ]
    if history.has_timings:
        legend = f"Above 1 is slower, and ~ marks a rough figure. {_about(history)}"
        blocks += [chart(history), _table(history), Paragraph(legend)]
        said = list(_changes(history))
        blocks += [Paragraph(f"Changes of {NOTABLE}x or more. `jitonce bisect` narrows each down:")]
        blocks += [Bullets(said)]
    if missing := list(gaps(history)):
        blocks += [Paragraph("Not measured:"), Bullets(missing)]
    return blocks


def _name(line: Series) -> str:
    title = tables.title_of(line.scenario, line.size)
    return title if line.variant == WORKLOAD else f"{title} {line.variant}"


def _about(history: ReleaseHistory) -> str:
    reference = next(iter(history.points.values())).sides[0]
    others: dict[str, list[str]] = {}
    for release, outcome in history.points.items():
        if (python := outcome.sides[1].get("python")) != reference.get("python"):
            others.setdefault(str(python), []).append(release)
    pythons = "".join(f" Python {key} for {', '.join(found)}." for key, found in others.items())
    return f"In turns with {tables.hardware(reference)}.{pythons}"


def chart(history: ReleaseHistory) -> Chart:
    panels: dict[str, Lines] = {}
    for line, points in history.lines().items():
        values = [points.get(release) for release in history.releases]
        panels.setdefault(_name(line), {})[KEY_NAMES[line.key]] = values
    return Chart(_about(history), history.releases, panels, has_ratios=True)


def _table(history: ReleaseHistory) -> Table:
    table, last = Table(["workload", "figure", *history.releases], labels=2), None
    for line, points in history.lines().items():
        cells = [_cell(points[r]) if r in points else NONE for r in history.releases]
        name, last = "" if _name(line) == last else _name(line), _name(line)
        table.rows.append([Cell(name), Cell(KEY_NAMES[line.key]), *cells])
    return table


def _cell(point: Ratio) -> Cell:
    """A tilde marks a point of one sample, or whose interval is wider than a listed change."""
    is_rough = point.value != 1 and not 1 < point.high / point.low <= NOTABLE**2
    return Cell("~" * is_rough + times(point.value))


def _changes(history: ReleaseHistory) -> Iterator[str]:
    found: dict[str, dict[str, list[str]]] = {_name(line): {} for line in history.lines()}
    for line, before, after, ratio in history.jumps():
        said = f"{times(ratio)}x from {before} to {after}"
        found[_name(line)].setdefault(KEY_NAMES[line.key], []).append(said)
    for name, by_key in found.items():
        parts = [f"{key} {', '.join(said)}" for key, said in by_key.items()]
        yield f"{name}: {'; '.join(parts) or 'none'}"


def gaps(history: ReleaseHistory) -> Iterator[str]:
    yield from (f"JAX {release} {why}" for release, why in history.skipped.items())
    found: dict[tuple[str, str], dict[str, None]] = {}
    for release, outcome in history.points.items():
        for name, side, _, why in outcome.obstacles():
            found.setdefault((name, why), {})[history.reference if side == "A" else release] = None
    yield from (f"{name} on {', '.join(where)}: {why}" for (name, why), where in found.items())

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
        blocks += [Paragraph(f"Changes of {NOTABLE}x or more. `jitonce bisect` narrows each down:")]
        blocks += [Bullets(list(_changes(history)))]
    if missing := list(gaps(history)):
        blocks += [Paragraph("Not measured:"), Bullets(missing)]
    return blocks


def _name(series: Series) -> str:
    title = tables.title_of(series.scenario, series.size)
    return title if series.variant == WORKLOAD else f"{title} {series.variant}"


def _about(history: ReleaseHistory) -> str:
    reference = next(iter(history.points.values())).sides[0]
    others: dict[str, list[str]] = {}
    for release, comparison in history.points.items():
        if (python := comparison.sides[1].get("python")) != reference.get("python"):
            others.setdefault(str(python), []).append(release)
    pythons = "".join(f" Python {key} for {', '.join(found)}." for key, found in others.items())
    return f"In turns with {tables.hardware(reference)}.{pythons}"


def chart(history: ReleaseHistory) -> Chart:
    panels: dict[str, Lines] = {}
    for series, points in history.ratios().items():
        values = [points.get(release) for release in history.releases]
        panels.setdefault(_name(series), {})[KEY_NAMES[series.key]] = values
    return Chart(_about(history), history.releases, panels, has_ratios=True)


def _table(history: ReleaseHistory) -> Table:
    table, last = Table(["workload", "figure", *history.releases], labels=2), None
    for series, points in history.ratios().items():
        cells = [_cell(points[r]) if r in points else NONE for r in history.releases]
        name, last = "" if _name(series) == last else _name(series), _name(series)
        table.rows.append([Cell(name), Cell(KEY_NAMES[series.key]), *cells])
    return table


def _cell(point: Ratio) -> Cell:
    """Writes a ratio, with a tilde if it has one sample or is less certain than a listed change."""
    is_rough = point.value != 1 and not 1 < point.high / point.low <= NOTABLE**2
    return Cell(("~" if is_rough else "") + times(point.value))


def _changes(history: ReleaseHistory) -> Iterator[str]:
    found: dict[str, dict[str, list[str]]] = {_name(series): {} for series in history.ratios()}
    for series, before, after, ratio in history.jumps():
        text = f"{times(ratio)}x from {before} to {after}"
        found[_name(series)].setdefault(KEY_NAMES[series.key], []).append(text)
    for name, by_key in found.items():
        parts = [f"{key} {', '.join(jumps)}" for key, jumps in by_key.items()]
        yield f"{name}: {'; '.join(parts) or 'none'}"


def gaps(history: ReleaseHistory) -> Iterator[str]:
    yield from (f"JAX {release} {why}" for release, why in history.skipped.items())
    found: dict[tuple[str, str], dict[str, None]] = {}
    for release, comparison in history.points.items():
        for name, side, _, why in comparison.obstacles():
            found.setdefault((name, why), {})[history.reference if side == "A" else release] = None
    yield from (f"{name} on {', '.join(where)}: {why}" for (name, why), where in found.items())

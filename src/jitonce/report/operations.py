"""Shows which operations were added and removed, and the lines that they come from."""

from collections.abc import Iterable, Iterator

from jitonce.harness.origins import OperationSource
from jitonce.report.document import Block, Cell, Paragraph, Table

_SHOWN = 8


def changes(
    subject: str, origins: list[OperationSource], sides: tuple[str, str]
) -> Iterator[Block]:
    """Tabulates added operations at the second side's lines, and removed ones at the first's."""
    if not origins:
        yield Paragraph(f"{subject}: both sides lower as many operations of each kind.")
        return
    added = _total(origin for origin in origins if origin["count"] > 0)
    removed = added - _total(origins)
    yield Paragraph(f"{subject}: operations that came (+{added:,}) and went (-{removed:,}):")
    table = Table(["change", "operation", "from", "code"], labels=4)
    for origin in origins[:_SHOWN]:
        count, file = origin["count"], origin["file"]
        where = f"{file}:{origin['line']} in {sides[count > 0]}" if file else "no line"
        table.rows.append([*map(Cell, (f"{count:+,}", origin["operation"], where, origin["code"]))])
    if rest := origins[_SHOWN:]:
        cells = f"{_total(rest):+,}", f"{len(rest)} more, which --json has", "", ""
        table.rows.append([*map(Cell, cells)])
    yield table


def _total(origins: Iterable[OperationSource]) -> int:
    return sum(origin["count"] for origin in origins)

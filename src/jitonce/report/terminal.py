"""Draws a document in the terminal."""

from collections.abc import Iterable

import rich.box
import rich.table
from rich.console import Console
from rich.text import Text

from jitonce.report.document import (
    Block,
    Bullets,
    Details,
    Diff,
    Heading,
    Listing,
    Paragraph,
    Table,
    one_line,
)

_STYLES = {
    "good": "green",
    "bad": "yellow",
    "failed": "bold red",
    "skipped": "dim",
    "missing": "dim",
}


def show(blocks: Iterable[Block], console: Console | None = None) -> None:
    """Prints a document. Charts are left out, since their figures are all in the tables."""
    console = console or Console()
    for block in blocks:
        if isinstance(block, Heading):
            console.print(
                Text(one_line(block.text), "bold underline" if block.level < 3 else "bold")
            )
        elif isinstance(block, Paragraph):
            console.print(Text(one_line(block.text), _STYLES.get(block.tone, "")), soft_wrap=True)
        elif isinstance(block, Bullets):
            for item in block.items:
                console.print(Text(f"- {one_line(item)}"), soft_wrap=True)
        elif isinstance(block, Table):
            _show_table(block, console)
        elif isinstance(block, Diff):
            console.print(Text(one_line(block.title)))
            for line in block.lines:
                style = {"+": "green", "-": "red"}.get(line[:1], "")
                console.print(Text(f"  {one_line(line)}", style), soft_wrap=True)
        elif isinstance(block, Listing):
            for line in block.lines:
                console.print(Text(f"  {one_line(line)}", "dim"), soft_wrap=True)
        elif isinstance(block, Details) and block.is_minor and not block.is_open:
            console.print(Text(f"{one_line(block.summary)} (--all shows them)"), soft_wrap=True)
        elif isinstance(block, Details):
            show([Heading(block.summary, 3), *block.blocks], console)
            continue
        else:
            continue
        console.print()


def _show_table(block: Table, console: Console) -> None:
    table = rich.table.Table(
        box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0)
    )
    for position, name in enumerate(block.header):
        header = Text("\n".join(map(one_line, name.split("\n"))))
        table.add_column(
            header, justify="left" if position < block.labels else "right", overflow="fold"
        )
    for row in block.rows:
        table.add_row(*(Text(one_line(cell.text), _STYLES.get(cell.tone, "")) for cell in row))
    # A log file has no width, and a figure that is cut in two cannot be searched for.
    width = console.width
    console.width = width if console.is_terminal else 1000
    console.print(table)
    console.width = width

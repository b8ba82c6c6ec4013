"""Draws a document as GitHub's Markdown."""

import html
import re
from collections.abc import Iterable, Iterator

from jitonce.report.document import (
    Block,
    Bullets,
    Cell,
    Details,
    Diff,
    Heading,
    Paragraph,
    Table,
    one_line,
)

# An underscore inside a word marks nothing, and scenario names are full of them.
_MARKUP = re.compile(r"[\\`*\[\]|~$#!]|(?<![^\W_])_|_(?![^\W_])|^[-+=]|(?<=^\d)[.)](?= )")
_WRAP = {"failed": "**", "skipped": "*", "missing": "*"}


def escape(text: str) -> str:
    """`text`, such that it shows as written and neither formats nor mentions anyone."""
    plain = _MARKUP.sub(lambda match: "\\" + match[0], one_line(text).strip())
    return html.escape(plain, quote=False).replace("@", "@&#8203;")


def render(blocks: Iterable[Block]) -> str:
    """Charts are left out, since a pull request cannot embed them."""
    return "\n\n".join(_parts(blocks)) + "\n"


def _parts(blocks: Iterable[Block]) -> Iterator[str]:
    for block in blocks:
        if isinstance(block, Heading):
            yield f"{'#' * block.level} {escape(block.text)}"
        elif isinstance(block, Paragraph):
            yield ("> " if block.tone == "bad" else "") + _cell(Cell(block.text, block.tone))
        elif isinstance(block, Bullets):
            yield "\n".join(f"- {escape(item)}" for item in block.items)
        elif isinstance(block, Table):
            rule = ["---" if i < block.labels else "---:" for i in range(len(block.header))]
            rows = [map(escape, block.header), rule, *(map(_cell, row) for row in block.rows)]
            yield "\n".join(f"| {' | '.join(row)} |" for row in rows)
        elif isinstance(block, Diff):
            code = "\n".join(map(one_line, block.lines))
            fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`*", code)))
            yield f"{escape(block.title)}\n\n{fence}diff\n{code}\n{fence}"
        elif isinstance(block, Details):
            summary = html.escape(one_line(block.summary)).replace("@", "@&#8203;")
            yield f"<details{' open' * block.is_open}><summary>{summary}</summary>"
            yield from _parts(block.blocks)
            yield "</details>"


def _cell(cell: Cell) -> str:
    wrap = _WRAP.get(cell.tone, "")
    return f"{wrap}{escape(cell.text)}{wrap}"

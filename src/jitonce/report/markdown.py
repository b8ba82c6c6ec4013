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
    Listing,
    Paragraph,
    Table,
    one_line,
    spans,
)
from jitonce.report.html import prose

# An underscore inside a word marks nothing, and scenario names are full of them.
_MARKUP = re.compile(r"[\\`*\[\]|~$#!]|(?<![^\W_])_|_(?![^\W_])|^[-+=]|(?<=^\d)[.)](?= )")
_WRAP = {"failed": "**", "skipped": "*", "missing": "*"}


def escape(text: str) -> str:
    """`text`, such that it shows as written and neither formats nor mentions anyone."""
    plain = _MARKUP.sub(lambda match: "\\" + match[0], one_line(text))
    return html.escape(plain, quote=False).replace("@", "@&#8203;")


def render(blocks: Iterable[Block]) -> str:
    """Returns a document's Markdown, without charts, since a pull request cannot embed them."""
    return "\n\n".join(_parts(blocks)) + "\n"


def _parts(blocks: Iterable[Block]) -> Iterator[str]:
    for block in blocks:
        if isinstance(block, Heading):
            yield f"{'#' * block.level} {_prose(block.text)}"
        elif isinstance(block, Paragraph):
            yield ("> " if block.tone == "bad" else "") + _toned(_prose(block.text), block.tone)
        elif isinstance(block, Bullets):
            yield "\n".join(f"- {_prose(item)}" for item in block.items)
        elif isinstance(block, Table):
            rule = ["---" if i < block.labels else "---:" for i in range(len(block.header))]
            rows = [map(escape, block.header), rule, *(map(_cell, row) for row in block.rows)]
            yield "\n".join(f"| {' | '.join(row)} |" for row in rows)
        elif isinstance(block, Diff):
            yield f"{_prose(block.title)}\n\n{_fenced(block.lines, 'diff')}"
        elif isinstance(block, Listing):
            yield _fenced(block.lines, "text")
        elif isinstance(block, Details):
            summary = prose(block.summary).replace("@", "@&#8203;")
            yield f"<details{' open' if block.is_open else ''}><summary>{summary}</summary>"
            yield from _parts(block.blocks)
            yield "</details>"


def _prose(text: str) -> str:
    return "".join(f"`{piece}`" if is_code else escape(piece) for is_code, piece in spans(text))


def _fenced(lines: list[str], language: str) -> str:
    code = "\n".join(map(one_line, lines))
    fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`*", code)))
    return f"{fence}{language}\n{code}\n{fence}"


def _toned(text: str, tone: str) -> str:
    wrap = _WRAP.get(tone, "")
    return f"{wrap}{text}{wrap}"


def _cell(cell: Cell) -> str:
    return _toned(escape(cell.text.strip()), cell.tone) if cell.text else ""

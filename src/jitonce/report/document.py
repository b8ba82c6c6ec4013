"""The blocks that a report is made of. Each renderer escapes their text.

The one piece of markup is `code` between backticks, in prose and headings but not in tables.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from jitonce.harness.intervals import Ratio

Lines = dict[str, list[Ratio | None]]
Tone = Literal["plain", "good", "bad", "failed", "skipped", "missing"]


@dataclass(frozen=True)
class Cell:
    text: str
    tone: Tone = "plain"


@dataclass
class Heading:
    text: str
    level: int = 2


@dataclass
class Paragraph:
    text: str
    tone: Tone = "plain"


@dataclass
class Bullets:
    items: list[str]


@dataclass
class Table:
    """A table whose first `labels` columns are words, and the others figures."""

    header: list[str]
    rows: list[list[Cell]] = field(default_factory=list)
    labels: int = 1


@dataclass
class Diff:
    title: str
    lines: list[str]


@dataclass
class Listing:
    """Text whose lines and indentation matter, such as a stack."""

    lines: list[str]


@dataclass
class Chart:
    """Lines of seconds or ratios with their intervals, by panel. None leaves a gap."""

    description: str
    labels: list[str]  # releases of JAX, or else scenarios
    panels: dict[str, Lines]
    has_ratios: bool = False
    is_by_scenario: bool = False


@dataclass
class TimelineRow:
    """One row of a timeline. Each span has its start, end, stage and seconds of work."""

    name: str
    note: str
    is_marked: bool
    spans: Sequence[tuple[float, float, str, float]]


@dataclass
class TimelineChart:
    """A timeline that is `seconds` long. Only the HTML page can draw it."""

    description: str
    seconds: float
    rows: list[TimelineRow]


@dataclass
class Details:
    """Blocks that are folded away under a summary.

    A terminal cannot fold, so it leaves out those that are minor and not open.
    """

    summary: str
    blocks: list["Block"]
    is_open: bool = False
    is_minor: bool = False


Block = Heading | Paragraph | Bullets | Table | Diff | Listing | Chart | TimelineChart | Details

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def one_line(text: str) -> str:
    """`text` without line breaks, terminal escapes or other control characters."""
    return _CONTROL.sub(" ", text)


def spans(text: str) -> list[tuple[bool, str]]:
    """Splits one line of prose into pieces, each with whether it is code."""
    pieces = re.split("(?<!`)`([^`]+)`(?!`)", one_line(text).strip())
    return [(position % 2 == 1, piece) for position, piece in enumerate(pieces) if piece]

"""Finds the operations that were added or removed between two sides, and their source lines."""

from collections import Counter
from collections.abc import Iterable
from typing import TypedDict


class OperationSource(TypedDict):
    """Some operations of one kind, from one line. `file` is empty if JAX gives them none."""

    operation: str
    file: str
    line: int
    code: str
    count: int


def differences(
    a: Iterable[OperationSource], b: Iterable[OperationSource]
) -> list[OperationSource]:
    """Returns the operations whose number differs between A and B, the largest change first.

    Added ones have B's line. Removed ones have A's line and a negative count. Lines are matched by
    their text, since an edit above moves them. An operation that is as frequent as before has at
    most moved, and is left out.
    """
    totals: Counter[str] = Counter()
    counts: Counter[tuple[str, str, str]] = Counter()
    lines: dict[tuple[tuple[str, str, str], bool], int] = {}
    for sign, origins in ((-1, a), (1, b)):
        for origin in sorted(origins, key=lambda origin: origin["count"]):
            place = origin["operation"], origin["file"], origin["code"]
            totals[origin["operation"]] += sign * origin["count"]
            counts[place] += sign * origin["count"]
            lines[place, sign > 0] = origin["line"]  # of equal lines, that with most operations
    changed = [
        OperationSource(
            operation=name, file=file, line=lines[(name, file, code), n > 0], code=code, count=n
        )
        for (name, file, code), n in sorted(counts.items())
        if n and totals[name]
    ]
    return sorted(changed, key=lambda origin: -abs(origin["count"]))

"""The committed tables of what is expected: CSV, with one column for each JAX release."""

import csv
import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jitonce import _files
from jitonce._errors import InputError
from jitonce.harness.stored import release_order

SKIP = "skip"

Row = tuple[str, ...]


class Expected:
    """Values by row and release. An empty cell defers to the nearest earlier release."""

    def __init__(self, path: Path, keys: Row, parse: Callable[[str], Any]) -> None:
        self.path, self.keys = path, keys
        self.cells: dict[Row, dict[str, Any]] = {}
        if path.exists():
            self._read(_files.read_text(path), parse)

    def _read(self, text: str, parse: Callable[[str], Any]) -> None:
        try:
            numbered = enumerate(csv.reader(io.StringIO(text), skipinitialspace=True), 1)
            lines = [
                (n, [c.strip() for c in cells]) for n, cells in numbered if "".join(cells).strip()
            ]
        except csv.Error as error:
            raise InputError(f"{self.path}: not CSV ({error})") from None
        header, width = lines[0][1] if lines else list(self.keys), len(self.keys)
        while header and not header[-1]:
            header.pop()
        releases = header[width:]
        are_releases = not any(release_order(release)[0] for release in releases)
        if (
            tuple(header[:width]) != self.keys
            or not are_releases
            or len({*releases}) < len(releases)
        ):
            raise InputError(
                f"{self.path}: the first line must be `{','.join(self.keys)}` and then distinct "
                f"JAX releases, with commas between, but is `{','.join(header)[:80]}`"
            )
        for number, cells in lines[1:]:
            row = tuple(cells[:width])
            try:
                if row in self.cells:
                    raise ValueError("it stands twice")
                if len(cells) < width or any(cells[len(header) :]):
                    raise ValueError(f"it has {len(cells)} cells under {len(header)} headings")
                self.cells[row] = {
                    r: parse(cell) for r, cell in zip(releases, cells[width:]) if cell
                }
            except ValueError as error:
                raise InputError(f"{self.path}, line {number}: {' '.join(row)}: {error}") from None

    def lookup(self, row: Row, release: str) -> tuple[Any, str] | None:
        """The value for `release` or the nearest earlier one, and which release that is."""
        entries = self.cells.get(row, {})
        earlier = [r for r in entries if release_order(r) <= release_order(release)]
        nearest = max(earlier, key=release_order, default=None)
        return None if nearest is None else (entries[nearest], nearest)

    def set(self, row: Row, release: str, value: Any) -> None:
        self.cells.setdefault(row, {})[release] = value

    def save(self) -> None:
        releases = sorted(
            {r for entries in self.cells.values() for r in entries}, key=release_order
        )
        lines = [[*self.keys, *releases]]
        for row, entries in sorted(self.cells.items(), key=lambda item: item[0][:-1]):
            lines.append([*row, *(str(entries.get(release, "")) for release in releases)])
        lines = [[_quoted(cell) for cell in line] for line in lines]
        widths = [max(map(len, column)) + 2 for column in zip(*lines)]
        padded = ["".join(f"{c},".ljust(w) for c, w in zip(line, widths)) for line in lines]
        _files.write_text(self.path, "".join(line.rstrip()[:-1] + "\n" for line in padded))


def _quoted(cell: str) -> str:
    return '"' + cell.replace('"', '""') + '"' if "," in cell or '"' in cell else cell


def _count(cell: str) -> int | str:
    if cell != SKIP and not cell.isdecimal():
        raise ValueError(f"{cell!r} is neither a count nor `{SKIP}`")
    return cell if cell == SKIP else int(cell)


def _ratio(cell: str) -> float:
    if not 0 < float(cell) < float("inf"):
        raise ValueError(f"{cell!r} is not a ratio")
    return float(cell)


def counts(path: Path) -> Expected:
    return Expected(path, ("scenario", "size", "variant"), _count)


def ratios(path: Path) -> Expected:
    return Expected(path, ("case", "peer"), _ratio)

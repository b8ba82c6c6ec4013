"""The committed table of expected counts: CSV, with one column for each JAX release."""

import contextlib
import copy
import csv
import re
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path

from jitonce import _files
from jitonce._errors import InputError
from jitonce.harness import migrations
from jitonce.harness.stored import release_order
from jitonce.harness.verdicts import COUNTED

SKIP = "skip"
_KEYS = ("scenario", "size", "variant", "count")
_KEYWORDS = ("size", "count")  # the columns in which case means nothing
_DELIMITERS = ",;\t|"
# A spreadsheet takes such a cell for a formula, unless it starts with an apostrophe.
_FORMULA = re.compile(r"'*[-=+@]")

RowKey = tuple[str, ...]  # scenario, size, variant, and which count
Count = int | str  # or SKIP


class ExpectedCounts:
    """Counts by row and release. An empty cell defers to the nearest earlier release."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.cells: dict[RowKey, dict[str, Count]] = {}
        self._title: list[str] = []  # the lines above the header, which saving keeps
        self._delimiter = ","
        if path.exists() and (text := _files.read_text(path)).strip():
            try:
                self._read(text.split("\n"))
            except csv.Error as error:
                raise InputError(f"{path}: not CSV ({error})") from None

    def _cells(self, line: str, delimiter: str) -> list[str]:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
        stripped = map(str.strip, cells)
        return [cell.removeprefix("'") if _FORMULA.match(cell) else cell for cell in stripped]

    def _find_header(self, lines: list[str]) -> list[str]:
        """Returns the first line that has the key columns, and notes its delimiter."""
        needed = _KEYS[:-1]
        for position, line in enumerate(lines):
            for delimiter in _DELIMITERS:
                header = [cell.lower() for cell in self._cells(line, delimiter)]
                if set(needed) <= set(header):
                    self._title, self._delimiter = lines[:position], delimiter
                    return header
        raise InputError(
            f"{self.path}: needs a header of `{','.join(needed)}` and then JAX releases, "
            f"but begins with `{lines[0][:80]}`"
        )

    def _read(self, lines: list[str]) -> None:
        header = self._find_header(lines)
        names = [name for name in header if name]
        for name in names:
            if names.count(name) > 1 or (name not in _KEYS and release_order(name)[0]):
                raise InputError(
                    f"{self.path}, line {len(self._title) + 1}: the heading {name!r} stands twice, "
                    "or is not a release of JAX"
                )
        for number, line in list(enumerate(lines, 1))[len(self._title) + 1 :]:
            cells = self._cells(line, self._delimiter)
            found = {name: cell for name, cell in zip(header, cells) if name and cell}
            if not any(cells):
                continue
            found = migrations.table_row(found)
            found |= {key: found[key].lower() for key in _KEYWORDS if key in found}
            row = tuple(found.pop(key, "") for key in _KEYS)
            try:
                if not all(row):
                    raise ValueError(f"it has no {_KEYS[row.index('')]}")
                if any(cell for name, cell in zip_longest(header, cells) if not name):
                    raise ValueError(f"it has {len(cells)} cells under {len(names)} headings")
                if row in self.cells:
                    raise ValueError("it stands twice")
                if row[-1] not in COUNTED:
                    raise ValueError(f"the count must be {' or '.join(COUNTED)}")
                self.cells[row] = {release: _count(cell) for release, cell in found.items()}
            except ValueError as error:
                raise InputError(f"{self.path}, line {number}: {' '.join(row)}: {error}") from None

    def lookup(self, row: RowKey, release: str) -> tuple[Count, str] | None:
        """The value for `release` or the nearest earlier one, and which release that is."""
        entries = self.cells.get(row, {})
        earlier = [r for r in entries if release_order(r) <= release_order(release)]
        nearest = max(earlier, key=release_order, default=None)
        return None if nearest is None else (entries[nearest], nearest)

    def set(self, row: RowKey, release: str, value: Count) -> None:
        self.cells.setdefault(row, {})[release] = value

    @contextlib.contextmanager
    def editing(self) -> Iterator["ExpectedCounts"]:
        """Locks and rereads the table's file, yields the table, and saves it afterwards."""
        with _files.locked(self.path):
            current = ExpectedCounts(self.path)
            yield current
            current.save()

    def save(self) -> None:
        releases = sorted(
            {r for entries in self.cells.values() for r in entries}, key=release_order
        )
        lines = [[*_KEYS, *releases]]
        for row, entries in sorted(self.cells.items(), key=lambda item: self._position(item[0])):
            lines.append([*row, *(str(entries.get(release, "")) for release in releases)])
        lines = [[self._quoted(cell) for cell in line] for line in lines]
        is_aligned = self._delimiter == ","
        widths = [max(map(len, column)) + 2 if is_aligned else 0 for column in zip(*lines)]
        padded = [
            "".join((c + self._delimiter).ljust(w) for c, w in zip(line, widths)).rstrip(" ")[:-1]
            for line in lines
        ]
        _files.write_text(self.path, "".join(f"{line}\n" for line in [*self._title, *padded]))

    def _position(self, row: RowKey) -> tuple[int | str, ...]:
        """The sort key that groups the rows of one count, and keeps variants in their order."""
        return COUNTED.index(row[-1]), *row[:-2]

    def _quoted(self, cell: str) -> str:
        cell = f"'{cell}" if _FORMULA.match(cell) else cell
        is_plain = set(cell).isdisjoint(f'{_DELIMITERS}"')  # a spreadsheet may split at any
        return cell if is_plain else '"' + cell.replace('"', '""') + '"'


def _count(cell: str) -> Count:
    if cell.lower() == SKIP:
        return SKIP
    # Three zeros might be a separator of thousands, so that is no whole number of ours.
    if not (whole := re.fullmatch(r"(\d+)([.,]00?)?", cell)):
        raise ValueError(f"{cell!r} is neither a count nor `{SKIP}`")
    return int(whole[1])


def gpu_path(path: Path) -> Path:
    """Returns the path of the table for GPUs, whose counts must never replace the CPU's."""
    return path.with_suffix(f".gpu{path.suffix}")


def of_device(table: ExpectedCounts, device: str) -> ExpectedCounts:
    """The table that a run on `device` may write to."""
    return table if device == "cpu" else ExpectedCounts(gpu_path(table.path))


def effective(table: ExpectedCounts, device: str) -> ExpectedCounts:
    """Returns the counts expected on `device`: its own rows, and the CPU's where it has none."""
    merged = copy.copy(table)
    merged.cells = {**table.cells, **of_device(table, device).cells}
    return merged

"""Reads asv's result files into runs.

The tracked figures come from asv, and the rest from their notes. A result whose notes are lost
still opens, with the tracked figures alone.
"""

import ast
import dataclasses
import datetime
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from jitonce._errors import InputError
from jitonce.harness import migrations
from jitonce.harness.asv_notes import (
    BENCHMARK,
    EnvironmentKey,
    NotesFolder,
    environment_key,
    numbers_in,
    rows_of,
)
from jitonce.harness.migrations import AsvRow
from jitonce.harness.records import COUNTS, SAMPLED, SIZES, Dispatch, Result, Run

_NO_REASON = "asv stores no reason: `asv run --show-stderr` prints it"


class _AsvValue(NamedTuple):
    """One figure in asv's results: NaN if it was skipped, and None if it failed.

    `number` is that of its notes file, if that exists.
    """

    value: float | None
    number: int | None


def is_asv(document: object) -> bool:
    return isinstance(document, dict) and {"commit_hash", "result_columns"} <= document.keys()


class AsvReader:
    """Turns asv's result files into runs.

    It reads each measurement once, though a copy that was set aside may hold it too.
    """

    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._notes: dict[Path, NotesFolder] = {}
        self._seen: set[Hashable] = set()

    def runs(self, document: dict[str, Any], path: Path) -> list[Run]:
        """Returns one run for each set of packages that the file's results were measured with."""
        folder = path.resolve().parents[1]
        notes = self._notes.setdefault(folder, NotesFolder(folder, self._warn))
        try:
            return self._convert(document, path, notes)
        except (
            LookupError,
            TypeError,
            ValueError,
            AttributeError,
            SyntaxError,
            OverflowError,
        ) as e:
            raise InputError(f"{path}: damaged asv results ({e!r})") from None

    def _convert(self, document: dict[str, Any], path: Path, notes: NotesFolder) -> list[Run]:
        classes: dict[str, dict[str, AsvRow]] = defaultdict(dict)
        for name, row in rows_of(document).items():
            owner, _, key = name.rpartition(".track_")
            classes[owner.rpartition(".")[2]][key] = row
        entries = [
            (number, notes.get(number) or Run({}), entry)
            for name, rows in classes.items()
            for number, entry in _entries(name, rows, notes)
        ]
        runs: dict[EnvironmentKey | None, Run] = {}
        kept: dict[EnvironmentKey | None, dict[tuple[str, ...], Result | Dispatch]] = defaultdict(
            dict
        )
        for number, note, entry in sorted(entries, key=lambda e: str(e[1].environment.get("date"))):
            cell = entry.cell if isinstance(entry, Result) else (entry.case, entry.peer)
            measurement = document["commit_hash"], document["params"]["machine"], number, cell
            if number and measurement in self._seen:
                continue
            self._seen.add(measurement)
            env_key = environment_key(note.environment) if number else None
            run = runs.setdefault(env_key, Run({}, files=[path]))
            run.environment.update(note.environment)
            run.lessons.update(note.lessons)
            kept[env_key][cell] = entry
        if len(runs) == 2 and None in runs:  # what has lost its notes can only belong to the rest
            del runs[None]
            kept[next(iter(runs))].update(kept[None])
        for env_key, run in runs.items():
            run.environment = _environment(document, run.environment)
            for entry in kept[env_key].values():
                if isinstance(entry, Result):
                    run.results.append(entry)
                else:
                    run.dispatch.append(entry)
        return list(runs.values())


def _environment(document: dict[str, Any], noted: dict[str, Any]) -> dict[str, Any]:
    machine, variables = document["params"], document.get("env_vars", {})
    device = variables.get("JITONCE_DEVICE", "cpu")
    date = datetime.datetime.fromtimestamp(document["date"] / 1000, datetime.timezone.utc)
    return {
        "jax": variables.get("JAX"),
        "device": device,
        "device_name": machine.get("cpu") if device == "cpu" else "unnamed GPU",
        "python": document["python"],
        "method": migrations.asv_method(document["results"]),
        **noted,
        **({"host": noted["machine"]} if "machine" in noted else {}),
        "machine": machine["machine"],
        "commit": document["commit_hash"],
        "commit_date": date.isoformat(timespec="seconds"),
        "row": document["env_name"],
    }


def _entries(
    name: str, rows: dict[str, AsvRow], notes: NotesFolder
) -> Iterator[tuple[int | None, Result | Dispatch]]:
    """Yields one benchmark class's results and dispatch ratios, each with its notes' number."""
    shared = next(iter(numbers_in(rows.get(BENCHMARK, {}))), None)

    def figures(row: AsvRow) -> dict[tuple[str, ...], _AsvValue]:
        parameters = [[ast.literal_eval(text) for text in values] for values in row["params"]]
        values = row["result"] or itertools.repeat(None)  # a row that failed whole
        numbers = (n or shared for n in itertools.chain(numbers_in(row), itertools.repeat(None)))
        return {
            cell: _AsvValue(value, number if notes.get(number) else None)
            for cell, value, number in zip(itertools.product(*parameters), values, numbers)
        }

    noted = {n: run for row in rows.values() for n in numbers_in(row) if (run := notes.get(n))}
    yield from ((number, entry) for number, run in noted.items() for entry in run.dispatch)
    if not noted:
        yield from ((None, entry) for entry in migrations.asv_dispatch(name, rows))
    cells: dict[tuple[Any, ...], dict[str, Any]] = defaultdict(dict)
    for key in (*COUNTS, *SAMPLED):
        for cell, (value, number) in figures(rows[key]).items() if _is_ours(rows.get(key)) else ():
            cells[(*cell, rows[key].get("version"), number)][key] = value
    current = rows.get("recompiles", {}).get("version")
    for (variant, size, version, number), values in cells.items():
        # A key that was last measured on another version of the scenario says nothing of this one.
        if current is None or version == current:
            blank = Result(name.removesuffix(f"_{size}"), variant, size, "ok", version=version)
            if result := _result(blank, values, notes.get(number) or Run({})):
                yield number, result


def _is_ours(row: AsvRow | None) -> bool:
    """Whether jitonce made a row. A user's benchmark may share its name, but hardly its params."""
    return row is not None and row.get("params", [])[1:] in [[[repr(size)]] for size in SIZES]


def _result(blank: Result, values: dict[str, Any], notes: Run) -> Result | None:
    """Combines asv's figures for one variant with its notes. None if it was not run."""
    # By any variant, since a migration may have given one a version of its own.
    fit = any(result.version == blank.version for result in notes.results)
    note = next((r for r in notes.results if fit and r.variant == blank.variant), None)
    valid = {key: v for key, v in values.items() if v is not None and not math.isnan(v)}
    valid |= {key: int(valid[key]) for key in COUNTS if key in valid}
    if note is not None and note.status != "ok" and not valid:
        return note
    if note is not None and note.status == "ok" and valid:
        # The notes have no warm step where asv's steady step is one that compiles.
        known = {key: value for key, value in valid.items() if getattr(note, key) is not None}
        return dataclasses.replace(note, **known)
    if "recompiles" in valid:
        return dataclasses.replace(blank, **valid)
    if "recompiles" not in values or (note is not None and values["recompiles"] is not None):
        return None  # left out by `--bench`
    status = "failed" if values["recompiles"] is None else "skipped"
    return dataclasses.replace(blank, status=status, reason=_NO_REASON)

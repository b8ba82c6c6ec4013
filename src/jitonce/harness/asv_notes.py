"""The notes that are kept beside asv's results, which hold numbers only.

A notes file is a run in jitonce's own format, filed under a number and never overwritten. Each of
asv's figures names its notes in its `number` statistic, which asv stores and does not compare.
"""

import hashlib
import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jitonce import _files
from jitonce._errors import InputError
from jitonce.harness import migrations
from jitonce.harness.migrations import AsvRow
from jitonce.harness.records import Run
from jitonce.harness.run_files import read_run

BENCHMARK = "notes"  # `track_notes` names the notes of the variants that have no figures
FOLDER = "jitonce-notes"
_INSTALLED = ("jax", "jaxlib", "numpy", "equinox", "optax", "flax", "device", "method")

EnvironmentKey = tuple[str, ...]


def environment_key(environment: dict[str, Any]) -> EnvironmentKey:
    """Returns the versions and the device that can change under one environment name in asv."""
    card = ("device_name",) if environment.get("device") == "gpu" else ()
    return tuple(str(environment.get(key)) for key in (*_INSTALLED, *card))


def rows_of(document: dict[str, Any]) -> dict[str, AsvRow]:
    """Returns the rows of an asv result file, by the name of their benchmark."""
    return {
        name: migrations.asv_row(name, dict(zip(document["result_columns"], values)))
        for name, values in document["results"].items()
    }


def numbers_in(row: AsvRow) -> list[int | None]:
    """Returns the number of the notes file of each of a row's figures, or None."""
    found = row.get("stats_number") or []
    return [int(n) if isinstance(n, (int, float)) and 1 < n < math.inf else None for n in found]


class NotesFolder:
    """Reads and writes the notes files of one asv results folder.

    A damaged file is reported once, and then counts as missing.
    """

    def __init__(self, results_dir: Path, warn: Callable[[str], None]) -> None:
        self._folder, self._warn = results_dir / FOLDER, warn
        self._read: dict[int | None, Run | None] = {None: None}

    def _path(self, number: int) -> Path:
        return self._folder / f"{number:012x}.notes"  # not `.json`, which asv would try to read

    def save(self, run: Run) -> int:
        """Writes a run as a notes file, and returns its number."""
        text = run.to_json()
        number = int(hashlib.sha256(text.encode()).hexdigest()[:12], 16)
        self._folder.mkdir(parents=True, exist_ok=True)
        _files.write_text(self._path(number), text)
        return number

    def get(self, number: int | None) -> Run | None:
        if number is not None and number not in self._read:
            self._read[number], path = None, self._path(number)
            try:
                self._read[number] = read_run(path) if path.exists() else None
            except InputError as error:
                self._warn(f"{error}. Its results have only the figures that asv tracks")
        return self._read[number]

    def set_aside(self, path: Path, document: dict[str, Any], now: EnvironmentKey | None) -> None:
        """Copies the results that were not measured in `now`, before asv overwrites them.

        The copies are asv's own kind of file, under an environment name that has their JAX.
        """
        if document.get("set_aside"):
            return
        foreign: dict[EnvironmentKey, dict[str, Any]] = {}
        for name in (rows := rows_of(document)):
            found = filter(None, map(self.get, _notes_numbers(name, rows)))
            for env_key in {environment_key(notes.environment) for notes in found} - {now}:
                foreign.setdefault(env_key, {})[name] = document["results"][name]
        for env_key, theirs in foreign.items():
            ending = f"-jax{env_key[0]}-{hashlib.sha256(repr(env_key).encode()).hexdigest()[:6]}"
            copy = path.with_name(f"{path.stem}{ending}.json")
            earlier = _files.read_json(copy)["results"] if copy.exists() else {}
            renamed = {"env_name": document["env_name"] + ending, "results": earlier | theirs}
            _files.write_text(copy, json.dumps({**document, **renamed, "set_aside": True}))


def _notes_numbers(name: str, rows: dict[str, AsvRow]) -> list[int | None]:
    """Returns the numbers of a row's notes files, or else of its class's `track_notes`."""
    if any(own := numbers_in(rows[name])):
        return own
    return numbers_in(rows.get(f"{name.rpartition('.track_')[0]}.track_{BENCHMARK}", {}))

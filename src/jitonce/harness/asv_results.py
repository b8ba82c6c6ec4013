"""Reads asv's result files into runs.

asv stores numbers only. Each benchmark class therefore also tracks the number of a *notes* file,
which is a run in jitonce's own format. The figures come from asv, and the rest from the notes. A
result whose notes are lost still opens, without its reasons and intervals.
"""

import ast
import datetime
import itertools
import math
from collections import defaultdict
from pathlib import Path
from typing import Any

from jitonce._errors import InputError
from jitonce.harness.records import COUNTS, SAMPLED, Dispatch, Result, Run, read_run

NOTES = "notes"
NOTES_FOLDER = "jitonce-notes"
_NO_REASON = "asv stores no reason: `asv run --show-stderr` prints it"

Row = dict[str, Any]


def notes_path(results_dir: Path, number: int) -> Path:
    # Not `.json`, which asv would take for one of its own.
    return results_dir / NOTES_FOLDER / f"{number:012x}.notes"


def is_asv(document: Any) -> bool:
    return isinstance(document, dict) and {"commit_hash", "result_columns"} <= document.keys()


def run_from_asv(document: dict[str, Any], path: Path) -> Run:
    try:
        return _convert(document, path)
    except (KeyError, TypeError, ValueError, AttributeError, SyntaxError, OverflowError) as error:
        raise InputError(f"{path}: damaged asv results ({error!r})") from None


def _convert(document: dict[str, Any], path: Path) -> Run:
    classes: dict[str, dict[str, Row]] = defaultdict(dict)
    for name, values in document["results"].items():
        owner, _, key = name.rpartition(".track_")
        classes[owner.rpartition(".")[2]][key] = dict(zip(document["result_columns"], values))
    machine, variables = document["params"], document.get("env_vars", {})
    device = variables.get("JITONCE_DEVICE", "cpu")
    environment = {
        "jax": variables.get("JAX"),
        "device": device,
        "device_name": machine.get("cpu") if device == "cpu" else "unnamed GPU",
        "python": document["python"],
    }
    run = Run(environment, files=[path])
    for name, rows in classes.items():
        notes = _notes(rows, path)
        run.environment.update(notes.environment)
        run.lessons.update(notes.lessons)
        if name == "dispatch" and "ratio" in rows:
            run.dispatch = _dispatch(rows["ratio"], notes)
        elif "recompiles" in rows:
            run.results += _results(name, rows, notes)
    date = datetime.datetime.fromtimestamp(document["date"] / 1000, datetime.timezone.utc)
    if "machine" in run.environment:
        run.environment["host"] = run.environment["machine"]
    run.environment.update(
        machine=machine["machine"],
        commit=document["commit_hash"],
        commit_date=date.isoformat(timespec="seconds"),
        row=document["env_name"],
    )
    return run


def _notes(rows: dict[str, Row], path: Path) -> Run:
    number = (rows.get(NOTES, {}).get("result") or [None])[0]
    if isinstance(number, (int, float)) and math.isfinite(number):
        file = notes_path(path.resolve().parents[1], int(number))
        if file.exists():
            return read_run(file)
    return Run({})


def _cells(row: Row) -> dict[tuple[str, ...], Any]:
    """Value by parameters. Skipped is NaN and failed is None, as is a row that failed whole."""
    parameters = [[ast.literal_eval(text) for text in values] for values in row["params"]]
    values = row["result"] or itertools.repeat(None)
    return dict(zip(itertools.product(*parameters), values))


def _number(value: Any) -> Any:
    return None if value is None or math.isnan(value) else value


def _dispatch(row: Row, notes: Run) -> list[Dispatch]:
    noted = {(entry.case, entry.peer): entry for entry in notes.dispatch}
    found = []
    for (pair,), ratio in _cells(row).items():
        case, peer = pair.split("/")
        entry = noted.get((case, peer), Dispatch(case, peer, None))
        entry.ratio = _number(ratio)
        found.append(entry)
    return found


def _results(name: str, rows: dict[str, Row], notes: Run) -> list[Result]:
    version = rows["recompiles"].get("version")
    # A key that was last measured on another version of the scenario says nothing of this one.
    values = {
        key: _cells(row)
        for key, row in rows.items()
        if key in (*COUNTS, *SAMPLED) and row.get("version") == version
    }
    noted = {(r.variant, r.size): r for r in notes.results if r.version == version}
    found = []
    for (variant, size), count in values["recompiles"].items():
        note = noted.get((variant, size))
        status = "failed" if count is None else "skipped" if math.isnan(count) else "ok"
        if note is not None and status != "ok":
            if note.status != "ok":
                found.append(note)
            continue  # if the notes have it, it was measured but left out by `--bench`
        scenario = note.scenario if note else name.removesuffix(f"_{size}")
        result = Result(scenario, variant, size, status, version=version)
        if status == "ok":
            for key, cells in values.items():
                value = _number(cells.get((variant, size)))
                setattr(result, key, int(value) if key in COUNTS and value is not None else value)
            result.samples = note.samples if note else {}
        else:
            result.reason = _NO_REASON
        result.device_name = note.device_name if note else None
        found.append(result)
    return found

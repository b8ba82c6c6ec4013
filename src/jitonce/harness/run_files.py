"""Reads the JSON of a run, and refuses one that is damaged."""

import dataclasses
import math
import typing
from pathlib import Path
from typing import Any, TypeVar

from jitonce import _files
from jitonce._errors import InputError
from jitonce.harness import migrations
from jitonce.harness.records import FORMAT, STATUSES, Dispatch, Lesson, Result, Run

_Record = TypeVar("_Record", Result, Lesson, Dispatch)


def run_from(document: object, path: Path) -> Run:
    """The run in a parsed JSON file. Keys that this release does not know are passed over."""
    if isinstance(document, dict) and "comparisons" in document:
        raise InputError(f"{path}: holds the verdicts of `jitonce compare`, and no results")
    if isinstance(document, dict) and "points" in document:
        raise InputError(f"{path}: holds a history of releases, for `jitonce report --history`")
    if not (isinstance(document, dict) and {"format", "environment", "results"} <= document.keys()):
        raise InputError(f"{path}: not a result file of `jitonce run` or of asv")
    if document["format"] != FORMAT:
        raise InputError(
            f"{path}: has format {document['format']!r}, and this jitonce reads {FORMAT}"
        )
    try:
        run = Run(
            dict(document["environment"]),
            [_checked(_record(Result, entry)) for entry in document["results"]],
            {name: _record(Lesson, entry) for name, entry in document.get("lessons", {}).items()},
            [_record(Dispatch, entry) for entry in document.get("dispatch", [])],
            [path],
        )
        if not isinstance(run.method, int):
            raise ValueError(f"method cannot be {run.method!r}")
    except (TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{path}: damaged results ({error})") from None
    return migrations.run(run)


def read_run(path: Path) -> Run:
    return run_from(_files.read_json(path), path)


def _record(cls: type[_Record], entry: dict[str, Any]) -> _Record:
    """Builds a dataclass from parsed JSON, checking each value against its field's type."""
    fields = {f.name: f.type for f in dataclasses.fields(cls)}
    known = {name: value for name, value in entry.items() if name in fields}
    for name, value in known.items():
        if not _fits(value, fields[name]):
            raise ValueError(f"{name} cannot be {value!r}")
    return cls(**known)


def _fits(value: Any, annotation: object) -> bool:
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is dict:
        return isinstance(value, dict) and all(_fits(item, parts[1]) for item in value.values())
    if origin is list:
        return isinstance(value, list) and all(_fits(item, parts[0]) for item in value)
    if parts:
        return any(_fits(value, part) for part in parts)
    if annotation is float:
        return type(value) in (int, float) and math.isfinite(value)
    return type(value) is annotation


def _checked(result: Result) -> Result:
    if result.status not in STATUSES:
        raise ValueError(f"status cannot be {result.status!r}")
    if result.status == "ok" and result.recompiles is None:
        raise ValueError(f"{result.scenario} is ok but has no count of recompiles")
    return result

"""Turns what earlier releases stored into today's formats, as it is read. No file is changed.

Nothing else in the package knows of an older format. tests/report/samples/ has one of each.
"""

import ast
import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import Any

from jitonce.harness.records import Dispatch, Run

_UNPADDED = "-unpadded"

AsvRow = dict[str, Any]  # of asv's results: one benchmark, by column


def run(stored: Run) -> Run:
    """Migrates a run: the first name no method, and `reuse` of shapes did not always pad."""
    stored.environment.setdefault("method", 1)
    for position, result in enumerate(stored.results):
        lesson = stored.lessons.get(result.scenario)
        is_unpadded = lesson and lesson.kind == "shapes" and not lesson.reuse_pads
        if is_unpadded and stored.is_reuse(result) and not str(result.version).endswith(_UNPADDED):
            version = f"{result.version}{_UNPADDED}"
            stored.results[position] = dataclasses.replace(result, version=version)
    return stored


def asv_row(name: str, row: AsvRow) -> AsvRow:
    """Migrates a row of method 1, in which the figure of `track_notes` was the notes' number."""
    if name.endswith(".track_notes") and not row.get("stats_number"):
        return {**row, "stats_number": row.get("result")}
    return row


def asv_method(names: Mapping[str, object]) -> int:
    """Infers the method of results without notes. Method 1 tracked `steps`, not `equations`."""
    keys = {name.rpartition(".track_")[2] for name in names}
    return 1 if "steps" in keys and "equations" not in keys else 2


def asv_dispatch(name: str, rows: Mapping[str, AsvRow]) -> Iterator[Dispatch]:
    """Reads the cost per call from the old `dispatch.track_ratio`, where its notes are lost."""
    if name == "dispatch" and (row := rows.get("ratio")):
        (pairs,) = row["params"]
        for pair, ratio in zip(pairs, row["result"] or [None] * len(pairs)):
            case, peer = ast.literal_eval(pair).split("/")
            yield Dispatch(case, peer, None if ratio is None or math.isnan(ratio) else ratio)


def table_row(cells: dict[str, str]) -> dict[str, str]:
    """Migrates a row of expected counts with no `count` column, which held recompiles alone."""
    return {"count": "recompiles", **cells}

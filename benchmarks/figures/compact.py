"""Cuts the JSON of a command down to what docs/tools/figure_tables.py reads.

What is left is still in that command's format, with four digits and one record a line.
"""

import json
from collections.abc import Iterable
from typing import Any

Json = dict[str, Any]

_ENVIRONMENT = "jax", "python", "device", "device_name", "machine", "processor", "cores", "method"
_RESULT = "scenario", "variant", "size", "status", "steps", "recompiles", "retraces"
_MEDIANS = "first_step_s", "compile_s", "step_s", "warm_step_s"
_COMPARISON = "scenario", "variant", "size", "key", "ratio", "low", "high"
_FAILURE = "verdict", "note", "by_side"


def environment(found: Json) -> Json:
    return _only(found, _ENVIRONMENT)


def run(found: Json, sampled: Iterable[str] = ("step_s",)) -> Json:
    """`sampled` are the keys that are shown with an interval."""
    results = [
        _only(result, (*_RESULT, *_MEDIANS)) | {"samples": _only(result["samples"], sampled)}
        for result in found["results"]
    ]
    return _run(found) | {"results": results}


def charted_run(found: Json) -> Json:
    return run(found, ("compile_s", "step_s", "warm_step_s"))


def dispatch(found: Json) -> Json:
    return _run(found) | {"results": [], "dispatch": found["dispatch"]}


def history(found: Json) -> Json:
    def point(comparison: Json) -> Json:
        rows = [
            _only(row, _COMPARISON if row["ratio"] else (*_COMPARISON, *_FAILURE))
            for row in comparison["comparisons"]
            if row["key"] in _MEDIANS or row["by_side"]
        ]
        sides = list(map(environment, comparison["sides"]))
        return _only(comparison, ("threshold", "skipped")) | {"sides": sides, "comparisons": rows}

    return found | {"points": {release: point(c) for release, c in found["points"].items()}}


def bisection(found: Json) -> Json:
    steps = [_only(step, ("before", "after", "a", "b", *_COMPARISON)) for step in found["steps"]]
    return {"format": found["format"], "steps": steps}


def dumps(document: Json) -> str:
    rounded = json.loads(json.dumps(document), parse_float=lambda text: float(f"{float(text):.4g}"))
    # Within a string a quote is escaped, so this matches only the start of a record.
    return json.dumps(rounded, separators=(",", ":")).replace(',{"', ',\n{"') + "\n"


def _run(found: Json) -> Json:
    return {"format": found["format"], "environment": environment(found["environment"])}


def _only(record: Json, keys: Iterable[str]) -> Json:
    return {key: record[key] for key in keys if record.get(key) is not None}

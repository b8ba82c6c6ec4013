"""What measuring yields, and the JSON that it is stored as."""

import dataclasses
import json
import math
import typing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jitonce import _files
from jitonce._errors import InputError

FORMAT = 1
# Raise this whenever a change to the harness makes its numbers incomparable with earlier ones.
METHOD = 2

SIZES = ("small", "large")
MAIN_VARIANTS = ("naive", "manual", "fixed")
WORKLOAD = "workload"
REUSE = "reuse"  # naive, with `jitonce.reuse()` on
STATUSES = ("ok", "skipped", "failed", "mismatch")
COUNTS = ("recompiles", "retraces", "equations", "operations", "steps", "setup_compiles")
TIMINGS = (
    *("first_step_s", "trace_s", "lower_s", "compile_s"),
    *("recompile_s", "step_s", "warm_step_s"),
)
SAMPLED = (*TIMINGS, "growth_bytes", "peak_device_bytes")

# Case of the dispatch benchmark -> the peers that the library is held against in it.
DISPATCH_CASES = {
    "kept": ("jax.jit",),
    "new_closure": ("jax.jit", "Partial"),
    "mlp_step": ("filter_jit",),
    "everyday": ("filter_jit",),
    "watched": ("unwatched",),
    **{f"leaves_{n}": ("jax.jit", "Partial", "filter_jit") for n in (1, 10, 100, 1000)},
}


@dataclass
class Result:
    """One variant of one scenario at one size. docs/method.md defines the numbers."""

    scenario: str
    variant: str
    size: str
    status: str
    reason: str | None = None
    version: str | None = None
    device_name: str | None = None
    first_step_s: float | None = None
    trace_s: float | None = None
    lower_s: float | None = None
    compile_s: float | None = None
    recompiles: int | None = None
    retraces: int | None = None
    recompile_s: float | None = None
    step_s: float | None = None
    warm_step_s: float | None = None
    growth_bytes: float | None = None
    steps: int | None = None
    setup_compiles: int | None = None
    samples: dict[str, list[float]] = field(default_factory=dict)
    equations: int | None = None
    cores: list[int] = field(default_factory=list)  # that its processes could run on
    pinned: bool | None = None
    stack: str | None = None  # where it raised, crashed or hung
    peak_device_bytes: float | None = None
    operations: int | None = None

    @property
    def cell(self) -> tuple[str, str, str]:
        return self.scenario, self.size, self.variant

    @property
    def is_broken(self) -> bool:
        return self.status in ("failed", "mismatch")


@dataclass
class Lesson:
    """What a scenario teaches, stored with its results so that a report needs no checkout."""

    title: str
    story: str = ""
    kind: str = "other"
    sources: list[str] = field(default_factory=list)
    code: dict[str, str] = field(default_factory=dict)
    reuse_pads: bool = False  # whether the added variant has `pad=True`


@dataclass
class Dispatch:
    """The library's cost per call as a ratio to a peer's. No ratio means that it failed."""

    case: str
    peer: str
    ratio: float | None
    call_s: float | None = None
    peer_call_s: float | None = None


@dataclass
class Run:
    """Everything that was measured in one environment."""

    environment: dict[str, Any]
    results: list[Result] = field(default_factory=list)
    lessons: dict[str, Lesson] = field(default_factory=dict)
    dispatch: list[Dispatch] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)  # that it was read from

    @property
    def origin(self) -> str:
        return str(self.files[0]) if self.files else ""

    @property
    def jax(self) -> str:
        return str(self.environment.get("jax") or "unknown")

    @property
    def has_failures(self) -> bool:
        return any(result.is_broken for result in self.results)

    @property
    def has_reuse(self) -> bool:
        return any(self.is_reuse(result) and result.status == "ok" for result in self.results)

    def is_reuse(self, result: Result) -> bool:
        """Whether a result is of naive under `jitonce.reuse()`. A file's own variant has code."""
        lesson = self.lessons.get(result.scenario)
        return result.variant == REUSE and not (lesson and REUSE in lesson.code)

    def is_padded(self, result: Result) -> bool:
        lesson = self.lessons.get(result.scenario)
        return result.variant == REUSE and lesson is not None and lesson.reuse_pads

    def is_skipped_reuse(self, result: Result) -> bool:
        return result.status == "skipped" and self.is_reuse(result)

    @property
    def method(self) -> int:
        method = self.environment.get("method")
        return method if isinstance(method, int) else 1

    def to_json(self) -> str:
        document = {"format": FORMAT, **dataclasses.asdict(self)}
        del document["files"]
        return json.dumps(document, indent=1, allow_nan=False) + "\n"


def run_from(document: Any, path: Path) -> Run:
    """The run in a parsed JSON file. Keys that this release does not know are passed over."""
    if isinstance(document, dict) and "comparisons" in document:
        raise InputError(f"{path}: holds the verdicts of `jitonce compare`, and no results")
    if isinstance(document, dict) and "points" in document:
        raise InputError(f"{path}: holds a history of releases: name it with --history")
    if not (isinstance(document, dict) and {"format", "environment", "results"} <= document.keys()):
        raise InputError(f"{path}: not a result file of `jitonce run` or of asv")
    if document["format"] != FORMAT:
        raise InputError(
            f"{path}: has format {document['format']!r}, and this jitonce reads {FORMAT}"
        )
    try:
        run = Run(
            dict(document["environment"]),
            [checked(_record(Result, entry)) for entry in document["results"]],
            {name: _record(Lesson, entry) for name, entry in document.get("lessons", {}).items()},
            [_record(Dispatch, entry) for entry in document.get("dispatch", [])],
            [path],
        )
    except (TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{path}: damaged results ({error})") from None
    return run


def read_run(path: Path) -> Run:
    return run_from(_files.read_json(path), path)


def _record(cls: Any, entry: dict[str, Any]) -> Any:
    fields = {f.name: f.type for f in dataclasses.fields(cls)}
    known = {name: value for name, value in entry.items() if name in fields}
    for name, value in known.items():
        if not _fits(value, fields[name]):
            raise ValueError(f"{name} cannot be {value!r}")
    return cls(**known)


def _fits(value: Any, annotation: Any) -> bool:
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


def checked(result: Result) -> Result:
    if result.status not in STATUSES:
        raise ValueError(f"status cannot be {result.status!r}")
    if result.status == "ok" and result.recompiles is None:
        raise ValueError(f"{result.scenario} is ok but has no count of recompiles")
    return result

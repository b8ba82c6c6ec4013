"""What measuring yields, and the JSON that it is stored as."""

import dataclasses
import json
import statistics
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

FORMAT = 1
# Raise this whenever a change to the harness makes its numbers incomparable with earlier ones.
METHOD = 2

SIZES = ("small", "large")
MAIN_VARIANTS = ("naive", "manual", "fixed")
WORKLOAD = "workload"
DISPATCH = "dispatch"  # the kind of the workloads that time one call of the library
REUSE = "reuse"  # naive, with `jitonce.reuse()` on
STATUSES = ("ok", "skipped", "failed", "mismatch")
COUNTS = ("recompiles", "retraces", "equations", "operations", "steps", "setup_compiles")
TIMINGS = (
    *("first_step_s", "trace_s", "lower_s", "compile_s"),
    *("recompile_s", "step_s", "warm_step_s"),
)
SAMPLED = (*TIMINGS, "growth_bytes", "peak_device_bytes")

KEY_NAMES = {
    "first_step_s": "first step",
    "compile_s": "compile time",
    "step_s": "mean step",
    "warm_step_s": "steady step",
}

# Variant of a dispatch workload -> the peer's name in reports, where the two differ.
_PEERS = {"jax_jit": "jax.jit", "tree_partial": "Partial"}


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

    @property
    def steady_key(self) -> str:
        """The key that has its steady step: the mean step, if every step compiles or loads."""
        never_settles = (self.recompiles or self.retraces or 0) >= (self.steps or 1)
        return "step_s" if never_settles and not self.warm_step_s else "warm_step_s"

    @property
    def steady_step_s(self) -> float | None:
        return getattr(self, self.steady_key)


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

    def add(self, name: str, lesson: Lesson, results: list[Result]) -> None:
        """The results of one scenario at one size, in place of any earlier ones."""
        replaced = {(name, result.size) for result in results}
        self.results = [r for r in self.results if (r.scenario, r.size) not in replaced] + results
        self.lessons[name] = lesson
        if lesson.kind == DISPATCH:
            case, (ours, *peers) = name.removeprefix(f"{DISPATCH}_"), results
            self.dispatch = [entry for entry in self.dispatch if entry.case != case]
            self.dispatch += [_dispatch_ratio(case, ours, peer) for peer in peers]

    @property
    def origin(self) -> str:
        """The file that the run was read from, or ""."""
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
        """Whether a result is of naive under `jitonce.reuse()`, not of a file's own `reuse`."""
        lesson = self.lessons.get(result.scenario)
        return result.variant == REUSE and not (lesson and REUSE in lesson.code)

    def is_padded(self, result: Result) -> bool:
        lesson = self.lessons.get(result.scenario)
        return result.variant == REUSE and lesson is not None and lesson.reuse_pads

    def is_skipped_reuse(self, result: Result) -> bool:
        return result.status == "skipped" and self.is_reuse(result)

    @property
    def method(self) -> int:
        return self.environment.get("method", METHOD)

    def to_json(self) -> str:
        document = {"format": FORMAT, **dataclasses.asdict(self)}
        del document["files"]
        return json.dumps(document, indent=1, allow_nan=False) + "\n"


def _dispatch_ratio(case: str, ours: Result, peer: Result) -> Dispatch:
    """Returns the median ratio to a peer. The processes took turns, so each round gives one."""
    sides = (r.samples.get("warm_step_s", []) if r.status == "ok" else [] for r in (ours, peer))
    ratios = [a / b for a, b in zip(*sides)]
    ratio = statistics.median(ratios) if ratios else None
    name = _PEERS.get(peer.variant, peer.variant)
    return Dispatch(case, name, ratio, ours.warm_step_s, peer.warm_step_s)

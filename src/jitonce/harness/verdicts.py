"""What a comparison of two sides finds, and the JSON that it is stored as."""

import dataclasses
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from jitonce.harness.intervals import Ratio
from jitonce.harness.origins import OperationSource

FORMAT = 1
DEFAULT_THRESHOLD = 1.15
TIMED = ("first_step_s", "compile_s", "step_s", "warm_step_s")
PROGRAM_SIZES = ("equations", "operations")
COUNTED = ("recompiles", "retraces", *PROGRAM_SIZES)
KEYS = (*TIMED, *COUNTED, "outputs")

KeyVerdict = Literal["same", "slower", "faster", "differs", "undecided"]


@dataclass
class KeyComparison:
    """One key of one variant on sides A and B. `ratio` is B / A."""

    scenario: str
    variant: str
    size: str
    key: str
    a: float | None = None
    b: float | None = None
    ratio: float | None = None
    low: float | None = None
    high: float | None = None
    verdict: KeyVerdict = "undecided"
    samples: int | None = None  # pairs of processes
    note: str | None = None
    stack: str | None = None
    by_side: dict[str, str] = field(default_factory=dict)  # why "A" or "B" failed
    origins: list[OperationSource] | None = None  # the added and removed operations, if known
    accepted: bool = False

    @property
    def is_worse(self) -> bool:
        return self.verdict in ("slower", "differs")

    @property
    def is_regression(self) -> bool:
        """Whether it is worse on B and was not accepted, and so fails the command."""
        return self.is_worse and not self.accepted

    @property
    def has_changed(self) -> bool:
        return self.verdict not in ("same", "undecided")

    @property
    def needs_samples(self) -> bool:
        return self.verdict == "undecided" and self.samples is not None

    @property
    def interval(self) -> Ratio | None:
        if self.ratio is None or self.low is None or self.high is None:
            return None
        return Ratio(self.ratio, self.low, self.high)


@dataclass
class Skip:
    """A variant that could not be compared."""

    scenario: str
    variant: str
    size: str
    reason: str
    by_side: dict[str, str] = field(default_factory=dict)  # why "A" or "B" skipped it, or failed
    has_failed: bool = False
    stack: str | None = None


@dataclass
class Comparison:
    """All that a comparison has found. `sides` are the environments of A and B."""

    sides: tuple[dict[str, Any], dict[str, Any]]
    threshold: float | None = None  # none for runs that were measured apart
    comparisons: list[KeyComparison] = field(default_factory=list)
    skipped: list[Skip] = field(default_factory=list)
    cautions: list[str] = field(default_factory=list)

    @property
    def has_timings(self) -> bool:
        return any(row.key in TIMED for row in self.comparisons)

    @property
    def has_failures(self) -> bool:
        """Whether a side gave no figures for some variant."""
        variants = {(row.scenario, row.variant) for row in self.comparisons}
        measured = {(r.scenario, r.variant) for r in self.comparisons if r.key != "outputs"}
        return variants != measured or any(skip.has_failed for skip in self.skipped)

    def obstacles(self) -> Iterator[tuple[str, str, str, str]]:
        """Each scenario without figures: its name, the side, "fails" or "skips", and why."""
        for row in self.comparisons:
            yield from ((row.scenario, side, "fails", why) for side, why in row.by_side.items())
        for skip in self.skipped:
            yield from ((skip.scenario, side, "skips", why) for side, why in skip.by_side.items())

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT, **dataclasses.asdict(self)}, indent=1) + "\n"

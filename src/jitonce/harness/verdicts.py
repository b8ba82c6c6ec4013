"""What a comparison of two sides finds, and the rules that decide it."""

import dataclasses
import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from jitonce.harness import ratios
from jitonce.harness.origins import Origin
from jitonce.harness.ratios import Pair, Ratio

FORMAT = 1
DEFAULT_THRESHOLD = 1.15
TIMED = ("first_step_s", "compile_s", "step_s", "warm_step_s")
PROGRAM_SIZES = ("equations", "operations")
COUNTED = ("recompiles", "retraces", *PROGRAM_SIZES)
KEYS = (*TIMED, *COUNTED, "outputs")
MINIMUM_PAIRS = 3

# The chance of calling any of a comparison's rows changed when none is. They share it.
_RISK = 0.01

Verdict = Literal["same", "slower", "faster", "differs", "undecided"]


@dataclass
class Comparison:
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
    verdict: Verdict = "undecided"
    samples: int | None = None  # pairs of processes
    note: str | None = None
    stack: str | None = None
    by_side: dict[str, str] = field(default_factory=dict)  # why "A" or "B" failed
    origins: list[Origin] | None = None  # of the operations that came and went, if that is known
    accepted: bool = False

    @property
    def is_worse(self) -> bool:
        return self.verdict in ("slower", "differs")

    @property
    def is_finding(self) -> bool:
        return self.is_worse and not self.accepted

    @property
    def has_changed(self) -> bool:
        return self.verdict not in ("same", "undecided")

    @property
    def needs_samples(self) -> bool:
        return self.verdict == "undecided" and self.samples is not None

    def seems_changed(self, threshold: float) -> bool:
        """On the samples so far. A few cold ones often cross the threshold by chance."""
        bound = threshold if self.key == "warm_step_s" else threshold**2
        return not 1 / bound <= (self.ratio or 1) <= bound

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
class Outcome:
    """All that a comparison has found. `sides` are the environments of A and B."""

    sides: tuple[dict[str, Any], dict[str, Any]]
    threshold: float | None = None  # none for runs that were measured apart
    comparisons: list[Comparison] = field(default_factory=list)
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


def counted_keys(jax_of_a: Any, jax_of_b: Any) -> tuple[str, ...]:
    """Traces and sizes mean another thing in each release of JAX."""
    return COUNTED if jax_of_a == jax_of_b else ("recompiles",)


def of_counts(a: Sequence[float], b: Sequence[float]) -> dict[str, Any]:
    """The fields of a comparison of counts, given each process's."""
    found: dict[str, Any] = {"a": a[0], "b": b[0], "ratio": b[0] / a[0] if a[0] else None}
    if len({*a, *b}) == 1:
        return {**found, "verdict": "same"}
    if min(b) > max(a) or max(b) < min(a):
        return {**found, "verdict": "slower" if b[0] > a[0] else "faster"}
    return {**found, "note": "it varies between processes, so make the scenario deterministic"}


def of_sizes(a: Sequence[float], b: Sequence[float], threshold: float) -> dict[str, Any]:
    """The same for sizes of programs, which most honest changes move a little."""
    found = of_counts(a, b)
    is_near = max(b) <= min(a) * threshold and max(a) <= min(b) * threshold
    return {**found, "verdict": "same", "note": None} if is_near else found


def of_timings(pairs: Sequence[Pair], threshold: float, rows: int) -> dict[str, Any]:
    """The fields of a comparison of timings that were taken in turns, as one of `rows`."""
    if not all(a and b for a, b in pairs):  # such as the compile time of a step without `jit`
        return of_counts(*zip(*pairs))
    a, b = ratios.typical(pairs)
    found: dict[str, Any] = {"a": a, "b": b, "ratio": b / a, "samples": len(pairs)}
    if len(pairs) < 2:
        return found
    interval, verdict = ratios.in_turns(pairs), "undecided"
    if interval.low > threshold or interval.high < 1 / threshold:
        strict = ratios.in_turns(pairs, _RISK / rows)
        if strict.excludes_one and len(pairs) >= MINIMUM_PAIRS:
            verdict = "slower" if b > a else "faster"
        else:
            interval = strict
    elif interval.low >= 1 / threshold and interval.high <= threshold:
        verdict = "same" if len(pairs) >= MINIMUM_PAIRS else verdict
    return {**found, "low": interval.low, "high": interval.high, "verdict": verdict}


def what_would_decide(row: Comparison, threshold: float, spent: float) -> str:
    """For an undecided timing. An interval narrows with the root of the time that it is given."""
    interval = row.interval
    if interval is None or (row.samples or 0) <= MINIMUM_PAIRS:
        return f"needs more samples: try --budget {_rounded_up(8 / (row.samples or 1) * spent)}"
    margin = abs(abs(math.log(interval.value)) - math.log(threshold))
    if margin > ratios.BIAS * 1.5:
        times = (math.log(interval.high / interval.value) / margin) ** 2
        return f"needs more samples: try --budget {_rounded_up(min(max(times, 2), 8) * spent)}"
    reach = math.ceil(100 * max(interval.high, 1 / interval.low)) / 100
    return f"too near the threshold for its noise: it is within --threshold {reach:g}"


def _rounded_up(seconds: float) -> int:
    return 10 * math.ceil(seconds / 10)

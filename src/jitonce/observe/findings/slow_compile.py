"""Picks the one finding that explains a compile's time."""

from typing import TYPE_CHECKING

from jitonce._programs.digest import Digest
from jitonce.observe.findings import disk_cache, large_constant, many_numbers, many_small
from jitonce.observe.findings.constant_folding import Folding, folding_in
from jitonce.observe.findings.large_program import SizeCause, size_cause_of
from jitonce.observe.places import Place
from jitonce.observe.reading.compiled import ObservedCompile
from jitonce.observe.reading.stack import Stack
from jitonce.observe.records import CompileCost, Evidence
from jitonce.observe.text import counted, duration

if TYPE_CHECKING:
    from jitonce._compat.types import ClosedJaxpr, Jaxpr

# A compile that JAX's disk cache would store is named if it takes most of a run, and a very slow
# one in any run.
SLOW_S, VERY_SLOW_S = 1.0, 5.0
FOLDING_S = 0.25
_FOLDED_ELEMENTS = 1000  # Smaller arrays are folded in no time.
ERROR = 4  # the factor by which the estimate of folding may be off


class SlowCompileAnalysis:
    """What may make a compile slow. It is read at lowering, as the jaxpr may be gone afterwards."""

    def __init__(
        self,
        jaxpr: "Jaxpr | ClosedJaxpr | None" = None,
        digest: Digest | None = None,
        call: Place | None = None,
    ) -> None:
        self._folding: Folding | None = None
        self._size_cause: SizeCause | None = None
        self._reported = 0.0  # seconds
        if jaxpr is not None and digest and call:
            folding = folding_in(jaxpr) if digest.largest >= _FOLDED_ELEMENTS else None
            self._folding = folding if folding and folding.seconds >= FOLDING_S else None
            self._size_cause = size_cause_of(jaxpr, digest.equations, call)

    def before_compile(self, seconds: float, at: float) -> list[Evidence]:
        """Reports a huge program at once, since its compile may never end."""
        if self._folding or not (self._size_cause and self._size_cause.is_always_reported):
            return []
        self._reported = seconds
        return [_large(self._size_cause, seconds, at)]

    def fixable_causes(
        self, now: ObservedCompile, stack: Stack, cost: CompileCost
    ) -> list[Evidence]:
        """Reports a cause of the compile's time that an edit would remove."""
        seconds, at = cost.seconds, cost.at
        if (folding := self._folding) and FOLDING_S <= cost.compiling <= ERROR * folding.seconds:
            return [_folded(folding, now, cost.compiling, at)]
        if self._size_cause and self._size_cause.is_always_reported:
            return [_large(self._size_cause, seconds - self._reported, at)]
        if cost.tracing > max(SLOW_S, cost.building):  # None of the others would explain that.
            return []
        return (
            many_small.of_many_pieces(now, seconds, at)
            or many_numbers.evidence(now, seconds, at)
            or large_constant.evidence(now, stack, cost.building, at)
        )

    def unexplained(self, now: ObservedCompile, cost: CompileCost) -> list[Evidence]:
        """Reports a slow compile that no other finding explains."""
        seconds, at = cost.seconds, cost.at
        if seconds < SLOW_S:
            return []
        if self._size_cause:
            evidence = _large(self._size_cause, seconds, at)
        elif cost.building > cost.tracing and (advice := disk_cache.how_to_store(now)):
            detail = "$names compiles again in every run, since no disk cache is on."
            evidence = Evidence("disk_cache", None, now.place, seconds, detail, advice, at)
        else:
            size = f", for {counted(now.digest.equations, 'equation')}" if now.digest else ""
            times = f"{duration(cost.tracing)} to trace and {duration(cost.building)} to compile"
            advice = "Move what needs no tracing out of it, and jit helpers that it calls often."
            evidence = Evidence(
                "slow_compile", None, now.place, seconds, f"$names took {times}{size}.", advice, at
            )
        weight, key = float(seconds >= VERY_SLOW_S), (now.place.key, now.name, "slow")
        return [evidence._replace(key=key, name=now.name, weight=weight, counts_if_dominant=True)]


def _large(size_cause: SizeCause, seconds: float, at: float) -> Evidence:
    return Evidence(
        "large_program",
        size_cause.place.key,
        size_cause.place,
        seconds,
        size_cause.detail,
        size_cause.advice,
        at,
    )


def _folded(folding: Folding, now: ObservedCompile, seconds: float, at: float) -> Evidence:
    place, shape = folding.place or now.place, ",".join(map(str, folding.shape))
    work = f"`{folding.operation}` on [{shape}]"
    detail = f"No argument enters {work}, so XLA computed it while compiling {now.name}."
    advice = "Compute it once outside the jitted function and pass the result, or make it smaller."
    return Evidence("constant_folding", place.key, place, seconds, detail, advice, at)

"""The one finding that explains a compile's time."""

from typing import Any

from jitonce._programs.digest import Digest
from jitonce.observe.findings import disk_cache, large_constant, many_numbers, many_small
from jitonce.observe.findings.constant_folding import Folding, folding_in
from jitonce.observe.findings.large_program import SizeCause, bulk_of
from jitonce.observe.places import Place
from jitonce.observe.reading.compiled import ObservedCompile
from jitonce.observe.reading.stack import Stack
from jitonce.observe.records import CompileCost, Evidence
from jitonce.observe.text import counted, duration

# A compile that JAX's disk cache would store is named if it takes most of a run, and a very slow
# one in any run.
SLOW_S, VERY_SLOW_S = 1.0, 5.0
FOLDING_S = 0.25
_FOLDED_ELEMENTS = 1000  # Smaller arrays are folded in no time.
ERROR = 4  # the factor by which the estimate of folding may be off


class Suspicion:
    """What may make a compile slow, read from its jaxpr, which may be gone afterwards."""

    def __init__(
        self, jaxpr: Any = None, digest: Digest | None = None, call: Place | None = None
    ) -> None:
        self._folding: Folding | None = None
        self._bulk: SizeCause | None = None
        self._reported = 0.0  # seconds
        if digest and call:
            folding = folding_in(jaxpr) if digest.largest >= _FOLDED_ELEMENTS else None
            self._folding = folding if folding and folding.seconds >= FOLDING_S else None
            self._bulk = bulk_of(jaxpr, digest.equations, call)

    def before_compile(self, seconds: float, at: float) -> list[Evidence]:
        """The compile of a huge program may never end, so it is reported now."""
        if self._folding or not (self._bulk and self._bulk.is_a_fault):
            return []
        self._reported = seconds
        return [_large(self._bulk, seconds, at)]

    def causes(self, now: ObservedCompile, stack: Stack, cost: CompileCost) -> list[Evidence]:
        """What an edit would end."""
        seconds, at = cost.seconds, cost.at
        if (folding := self._folding) and FOLDING_S <= cost.compiling <= ERROR * folding.seconds:
            return [_folded(folding, now, cost.compiling, at)]
        if self._bulk and self._bulk.is_a_fault:
            return [_large(self._bulk, seconds - self._reported, at)]
        if cost.tracing > max(SLOW_S, cost.building):  # None of the others would explain that.
            return []
        return (
            many_small.of_many_pieces(now, seconds, at)
            or many_numbers.clues(now, seconds, at)
            or large_constant.clues(now, stack, cost.building, at)
        )

    def otherwise(self, now: ObservedCompile, cost: CompileCost) -> list[Evidence]:
        seconds, at = cost.seconds, cost.at
        if seconds < SLOW_S:
            return []
        if self._bulk:
            clue = _large(self._bulk, seconds, at)
        elif cost.building > cost.tracing and (advice := disk_cache.how_to_store(now)):
            detail = "$names compiles again in every run, since no disk cache is on."
            clue = Evidence("disk_cache", None, now.place, seconds, detail, advice, at)
        else:
            size = f", for {counted(now.digest.equations, 'equation')}" if now.digest else ""
            times = f"{duration(cost.tracing)} to trace and {duration(cost.building)} to compile"
            advice = "Move what needs no tracing out of it, and jit helpers that it calls often."
            clue = Evidence(
                "slow_compile", None, now.place, seconds, f"$names took {times}{size}.", advice, at
            )
        evidence, key = float(seconds >= VERY_SLOW_S), (now.place.key, now.name, "slow")
        return [clue._replace(key=key, name=now.name, evidence=evidence, is_if_dominant=True)]


def _large(bulk: SizeCause, seconds: float, at: float) -> Evidence:
    return Evidence(
        "large_program", bulk.place.key, bulk.place, seconds, bulk.detail, bulk.advice, at
    )


def _folded(folding: Folding, now: ObservedCompile, seconds: float, at: float) -> Evidence:
    place, shape = folding.place or now.place, ",".join(map(str, folding.shape))
    work = f"`{folding.operation}` on [{shape}]"
    detail = f"No argument enters {work}, so XLA computed it while compiling {now.name}."
    advice = "Compute it once outside the jitted function and pass the result, or make it smaller."
    return Evidence("constant_folding", place.key, place, seconds, detail, advice, at)

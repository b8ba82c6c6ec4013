"""Executables that pile up, because JAX keeps each for as long as its function lives."""

from jitonce._compat import backend
from jitonce.observe.reading.compiled import ObservedCompile
from jitonce.observe.records import Evidence

MIN_EXECUTABLES = 20  # more than a program's intended sizes

_DETAIL = "Recompiles have left $count in memory: $names"
_ADVICE = "End those recompiles. JAX keeps each for as long as its function lives."


class MemoryFinder:
    def __init__(self) -> None:
        self._alive: int | None = None  # at the last compile
        self._left_alive = 0

    def evidence(self, now: ObservedCompile, is_recompile: bool, at: float) -> list[Evidence]:
        """Reports a change in the number of executables that recompiles have left alive.

        JAX frees those of a function that has died, so the live ones are counted.
        """
        if self._alive is None and not is_recompile:
            return []
        earlier, self._alive = self._alive, backend.live_executables()
        growth = 1 if earlier is None else self._alive - earlier
        change = max(min(growth, 1) - (not is_recompile), -self._left_alive)
        self._left_alive += change
        if not change:
            return []
        evidence = Evidence(
            "memory", None, now.place, 0.0, _DETAIL, _ADVICE, at, change / MIN_EXECUTABLES
        )
        return [
            evidence._replace(
                name=now.name if change > 0 else None, noun="executable", count=change
            )
        ]

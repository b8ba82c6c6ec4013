"""A function that one process after another compiles, with no disk cache to hand it on."""

from collections.abc import Hashable

from jitonce._compat import disk
from jitonce.observe.reading.compiled import ObservedCompile
from jitonce.observe.records import Evidence, clock

MIN_PROCESSES = 3  # that began after the first had compiled
MAX_FUNCTIONS = 256  # which leaves the aggregator room for other findings

_DETAIL = "$names was compiled anew in $count, with no disk cache to share."


class WorkerCompileFinder:
    def __init__(self) -> None:
        self._began = clock()
        self._compiled: set[Hashable] = set()

    def evidence(self, now: ObservedCompile, seconds: float, at: float) -> list[Evidence]:
        key = now.place.key, now.name
        is_first = key not in self._compiled and len(self._compiled) < MAX_FUNCTIONS
        if now.is_eager or not is_first or disk.settings():
            return []
        self._compiled.add(key)
        advice = "Keep the workers for all tasks"
        advice += ", or run the script under `jitonce reuse`." if now.prediction.is_stored else "."
        evidence = Evidence(
            "disk_cache", key, now.place, seconds, _DETAIL, advice, at, 1 / MIN_PROCESSES
        )
        return [evidence._replace(name=now.name, noun="later worker", since=self._began)]

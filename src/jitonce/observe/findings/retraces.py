"""Time lost to tracing again, with no compile."""

from collections.abc import Hashable

from jitonce.observe.places import Place
from jitonce.observe.records import Evidence

MIN_REPEATS, MIN_SECONDS = 2, 0.1
MAX_SITES = 1024


class Retraces:
    def __init__(self) -> None:
        self._sites: dict[Hashable, None] = {}

    def note(self, site: Hashable) -> bool:
        """Whether this site had traced before."""
        is_known = site in self._sites
        self._sites[site] = None
        if len(self._sites) > MAX_SITES:
            del self._sites[next(iter(self._sites))]
        return is_known

    def clues(self, place: Place, seconds: float, at: float) -> list[Evidence]:
        detail = "This line was traced again $count, without a compile."
        advice = (
            "Keep one jitted function outside the loop, with what varies as arguments. Under "
            "jitonce.jit, jitonce.trace_reasons() says why."
        )
        evidence = min(1 / MIN_REPEATS, seconds / MIN_SECONDS)
        return [
            Evidence(
                "retraces", place.key, place, seconds, detail, advice, at, evidence, noun="time"
            )
        ]

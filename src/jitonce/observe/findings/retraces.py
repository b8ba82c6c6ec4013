"""Time lost to tracing again, with no compile."""

from collections.abc import Hashable

from jitonce.observe.places import Place
from jitonce.observe.records import Evidence

MIN_REPEATS, MIN_SECONDS = 2, 0.1
MAX_PATHS = 1024


class RetraceFinder:
    def __init__(self) -> None:
        self._paths: dict[Hashable, None] = {}

    def note(self, user_path: Hashable) -> bool:
        """Remembers a path through the user's code, and returns whether it had traced before."""
        is_known = user_path in self._paths
        self._paths[user_path] = None
        if len(self._paths) > MAX_PATHS:
            del self._paths[next(iter(self._paths))]
        return is_known

    def evidence(self, place: Place, seconds: float, at: float) -> list[Evidence]:
        detail = "This line was traced again $count, without a compile."
        advice = (
            "Keep one jitted function outside the loop, with what varies as arguments. Under "
            "jitonce.jit, jitonce.trace_reasons() says why."
        )
        weight = min(1 / MIN_REPEATS, seconds / MIN_SECONDS)
        return [
            Evidence("retraces", place.key, place, seconds, detail, advice, at, weight, noun="time")
        ]

"""What was shared and what was compiled, and the few lines that say so."""

import dataclasses
import os
import sys
import threading
from types import FrameType

from jitonce._origin import is_installed

MAX_PLACES = 4096
SHOWN = 3


@dataclasses.dataclass
class _Place:
    """One call stack that has compiled a program of one name."""

    name: str
    line: str
    compiles: int = 0
    seconds: float = 0.0


class Tally:
    def __init__(self) -> None:
        self.shared = self.compiled = self.lifted = 0
        self.saved_seconds = 0.0
        self._places: dict[int, _Place] = {}
        self._lock = threading.Lock()

    def add_shared(self, seconds: float) -> None:
        with self._lock:
            self.shared += 1
            self.saved_seconds += seconds

    def add_compiled(self, name: str, seconds: float, is_first_lift: bool) -> None:
        """`is_first_lift` marks the one recompile that sharing needs."""
        stack, line = _caller(sys._getframe())
        with self._lock:
            self.compiled += 1
            self.lifted += is_first_lift
            if not is_first_lift:
                key = hash((name, stack))
                place = self._places[key] = self._places.pop(key, _Place(name, line))
                place.seconds += seconds if place.compiles else 0
                place.compiles += 1
                if len(self._places) > MAX_PLACES:
                    del self._places[next(iter(self._places))]

    def summary(self, why: str) -> str:
        """`why` is the command that explains what is left."""
        saved = f", which saved about {_time(self.saved_seconds)}" if self.shared else ""
        lines = [f"jitonce reuse: {_count(self.shared, 'compile')} avoided{saved}."]
        lifted = f", {self.lifted} of them to take varying data as arguments" if self.lifted else ""
        lines.append(f"{_count(self.compiled, 'program')} compiled{lifted}.")
        if repeated := self._repeated():
            lines.append("Still compiled again from the same place:")
            for place in repeated[:SHOWN]:
                times = _count(place.compiles, "more time")
                lines.append(f"  {place.line}  {place.name}: {times}, {_time(place.seconds)}")
            if len(repeated) > SHOWN:
                lines.append(f"  and {len(repeated) - SHOWN} more")
            lines.append(f"`{why}` says what differs.")
        return "\n".join(lines)

    def _repeated(self) -> list[_Place]:
        """The compiles after the first, added up by line and name, with the slowest first."""
        found: dict[tuple[str, str], _Place] = {}
        with self._lock:
            for place in self._places.values():
                if place.compiles > 1:
                    label = place.name, place.line
                    total = found.setdefault(label, _Place(*label))
                    total.compiles += place.compiles - 1
                    total.seconds += place.seconds
        return sorted(found.values(), key=lambda place: -place.seconds)


def _caller(frame: FrameType | None) -> tuple[tuple[tuple[str, int], ...], str]:
    """The call stack outside this package, and the innermost line of the user's on it."""
    stack, line = [], ""
    while frame is not None:
        file = frame.f_code.co_filename
        if not str(frame.f_globals.get("__name__")).startswith("jitonce._reuse"):
            stack.append((file, frame.f_lasti))
        if not line and not is_installed(frame.f_globals):
            line = f"{os.path.basename(file)}:{frame.f_lineno}"
        frame = frame.f_back
    return tuple(stack), line or "installed code"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _time(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:,.1f} s"

"""What was shared and what was compiled, and the few lines that say so."""

import dataclasses
import enum
import os
import sys
import threading
from types import FrameType

from jitonce._origin import is_installed

MAX_PLACES = 4096
SHOWN = 3
# Healthy code runs one operation on many shapes from one line, as when it initialises a model.
OPERATION_PATIENCE = 16
_NOTHING = (
    "jitonce reuse: this process compiled nothing while it was on.\n"
    "A process that it spawns needs its own call of `jitonce.reuse()`."
)


class Compile(enum.Enum):
    PROGRAM = "of the user's or a library's"
    OPERATION = "of one of JAX's functions on arrays"
    FIRST_LIFT = "the one recompile that sharing needs"


@dataclasses.dataclass
class _Place:
    """One call stack that has compiled a program of one name."""

    name: str
    line: str
    patience: int = 1  # the compiles that are not worth a word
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

    def add_compiled(self, name: str, seconds: float, kind: Compile) -> None:
        stack, line = _caller(sys._getframe())
        new = _Place(name, line, OPERATION_PATIENCE if kind is Compile.OPERATION else 1)
        with self._lock:
            self.compiled += 1
            if kind is Compile.FIRST_LIFT:
                self.lifted += 1
            else:
                key = hash((name, stack))
                place = self._places[key] = self._places.pop(key, new)
                place.seconds += seconds if place.compiles else 0
                place.compiles += 1
                if len(self._places) > MAX_PLACES:
                    del self._places[next(iter(self._places))]

    def summary(self, why: str) -> str:
        """`why` is the command that explains what is left."""
        if not self.shared and not self.compiled:
            return _NOTHING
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
                if place.compiles > place.patience:
                    label = place.name, place.line
                    total = found.setdefault(label, _Place(*label))
                    total.compiles += place.compiles - 1
                    total.seconds += place.seconds
        return sorted(found.values(), key=lambda place: -place.seconds)


class Tallies:
    """Counts for each handle that is open."""

    each: tuple[Tally, ...] = ()

    def add_shared(self, seconds: float) -> None:
        for tally in self.each:
            tally.add_shared(seconds)

    def add_compiled(self, name: str, seconds: float, kind: Compile) -> None:
        for tally in self.each:
            tally.add_compiled(name, seconds, kind)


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

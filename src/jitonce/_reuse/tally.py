"""What was shared and what was compiled, and the few lines that say so."""

import dataclasses
import os
import sys
import threading
from collections.abc import Mapping, Sequence
from types import FrameType
from typing import Any, NamedTuple

from jitonce._origin import is_installed
from jitonce._programs.exact.findings import Refusal
from jitonce._programs.padded import refusal as padded

MAX_PLACES = 4096
SHOWN = 3
# Healthy code runs one operation on many shapes from one line, as when it initialises a model.
OPERATION_PATIENCE = 16
_NOTHING = (
    "jitonce reuse: this process compiled nothing while it was on.\n"
    "A process that it spawns needs its own call of `jitonce.reuse()`."
)
_EDIT = (
    "To end these compiles, make each of those values a traced argument of a kept `jax.jit`.\n"
    "A traced number needs `jnp.where` in place of `if`, and `lax.dynamic_slice` for a slice."
)
_STRUCTURE = "Padding cannot help where the operations change with the size. "
_SHORT = 16  # characters of a value that is shown beside others


class Occasion(NamedTuple):
    """What is known of a compile beforehand."""

    is_operation: bool = False  # one of JAX's functions on arrays
    is_first_lift: bool = False  # the one recompile that sharing needs
    declined: Sequence[tuple[Refusal, str]] = ()  # the values that it is owed to, each as text
    is_padded: bool = False
    has_earned: bool = False  # its real sizes, by what padding them costs
    unpadded: padded.Refusal | None = None


@dataclasses.dataclass
class _Place:
    """One call stack that has compiled a program of one name."""

    name: str
    line: str
    patience: int = 1  # the compiles that are not worth a word
    compiles: int = 0
    seconds: float = 0.0


@dataclasses.dataclass
class _Declines:
    """The compiles that are owed to one use of a value."""

    values: list[str] = dataclasses.field(default_factory=list)  # the first few
    has_more: bool = False
    compiles: int = 0
    seconds: float = 0.0

    def add(self, values: Sequence[str], seconds: float) -> None:
        distinct = list(dict.fromkeys([*self.values, *values]))
        shown = SHOWN if len(distinct[0]) <= _SHORT else 1
        self.values, self.has_more = distinct[:shown], self.has_more or len(distinct) > shown
        self.compiles += 1
        self.seconds += seconds


class Tally:
    def __init__(self) -> None:
        self.shared = self.compiled = self.loaded = self.lifted = self.padded = self.earned = 0
        self.saved_seconds = 0.0
        self._places: dict[int, _Place] = {}
        self._declines: dict[Refusal, _Declines] = {}
        self._unpadded: dict[padded.Refusal, _Declines] = {}
        self._lock = threading.Lock()

    def add_shared(self, seconds: float) -> None:
        with self._lock:
            self.shared += 1
            self.saved_seconds += seconds

    def add_loaded(self) -> None:
        with self._lock:
            self.loaded += 1

    def add_compiled(self, name: str, seconds: float, occasion: Occasion) -> None:
        stack, line = _caller(sys._getframe())
        declined: dict[Refusal, list[str]] = {}
        for refusal, value in occasion.declined:
            declined.setdefault(refusal._replace(line=refusal.line or line), []).append(value)
        new = _Place(name, line, OPERATION_PATIENCE if occasion.is_operation else 1)
        with self._lock:
            self.compiled += 1
            self.lifted += occasion.is_first_lift
            for refusal, values in declined.items():
                self._declines.setdefault(refusal, _Declines()).add(values, seconds)
            self.padded += occasion.is_padded
            self.earned += occasion.has_earned
            if (unpadded := occasion.unpadded) is not None:
                unpadded = unpadded._replace(line=unpadded.line or line)
                self._unpadded.setdefault(unpadded, _Declines()).add([""], seconds)
            is_foreseen = occasion.is_first_lift or occasion.is_padded or occasion.has_earned
            if not (is_foreseen or declined or unpadded):
                key = hash((name, stack))
                place = self._places[key] = self._places.pop(key, new)
                place.seconds += seconds if place.compiles else 0
                place.compiles += 1
                if len(self._places) > MAX_PLACES:
                    del self._places[next(iter(self._places))]

    def summary(self, why: str, pads: bool = False) -> str:
        """`why` is the command that explains what is left."""
        if not (self.shared or self.compiled or self.loaded):
            return _NOTHING
        saved = f", which saved about {_time(self.saved_seconds)}" if self.shared else ""
        lines = [f"jitonce reuse: {_count(self.shared, 'compile')} avoided{saved}."]
        purposes = {
            "to take varying data as arguments": self.lifted,
            "padded to take varying sizes": self.padded,
            "for sizes whose padding would cost more than a compile": self.earned,
        }
        aims = "".join(f", {count:,} of them {aim}" for aim, count in purposes.items() if count)
        loaded = f" {self.loaded:,} loaded from JAX's disk cache." if self.loaded else ""
        lines.append(f"{_count(self.compiled, 'program')} compiled{aims}.{loaded}")
        if declined := self._blamed(self._declines):
            lines += [
                "Declined, since an argument could change a result or its speed:",
                *declined,
                _EDIT,
            ]
        if unpadded := self._blamed(self._unpadded):
            lines += ["Not padded, and so compiled for each size:", *unpadded]
        if repeated := self._repeated():
            lines.append("Still compiled again from the same place:")
            for place in repeated[:SHOWN]:
                times = _count(place.compiles, "more time")
                lines.append(f"  {place.line}  {place.name}: {times}, {_time(place.seconds)}")
            if len(repeated) > SHOWN:
                lines.append(f"  and {len(repeated) - SHOWN} more")
            lines.append(f"{_STRUCTURE * pads}`{why}` says what differs.")
        return "\n".join(lines)

    def _blamed(self, refusals: Mapping[Any, _Declines]) -> list[str]:
        """Two lines for each, with the slowest first."""
        with self._lock:
            found = sorted(refusals.items(), key=lambda item: -item[1].seconds)
        lines = []
        for refusal, declines in found:
            values = ", ".join([*declines.values, "..."] if declines.has_more else declines.values)
            cost = f"{_count(declines.compiles, 'compile')}, {_time(declines.seconds)}"
            what = f"{values} in `{refusal.operation}`" if values else f"`{refusal.operation}`"
            lines.append(f"  {refusal.line}  {what}: {cost}")
            lines.append(f"    {refusal.reason.value}")
        return lines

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

    def add_loaded(self) -> None:
        for tally in self.each:
            tally.add_loaded()

    def add_compiled(self, name: str, seconds: float, occasion: Occasion) -> None:
        for tally in self.each:
            tally.add_compiled(name, seconds, occasion)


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

"""What happens under `reuse`, as plain data that can be sent to another process."""

import enum
import os
import sys
import zlib
from collections.abc import Callable, Sequence
from types import FrameType
from typing import TYPE_CHECKING, NamedTuple

from jitonce._origin import is_installed

if TYPE_CHECKING:
    from jitonce._programs.exact.analysis import ValueDecline
    from jitonce._programs.padded import decline as padded


class CompilePurpose(enum.Enum):
    """Of a compile that sharing needs."""

    DATA = "to take varying data as arguments"  # the first of a family
    SIZES = "padded to take varying sizes"
    REAL_SIZES = "for sizes whose padding would cost more than a compile"


class Occasion(NamedTuple):
    """What is known of a compile beforehand."""

    is_operation: bool = False  # one of JAX's functions on arrays
    inputs: Sequence[object] = ()  # their types
    purposes: tuple[CompilePurpose, ...] = ()
    declined: Sequence[
        tuple["ValueDecline", str]
    ] = ()  # the values that it is owed to, each as text
    unpadded: "padded.PadDecline | None" = None

    def meant(self, purpose: CompilePurpose, is_so: bool = True) -> "Occasion":
        return self._replace(purposes=(*self.purposes, purpose)) if is_so else self


class DeclinedValue(NamedTuple):
    line: str
    operation: str
    reason: str


class Shared(NamedTuple):
    seconds: float  # that its executable took to make
    is_from_store: bool = False


class Loaded(NamedTuple):
    """From JAX's disk cache."""


class NewCompile(NamedTuple):
    name: str
    seconds: float
    line: str
    place: int  # equal for one name and call stack, in any process
    inputs: int  # equal for the same types
    is_operation: bool
    purposes: tuple[CompilePurpose, ...]
    declined: dict[DeclinedValue, list[str]]
    unpadded: DeclinedValue | None

    @classmethod
    def here(cls, name: str, seconds: float, occasion: Occasion) -> "NewCompile":
        stack, line = _caller(sys._getframe())

        def blame(refusal: "ValueDecline | padded.PadDecline") -> DeclinedValue:
            return DeclinedValue(refusal.line or line, refusal.operation, refusal.reason.value)

        declined: dict[DeclinedValue, list[str]] = {}
        for refusal, value in occasion.declined:
            declined.setdefault(blame(refusal), []).append(value)
        unpadded = None if occasion.unpadded is None else blame(occasion.unpadded)
        place, inputs = (zlib.crc32(ascii(x).encode()) for x in ((name, stack), occasion.inputs))
        about = occasion.is_operation, occasion.purposes, declined, unpadded
        return cls(name, seconds, line, place, inputs, *about)


class Limit(enum.Enum):
    """The value is how a summary says it."""

    OFF = "For a part of the run it was off"
    EXACT = "It shared only programs whose data are equal too"
    UNSTORED = "Not all was stored"
    UNCOUNTED = "Not all was counted"


class Limited(NamedTuple):
    limit: Limit
    reason: str


Record = Shared | Loaded | NewCompile | Limited
Listener = Callable[[Record], None]


class Listeners:
    """One for each handle that is open."""

    each: tuple[Listener, ...] = ()

    def tell(self, record: Record) -> None:
        for listener in self.each:
            listener(record)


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

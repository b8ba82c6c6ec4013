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
    """Why sharing itself needs a compile. The value is how a summary says it."""

    DATA = "to take varying data as arguments"  # the first of a family
    SIZES = "padded to take varying sizes"
    REAL_SIZES = "for sizes whose padding would cost more than a compile"


class CompileContext(NamedTuple):
    """What is known about a compile before it starts, for its record."""

    is_operation: bool = False  # one of JAX's functions on arrays
    inputs: Sequence[object] = ()  # their types
    purposes: tuple[CompilePurpose, ...] = ()
    declined: Sequence[tuple["ValueDecline", str]] = ()  # the values that cause it, each as text
    unpadded: "padded.PadDecline | None" = None

    def with_purpose(self, purpose: CompilePurpose, applies: bool = True) -> "CompileContext":
        return self._replace(purposes=(*self.purposes, purpose)) if applies else self


class DeclinedValue(NamedTuple):
    """Where and why a value or a size was declined, as text."""

    line: str
    operation: str
    reason: str


class SharedExecutable(NamedTuple):
    """Records that a program ran on an executable that was there already."""

    seconds: float  # that its executable took to make
    is_from_store: bool = False


class DiskCacheLoad(NamedTuple):
    """Records that an executable was loaded from JAX's disk cache."""


class NewCompile(NamedTuple):
    """Records that a program was compiled, and why."""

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
    def here(cls, name: str, seconds: float, context: CompileContext) -> "NewCompile":
        """Makes the record of a compile on the current call stack."""
        stack, line = _caller(sys._getframe())

        def as_text(decline: "ValueDecline | padded.PadDecline") -> DeclinedValue:
            return DeclinedValue(decline.line or line, decline.operation, decline.reason.value)

        declined: dict[DeclinedValue, list[str]] = {}
        for decline, value in context.declined:
            declined.setdefault(as_text(decline), []).append(value)
        unpadded = None if context.unpadded is None else as_text(context.unpadded)
        place, inputs = (zlib.crc32(ascii(x).encode()) for x in ((name, stack), context.inputs))
        about = context.is_operation, context.purposes, declined, unpadded
        return cls(name, seconds, line, place, inputs, *about)


class LimitKind(enum.Enum):
    """A way in which `reuse` did less than it could. The value is how a summary says it."""

    OFF = "For a part of the run it was off"
    EXACT = "It shared only programs whose data are equal too"
    UNSTORED = "Not all was stored"
    UNCOUNTED = "Not all was counted"


class Limitation(NamedTuple):
    """Records that `reuse` did less than it could, and why."""

    limit: LimitKind
    reason: str


Record = SharedExecutable | DiskCacheLoad | NewCompile | Limitation
Listener = Callable[[Record], None]


class Listeners:
    """The receivers of records: one for each handle that is open."""

    each: tuple[Listener, ...] = ()

    def notify(self, record: Record) -> None:
        for listener in self.each:
            listener(record)


def _caller(frame: FrameType | None) -> tuple[tuple[tuple[str, int], ...], str]:
    """Returns the call stack outside this package, and the user's innermost line on it."""
    stack, line = [], ""
    while frame is not None:
        file = frame.f_code.co_filename
        if not str(frame.f_globals.get("__name__")).startswith("jitonce._reuse"):
            stack.append((file, frame.f_lasti))
        if not line and not is_installed(frame.f_globals):
            line = f"{os.path.basename(file)}:{frame.f_lineno}"
        frame = frame.f_back
    return tuple(stack), line or "installed code"

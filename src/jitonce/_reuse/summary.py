"""Counts what was shared and what was compiled, and says so in a few lines."""

import collections
import dataclasses
import threading
from collections.abc import Mapping, Sequence

from jitonce._reuse.mode import ReuseMode
from jitonce._reuse.records import (
    CompilePurpose,
    DeclinedValue,
    DiskCacheLoad,
    Limitation,
    LimitKind,
    NewCompile,
    Record,
    SharedExecutable,
)
from jitonce.observe.text import counted, duration

MAX_PLACES = 4096
SHOWN = 3
# Healthy code runs one operation on many shapes from one line, as when it initialises a model.
ALLOWED_OPERATION_COMPILES = 16
_ADVICE = (
    "To end these compiles, make each of those values a traced argument of a kept `jax.jit`.\n"
    "A traced number needs `jnp.where` in place of `if`, and `lax.dynamic_slice` for a slice."
)
_PAD_NOTE = "Padding cannot help where the operations change with the size. "
_SHORT = 16  # characters of a value that is shown beside others


@dataclasses.dataclass
class _CallSite:
    """One call stack that has compiled a program of one name."""

    name: str
    line: str
    allowed_compiles: int = 1  # the compiles that are not reported
    compiles: int = 0
    seconds: float = 0.0
    processes: set[int] = dataclasses.field(default_factory=set)
    inputs: int | None = None  # of the first

    def add(self, compiled: NewCompile, process: int) -> None:
        """Counts a compile, unless another worker has merely compiled the same program too."""
        if process in self.processes or compiled.inputs != self.inputs:
            self.seconds += compiled.seconds if self.compiles else 0
            self.inputs = self.inputs if self.compiles else compiled.inputs
            self.compiles += 1
        self.processes.add(process)


@dataclasses.dataclass
class _Declines:
    """The compiles caused by declining one use of a value."""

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


_lock = threading.Lock()  # not a summary's own, so that a worker can send its handle home


class ReuseSummary:
    """Adds up the records of one handle or one command, from any number of processes."""

    def __init__(self) -> None:
        self.shared = self.from_store = self.compiled = self.loaded = 0
        self.saved_seconds = 0.0
        self._processes: set[int] = set()
        self._purposes: collections.Counter[CompilePurpose] = collections.Counter()
        self._places: dict[int, _CallSite] = {}
        self._declines: dict[DeclinedValue, _Declines] = {}
        self._unpadded: dict[DeclinedValue, _Declines] = {}
        self._limits: dict[Limitation, None] = {}

    def add(self, record: Record, process: int = 0) -> None:
        with _lock:
            if isinstance(record, Limitation):
                self._limits[record] = None
                return
            self._processes.add(process)
            if isinstance(record, SharedExecutable):
                self.shared += 1
                self.from_store += record.is_from_store
                self.saved_seconds += record.seconds
            elif isinstance(record, DiskCacheLoad):
                self.loaded += 1
            else:
                self._add_compiled(record, process)

    def _add_compiled(self, compiled: NewCompile, process: int) -> None:
        self.compiled += 1
        self._purposes.update(compiled.purposes)
        for value, values in compiled.declined.items():
            self._declines.setdefault(value, _Declines()).add(values, compiled.seconds)
        if compiled.unpadded is not None:
            self._unpadded.setdefault(compiled.unpadded, _Declines()).add([""], compiled.seconds)
        if not (compiled.purposes or compiled.declined or compiled.unpadded):
            allowed_compiles = ALLOWED_OPERATION_COMPILES if compiled.is_operation else 1
            new = _CallSite(compiled.name, compiled.line, allowed_compiles)
            place = self._places[compiled.place] = self._places.pop(compiled.place, new)
            place.add(compiled, process)
            if len(self._places) > MAX_PLACES:
                del self._places[next(iter(self._places))]

    def text(self, why: str, mode: ReuseMode, nothing: str) -> str:
        """Returns the text that the user is shown.

        `why` is the command that explains the remaining compiles, and `nothing` is the message for
        when there were no programs.
        """
        with _lock:
            limits = list(self._limits)
            lines = self._counts() + self._remaining_compiles(why, mode) if self._processes else []
        if not lines and (off := [reason for limit, reason in limits if limit is LimitKind.OFF]):
            return f"jitonce reuse was off: {off[-1]}."
        if mode is ReuseMode.EXACT:
            limits.append(Limitation(LimitKind.EXACT, "`exact` was asked for"))
        lines = lines or [f"jitonce reuse: {nothing}"]
        return "\n".join([*lines, *[f"{limit.value}: {reason}." for limit, reason in limits]])

    def _counts(self) -> list[str]:
        where = f" in {len(self._processes):,} processes" if len(self._processes) > 1 else ""
        saved = f", which saved about {duration(self.saved_seconds)}" if self.shared else ""
        counts = [(self._purposes[purpose], purpose.value) for purpose in CompilePurpose]
        aims = "".join(f", {count:,} of them {aim}" for count, aim in counts if count)
        sources = [(self.from_store, "the store"), (self.loaded, "JAX's disk cache")]
        loaded = "".join(f" {count:,} loaded from {source}." for count, source in sources if count)
        return [
            f"jitonce reuse: {counted(self.shared, 'compile')} avoided{where}{saved}.",
            f"{counted(self.compiled, 'program')} compiled{aims}.{loaded}",
        ]

    def _remaining_compiles(self, why: str, mode: ReuseMode) -> list[str]:
        """Returns the lines about what was declined or still compiled again."""
        lines = []
        if declined := self._declined_lines(self._declines):
            lines += [
                "Declined, since an argument could change a result or its speed:",
                *declined,
                _ADVICE,
            ]
        if unpadded := self._declined_lines(self._unpadded):
            lines += ["Not padded, and so compiled for each size:", *unpadded]
        if repeated := self._repeated():
            lines.append("Still compiled again from the same place:")
            for place in repeated[:SHOWN]:
                times = counted(place.compiles, "more time")
                lines.append(f"  {place.line}  {place.name}: {times}, {duration(place.seconds)}")
            if len(repeated) > SHOWN:
                lines.append(f"  and {len(repeated) - SHOWN} more")
            lines.append(f"{_PAD_NOTE if mode is ReuseMode.PAD else ''}`{why}` says what differs.")
        return lines

    def _declined_lines(self, by_value: Mapping[DeclinedValue, _Declines]) -> list[str]:
        """Returns two lines for each declined value, with the slowest first."""
        lines = []
        for value, declines in sorted(by_value.items(), key=lambda item: -item[1].seconds):
            values = ", ".join([*declines.values, "..."] if declines.has_more else declines.values)
            cost = f"{counted(declines.compiles, 'compile')}, {duration(declines.seconds)}"
            what = f"{values} in `{value.operation}`" if values else f"`{value.operation}`"
            lines.append(f"  {value.line}  {what}: {cost}")
            lines.append(f"    {value.reason}")
        return lines

    def _repeated(self) -> list[_CallSite]:
        """Adds up the compiles after the first by line and name, with the slowest first."""
        found: dict[tuple[str, str], _CallSite] = {}
        for place in self._places.values():
            if place.compiles > place.allowed_compiles:
                label = place.name, place.line
                total = found.setdefault(label, _CallSite(*label))
                total.compiles += place.compiles - 1
                total.seconds += place.seconds
        return sorted(found.values(), key=lambda place: -place.seconds)

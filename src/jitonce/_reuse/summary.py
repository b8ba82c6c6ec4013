"""What was shared and what was compiled, and the few lines that say so."""

import collections
import dataclasses
import threading
from collections.abc import Mapping, Sequence

from jitonce._reuse.mode import ReuseMode
from jitonce._reuse.records import (
    CompilePurpose,
    DeclinedValue,
    Limit,
    Limited,
    Loaded,
    NewCompile,
    Record,
    Shared,
)
from jitonce.observe.text import counted, duration

MAX_PLACES = 4096
SHOWN = 3
# Healthy code runs one operation on many shapes from one line, as when it initialises a model.
OPERATION_PATIENCE = 16
_EDIT = (
    "To end these compiles, make each of those values a traced argument of a kept `jax.jit`.\n"
    "A traced number needs `jnp.where` in place of `if`, and `lax.dynamic_slice` for a slice."
)
_STRUCTURE = "Padding cannot help where the operations change with the size. "
_SHORT = 16  # characters of a value that is shown beside others


@dataclasses.dataclass
class _CallSite:
    """One call stack that has compiled a program of one name."""

    name: str
    line: str
    patience: int = 1  # the compiles that are not worth a word
    compiles: int = 0
    seconds: float = 0.0
    processes: set[int] = dataclasses.field(default_factory=set)
    inputs: int | None = None  # of the first

    def add(self, compiled: NewCompile, process: int) -> None:
        """Workers that start together all compile a program, which is no repeat."""
        if process in self.processes or compiled.inputs != self.inputs:
            self.seconds += compiled.seconds if self.compiles else 0
            self.inputs = self.inputs if self.compiles else compiled.inputs
            self.compiles += 1
        self.processes.add(process)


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


_lock = threading.Lock()  # not a tally's own, so that a worker can send its handle home


class ReuseSummary:
    def __init__(self) -> None:
        self.shared = self.from_store = self.compiled = self.loaded = 0
        self.saved_seconds = 0.0
        self._processes: set[int] = set()
        self._purposes: collections.Counter[CompilePurpose] = collections.Counter()
        self._places: dict[int, _CallSite] = {}
        self._declines: dict[DeclinedValue, _Declines] = {}
        self._unpadded: dict[DeclinedValue, _Declines] = {}
        self._limits: dict[Limited, None] = {}

    def add(self, record: Record, process: int = 0) -> None:
        with _lock:
            if isinstance(record, Limited):
                self._limits[record] = None
                return
            self._processes.add(process)
            if isinstance(record, Shared):
                self.shared += 1
                self.from_store += record.is_from_store
                self.saved_seconds += record.seconds
            elif isinstance(record, Loaded):
                self.loaded += 1
            else:
                self._add_compiled(record, process)

    def _add_compiled(self, compiled: NewCompile, process: int) -> None:
        self.compiled += 1
        self._purposes.update(compiled.purposes)
        for blame, values in compiled.declined.items():
            self._declines.setdefault(blame, _Declines()).add(values, compiled.seconds)
        if compiled.unpadded is not None:
            self._unpadded.setdefault(compiled.unpadded, _Declines()).add([""], compiled.seconds)
        if not (compiled.purposes or compiled.declined or compiled.unpadded):
            patience = OPERATION_PATIENCE if compiled.is_operation else 1
            new = _CallSite(compiled.name, compiled.line, patience)
            place = self._places[compiled.place] = self._places.pop(compiled.place, new)
            place.add(compiled, process)
            if len(self._places) > MAX_PLACES:
                del self._places[next(iter(self._places))]

    def summary(self, why: str, mode: ReuseMode, nothing: str) -> str:
        """`why` is the command that explains what is left, and `nothing` is for an empty tally."""
        with _lock:
            limits = list(self._limits)
            lines = self._counts() + self._leftovers(why, mode) if self._processes else []
        if not lines and (off := [reason for limit, reason in limits if limit is Limit.OFF]):
            return f"jitonce reuse was off: {off[-1]}."
        if mode is ReuseMode.EXACT:
            limits.append(Limited(Limit.EXACT, "`exact` was asked for"))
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

    def _leftovers(self, why: str, mode: ReuseMode) -> list[str]:
        lines = []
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
                times = counted(place.compiles, "more time")
                lines.append(f"  {place.line}  {place.name}: {times}, {duration(place.seconds)}")
            if len(repeated) > SHOWN:
                lines.append(f"  and {len(repeated) - SHOWN} more")
            lines.append(f"{_STRUCTURE if mode is ReuseMode.PAD else ''}`{why}` says what differs.")
        return lines

    def _blamed(self, refusals: Mapping[DeclinedValue, _Declines]) -> list[str]:
        """Two lines for each, with the slowest first."""
        lines = []
        for refusal, declines in sorted(refusals.items(), key=lambda item: -item[1].seconds):
            values = ", ".join([*declines.values, "..."] if declines.has_more else declines.values)
            cost = f"{counted(declines.compiles, 'compile')}, {duration(declines.seconds)}"
            what = f"{values} in `{refusal.operation}`" if values else f"`{refusal.operation}`"
            lines.append(f"  {refusal.line}  {what}: {cost}")
            lines.append(f"    {refusal.reason}")
        return lines

    def _repeated(self) -> list[_CallSite]:
        """The compiles after the first, added up by line and name, with the slowest first."""
        found: dict[tuple[str, str], _CallSite] = {}
        for place in self._places.values():
            if place.compiles > place.patience:
                label = place.name, place.line
                total = found.setdefault(label, _CallSite(*label))
                total.compiles += place.compiles - 1
                total.seconds += place.seconds
        return sorted(found.values(), key=lambda place: -place.seconds)

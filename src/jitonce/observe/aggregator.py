"""Adds up records in bounded memory. Lines beyond a bound are merged, and still counted."""

import collections
import dataclasses
import functools
import string
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from jitonce.observe import text
from jitonce.observe.places import Place
from jitonce.observe.records import (
    Evidence,
    Gain,
    Repeat,
    RepeatStatus,
    StageTime,
    WarmedUp,
    WatchRecord,
)
from jitonce.observe.results import UNWATCHED, Difference, Finding, Recompile, Site

MAX_KEYS = 1024  # of sites, of recompiles and of findings
MAX_SPANS = 256  # of a site
MAX_PROCESSES = 256  # for which the end of warm-up is tracked separately
MAX_DIFFERENCES = 64
MAX_NAMES = 5

_ELSEWHERE = Place("<other lines>", 0, ())
_SLIGHT_S = 0.01


class Span(NamedTuple):
    """A stretch of the run, in seconds from its start, and the stage that took most of it."""

    start: float
    end: float
    stage: str
    seconds: float


class _LineTotals:
    """Adds up the time that one line of the user's has spent in each stage."""

    def __init__(self, place: Place) -> None:
        self.sums, self.spans = Site(place.file, place.line), list[Span]()
        self.functions: dict[str, float] = collections.defaultdict(float)

    def add(self, spent: StageTime, span: Span) -> None:
        _add_to(self.sums, spent)
        if spent.function is not None:
            self.functions[spent.function] += spent.seconds
            if len(self.functions) > 4 * MAX_NAMES:
                del self.functions[min(self.functions, key=self.functions.__getitem__)]
        self.spans.append(span)
        if len(self.spans) > MAX_SPANS:
            self.spans = _coarser(self.spans)

    def site(self) -> Site:
        names = sorted(self.functions, key=lambda name: -self.functions[name])
        return dataclasses.replace(self.sums, functions=names[:MAX_NAMES])


def _add_to(sums: Site, spent: StageTime) -> None:
    vars(sums)[f"{spent.stage}_s"] += spent.seconds
    sums.seconds += spent.seconds
    sums.traces += spent.count if spent.stage == "trace" else 0
    sums.compiles += spent.stage == "compile"
    sums.loads += spent.is_load


class Losses(NamedTuple):
    """The cost of some recompiles, and what `reuse` would save of it, without and with padding."""

    lost: Gain = Gain()
    shared: Gain = Gain()
    padded: Gain = Gain()

    def plus(self, other: "Losses") -> "Losses":
        return Losses(*map(Gain.plus, self, other))


def _sum(several: Iterable[Losses]) -> Losses:
    return functools.reduce(Losses.plus, several, Losses())


class _RecompileGroup:
    """Adds up the repeats with one key, and picks the one whose details the report shows."""

    def __init__(self, first: Repeat) -> None:
        self.shown, self.lead, self.functions = first, 0, [first.entry.function]
        self.differences: dict[str | None, Difference] = {}  # of all the repeats, by path
        self.by_process: dict[int | None, Losses] = {}  # by process

    def add(self, repeat: Repeat, process: int | None) -> None:
        new, old = repeat.entry, self.shown.entry
        process = (
            process if process in self.by_process or len(self.by_process) < MAX_PROCESSES else None
        )
        losses = Losses(Gain(new.seconds, new.count), repeat.shared, repeat.padded)
        self.by_process[process] = losses.plus(self.by_process.get(process, Losses()))
        if not new.count:
            return
        if repeat.lists_functions:
            _note_name(self.functions, new.function)
        for found in new.differences if len(self.differences) < MAX_DIFFERENCES else ():
            self.differences.setdefault(found.path, found)
        if repeat.priority == self.shown.priority:
            # A running majority vote, so that the path shown is the one that is mostly to blame.
            is_alike = (new.path, new.program) == (old.path, old.program)
            self.lead += 1 if is_alike else -1
            if is_alike and repeat.padded.compiles:  # Its advice names the right command.
                self.shown = self.shown._replace(entry=dataclasses.replace(old, advice=new.advice))
        if self.lead < 0 or repeat.priority > self.shown.priority:
            self.shown, self.lead = repeat, 1

    def total(self) -> Recompile:
        shown, lost = self.shown.entry, _sum(self.by_process.values()).lost
        paths = {None, *(found.path for found in shown.differences)}
        others = [found for path, found in self.differences.items() if path not in paths]
        return dataclasses.replace(
            shown,
            function=", ".join(self.functions),
            count=lost.compiles,
            seconds=lost.seconds,
            differences=[*shown.differences, *others][:MAX_DIFFERENCES],
        )


class _FindingTotals:
    """Adds up the evidence for one finding."""

    def __init__(self, first: Evidence) -> None:
        self.first, self.weight = first, 0.0
        self.names: list[str] = []
        self.seconds: dict[Place, float] = collections.defaultdict(float)
        self.counts: collections.Counter[Place] = collections.Counter()

    def add(self, evidence: Evidence) -> None:
        if evidence.since < self.first.at:
            return
        self.weight += evidence.weight
        is_known = evidence.place in self.seconds or len(self.seconds) < MAX_SPANS
        place = evidence.place if is_known else _ELSEWHERE
        self.seconds[place] += evidence.seconds
        self.counts[place] += evidence.count
        if evidence.name is not None:
            _note_name(self.names, evidence.name)

    def is_enough(self, run_seconds: float) -> bool:
        is_dominant = self.first.counts_if_dominant and sum(self.seconds.values()) > run_seconds / 2
        return self.weight > 0.999 or is_dominant

    def finding(self) -> Finding:
        """Builds the finding, placed at the costliest of its lines."""
        first, count = self.first, self.counts.total()
        place = max(self.seconds, key=lambda place: (self.seconds[place], self.counts[place]))
        words = {"count": text.counted(count, first.noun), "names": ", ".join(self.names)}
        detail = string.Template(first.detail).safe_substitute(words)
        seconds = sum(self.seconds.values())
        return Finding(first.kind, place.file, place.line, seconds, detail, first.advice)


def _note_name(names: list[str], name: str) -> None:
    if name not in names and len(names) <= MAX_NAMES:
        names.append(name if len(names) < MAX_NAMES else "...")


class Aggregator:
    """Adds up the records of one watch, from the time `start` on.

    When the process `root` ends its warm-up, that ends the warm-up of all processes.
    """

    def __init__(self, start: float, root: int) -> None:
        self.start, self.root = start, root
        self.total = Site("", 0)
        self.stored = Gain()
        self.warmup_recompiles = 0  # recompiles of the warm-up
        self.processes: set[int] = set()  # that have compiled
        self._lines: dict[Hashable, _LineTotals] = {}
        self._recompiles: dict[Hashable, _RecompileGroup] = {}
        self._findings: dict[Hashable, _FindingTotals] = {}
        self._warm_since: dict[int, float] = {}

    def add(self, record: WatchRecord, process: int) -> bool:
        """Adds a record, and returns whether it counted."""
        if record.at < self.start:
            return False
        if isinstance(record, Repeat):
            return self._add_repeat(record, process)
        if isinstance(record, StageTime):
            self._add_spent(record, process)
        elif isinstance(record, WarmedUp):
            self._end_warmup(record.at, process)
        else:
            key = record.kind, record.key
            if key in self._findings or len(self._findings) < MAX_KEYS or record.kind == UNWATCHED:
                self._findings.setdefault(key, _FindingTotals(record)).add(record)
        return True

    def _add_spent(self, spent: StageTime, process: int) -> None:
        is_known = spent.place.key in self._lines or len(self._lines) < MAX_KEYS
        place, end = spent.place if is_known else _ELSEWHERE, spent.at - self.start
        if place.key not in self._lines:
            self._lines[place.key] = _LineTotals(place)
        span = Span(max(end - spent.seconds, 0.0), end, spent.stage, spent.seconds)
        self._lines[place.key].add(spent, span)
        _add_to(self.total, spent)
        self.stored = self.stored.plus(spent.stored)
        if spent.stage == "compile" and len(self.processes) < MAX_PROCESSES:
            self.processes.add(process)

    def _add_repeat(self, repeat: Repeat, process: int) -> bool:
        warm_since = max(self._warm_since.get(p, 0.0) for p in (process, self.root))
        is_after_warmup = 0 < warm_since < repeat.at
        if repeat.status is (RepeatStatus.RETRACTED if is_after_warmup else RepeatStatus.SET_UP):
            return False
        if repeat.at <= warm_since:
            self.warmup_recompiles += repeat.entry.count
            return False
        if repeat.key not in self._recompiles and len(self._recompiles) >= MAX_KEYS:
            lumped = dataclasses.replace(repeat.entry, file=_ELSEWHERE.file, line=0)
            repeat = repeat._replace(key=None, entry=lumped, lists_functions=True)
        if repeat.entry.count or repeat.key in self._recompiles:
            self._recompiles.setdefault(repeat.key, _RecompileGroup(repeat)).add(repeat, process)
        return True

    def _end_warmup(self, at: float, process: int) -> None:
        """Drops the recompiles that a process has had so far, and counts them as warm-up."""
        self._warm_since[process] = at
        if len(self._warm_since) > MAX_PROCESSES:
            del self._warm_since[next(p for p in self._warm_since if p != self.root)]
        for key, entry in list(self._recompiles.items()):
            for owner in list(entry.by_process) if process == self.root else [process]:
                self.warmup_recompiles += entry.by_process.pop(owner, Losses()).lost.compiles
            if not entry.by_process:
                del self._recompiles[key]

    def recompiles(self) -> list[Recompile]:
        return sorted((e.total() for e in self._recompiles.values()), key=lambda e: -e.seconds)

    def losses(self) -> Losses:
        return _sum(
            share for entry in self._recompiles.values() for share in entry.by_process.values()
        )

    def findings(self, run_seconds: float) -> list[Finding]:
        found = [e.finding() for e in self._findings.values() if e.is_enough(run_seconds)]
        return sorted(found, key=lambda finding: (finding.kind != UNWATCHED, -finding.seconds))

    def timeline(self) -> list[tuple[Site, list[Span]]]:
        """Returns the sites, costliest first, each with the times at which it was at work."""
        found = [
            (line.site(), list(line.spans))
            for line in self._lines.values()
            if line.sums.compiles or line.sums.seconds >= _SLIGHT_S
        ]
        return sorted(found, key=lambda pair: -pair[0].seconds)


def _coarser(spans: list[Span]) -> list[Span]:
    """Halves the number of spans, or more, by joining those that begin close together."""
    width = max(span.end for span in spans) / (MAX_SPANS // 2 - 1) or 1.0
    parts = collections.defaultdict(list)
    for span in spans:
        parts[span.start // width].append(span)
    return [
        Span(
            min(span.start for span in part),
            max(span.end for span in part),
            max(part, key=lambda span: span.seconds).stage,
            sum(span.seconds for span in part),
        )
        for part in parts.values()
    ]

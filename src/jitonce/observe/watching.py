"""`watch`: is it recompiling, where, and why? And where else does the compile time go?"""

import contextlib
import copy
import dataclasses
import json
import os
import sys
import threading
from collections.abc import Iterator, Sequence

from jitonce._errors import RecompileError
from jitonce.observe import hub, report
from jitonce.observe.aggregator import Aggregator, Span
from jitonce.observe.findings import unwatched
from jitonce.observe.processes import children, reporting
from jitonce.observe.records import Repeat, WarmedUp, WatchRecord, clock
from jitonce.observe.results import UNWATCHED, Finding, Recompile, Site, Verdict
from jitonce.observe.verdict import verdict_of

FORMAT = 1


class Watch:
    """What `jitonce.watch()` has seen, in all threads and children. It can be read while open.

    `str()` of it is the report that `jitonce why` prints.
    """

    def __init__(
        self,
        max_recompiles: int | None = None,
        remember_earlier: bool = True,
        *,
        live: bool = False,
    ) -> None:
        if max_recompiles is not None and (type(max_recompiles) is not int or max_recompiles < 0):
            raise ValueError(
                f"max_recompiles must be a whole number, 0 or more, not {max_recompiles!r}"
            )
        self.max_recompiles = max_recompiles
        self.script = ""  # with its arguments, as a shell takes them, if a command runs one
        self._remember_earlier, self._is_live = remember_earlier, live
        self._process = os.getpid()
        self._aggregator, self._lock = Aggregator(clock(), self._process), threading.RLock()
        self._opened: float | None = None
        self._earlier_seconds = 0.0  # for which it has been open before

    @contextlib.contextmanager
    def _up_to_date(self) -> Iterator[Aggregator]:
        if os.getpid() != self._process:  # a copy, whose lock another thread may have held
            self._lock = threading.RLock()
        elif self._opened is not None:
            children.collect()
        with self._lock:
            yield self._aggregator

    @property
    def verdict(self) -> Verdict | None:
        """The command that would save most. None if no command would help much."""
        with self._up_to_date() as aggregator:
            return verdict_of(aggregator.losses(), aggregator.stored, self.run_seconds, self.script)

    @property
    def recompiles(self) -> list[Recompile]:
        """A `Recompile` for each line and cause, costliest first."""
        with self._up_to_date() as aggregator:
            return aggregator.recompiles()

    @property
    def findings(self) -> list[Finding]:
        """A `Finding` for each other cost, costliest first, after any that is `unwatched`."""
        with self._up_to_date() as aggregator:
            return aggregator.findings(self.run_seconds)

    @property
    def sites(self) -> list[Site]:
        """A `Site` for each line of yours that has compiled or traced, costliest first."""
        return [site for site, _ in self.timeline()]

    def timeline(self) -> list[tuple[Site, list[Span]]]:
        with self._up_to_date() as aggregator:
            return aggregator.timeline()

    @property
    def total(self) -> Site:
        """The sum of all sites."""
        with self._up_to_date() as aggregator:
            return dataclasses.replace(aggregator.total)

    @property
    def compiles(self) -> int:
        """How many programs were compiled, or loaded from JAX's disk cache."""
        return self.total.compiles

    @property
    def seconds(self) -> float:
        """The time spent on tracing, lowering and compiling."""
        return self.total.seconds

    @property
    def run_seconds(self) -> float:
        """The time for which it has been open."""
        return self._earlier_seconds + (clock() - self._opened if self._opened else 0.0)

    @property
    def processes(self) -> int:
        """How many processes have compiled."""
        return len(self._aggregator.processes)

    @property
    def count(self) -> int:
        """The number of recompiles, over all entries."""
        return sum(entry.count for entry in self.recompiles)

    @property
    def warmup_recompiles(self) -> int:
        """The number of recompiles that the end of warm-up has excused."""
        with self._up_to_date() as aggregator:
            return aggregator.warmup_recompiles

    @property
    def is_over_budget(self) -> bool:
        """Whether `max_recompiles` is exceeded, or may be since something went unwatched."""
        if self.max_recompiles is None:
            return False
        return self.count > self.max_recompiles or any(f.kind == UNWATCHED for f in self.findings)

    def end_warmup(self) -> None:
        """As `jitonce.end_warmup()`, for this watch alone."""
        with self._up_to_date() as aggregator:
            aggregator.add(WarmedUp(clock()), aggregator.root)

    def stand_in_for(self, process: int) -> None:
        """Makes the end of that child's warm-up end the warm-up of all processes."""
        self._aggregator.root = process

    def __enter__(self) -> "Watch":
        if self._opened is not None:
            raise RuntimeError("this watch is open already: call jitonce.watch() again to nest")
        if not self._earlier_seconds:
            self._process = os.getpid()
            self._aggregator = Aggregator(clock(), self._process)
        try:
            children.subscribe(self._note)
        except OSError as error:  # no temporary folder
            self._note([unwatched.lost(str(error))])
        hub.subscribe(self._note, self._remember_earlier)
        self._opened = clock()
        return self

    def __exit__(self, error_type: object = None, *_: object) -> None:
        self.close()
        if error_type is None and self.is_over_budget:
            raise RecompileError(str(self))

    def close(self) -> None:
        """Stops watching, without holding the budget."""
        if self._opened is not None:
            self._earlier_seconds, self._opened = self.run_seconds, None
            hub.unsubscribe(self._note)
            children.unsubscribe(self._note)

    def _note(self, records: Sequence[WatchRecord], process: int | None = None) -> None:
        if os.getpid() != self._process:
            return  # a fork, which reports to the original
        with self._lock:
            counted = [r for r in records if self._aggregator.add(r, process or self._process)]
        for record in counted if self._is_live else ():
            if isinstance(record, Repeat) and record.entry.count:
                with contextlib.suppress(OSError, ValueError, AttributeError):  # stderr is closed
                    sys.stderr.write(f"{report.live(record.entry)}\n")
                    sys.stderr.flush()

    def summary(self) -> report.WatchSummary:
        return report.WatchSummary(
            *(self.verdict, self.recompiles, self.findings, self.sites, self.total),
            *(self.run_seconds, self.processes, self.warmup_recompiles),
            exceeded=self.max_recompiles if self.is_over_budget else None,
            is_block=not self.script,
        )

    def to_json(self) -> str:
        """All its results, as `jitonce why --json` stores them."""
        total, verdict = self.total, self.verdict
        document = {
            "format": FORMAT,
            "verdict": verdict and dataclasses.asdict(verdict),
            "compiles": total.compiles,
            "recompiles": [dataclasses.asdict(entry) for entry in self.recompiles],
            "findings": [dataclasses.asdict(finding) for finding in self.findings],
            "sites": [dataclasses.asdict(site) for site in self.sites],
            **{key: total[key] for key in ("loads", "trace_s", "lower_s", "compile_s", "seconds")},
            "run_seconds": self.run_seconds,
            "warmup_recompiles": self.warmup_recompiles,
        }
        return json.dumps(document, indent=1) + "\n"

    def __getstate__(self) -> dict[str, object]:
        """A copy has the results so far, and is closed."""
        with self._up_to_date() as aggregator:
            closed = {"_opened": None, "_earlier_seconds": self.run_seconds, "_lock": None}
            return {**vars(self), **closed, "_aggregator": copy.deepcopy(aggregator)}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state, _lock=threading.RLock(), _process=os.getpid())

    def __str__(self) -> str:
        return report.full_text(self.summary())

    __repr__ = __str__  # for a notebook cell that ends in it


def watch(max_recompiles: int | None = None, *, live: bool = False) -> Watch:
    """Watches a block of unchanged JAX code, and explains each recompile in it.

    - `max_recompiles`: a budget. Leaving the block raises `RecompileError` if there were more, or
      if some of its work could not be watched.
    - `live`: also print each recompile to stderr as it happens.

    Returns a `Watch`, to be used in a `with` statement.

    >>> double = jax.jit(lambda x: 2 * x)
    >>> with jitonce.watch() as seen:
    ...     results = [double(np.ones(n)) for n in (3, 3, 4)]
    >>> [(entry.function, entry.count) for entry in seen.recompiles]
    [('<lambda>', 1)]
    """
    return Watch(max_recompiles, live=live)


def end_warmup() -> None:
    """Marks the end of warm-up, for `jitonce why` and every open watch.

    The recompiles so far were intended, and count against no budget. Their programs stay known.

    >>> double = jax.jit(lambda x: 2 * x)
    >>> with jitonce.watch(max_recompiles=0):
    ...     results = [double(np.ones(n)) for n in (8, 16, 32)]
    ...     jitonce.end_warmup()
    ...     result = double(np.ones(16))

    When nothing is watching, it does nothing.
    """
    reporting.start()  # in a script that leaves JAX to its workers
    hub.publish([WarmedUp(clock())])

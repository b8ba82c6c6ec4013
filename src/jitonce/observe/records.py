"""What a process that runs JAX tells the watches, as plain data that can be pickled."""

import enum
import functools
import math
import operator
import time
from collections.abc import Hashable
from typing import NamedTuple

from jitonce.observe.places import Place
from jitonce.observe.results import Recompile

# One clock for all processes, bound so that a test which freezes the time leaves it running.
clock = functools.partial(time.monotonic)


class CompileCost(NamedTuple):
    """The seconds that each stage of one compile took, and the time `at` which it ended."""

    tracing: float
    lowering: float
    compiling: float
    at: float

    @property
    def building(self) -> float:
        """The seconds of lowering and compiling, which are those that `reuse` can save."""
        return self.lowering + self.compiling

    @property
    def seconds(self) -> float:
        return self.tracing + self.building


class Gain(NamedTuple):
    """An amount of time and a number of compiles that could be saved."""

    seconds: float = 0.0
    compiles: int = 0

    def plus(self, other: "Gain") -> "Gain":
        return Gain(*map(operator.add, self, other))


class StageTime(NamedTuple):
    """The time that a line spent in one stage, less the stages nested in it.

    `at` is the end of the stage, by `clock`.
    """

    place: Place
    stage: str  # trace, lower or compile
    seconds: float
    at: float
    function: str | None = None
    is_load: bool = False  # from the disk cache
    count: int = 1  # type: ignore[assignment]
    stored: Gain = Gain()  # what the store of `reuse` would save a later run


class RepeatStatus(enum.Enum):
    """Says whether a repeated compile counts as a recompile."""

    RECOMPILE = "It counts, unless it lies in the warm-up."
    SET_UP = "It counts only after the end of a warm-up, when no more set-up is expected."
    RETRACTED = "It was sent as set-up, and its code has since proved to be none."


class Repeat(NamedTuple):
    """One further compile of some code. Those with the same `key` make one `Recompile`."""

    key: Hashable
    entry: Recompile
    at: float
    priority: int  # The highest is shown: its advice knows most of what must not be frozen.
    lists_functions: bool = False  # The entry lists the functions of all its repeats.
    status: RepeatStatus = RepeatStatus.RECOMPILE
    shared: Gain = Gain()  # what `reuse` would save
    padded: Gain = Gain()  # what `reuse --pad` would save


class Evidence(NamedTuple):
    """One observation that supports a finding.

    Those with the same `kind` and `key` make a finding once their `weight` adds up to 1. In
    `detail`, `$count` stands for their count with its `noun`, and `$names` for their names.
    """

    kind: str
    key: Hashable
    place: Place
    seconds: float  # that the traces and compiles in question took
    detail: str
    advice: str
    at: float  # when, by the clock of `CompileCost.at`
    weight: float = 1.0
    name: str | None = None
    noun: str = "program"
    count: int = 1  # type: ignore[assignment]
    since: float = math.inf  # It counts only if the first of its key came before this.
    counts_if_dominant: bool = False  # even with too little weight, if it took most of the run


class WarmedUp(NamedTuple):
    """Marks the time at which `end_warmup` was called."""

    at: float


WatchRecord = StageTime | Repeat | Evidence | WarmedUp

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
    """The seconds of one compile, which ended `at`."""

    tracing: float
    lowering: float
    compiling: float
    at: float

    @property
    def building(self) -> float:
        """The part that `reuse` can spare."""
        return self.lowering + self.compiling

    @property
    def seconds(self) -> float:
        return self.tracing + self.building


class Gain(NamedTuple):
    """What a cure would spare."""

    seconds: float = 0.0
    compiles: int = 0

    def plus(self, other: "Gain") -> "Gain":
        return Gain(*map(operator.add, self, other))


class Spent(NamedTuple):
    """One stage, less the stages inside it. `at` is its end, by `clock`."""

    place: Place
    stage: str  # trace, lower or compile
    seconds: float
    at: float
    function: str | None = None
    is_load: bool = False  # from the disk cache
    count: int = 1  # type: ignore[assignment]
    stored: Gain = Gain()  # in a later run, by the store of `reuse`


class Standing(enum.Enum):
    RECOMPILE = "It counts, unless it lies in the warm-up."
    SET_UP = "It counts only after the end of a warm-up, when no more set-up is expected."
    RETRACTED = "It was sent as set-up, and its code has since proved to be none."


class Repeat(NamedTuple):
    """One further compile of some code. Those with one `key` make an entry."""

    key: Hashable
    entry: Recompile
    at: float
    insight: int  # The higher, the more its advice knows of what must not be frozen.
    is_one_of_many: bool = False  # The entry lists the functions of all.
    standing: Standing = Standing.RECOMPILE
    shared: Gain = Gain()  # by `reuse`
    padded: Gain = Gain()  # by `reuse --pad`


class Evidence(NamedTuple):
    """Those with one `kind` and `key` make a finding, once their `evidence` adds up to 1.

    In `detail`, `$count` stands for their count with its `noun`, and `$names` for their names.
    """

    kind: str
    key: Hashable
    place: Place
    seconds: float
    detail: str
    advice: str
    at: float
    evidence: float = 1.0
    name: str | None = None
    noun: str = "program"
    count: int = 1  # type: ignore[assignment]
    since: float = math.inf  # It counts only if the first of its key came before this.
    is_if_dominant: bool = False  # With too little evidence, it still counts if it took most time.


class WarmedUp(NamedTuple):
    at: float


Record = Spent | Repeat | Evidence | WarmedUp

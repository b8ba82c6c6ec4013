"""What watching yields, as plain data: the user's results, and what they are added up from."""

import dataclasses
import functools
import math
import os
import time
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

# One clock for all processes, bound so that a test which freezes the time leaves it running.
clock = functools.partial(time.monotonic)


class _ByKey:
    """Can be read like its JSON."""

    def __getitem__(self, key: str) -> Any:
        return vars(self)[key]


@dataclass
class Difference(_ByKey):
    """One thing that differs from the earlier call."""

    cause: str
    path: str | None
    before: str | None
    after: str | None


@dataclass
class Recompile(_ByKey):
    """The recompiles at one line for one cause."""

    function: str
    file: str
    line: int
    cause: str
    path: str | None
    before: str | None
    after: str | None
    count: int
    seconds: float
    advice: str
    scenario: str | None
    program: str | None = None
    differences: list[Difference] = field(default_factory=list)
    earlier_file: str | None = None
    earlier_line: int | None = None

    def __str__(self) -> str:
        from jitonce.observe import text

        return text.recompile(self)


@dataclass
class Site(_ByKey):
    """What one line of yours has spent. `compiles` includes `loads` from the disk cache."""

    file: str
    line: int
    functions: list[str] = field(default_factory=list)
    traces: int = 0
    compiles: int = 0
    loads: int = 0
    trace_s: float = 0.0
    lower_s: float = 0.0
    compile_s: float = 0.0
    seconds: float = 0.0


@dataclass
class Finding(_ByKey):
    """A cost that is no recompile, or a gap in what was watched."""

    kind: str
    file: str
    line: int
    seconds: float
    detail: str
    advice: str

    def __str__(self) -> str:
        from jitonce.observe import text

        return text.finding(self)


class Place(NamedTuple):
    """A line of the user's. `key` is the same for each run of a notebook's cell."""

    file: str
    line: int
    key: Hashable

    @property
    def is_cell(self) -> bool:
        return is_cell(self.file)


NOWHERE = Place("<no line of the user's>", 0, None)
UNWATCHED = "unwatched"


def is_cell(file: str) -> bool:
    """Whether IPython or Jupyter has given this name to a cell."""
    return "ipy" in file and (
        file.startswith("<ipython-input-") or "ipykernel_" in os.path.dirname(file)
    )


class Spent(NamedTuple):
    """One stage, less the stages inside it. `at` is its end, by `clock`."""

    place: Place
    stage: str  # trace, lower or compile
    seconds: float
    at: float
    function: str | None = None
    is_load: bool = False  # from the disk cache
    count: int = 1  # type: ignore[assignment]


class Repeat(NamedTuple):
    """One recompile. Those with one `key` make an entry."""

    key: Hashable
    entry: Recompile
    at: float
    insight: int  # The higher, the more its advice knows of what must not be frozen.
    is_one_of_many: bool = False  # The entry lists the functions of all.

    def with_more(self, seconds: float, at: float) -> "Repeat":
        return self._replace(entry=dataclasses.replace(self.entry, count=0, seconds=seconds), at=at)


class Clue(NamedTuple):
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


class WarmedUp(NamedTuple):
    at: float


Record = Spent | Repeat | Clue | WarmedUp

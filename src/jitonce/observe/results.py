"""What a watch gives the user. Each has the same keys as its JSON, and prints as in the report."""

from dataclasses import dataclass, field
from typing import Any

from jitonce.observe import text

UNWATCHED = "unwatched"
PROGRAMS = {
    "same": "same: equal to the earlier one",
    "data": "data: differs in constants only",
    "other": "other: really differs",
}
_DIFFERENCES = 6  # that are shown


class _ByKey:
    """Lets the fields of a dataclass be read by key, as in its JSON."""

    def __getitem__(self, key: str) -> Any:
        return vars(self)[key]


@dataclass
class Difference(_ByKey):
    """One thing that differs from the earlier call."""

    cause: str
    path: str | None
    before: str | None
    after: str | None

    def __str__(self) -> str:
        cause = f"{self.cause}, in {self.path}" if self.path else self.cause
        return cause if self.before is None else f"{cause}: {self.before} -> {self.after}"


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
        others = list(map(str, self.differences[1:]))
        if len(others) > _DIFFERENCES:
            others[_DIFFERENCES - 1 :] = [f"at least {len(others) - _DIFFERENCES + 1} more"]
        rows = [
            ("cause", str(Difference(self.cause, self.path, None, None))),
            ("before", self.before),
            ("after", self.after),
            *(("also", other) for other in others),
            (
                "against",
                self.earlier_file and text.label(self.earlier_file, self.earlier_line or 0),
            ),
            ("program", PROGRAMS.get(self.program or "")),
            ("repair", self.advice),
            ("see", self.scenario and f"jitonce run {self.scenario}"),
        ]
        return text.block(title(self), text.code_at(self.file, self.line), rows)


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
        rows = [("found", self.detail), ("repair", self.advice)]
        return text.block(title(self), text.code_at(self.file, self.line), rows)


@dataclass
class Verdict(_ByKey):
    """The command that would save most, and the time and the compiles that it would spare a run."""

    command: str
    seconds: float
    compiles: int
    is_for_later_runs: bool = False  # The first run only fills the store.


def title(found: Recompile | Finding) -> str:
    where, lost = text.label(found.file, found.line), text.duration(found.seconds)
    if isinstance(found, Finding):
        what = f"{found.kind}, {lost}" if found.seconds else found.kind
        return UNWATCHED if found.kind == UNWATCHED else f"{where}: {what}"
    times = "once" if found.count == 1 else f"{found.count:,} times"
    return f"{where}: {found.function} recompiled {times}, {lost}"

"""Counts and times JAX's compile events."""

from collections.abc import Sequence
from dataclasses import dataclass

from jitonce._compat import events
from jitonce._compat.events import Event, Stage


@dataclass(frozen=True)
class Totals:
    """What a stretch of events adds up to. No second is counted under two stages."""

    traces: int
    compiles: int
    trace_s: float
    lower_s: float
    compile_s: float

    @property
    def seconds(self) -> float:
        return self.trace_s + self.lower_s + self.compile_s


def total(log: Sequence[Event]) -> Totals:
    seconds = dict.fromkeys(Stage, 0.0)
    outermost: list[Event] = []
    for event in log:
        seconds[event.stage] += events.without_inner(event, outermost)
    stages = [event.stage for event in log]
    return Totals(
        traces=stages.count(Stage.TRACE),
        compiles=stages.count(Stage.COMPILE),
        trace_s=seconds[Stage.TRACE],
        lower_s=seconds[Stage.LOWER],
        compile_s=seconds[Stage.COMPILE] + seconds[Stage.LOAD],
    )


class Recorder:
    """Collects events while it is entered."""

    def __init__(self) -> None:
        self.log: list[Event] = []

    def __enter__(self) -> "Recorder":
        events.listen(self._note)
        return self

    def __exit__(self, *_: object) -> None:
        events.stop_listening(self._note)

    def _note(self, event: Event) -> None:
        self.log.append(event)

    def take(self) -> Totals:
        """The totals since the last call."""
        log, self.log = self.log, []
        return total(log)

"""Chooses the one command that would save most."""

from jitonce.observe.aggregator import Losses
from jitonce.observe.records import Gain
from jitonce.observe.results import Verdict

# Every program compiles once, so the store is named only for a second and a tenth of the run.
_LEAST_S, _LEAST_SHARE = 1.0, 0.1
# A gain in this very run is certain, and is preferred unless another is this many times as large.
_CERTAINTY = 4
_LEAST_SAVED = 0.25  # of the time lost to recompiles. Below that, an edit does far more.


def verdict_of(losses: Losses, stored: Gain, run_seconds: float, script: str) -> Verdict | None:
    """Chooses between `reuse` for this run, its store for later runs, and no command.

    `stored` is what the store would save a later run of its first compiles.
    """
    lost, shared, padded = losses
    pads = padded.compiles > shared.compiles and padded.seconds > shared.seconds
    now, later = padded if pads else shared, stored.plus(shared)
    is_worth_storing = stored.seconds >= max(_LEAST_S, _LEAST_SHARE * run_seconds)
    if is_worth_storing and later.seconds > max(_CERTAINTY * now.seconds, lost.seconds):
        return Verdict(f"jitonce reuse {script}".strip(), *later, is_for_later_runs=True)
    if now.compiles and now.seconds >= _LEAST_SAVED * lost.seconds:
        return Verdict(f"jitonce reuse {'--pad ' if pads else ''}{script}".strip(), *now)
    return None

"""From a compile to the recompiles that it shows, as records."""

import dataclasses
from typing import Any

from jitonce._programs.digest import Similarity
from jitonce._programs.prediction import ReuseOutcome
from jitonce.observe.advice import advise
from jitonce.observe.diagnosis import pairs
from jitonce.observe.diagnosis.blame import Diagnosis, diagnose
from jitonce.observe.diagnosis.changes import Cause, Change, Detail
from jitonce.observe.diagnosis.history import CompileHistory
from jitonce.observe.diagnosis.scope import FrameVariables
from jitonce.observe.diagnosis.set_up import SetUp
from jitonce.observe.diagnosis.varying import Variations
from jitonce.observe.places import Place
from jitonce.observe.reading.compiled import CompileKind, ObservedCompile
from jitonce.observe.reading.source import first_mention, running_loops
from jitonce.observe.reading.stack import Stack, Via
from jitonce.observe.records import CompileCost, Gain, Repeat, Standing
from jitonce.observe.results import Difference, Recompile


class Engine:
    """`warm` holds the functions that had compiled before it began."""

    def __init__(self, warm: dict[int, Any]) -> None:
        self._history, self._set_up, self._varying = CompileHistory(warm), SetUp(), Variations()
        self._last: tuple[ObservedCompile, Repeat] | None = None  # recompile
        self._forward: object = None  # the call into JAX that has last compiled a forward program

    def judge(self, now: ObservedCompile, stack: Stack, cost: CompileCost) -> list[Repeat]:
        """If it repeats a compile, its own record comes last."""
        match = self._history.add(now)
        if now.kind is CompileKind.BACKWARD and self._last is not None:
            forward, repeat = self._last
            if forward.execution is now.execution or (match and forward.place == now.place):
                return [_costing(repeat, now, cost, count=0)]  # the other half of one recompile
        if now.kind is not CompileKind.BACKWARD:
            self._forward = now.execution
        # The gradient of what has just compiled for the first time is no repeat either.
        if match is None or (now.kind is CompileKind.BACKWARD and now.execution is self._forward):
            return []
        own_clearing = None if match.changes else _own_clearing(now, match.earlier, stack)
        changes = [Change(Cause.CACHES_CLEARED)] if own_clearing else match.changes
        found = self._varying.with_earlier(
            diagnose(now, match.earlier, changes, FrameVariables(stack.user))
        )
        repeat = _costing(_repeat(found, own_clearing or now.clearing), now, cost, count=1)
        loops = [] if now.kind is CompileKind.FUNCTION else running_loops(stack)
        repeats = self._set_up.classify(now, match, repeat, loops)
        if now.kind is not CompileKind.BACKWARD and repeats[-1].standing is Standing.RECOMPILE:
            self._last = now, repeat
        return repeats


def _own_clearing(
    now: ObservedCompile, earlier: ObservedCompile | None, stack: Stack
) -> Place | None:
    """JAX tells nobody of one function's `clear_cache`, so that is looked for in the source."""
    is_lost = earlier and now.signature and pairs.could_have_served(earlier, now)
    return first_mention(stack, "clear_cache", "_clear_cache") if is_lost else None


def _costing(repeat: Repeat, now: ObservedCompile, cost: CompileCost, count: int) -> Repeat:
    def gain(outcome: ReuseOutcome) -> Gain:
        return Gain(cost.building, 1) if outcome is ReuseOutcome.SHARES else Gain()

    plain, padded = now.prospect[:2]
    # With its masks, a padded program takes about half as long again to compile.
    is_dearer = padded is ReuseOutcome.PREPARES and plain is not ReuseOutcome.PREPARES
    return repeat._replace(
        entry=dataclasses.replace(repeat.entry, count=count, seconds=cost.seconds),
        at=cost.at,
        shared=gain(plain),
        padded=Gain(-cost.building / 2) if is_dearer else gain(padded),
    )


def _difference(change: Change) -> Difference:
    before, after = change.before, change.after
    if change.detail is Detail.HELD:  # The path is the holder's, and these are what it holds.
        before, after = f"with {before}", f"with {after}"
    return Difference(change.cause.value, change.trail.path, before, after)


def _repeat(found: Diagnosis, clearing: Place | None) -> Repeat:
    """Without its cost."""
    now, first, advice = found.now, found.changes[0], advise(found)
    is_cleared = first.cause is Cause.CACHES_CLEARED
    place = clearing if is_cleared and clearing else now.place
    against = place if found.earlier is None or is_cleared else found.earlier.place
    differences = list(map(_difference, found.changes))
    entry = Recompile(
        function=now.name,
        file=place.file,
        line=place.line,
        **vars(differences[0]),
        count=1,
        seconds=0.0,
        advice=advice.text,
        scenario=advice.scenario,
        program=None if found.program is None else found.program.value,
        differences=differences,
        earlier_file=None if against.key == place.key else against.file,
        earlier_line=None if against.key == place.key else against.line,
    )
    # One line of eager code is one entry, however many operations it takes.
    function = None if now.is_eager or is_cleared else now.name
    key = place.key, function, "rebuilt" if found.is_rebuilt else first.cause.value
    known = [*found.varying, *found.structural, *found.idle]
    weights = (1 + change.is_resized for change in found.varying)
    is_static = found.is_rebuilt or found.needs_clearing or first.cause is Cause.STATIC_VALUE
    insight = sum(weights) + len(known) + (is_static and found.program is not Similarity.SAME)
    insight += now.via is Via.CONTROL_FLOW  # which no kept object would end
    insight += first.cause is Cause.SHAPE and first.trail.path is not None
    return Repeat(key, entry, 0.0, insight, is_one_of_many=function is None)

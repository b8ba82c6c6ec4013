"""Decides whether a compile is a recompile, and turns its diagnosis into records."""

import dataclasses
from collections.abc import Mapping

from jitonce._programs.digest import Similarity
from jitonce._programs.prediction import ReuseOutcome
from jitonce.observe.advice import advise
from jitonce.observe.diagnosis import pairs
from jitonce.observe.diagnosis.blame import Diagnosis, diagnose
from jitonce.observe.diagnosis.changes import Cause, Change, ChangeDetail
from jitonce.observe.diagnosis.frame_variables import FrameVariables
from jitonce.observe.diagnosis.history import CompileHistory
from jitonce.observe.diagnosis.set_up import SetUpClassifier
from jitonce.observe.diagnosis.variations import VariationHistory
from jitonce.observe.places import Place
from jitonce.observe.reading.compiled import CompileKind, ObservedCompile, Reference
from jitonce.observe.reading.source import first_mention, running_loops
from jitonce.observe.reading.stack import CallApi, Stack
from jitonce.observe.records import CompileCost, Gain, Repeat, RepeatStatus
from jitonce.observe.results import Difference, Recompile


class RecompileDetector:
    """Compares each compile with the earlier ones of this process.

    `precompiled` holds the functions that had compiled before watching began, by their ids.
    """

    def __init__(self, precompiled: Mapping[int, Reference]) -> None:
        self._history, self._set_up, self._varying = (
            CompileHistory(precompiled),
            SetUpClassifier(),
            VariationHistory(),
        )
        self._last: tuple[ObservedCompile, Repeat] | None = None  # the last recompile
        self._forward: object = None  # the call into JAX that has last compiled a forward program

    def repeats_of(self, now: ObservedCompile, stack: Stack, cost: CompileCost) -> list[Repeat]:
        """Returns a record for each repeated compile that this one reveals, its own last."""
        match = self._history.add(now)
        if now.kind is CompileKind.BACKWARD and self._last is not None:
            forward, repeat = self._last
            if forward.outer_jax_call is now.outer_jax_call or (
                match and forward.place == now.place
            ):
                return [_with_cost(repeat, now, cost, count=0)]  # the other half of one recompile
        if now.kind is not CompileKind.BACKWARD:
            self._forward = now.outer_jax_call
        # The gradient of what has just compiled for the first time is no repeat either.
        if match is None or (
            now.kind is CompileKind.BACKWARD and now.outer_jax_call is self._forward
        ):
            return []
        own_clearing = None if match.changes else _own_clearing(now, match.earlier, stack)
        changes = [Change(Cause.CACHES_CLEARED)] if own_clearing else match.changes
        found = self._varying.with_earlier(
            diagnose(now, match.earlier, changes, FrameVariables(stack.user))
        )
        repeat = _with_cost(_repeat(found, own_clearing or now.clearing), now, cost, count=1)
        loops = [] if now.kind is CompileKind.FUNCTION else running_loops(stack)
        repeats = self._set_up.classify(now, match, repeat, loops)
        if now.kind is not CompileKind.BACKWARD and repeats[-1].status is RepeatStatus.RECOMPILE:
            self._last = now, repeat
        return repeats


def _own_clearing(
    now: ObservedCompile, earlier: ObservedCompile | None, stack: Stack
) -> Place | None:
    """Finds the line that clears one function's cache, if that would explain this compile.

    JAX has no event for a function's `clear_cache`, so it is looked for in the source.
    """
    is_lost = earlier and now.signature and pairs.could_have_served(earlier, now)
    return first_mention(stack, "clear_cache", "_clear_cache") if is_lost else None


def _with_cost(repeat: Repeat, now: ObservedCompile, cost: CompileCost, count: int) -> Repeat:
    """Fills in the time that a repeat took, and what `reuse` would have saved of it."""

    def gain(outcome: ReuseOutcome) -> Gain:
        return Gain(cost.building, 1) if outcome is ReuseOutcome.SHARES else Gain()

    plain, padded = now.prediction[:2]
    # With its masks, a padded program takes about half as long again to compile.
    is_slower = padded is ReuseOutcome.PREPARES and plain is not ReuseOutcome.PREPARES
    return repeat._replace(
        entry=dataclasses.replace(repeat.entry, count=count, seconds=cost.seconds),
        at=cost.at,
        shared=gain(plain),
        padded=Gain(-cost.building / 2) if is_slower else gain(padded),
    )


def _difference(change: Change) -> Difference:
    before, after = change.before, change.after
    if change.detail is ChangeDetail.HELD:  # The path is the holder's, and these are what it holds.
        before, after = f"with {before}", f"with {after}"
    return Difference(change.cause.value, change.location.path, before, after)


def _repeat(found: Diagnosis, clearing: Place | None) -> Repeat:
    """Builds the record for a diagnosis, without its cost."""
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
    known = [*found.varying, *found.structural, *found.unused]
    weights = (1 + change.is_resized for change in found.varying)
    is_static = found.is_rebuilt or found.needs_clearing or first.cause is Cause.STATIC_VALUE
    priority = sum(weights) + len(known) + (is_static and found.program is not Similarity.SAME)
    priority += now.api is CallApi.CONTROL_FLOW  # which keeping an object would not repair
    priority += first.cause is Cause.SHAPE and first.location.path is not None
    return Repeat(key, entry, 0.0, priority, lists_functions=function is None)

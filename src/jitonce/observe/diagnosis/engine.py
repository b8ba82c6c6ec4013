"""From a compile to the recompiles that it shows, as records."""

from typing import Any

from jitonce._compat import frames
from jitonce._programs.digest import Likeness
from jitonce.observe.diagnosis.advice import advise
from jitonce.observe.diagnosis.changes import Cause, Change, Detail
from jitonce.observe.diagnosis.compiled import Compiled, Kind
from jitonce.observe.diagnosis.culprit import Diagnosis, diagnose
from jitonce.observe.diagnosis.history import History
from jitonce.observe.diagnosis.scope import Scope
from jitonce.observe.diagnosis.varying import Varying
from jitonce.observe.mentions import first_mention
from jitonce.observe.records import Difference, Place, Recompile, Repeat
from jitonce.observe.stack import Stack, Via


class Engine:
    """`warm` holds the functions that had compiled before it began."""

    def __init__(self, warm: dict[int, Any]) -> None:
        self._history, self._varying = History(warm), Varying()
        self._last: tuple[Compiled, Repeat] | None = None

    def judge(self, now: Compiled, stack: Stack, seconds: float, at: float) -> list[Repeat]:
        verdict = self._history.add(now)
        if now.kind is Kind.BACKWARD and self._last is not None:
            forward, repeat = self._last
            if forward.execution is now.execution or (verdict and forward.place == now.place):
                return [repeat.with_more(seconds, at)]  # the other half of one recompile
        if verdict is None:
            return []
        own_clearing = None if verdict.changes else _own_clearing(now, verdict.earlier, stack)
        changes = [Change(Cause.CACHES_CLEARED)] if own_clearing else verdict.changes
        found = diagnose(now, verdict.earlier, changes, Scope(stack.user))
        found = self._varying.with_earlier(found)
        may_reuse = not stack.has(frames.is_reuse_hook)
        repeat = _repeat(found, seconds, at, own_clearing or now.clearing, may_reuse)
        repeats = self._history.accuse(now, repeat, verdict.patience)
        if repeats and now.kind is not Kind.BACKWARD:
            self._last = now, repeat
        return repeats


def _own_clearing(now: Compiled, earlier: Compiled | None, stack: Stack) -> Place | None:
    """JAX tells nobody of one function's `clear_cache`, so that is looked for in the source."""
    is_lost = earlier and now.signature and now.could_have_used(earlier)
    return first_mention(stack, "clear_cache", "_clear_cache") if is_lost else None


def _difference(change: Change) -> Difference:
    before, after = change.before, change.after
    if change.detail is Detail.HELD:  # The path is the holder's, and these are what it holds.
        before, after = f"with {before}", f"with {after}"
    return Difference(change.cause.value, change.trail.path, before, after)


def _repeat(
    found: Diagnosis, seconds: float, at: float, clearing: Place | None, may_reuse: bool
) -> Repeat:
    now, first, advice = found.now, found.changes[0], advise(found, may_reuse)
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
        seconds=seconds,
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
    insight = sum(weights) + len(known) + (is_static and found.program is not Likeness.SAME)
    insight += now.via is Via.CONTROL_FLOW  # which no kept object would end
    return Repeat(key, entry, at, insight, is_one_of_many=function is None)

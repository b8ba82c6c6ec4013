"""The one exception to what a recompile is: code that runs once and compiles several programs.

A hand-written loop over a model's layers is such code, and one over ragged data is not. Only what
they work on tells them apart. So a loop counts as set-up for as long as that explains each of its
compiles, and at the first that it does not, all of them count.
"""

import math
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

import jax

from jitonce._programs.digest import Likeness
from jitonce.observe.diagnosis import pairs
from jitonce.observe.diagnosis.changes import Cause
from jitonce.observe.diagnosis.history import MAX_FAMILIES, Match
from jitonce.observe.reading.compiled import Compiled, Kind
from jitonce.observe.reading.source import Loop
from jitonce.observe.reading.stack import Via
from jitonce.observe.records import Repeat, Standing

Shape = tuple[int, ...]


@dataclass
class _Course:
    """What one loop has compiled again so far."""

    excused: list[Repeat] = field(default_factory=list)
    is_refuted: bool = False
    makes: tuple[object, Hashable] = (None, None)  # the call that last made an array, and its line
    # The families that have compiled since the weights of a further layer were last met.
    in_this_layer: set[Hashable] | None = None


class SetUp:
    def __init__(self) -> None:
        self._loops: OrderedDict[Hashable, _Course] = OrderedDict()

    def sorted(
        self, now: Compiled, match: Match, repeat: Repeat, loops: list[Loop]
    ) -> list[Repeat]:
        """`repeat` with its standing, after any earlier ones that it shows to be recompiles."""
        as_set_up = repeat._replace(standing=Standing.SET_UP)
        if now.kind is Kind.FUNCTION:
            return [as_set_up if _is_another_model(now, match) else repeat]
        if any(
            change.cause in (Cause.CACHES_CLEARED, Cause.NEW_FUNCTION) for change in match.changes
        ):
            return [repeat]
        if [loop.is_over_leaves for loop in loops] == [True]:  # as `tree_map` would, and only once
            return [as_set_up]
        key = loops[-1].place.key if loops else now.site
        state = self._loops[key] = self._loops.pop(key, _Course())
        if len(self._loops) > MAX_FAMILIES:
            self._loops.popitem(last=False)
        is_explained = not state.is_refuted and _explains(state, now, match.family)
        if is_explained or (_runs_first(now, match.family) and not state.is_refuted):
            state.excused = [*state.excused[-MAX_FAMILIES:], repeat]
            return [as_set_up]
        excused, state.excused, state.is_refuted = state.excused, [], True
        return [*(r._replace(standing=Standing.RETRACTED) for r in excused), repeat]


def _runs_first(now: Compiled, earlier: Sequence[Compiled]) -> bool:
    """Whether the user's code has come this way for the first time, as with a helper's next use."""
    return all(other.site != now.site or other.outer_call is now.outer_call for other in earlier)


def _is_another_model(now: Compiled, match: Match) -> bool:
    """Such as an evaluation step from the factory of the training step, or an actor's critic."""
    earlier = match.family
    if not earlier or any(now.likeness(other) is not Likeness.OTHER for other in earlier):
        return False
    if any(pairs.is_same_function(other, now) for other in earlier) and not now.is_a_librarys:
        return False
    is_module = now.via is Via.FILTER_JIT and not now.functions
    return is_module or all(other.site != now.site for other in earlier)


def _explains(loop: _Course, now: Compiled, earlier: Sequence[Compiled]) -> bool:
    """Whether an operation makes a model's parameters, or goes through its layers."""
    if any(_is_next_layer(new, old) for new, *old in zip(*map(_shapes, (now, *earlier)))):
        loop.in_this_layer = set()
    is_in_layer = loop.in_this_layer is not None and now.family not in loop.in_this_layer
    if loop.in_this_layer is not None:
        loop.in_this_layer.add(now.family)
    if loop.makes[0] is now.execution:
        return True
    if now.is_creation or now.is_sampling:
        is_kept = _are_kept([other for other in earlier if other.execution is not now.execution])
        loop.makes = (now.execution, now.is_sampling and now.place.key) if is_kept else (None, None)
        return is_kept or is_in_layer
    is_scaling = loop.makes[1] == now.place.key  # of what this line has drawn
    return is_in_layer or is_scaling or all(_is_other_layer(now, other) for other in earlier)


def _shapes(compiled: Compiled) -> list[Shape]:
    results = [max(compiled.digest.results, default=())] if compiled.digest else [()]
    traced = compiled.signature.traced() if compiled.signature else ()
    return [*results, *(operand.shape for _, operand in traced)]


def _is_next_layer(shape: Shape, earlier: Sequence[Shape]) -> bool:
    """Ragged data keep their axes. Weights alternate with biases, or pass a size on."""
    peers = [other for other in earlier if len(other) == len(shape)]
    if shape in peers:
        return False
    if not peers or len(shape) < 2:
        return {min(len(shape), 2), min(len(earlier[0]), 2)} == {1, 2}
    varying = {axis for peer in peers for axis, size in enumerate(shape) if peer[axis] != size}
    return any(
        shape[axis] in (*peer[:axis], *peer[axis + 1 :]) for axis in varying for peer in peers
    )


def _are_kept(makers: Sequence[Compiled]) -> bool:
    """Whether there are still arrays as large as those that they have made."""
    sizes = set(map(math.prod, {array.shape for array in jax.live_arrays()}))
    return all(math.prod(_shapes(maker)[0]) in sizes for maker in makers)


def _is_other_layer(now: Compiled, other: Compiled) -> bool:
    mine, theirs = (compiled.layer and compiled.layer() for compiled in (now, other))
    return mine is not None and theirs is not None and mine is not theirs

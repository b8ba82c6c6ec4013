"""The one exception to what a recompile is: code that runs once and compiles several programs.

A hand-written loop over a model's layers is such code, and one over ragged data is not. Only what
they work on tells them apart. So a loop counts as set-up for as long as that explains each of its
compiles, and at the first that it does not, all of them count. So do they once one operation has
compiled as often as is remembered, since few models have that many shapes.
"""

import math
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

import jax

from jitonce._programs.digest import Similarity
from jitonce.observe.diagnosis import pairs
from jitonce.observe.diagnosis.changes import Cause
from jitonce.observe.diagnosis.history import MAX_FAMILIES, REMEMBERED, EarlierCompile
from jitonce.observe.reading.compiled import CompileKind, ObservedCompile
from jitonce.observe.reading.source import Loop
from jitonce.observe.reading.stack import Via
from jitonce.observe.records import Repeat, Standing

Shape = tuple[int, ...]


@dataclass
class _Course:
    """What one loop, or one function's code, has compiled again so far."""

    excused: list[Repeat] = field(default_factory=list)
    is_refuted: bool = False
    maker: object = None  # the call that has last made an array to keep
    drawn: Shape | None = None  # its shape, if it is random
    # The families that have compiled since the weights of a further layer were last met.
    in_this_layer: set[Hashable] | None = None


class SetUp:
    def __init__(self) -> None:
        self._courses: OrderedDict[Hashable, _Course] = OrderedDict()

    def classify(
        self, now: ObservedCompile, match: EarlierCompile, repeat: Repeat, loops: list[Loop]
    ) -> list[Repeat]:
        """`repeat` with its standing, after any earlier ones that it shows to be recompiles."""
        as_set_up, earlier = repeat._replace(standing=Standing.SET_UP), match.family
        if any(change.cause is Cause.CACHES_CLEARED for change in match.changes):
            return [repeat]
        is_function = now.kind is CompileKind.FUNCTION
        if match.is_in_first_call and (not is_function or _is_mapped(now, earlier)):
            return [as_set_up]
        key = now.family if is_function else loops[-1].place.key if loops else now.site
        course = self._courses[key] = self._courses.pop(key, _Course())
        if len(self._courses) > MAX_FAMILIES:
            self._courses.popitem(last=False)
        if not course.is_refuted and _is_set_up(course, now, match, loops):
            course.excused = [*course.excused[-MAX_FAMILIES:], repeat]
            return [as_set_up]
        excused, course.excused, course.is_refuted = course.excused, [], True
        return [*(r._replace(standing=Standing.RETRACTED) for r in excused), repeat]


def _is_mapped(now: ObservedCompile, earlier: Sequence[ObservedCompile]) -> bool:
    """Whether JAX is taking a jitted function through a pytree, with no loop of the user's."""
    return now.execution is earlier[0].execution and not now.is_transformed


def _is_set_up(
    course: _Course, now: ObservedCompile, match: EarlierCompile, loops: list[Loop]
) -> bool:
    earlier = match.family
    if not 0 < len(earlier) < REMEMBERED:
        return False
    if now.kind is CompileKind.FUNCTION:
        return _is_another_model(now, earlier)
    if any(change.cause is Cause.NEW_FUNCTION for change in match.changes):
        return False
    # The user's code has come this way for the first time, as with a helper's next use.
    runs_first = all(o.site != now.site or o.outer_call is now.outer_call for o in earlier)
    is_like_tree_map = [loop.is_over_leaves for loop in loops] == [True]
    return is_like_tree_map or _works_on_a_model(course, now, earlier) or runs_first


def _is_another_model(now: ObservedCompile, earlier: Sequence[ObservedCompile]) -> bool:
    """An actor's critic, another use of a library, or the evaluation step of a step's factory."""
    if any(now.likeness(other) is not Similarity.OTHER for other in earlier):
        return False
    is_elsewhere = all(other.site != now.site for other in earlier)
    if now.is_a_librarys or any(pairs.is_same_function(other, now) for other in earlier):
        return now.is_a_librarys and is_elsewhere
    return (now.via is Via.FILTER_JIT and not now.functions) or (is_elsewhere and len(earlier) == 1)


def _works_on_a_model(
    course: _Course, now: ObservedCompile, earlier: Sequence[ObservedCompile]
) -> bool:
    """Whether an operation makes a model's parameters, or goes through its layers."""
    shapes = _shapes(now)
    if any(_is_next_layer(new, old) for new, *old in zip(shapes, *map(_shapes, earlier))):
        course.in_this_layer = set()
    is_in_layer = course.in_this_layer is not None and now.family not in course.in_this_layer
    if course.in_this_layer is not None:
        course.in_this_layer.add(now.family)
    if course.maker is now.execution:
        return True
    if now.is_creation or now.is_sampling:
        is_kept = _are_kept([other for other in earlier if other.execution is not now.execution])
        course.maker = now.execution if is_kept else None
        course.drawn = shapes[0] if is_kept and now.is_sampling else None
        return is_kept or is_in_layer
    is_scaling = shapes[0] == course.drawn
    return is_in_layer or is_scaling or all(_is_other_layer(now, other) for other in earlier)


def _shapes(compiled: ObservedCompile) -> list[Shape]:
    traced = compiled.signature.traced() if compiled.signature else ()
    return [compiled.result_shape, *(operand.shape for _, operand in traced)]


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


def _are_kept(makers: Sequence[ObservedCompile]) -> bool:
    """Whether there are still arrays as large as those that they have made."""
    sizes = set(map(math.prod, {array.shape for array in jax.live_arrays()}))
    return all(math.prod(maker.result_shape) in sizes for maker in makers)


def _is_other_layer(now: ObservedCompile, other: ObservedCompile) -> bool:
    mine, theirs = (compiled.layer and compiled.layer() for compiled in (now, other))
    return mine is not None and theirs is not None and mine is not theirs

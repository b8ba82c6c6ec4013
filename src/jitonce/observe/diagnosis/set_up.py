"""The one exception to what a recompile is: code that runs once and compiles several programs.

A hand-written loop over a model's layers is such code, and one over ragged data is not. Only what
they work on tells them apart. So a loop counts as set-up for as long as that explains each of its
compiles. At the first that it does not explain, all of them count as recompiles. They also do once
one operation has compiled `REMEMBERED` times, since few models have that many shapes.
"""

import math
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

import jax

from jitonce._programs.digest import Similarity
from jitonce.observe.diagnosis import lru, pairs
from jitonce.observe.diagnosis.changes import Cause
from jitonce.observe.diagnosis.history import MAX_GROUPS, REMEMBERED, EarlierCompile
from jitonce.observe.reading.compiled import CompileKind, ObservedCompile
from jitonce.observe.reading.source import Loop
from jitonce.observe.reading.stack import CallApi
from jitonce.observe.records import Repeat, RepeatStatus

Shape = tuple[int, ...]


@dataclass
class _SetUpState:
    """The repeats of one loop, or of one function's code, and whether they look like set-up."""

    excused: list[Repeat] = field(default_factory=list)
    is_refuted: bool = False
    creator: object = None  # the call that has last made an array to keep
    random_shape: Shape | None = None  # its shape, if it is random
    # The groups that have compiled since the weights of a further layer were last met.
    in_this_layer: set[Hashable] | None = None


class SetUpClassifier:
    """Decides whether a repeated compile is set-up or a recompile."""

    def __init__(self) -> None:
        self._states: OrderedDict[Hashable, _SetUpState] = OrderedDict()

    def classify(
        self, now: ObservedCompile, match: EarlierCompile, repeat: Repeat, loops: list[Loop]
    ) -> list[Repeat]:
        """Returns `repeat` with its status, after earlier ones that it shows to be recompiles."""
        as_set_up, earlier = repeat._replace(status=RepeatStatus.SET_UP), match.group
        if any(change.cause is Cause.CACHES_CLEARED for change in match.changes):
            return [repeat]
        is_function = now.kind is CompileKind.FUNCTION
        if match.is_in_first_call and (not is_function or _is_mapped(now, earlier)):
            return [as_set_up]
        key = now.group_key if is_function else loops[-1].place.key if loops else now.user_path
        state = lru.get_or_add(self._states, key, _SetUpState(), MAX_GROUPS)
        if not state.is_refuted and _is_set_up(state, now, match, loops):
            state.excused = [*state.excused[-MAX_GROUPS:], repeat]
            return [as_set_up]
        excused, state.excused, state.is_refuted = state.excused, [], True
        return [*(r._replace(status=RepeatStatus.RETRACTED) for r in excused), repeat]


def _is_mapped(now: ObservedCompile, earlier: Sequence[ObservedCompile]) -> bool:
    """Whether JAX is taking a jitted function through a pytree, with no loop of the user's."""
    return now.outer_jax_call is earlier[0].outer_jax_call and not now.is_transformed


def _is_set_up(
    state: _SetUpState, now: ObservedCompile, match: EarlierCompile, loops: list[Loop]
) -> bool:
    earlier = match.group
    if not 0 < len(earlier) < REMEMBERED:
        return False
    if now.kind is CompileKind.FUNCTION:
        return _is_another_model(now, earlier)
    if any(change.cause is Cause.NEW_FUNCTION for change in match.changes):
        return False
    # The user's code has taken this path for the first time, as with a helper's next use.
    runs_first = all(
        o.user_path != now.user_path or o.outer_call is now.outer_call for o in earlier
    )
    is_like_tree_map = [loop.is_over_leaves for loop in loops] == [True]
    return is_like_tree_map or _works_on_a_model(state, now, earlier) or runs_first


def _is_another_model(now: ObservedCompile, earlier: Sequence[ObservedCompile]) -> bool:
    """Whether the same code is being compiled for a different purpose.

    Examples are an actor's critic, another use of a library, and the evaluation step from a factory
    of steps.
    """
    if any(now.similarity(other) is not Similarity.OTHER for other in earlier):
        return False
    is_elsewhere = all(other.user_path != now.user_path for other in earlier)
    if now.is_library_internal or any(pairs.is_same_function(other, now) for other in earlier):
        return now.is_library_internal and is_elsewhere
    return (now.api is CallApi.FILTER_JIT and not now.functions) or (
        is_elsewhere and len(earlier) == 1
    )


def _works_on_a_model(
    state: _SetUpState, now: ObservedCompile, earlier: Sequence[ObservedCompile]
) -> bool:
    """Whether an operation makes a model's parameters, or goes through its layers."""
    shapes = _shapes(now)
    if any(_is_next_layer(new, old) for new, *old in zip(shapes, *map(_shapes, earlier))):
        state.in_this_layer = set()
    is_in_layer = state.in_this_layer is not None and now.group_key not in state.in_this_layer
    if state.in_this_layer is not None:
        state.in_this_layer.add(now.group_key)
    if state.creator is now.outer_jax_call:
        return True
    if now.is_creation or now.is_sampling:
        is_kept = _are_kept(
            [other for other in earlier if other.outer_jax_call is not now.outer_jax_call]
        )
        state.creator = now.outer_jax_call if is_kept else None
        state.random_shape = shapes[0] if is_kept and now.is_sampling else None
        return is_kept or is_in_layer
    is_scaling = shapes[0] == state.random_shape
    return is_in_layer or is_scaling or all(_is_other_layer(now, other) for other in earlier)


def _shapes(compiled: ObservedCompile) -> list[Shape]:
    traced = compiled.signature.traced() if compiled.signature else ()
    return [compiled.result_shape, *(operand.shape for _, operand in traced)]


def _is_next_layer(shape: Shape, earlier: Sequence[Shape]) -> bool:
    """Whether a shape looks like that of a further layer's parameters.

    Ragged data keep their axes. Weights alternate with biases, or pass a size on to another axis.
    """
    peers = [other for other in earlier if len(other) == len(shape)]
    if shape in peers:
        return False
    if not peers or len(shape) < 2:
        return {min(len(shape), 2), min(len(earlier[0]), 2)} == {1, 2}
    varying = {axis for peer in peers for axis, size in enumerate(shape) if peer[axis] != size}
    return any(
        shape[axis] in (*peer[:axis], *peer[axis + 1 :]) for axis in varying for peer in peers
    )


def _are_kept(creators: Sequence[ObservedCompile]) -> bool:
    """Whether arrays are still alive that are as large as those that these operations made."""
    sizes = set(map(math.prod, {array.shape for array in jax.live_arrays()}))
    return all(math.prod(creator.result_shape) in sizes for creator in creators)


def _is_other_layer(now: ObservedCompile, other: ObservedCompile) -> bool:
    mine, theirs = (compiled.layer and compiled.layer() for compiled in (now, other))
    return mine is not None and theirs is not None and mine is not theirs

"""Makes captured arrays behave as the constants that they are under `jax.jit`.

A constant has no say in where a program runs, is sent there once, and outlives a donation.
"""

import contextlib
import enum
import functools
import weakref
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jitonce._capture.graph import Graph
from jitonce._compat import core, devices
from jitonce._errors import CaptureError

# The id of an array -> a weak reference to it, and its copies by what they are for
_copies: dict[int, tuple[weakref.ref[object], dict[Hashable, jax.Array]]] = {}
_SPARE = "in its place once it has been donated"


class PlacementRule(enum.Enum):
    """What decides where a program runs."""

    ARGUMENTS = "the arguments, or else the default device"
    ITSELF = "the arguments, or else a device or a mesh that it names"
    ALL_INPUTS = "captured arrays too, as in eager control flow, or an enclosing program"


class ConstantPlacer:
    """Moves and copies the first `count` inputs of a program, its constants, before each run."""

    def __init__(self, count: int, donated: Sequence[int], rule: PlacementRule) -> None:
        self._count, self._donated, self._rule = count, donated, rule
        self._moves = rule is not PlacementRule.ALL_INPUTS and devices.has_several()
        self.is_needed = bool(count and (donated or self._moves))

    def __call__(self, inputs: Sequence[Any]) -> Sequence[Any]:
        constants, passed = list(inputs[: self._count]), inputs[self._count :]
        if self._donated:
            donated = {id(inputs[position]) for position in self._donated}
            constants = [_spare_if_donated(c, id(c) in donated) for c in constants]
        if self._moves:
            home = devices.committed_sharding(passed)
            if home is not None or self._rule is PlacementRule.ARGUMENTS:
                constants = [c if devices.is_at(c, home) else _moved(c, home) for c in constants]
        return [*constants, *passed]


def _spare_if_donated(array: jax.Array, is_donated: bool) -> jax.Array:
    """A spare copy of a captured array that is donated now or was before, and else the array."""
    if _has_spare(array) and (is_donated or array.is_deleted()):
        return _copies_of(array)[_SPARE]
    if is_donated and core.is_array(array) and core.has_content(array):
        with jax.ensure_compile_time_eval():
            return _copies_of(array).setdefault(_SPARE, jnp.copy(array))
    return array


def _has_spare(array: object) -> bool:
    return id(array) in _copies and _SPARE in _copies_of(array)


def _moved(array: jax.Array, home: Any) -> jax.Array:
    copies, place = _copies_of(array), devices.devices_of(home)
    if place not in copies and (copy := devices.moved(array, home)) is not array:
        copies[place] = copy
    return copies.get(place, array)


def _copies_of(array: object) -> dict[Hashable, jax.Array]:
    if id(array) not in _copies:
        _copies[id(array)] = weakref.ref(array, functools.partial(_copies.pop, id(array))), {}
    return _copies[id(array)][1]


@contextlib.contextmanager
def explaining_deleted_arrays(graph: Graph) -> Iterator[None]:
    """Turns JAX's error about a deleted array into one that names the captured array."""
    try:
        yield
    except (RuntimeError, ValueError) as error:
        for index in graph.captured if core.is_use_of_deleted(error) else ():
            array = graph.originals[index]
            if core.is_deleted(array) and not _has_spare(array):
                raise CaptureError(
                    f"the captured array `{graph.path(index)}` has been deleted, or donated to "
                    "another function. Capture a copy of it, made with `jnp.copy`."
                ) from None
        raise

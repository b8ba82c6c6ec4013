"""Makes captured arrays behave as the constants that they are under `jax.jit`.

A constant has no say in where a program runs, is sent there once, and outlives a donation.
"""

import contextlib
import functools
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jitonce._capture.graph import Graph
from jitonce._compat import core, devices
from jitonce._errors import CaptureError

# The id of an array -> a weak reference to it, where its copy is meant for, and that copy
_copies: dict[int, tuple[Any, Any, Any]] = {}


class Placer:
    """Prepares the inputs of a program, of which the first `count` are constants."""

    def __init__(self, count: int, donated: Sequence[int], places_itself: bool) -> None:
        """A program that `places_itself` names a device or a mesh."""
        self._count, self._donated, self._places_itself = count, donated, places_itself
        self._has_choice = devices.has_several()
        self.is_needed = bool(count and (donated or self._has_choice))

    def __call__(self, inputs: Sequence[Any]) -> Sequence[Any]:
        constants, passed = list(inputs[: self._count]), inputs[self._count :]
        if self._donated:
            given = {id(inputs[position]) for position in self._donated}
            constants = [_spared(c, id(c) in given) for c in constants]
        if self._has_choice:
            home = devices.home_of(passed)
            if home is not None or not self._places_itself:
                constants = [c if devices.is_at(c, home) else _moved(c, home) for c in constants]
        return [*constants, *passed]


def _spared(array: Any, is_given: bool) -> Any:
    """The copy that stands for an array which is donated now, or was before."""
    _, purpose, copy = _copies.get(id(array), (None, None, None))
    if purpose is _spared and (is_given or array.is_deleted()):
        return copy
    if is_given and core.is_array(array) and core.has_content(array):
        with jax.ensure_compile_time_eval():
            return _remembered(array, _spared, jnp.copy(array))
    return array


def _moved(array: Any, home: Any) -> Any:
    found = _copies.get(id(array))
    if found is not None and found[1] == home:
        return found[2]
    return _remembered(array, home, devices.moved(array, home))


def _remembered(array: Any, purpose: Any, copy: Any) -> Any:
    reference = weakref.ref(array, functools.partial(_copies.pop, id(array)))
    _copies[id(array)] = reference, purpose, copy
    return copy


@contextlib.contextmanager
def naming_deleted(graph: Graph) -> Iterator[None]:
    """Says which captured array another function has taken away."""
    try:
        yield
    except (RuntimeError, ValueError) as error:
        for index in graph.captured if core.is_use_of_deleted(error) else ():
            array = graph.originals[index]
            if core.has_content(array) and array.is_deleted() and id(array) not in _copies:
                raise CaptureError(
                    f"the captured array `{graph.path(index)}` has been deleted, or donated to "
                    "another function. Capture a copy of it, made with `jnp.copy`."
                ) from None
        raise

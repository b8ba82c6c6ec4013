"""What has been said of a graph's classes from outside: by `register_pytree_node` or to an ABC."""

import abc
import functools
import numbers
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from jitonce._capture.codegen import FunctionWriter
from jitonce._compat import core

# What frameworks ask about, and what code holds without naming its class.
_USUAL = (
    *(Mapping, Sequence, numbers.Number),
    *(type(None), bool, int, float, complex, str, bytes, tuple, list, dict),
    *(np.ndarray, core.ArrayImpl, core.Tracer),
)


class Registrations:
    """Says which of some classes are pytrees, and which belong to the ABCs among them."""

    def __init__(self, classes: Iterable[type]) -> None:
        own = tuple(classes)
        self._abc_token = abc.get_cache_token() if own else None
        are_leaves = tuple([core.pytree_rule(cls) is None for cls in own])
        self._leaves = [cls for cls, is_leaf in zip(own, are_leaves) if is_leaf]
        self.token = (are_leaves, _memberships(own, self._abc_token)) if own else ()

    def guard(self, writer: FunctionWriter) -> None:
        if self._abc_token is not None:  # It changes with every registration, of any class.
            token = writer.constant(self._abc_token)
            writer.require(f"{writer.call(abc.get_cache_token)} == {token}")
        for cls in self._leaves:
            writer.require(f"{writer.call(core.pytree_rule, writer.constant(cls))} is None")


@functools.lru_cache(maxsize=256)
def _memberships(own: tuple[type, ...], abc_token: object) -> tuple[bool, ...]:
    classes = (*own, *_USUAL)
    bases = [cls for cls in classes if isinstance(cls, abc.ABCMeta)]
    return tuple([_is_subclass(cls, base) for base in bases for cls in classes])


def _is_subclass(cls: type, base: type) -> bool:
    try:
        return issubclass(cls, base)
    except TypeError:  # A protocol may refuse the question.
        return False

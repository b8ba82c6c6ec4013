"""Warns once about a function that keeps recompiling, and says what changes."""

import collections
import sys
import warnings
from typing import Any

from jitonce._compat import core
from jitonce._errors import RecompileWarning
from jitonce._origin import is_installed
from jitonce._value.data import Constant, HostArray
from jitonce._value.value import Value

PATIENCE = 8  # recompiles for one cause


class History:
    """The last trace of one function, and what was to blame for each before it."""

    def __init__(self) -> None:
        self.last: tuple[list[Any], dict[int, str]] | None = None
        self.blamed: collections.Counter[str] = collections.Counter()
        self.has_warned = False

    def record(self, name: str, value: Value, mostly_misses: bool) -> None:
        """Notes a trace. A few shapes among many calls are buckets, and not worth a warning."""
        if self.has_warned:
            return
        types = {i: _type_of(value.originals[i]) for i in value.leaves}
        last, self.last = self.last, (value.nodes, types)
        change = last and _first_change(*last, value, types)
        if not change:
            return
        index, before, after = change
        path = value.path(index) or "the call"
        self.blamed[path] += 1
        is_shape = last is not None and index in types and index in last[1]
        if self.blamed[path] >= PATIENCE and (mostly_misses or not is_shape):
            self.has_warned, self.last = True, None
            seen = "" if before == after else f" (last from {before} to {after})"
            warnings.warn(
                f"{name} keeps recompiling because `{path}` changes{seen}. "
                + (_PAD if is_shape else _remedy(value, index)),
                RecompileWarning,
                stacklevel=_distance_to_user(),
            )


_PAD = "Pad it to a few sizes: `jitonce.pad(x, jitonce.bucket(len(x)))`."


def _type_of(leaf: Any) -> str:
    shape = getattr(leaf, "shape", None)
    return type(leaf).__name__ if shape is None else f"{leaf.dtype}{list(shape)}"


def _first_change(
    nodes: list[Any], types: dict[int, str], value: Value, new_types: dict[int, str]
) -> tuple[int, str, str] | None:
    for index, (old, new) in enumerate(zip(nodes, value.nodes)):
        if type(old) is not type(new) or old.token != new.token:
            return index, old.describe(), new.describe()
    for index, new_type in new_types.items():
        if types.get(index, new_type) != new_type:
            return index, types[index], new_type
    return next(((index, "", "") for index in value.identical), None)


def _remedy(value: Value, index: int) -> str:
    node = value.nodes[index]
    if index in value.identical:
        return (
            "A host callback reaches it, so each one needs its own program: keep one and reuse it."
        )
    if isinstance(node, Constant) and core.is_array(node.value):
        return (
            "It is needed concretely, or lies where no tracer can be put: pass it as an argument."
        )
    if isinstance(node, HostArray) or (isinstance(node, Constant) and _is_number(node.value)):
        return (
            "It is static. Pass it as a plain argument, or make it a JAX array with "
            "`jnp.asarray` or `jitonce.dynamic`, so that it is traced."
        )
    return "It is static. Keep it the same, or pass the part that varies as an array argument."


def _is_number(value: Any) -> bool:
    return hasattr(value, "__float__")


def _distance_to_user() -> int:
    frame, distance = sys._getframe(1), 1
    while frame.f_back and is_installed(frame.f_globals):
        frame, distance = frame.f_back, distance + 1
    return distance

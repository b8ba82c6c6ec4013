"""Nodes for arrays and plain values."""

import collections
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jitonce._capture.codegen import FunctionWriter
from jitonce._capture.frameworks import is_read_class
from jitonce._capture.node import CopyContext, Edge, Impurity, ImpurityKind, InputRole, Node
from jitonce._compat import core
from jitonce._compat.types import PyTree
from jitonce._programs.key import constant_token
from jitonce._programs.tokens import ATOMS, Equal, Same, Token, array_token, atom_token

COUNTERS = frozenset({int, float})
LOGS = frozenset({list, set, dict, collections.deque, collections.Counter, collections.defaultdict})
CONTAINERS = LOGS | {tuple, frozenset, collections.OrderedDict}


def class_edges(cls: type) -> list[Edge]:
    """The edge from an instance to its class, or none if the code of that class is not read."""
    return [Edge(cls, cls.__name__, escapes=False)] if is_read_class(cls) else []


# The types of the leaves met so far: a set look-up is several times faster than `isinstance`.
_leaf_types: dict[InputRole | type, set[type]] = collections.defaultdict(set)


class Leaf(Node):
    """An array or number that can be passed to the compiled program on every call.

    The function sees a captured leaf itself and not a new tracer, so it can tell a tracer from an
    array. That is why the leaf's type is part of the token, unless `is_any_type` is true.
    """

    def __init__(self, value: object, role: InputRole, is_any_type: bool = True) -> None:
        self.is_captured, self.is_bound = role is InputRole.CAPTURED, role is InputRole.BOUND
        self.cls = None if is_any_type else type(value)
        self.token = "leaf", self.is_captured, self.cls
        self.types = _leaf_types[role]
        self.types.add(type(value))

    def guard(self, name: str, writer: FunctionWriter) -> Sequence[str]:
        if self.cls is None:
            writer.require(f"type({name}) in {writer.constant(self.types)}")
        else:
            writer.require_type(name, self.cls)
        return ()


class LeafTree(Node):
    """A passed pytree of many leaves and nothing else, which JAX flattens faster than we can."""

    def __init__(self, leaves: list[object], structure: Any, classes: Sequence[type]) -> None:
        self.structure, self.token = structure, Equal(structure)
        self.leaves = leaves  # until the graph takes them over
        _leaf_types[LeafTree].update(map(type, leaves))
        self.classes = classes
        self.edges = [edge for cls in self.classes for edge in class_edges(cls)]

    def guard(self, name: str, writer: FunctionWriter) -> Sequence[str]:
        writer.lines.append(f"{name}_leaves = {writer.call(_flattener_for(self.structure), name)}")
        types = writer.constant(_leaf_types[LeafTree])
        writer.require(f"{types}.issuperset(map(type, {name}_leaves))")
        return [writer.constant(cls) for cls in self.classes if is_read_class(cls)]


def _flattener_for(structure: Any) -> Callable[[PyTree], Sequence[object] | None]:
    """A function that gives the leaves of a tree with this structure, and None for any other."""
    length = structure.num_leaves
    empty = structure.unflatten([0] * length)
    if type(empty) in (list, tuple) and structure.num_nodes == length + 1:
        cls = type(empty)
        return lambda tree: tree if type(tree) is cls and len(tree) == length else None

    def flatten(tree: PyTree) -> list[object] | None:
        leaves, found = jax.tree_util.tree_flatten(tree)
        return leaves if found == structure else None

    return flatten


def _placed_token(value: object) -> Token:
    """The token of a constant. That of an array includes the devices that it is on."""
    token = constant_token(value)
    return (token, core.placement(value)) if core.is_array(value) else token


class Immutable(Node):
    """An immutable value, which is compiled in and serves as its own copy."""

    def __init__(self, value: object) -> None:
        self.value = value
        self.token = _placed_token(value)

    def is_deleted(self) -> bool:
        return core.is_deleted(self.value)

    def guard(self, name: str, writer: FunctionWriter) -> Sequence[str]:
        value, cls = writer.constant(self.value), type(self.value)
        if self.value is None or cls is bool:
            writer.require(f"{name} is {self.value}")
        elif cls in (int, str) or (cls is float and self.value and self.value == self.value):
            writer.require(
                f"{name} is {value} or type({name}) is {cls.__name__} and {name} == {value}"
            )
        else:
            token = writer.call(atom_token if cls in ATOMS else _placed_token, name)
            writer.require(f"{name} is {value} or {token} == {writer.constant(self.token)}")
        if core.is_array(self.value):
            writer.require(f"not {writer.call(self.is_deleted)}")
        return ()

    def make(self, ctx: CopyContext) -> object:
        return self.value


def frozen_token(value: Any, depth: int = 8) -> Token:
    """The token of a deeply immutable value, or None for anything else."""
    cls = type(value)
    if cls in ATOMS or issubclass(cls, (np.dtype, np.number)):
        return constant_token(value)
    if cls is tuple:
        parts = value
    elif cls is core.PyTreeDef and core.plain_classes(value) == []:
        parts = [tuple(keys) for keys in core.treedef_metadata(value)]
    elif (parts := core.parts_of_own_partial(value)) is None:
        return Same(value) if core.is_unravelling(value) else None
    tokens = [frozen_token(part, depth - 1) if depth else None for part in parts]
    return None if None in tokens else (value if cls is core.PyTreeDef else cls, *tokens)


class Frozen(Node):
    """A deeply immutable value, such as a tuple of shapes and dtypes, or JAX's `unravel`.

    The guard remembers the last object that has passed it, and accepts that one by identity.
    """

    def __init__(self, value: object, token: Token) -> None:
        self.value, self.token = value, token

    def guard(self, name: str, writer: FunctionWriter) -> Sequence[str]:
        last, token = [self.value], self.token

        def matches(value: object) -> bool:
            if is_equal := frozen_token(value) == token:
                last[0] = value
            return is_equal

        writer.require(f"{name} is {writer.constant(last)}[0] or {writer.call(matches, name)}")
        return ()

    def make(self, ctx: CopyContext) -> object:
        return self.value


class Skipped(Node):
    """A counter or a log that the function or one of its callbacks keeps changing.

    Only its type is compared, or every call would trace.
    """

    impurity = Impurity(ImpurityKind.EFFECT, "a counter or a log")

    def __init__(self, value: object) -> None:
        self.token, self.mutable = type(value), type(value) in LOGS

    def guard(self, name: str, writer: FunctionWriter) -> Sequence[str]:
        writer.require_type(name, self.token)
        return ()


class HostArray(Node):
    """A captured NumPy array, compared by its content and its layout."""

    shared = mutable = True

    def __init__(self, value: np.ndarray) -> None:
        self.layout, self.content = (value.dtype, value.shape, value.strides), value.tobytes()
        self.token, self.nbytes = (np.ndarray, *self.layout, self.content), value.nbytes

    def guard(self, name: str, writer: FunctionWriter) -> Sequence[str]:
        writer.require_type(name, np.ndarray)
        layout = writer.constant(self.layout)
        writer.require(f"({name}.dtype, {name}.shape, {name}.strides) == {layout}")
        writer.require(f"{name}.tobytes() == {writer.constant(self.content)}")
        return ()

    def make(self, ctx: CopyContext) -> np.ndarray:
        dtype, shape, strides = self.layout
        order = sorted(range(len(shape)), key=lambda axis: -abs(strides[axis]))
        array = np.ndarray(shape, dtype, bytearray(self.content))
        return array.transpose(order).copy().transpose(np.argsort(order))

    def describe(self) -> str:
        return f"a NumPy array of shape {self.layout[1]}"


def same_content(left: object, right: object) -> bool:
    """Whether two leaves have the same type and content."""
    if left is right:
        return True
    is_array = core.is_array(left) and core.is_array(right)
    token = array_token if is_array else constant_token
    return token(left) == token(right)

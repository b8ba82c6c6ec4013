"""The identity keys of a call: its function and static arguments, as plain `jax.jit` compares them.

If the graph of a call has an impurity, its trace is used again only if these are the same too. Then
`jax.jit` would not have traced either.
"""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from types import MethodType
from typing import Any

from jitonce._capture import classes, containers, data
from jitonce._capture.graph import Graph
from jitonce._compat import core
from jitonce._jit.call import root_of
from jitonce._programs.tokens import ATOMS, Equal, Token, WeakSame, identity


def static_arguments(graph: Graph) -> list[int]:
    """The nodes that are no part of a pytree, but are called, passed or held by one."""
    nodes = graph.nodes
    return sorted(
        {
            child
            for node in nodes
            if node.is_tree or node.is_marker
            for child in node.children
            if not (nodes[child].is_tree or nodes[child].is_marker)
            and type(nodes[child])
            not in (data.Leaf, data.Immutable, containers.Scalars, data.Frozen, classes.Class)
        }
    )


def has_static_arguments(graph: Graph) -> bool:
    """Whether JAX would know the call by any other object than its function."""
    root = root_of(graph)
    return bool(root.bodies) or any(i != root.children[0] for i in static_arguments(graph))


class IdentityKey:
    """Compares a tuple or a bound method by its parts, as JAX does."""

    def __init__(self, parts: Sequence[Token], cls: type) -> None:
        self.cls, self.parts = cls, tuple(parts)

    def __hash__(self) -> int:
        return hash(self.parts)

    def __eq__(self, other: object) -> bool:
        return type(other) is IdentityKey and self.parts == other.parts

    def matches(self, value: object) -> bool:
        if type(value) is not self.cls:
            return False
        parts = _parts_of(value)
        return len(parts) == len(self.parts) and all(
            key.matches(part) for key, part in zip(self.parts, parts)
        )


class _Anything:
    """The identity key of a value that the graph already compares in full. It matches all."""

    def matches(self, value: object) -> bool:
        return True


_ANYTHING = _Anything()


def _parts_of(value: Any) -> Sequence[object]:
    if type(value) is MethodType:
        return value.__func__, value.__self__
    return list(value.values()) if type(value) is dict else value


def _identity_key(value: Any) -> Token:
    cls = type(value)
    if cls in ATOMS:
        return _ANYTHING
    if cls is MethodType:  # its object counts by identity, whatever its `==` says
        return IdentityKey(list(map(identity, _parts_of(value))), cls)
    if (cls in (tuple, list, dict) or core.is_named_tuple(value)) and len(value) <= 256:
        return IdentityKey(list(map(_identity_key, _parts_of(value))), cls)
    if cls.__eq__ is not object.__eq__:
        with contextlib.suppress(Exception):  # such as a module that holds arrays
            hash(value)
            return Equal(value)
    return identity(value)


def _function_identity_key(function: object) -> Token:
    """The identity key of a called function, which ignores its `==`.

    JAX holds a function weakly, so one that is merely equal to an earlier one is traced anew.
    """
    if type(function) is tuple:  # the branches of a `switch`
        return IdentityKey(list(map(identity, function)), tuple)
    return identity(function)


def identity_keys_of(graph: Graph) -> dict[int, Token]:
    """The identity keys of a call's functions and static arguments, by node."""
    root = root_of(graph)
    functions = [root.children[0], *(root.children[1 + position] for position in root.bodies)]
    found = {index: _identity_key(graph.originals[index]) for index in static_arguments(graph)}
    return found | {index: _function_identity_key(graph.originals[index]) for index in functions}


def weakly_held(identity_keys: Iterable[Token]) -> Iterator[object]:
    """The objects that the keys refer to weakly. Once one is collected, no call can match again."""
    for key in identity_keys:
        if type(key) is WeakSame:
            yield key.reference()
        elif type(key) is IdentityKey:
            yield from weakly_held(key.parts)

"""Nodes for tuples, lists, dicts and pytrees."""

import marshal
import reprlib
from collections.abc import Callable, Sequence
from typing import Any

from jitonce._capture.data import class_edges
from jitonce._capture.node import Edge, Impurity, ImpurityKind, Node, Parts, Position
from jitonce._capture.source import FunctionWriter
from jitonce._compat import core
from jitonce._programs.tokens import ATOMS

_SCALARS = ATOMS - {bytes}  # marshal writes any buffer as bytes


class Tuple(Node):
    """A tuple, a named tuple or a passed list."""

    def __init__(self, value: Any, mode: Position) -> None:
        self.cls, self.length = type(value), len(value)
        self.token = self.cls, self.length
        self.edges = [
            Edge(item, label, mode) for item, label in zip(value, core.item_labels(value))
        ]
        self.edges += class_edges(self.cls)
        if self.cls.__dictoffset__ and vars(value):
            self.doubt = Impurity(ImpurityKind.UNREAD, f"the attributes of a {self.cls.__name__}")
            self.token = *self.token, "with attributes"

    def guard(self, name: str, source: FunctionWriter) -> Sequence[str]:
        source.require_type(name, self.cls)
        if self.cls.__dictoffset__:
            source.require(f"bool(vars({name})) is {len(self.token) > 2}")
        return [*source.unpack(name, self.length), source.constant(self.cls)]

    def make(self, parts: Parts) -> Any:
        items = [parts.child(position) for position in range(self.length)]
        return items if self.cls is list else tuple.__new__(self.cls, items)

    def describe(self) -> str:
        return f"a {self.cls.__name__} of {self.length}"


class List(Tuple):
    """A captured list."""

    shared = mutable = True

    def make(self, parts: Parts) -> Any:
        return []

    def fill(self, shell: Any, values: list[Any], parts: Parts) -> None:
        shell.extend(values)


class Scalars(Node):
    """A captured tuple of plain values, compared in one go."""

    def __init__(self, value: Any) -> None:
        self.token = self.content = marshal.dumps(value, 2)  # version 2 ignores identity
        self.value = value if type(value) is tuple else None
        self.nbytes = len(self.content)

    @staticmethod
    def accepts(value: Any) -> bool:
        return _SCALARS.issuperset(map(type, value))

    def guard(self, name: str, source: FunctionWriter) -> Sequence[str]:
        equal = f"{source.call(marshal.dumps, name, '2')} == {source.constant(self.content)}"
        kept = "" if self.value is None else f"{name} is {source.constant(self.value)} or "
        source.require(kept + equal)
        return ()

    def make(self, parts: Parts) -> Any:
        return marshal.loads(self.content)

    def describe(self) -> str:
        return reprlib.repr(marshal.loads(self.content))


class ScalarList(Scalars):
    """A captured list of plain values."""

    shared = mutable = True


class PassedDict(Node):
    """A dict with string keys in an argument. As under `jax.jit`, its leaves are sorted by key.

    So is its copy, unless it `keeps_order`.
    """

    def __init__(self, value: dict[str, Any], mode: Position, keeps_order: bool) -> None:
        self.keys = tuple(sorted(value))
        self.order = tuple(value) if keeps_order else None
        self.token = "passed", self.keys, self.order
        self.edges = [Edge(value[key], f"[{key!r}]", mode) for key in self.keys]

    def guard(self, name: str, source: FunctionWriter) -> Sequence[str]:
        source.require(f"type({name}) is dict and len({name}) == {len(self.keys)}")
        if self.order:
            source.require(f"tuple({name}) == {source.constant(self.order)}")
        return [f"{name}[{key!r}]" for key in self.keys]

    def make(self, parts: Parts) -> Any:
        items = dict(zip(self.keys, self.copies(parts)))
        return {key: items[key] for key in self.order or self.keys}

    def describe(self) -> str:
        return f"a dict with keys {reprlib.repr(self.keys)}"


class Dict(Node):
    """A captured dict."""

    shared = mutable = True

    def __init__(self, value: dict[Any, Any]) -> None:
        self.length = len(value)
        self.token = dict, self.length
        self.edges = [Edge(tuple(value), ".keys()")] if value else []
        self.edges += [Edge(item, f"[{_short(key)}]") for key, item in value.items()]

    def guard(self, name: str, source: FunctionWriter) -> Sequence[str]:
        source.require_type(name, dict)
        if not self.length:
            source.require(f"not {name}")
            return ()
        return [f"tuple({name})", *source.unpack(f"{name}.values()", self.length)]

    def make(self, parts: Parts) -> Any:
        return {}

    def fill(self, shell: Any, values: list[Any], parts: Parts) -> None:
        shell.update(zip(values[0], values[1:]) if values else ())

    def describe(self) -> str:
        return f"a dict of {self.length}"


def _short(key: Any) -> str:
    return reprlib.repr(key) if type(key) not in (str, int) else repr(key)[:40]


class Composite(Node):
    """An immutable object that one function takes apart and another puts together."""

    returnable = True

    def __init__(
        self,
        value: Any,
        split: Callable[[Any], Sequence[Any]],
        join: Callable[..., Any],
        labels: Sequence[str],
    ) -> None:
        self.cls, self.split, self.join = type(value), split, join
        self.token = self.cls
        self.edges = [Edge(part, label) for part, label in zip(split(value), labels)]

    def guard(self, name: str, source: FunctionWriter) -> Sequence[str]:
        source.require_type(name, self.cls)
        return source.unpack(source.call(self.split, name), len(self.children))

    def make(self, parts: Parts) -> Any:
        return self.join(*self.copies(parts))


def keeping_order(rule: tuple[Any, Any]) -> tuple[Any, Any]:
    """A dict's flatten and unflatten functions, changed to bring its keys back in their order."""

    def flatten(value: dict[Any, Any]) -> tuple[Any, Any]:
        children, metadata = rule[0](value)
        return children, (metadata, tuple(value))

    def unflatten(metadata: Any, children: Any) -> Any:
        made = rule[1](metadata[0], children)
        for key in metadata[1]:
            made[key] = made.pop(key)
        return made

    return flatten, unflatten


class Pytree(Node):
    """A registered pytree node in an argument: its children are passed, its metadata captured."""

    def __init__(self, value: Any, mode: Position, rule: tuple[Any, Any]) -> None:
        self.cls, (self.flatten, self.unflatten) = type(value), rule
        children, metadata = self.flatten(value)
        children = list(children)
        self.length = len(children)
        self.token = "pytree", self.cls, self.length
        attributes = getattr(value, "__dict__", {})
        names = {id(item): f".{name}" for name, item in attributes.items()}
        self.edges = [
            *(Edge(c, names.get(id(c), f"[{i}]"), mode) for i, c in enumerate(children)),
            Edge(metadata, ".<metadata>"),
            *class_edges(self.cls),
        ]

    def guard(self, name: str, source: FunctionWriter) -> Sequence[str]:
        source.require_type(name, self.cls)
        children, metadata = source.unpack(source.call(self.flatten, name), 2)
        return [*source.unpack(children, self.length), metadata, source.constant(self.cls)]

    def make(self, parts: Parts) -> Any:
        children = tuple(parts.child(position) for position in range(self.length))
        return self.unflatten(parts.child(self.length), children)

    def describe(self) -> str:
        return f"a {self.cls.__name__}"

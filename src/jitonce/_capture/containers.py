"""Nodes for tuples, lists, dicts and pytrees."""

import marshal
import reprlib
from collections.abc import Callable, Sequence
from typing import Any

from jitonce._capture.codegen import FunctionWriter
from jitonce._capture.data import class_edges
from jitonce._capture.node import CopyContext, Edge, Impurity, ImpurityKind, InputRole, Node
from jitonce._compat import core
from jitonce._programs.tokens import ATOMS

_SCALARS = ATOMS - {bytes}  # marshal writes any buffer as bytes

PytreeRule = tuple[Callable[..., Any], Callable[..., Any]]  # a flatten and an unflatten function


class Tuple(Node):
    """A tuple, a named tuple or a passed list."""

    def __init__(self, value: Any, role: InputRole) -> None:
        self.cls, self.length = type(value), len(value)
        self.token = self.cls, self.length
        self.edges = [
            Edge(item, label, role) for item, label in zip(value, core.item_labels(value))
        ]
        self.edges += class_edges(self.cls)
        if self.cls.__dictoffset__ and vars(value):
            self.impurity = Impurity(
                ImpurityKind.UNREAD, f"the attributes of a {self.cls.__name__}"
            )
            self.token = *self.token, "with attributes"

    def guard(self, name: str, writer: FunctionWriter) -> Sequence[str]:
        writer.require_type(name, self.cls)
        if self.cls.__dictoffset__:
            writer.require(f"bool(vars({name})) is {len(self.token) > 2}")
        return [*writer.unpack(name, self.length), writer.constant(self.cls)]

    def make(self, ctx: CopyContext) -> Sequence[object]:
        items = [ctx.child(position) for position in range(self.length)]
        return items if self.cls is list else tuple.__new__(self.cls, items)

    def describe(self) -> str:
        return f"a {self.cls.__name__} of {self.length}"


class List(Tuple):
    """A captured list."""

    shared = mutable = True

    def make(self, ctx: CopyContext) -> list[object]:
        return []

    def fill(self, shell: Any, values: list[object], ctx: CopyContext) -> None:
        shell.extend(values)


class Scalars(Node):
    """A captured tuple of plain values, compared all at once by its marshalled bytes."""

    def __init__(self, value: Any) -> None:
        self.token = self.content = marshal.dumps(value, 2)  # version 2 ignores identity
        self.value = value if type(value) is tuple else None
        self.nbytes = len(self.content)

    @staticmethod
    def accepts(value: Sequence[object]) -> bool:
        return _SCALARS.issuperset(map(type, value))

    def guard(self, name: str, writer: FunctionWriter) -> Sequence[str]:
        equal = f"{writer.call(marshal.dumps, name, '2')} == {writer.constant(self.content)}"
        kept = "" if self.value is None else f"{name} is {writer.constant(self.value)} or "
        writer.require(kept + equal)
        return ()

    def make(self, ctx: CopyContext) -> object:
        return marshal.loads(self.content)

    def describe(self) -> str:
        return reprlib.repr(marshal.loads(self.content))


class ScalarList(Scalars):
    """A captured list of plain values."""

    shared = mutable = True


class PassedDict(Node):
    """A dict with string keys in an argument. As under `jax.jit`, its leaves are sorted by key.

    The keys of its copy are sorted too, unless `keeps_order` is true.
    """

    def __init__(self, value: dict[str, object], role: InputRole, keeps_order: bool) -> None:
        self.keys = tuple(sorted(value))
        self.order = tuple(value) if keeps_order else None
        self.token = "passed", self.keys, self.order
        self.edges = [Edge(value[key], f"[{key!r}]", role) for key in self.keys]

    def guard(self, name: str, writer: FunctionWriter) -> Sequence[str]:
        writer.require(f"type({name}) is dict and len({name}) == {len(self.keys)}")
        if self.order:
            writer.require(f"tuple({name}) == {writer.constant(self.order)}")
        return [f"{name}[{key!r}]" for key in self.keys]

    def make(self, ctx: CopyContext) -> dict[str, object]:
        items = dict(zip(self.keys, self.copies(ctx)))
        return {key: items[key] for key in self.order or self.keys}

    def describe(self) -> str:
        return f"a dict with keys {reprlib.repr(self.keys)}"


class Dict(Node):
    """A captured dict."""

    shared = mutable = True

    def __init__(self, value: dict[object, object]) -> None:
        self.length = len(value)
        self.token = dict, self.length
        self.edges = [Edge(tuple(value), ".keys()")] if value else []
        self.edges += [Edge(item, f"[{_short(key)}]") for key, item in value.items()]

    def guard(self, name: str, writer: FunctionWriter) -> Sequence[str]:
        writer.require_type(name, dict)
        if not self.length:
            writer.require(f"not {name}")
            return ()
        return [f"tuple({name})", *writer.unpack(f"{name}.values()", self.length)]

    def make(self, ctx: CopyContext) -> dict[object, object]:
        return {}

    def fill(self, shell: Any, values: list[Any], ctx: CopyContext) -> None:
        shell.update(zip(values[0], values[1:]) if values else ())

    def describe(self) -> str:
        return f"a dict of {self.length}"


def _short(key: object) -> str:
    return reprlib.repr(key) if type(key) not in (str, int) else repr(key)[:40]


class Composite(Node):
    """An immutable object that one function takes apart and another puts together."""

    returnable = True

    def __init__(
        self,
        value: object,
        split: Callable[[Any], Sequence[Any]],
        join: Callable[..., Any],
        labels: Sequence[str],
    ) -> None:
        self.cls, self.split, self.join = type(value), split, join
        self.token = self.cls
        self.edges = [Edge(part, label) for part, label in zip(split(value), labels)]

    def guard(self, name: str, writer: FunctionWriter) -> Sequence[str]:
        writer.require_type(name, self.cls)
        return writer.unpack(writer.call(self.split, name), len(self.children))

    def make(self, ctx: CopyContext) -> object:
        return self.join(*self.copies(ctx))


def keeping_order(rule: PytreeRule) -> PytreeRule:
    """Wraps a dict's flatten and unflatten functions so that they keep the order of its keys."""

    def flatten(value: dict[object, object]) -> tuple[object, object]:
        children, metadata = rule[0](value)
        return children, (metadata, tuple(value))

    def unflatten(metadata: Any, children: Any) -> dict[object, object]:
        made = rule[1](metadata[0], children)
        for key in metadata[1]:
            made[key] = made.pop(key)
        return made

    return flatten, unflatten


class Pytree(Node):
    """A registered pytree node in an argument: its children are passed, its metadata captured."""

    def __init__(self, value: object, role: InputRole, rule: PytreeRule) -> None:
        self.cls, (self.flatten, self.unflatten) = type(value), rule
        children, metadata = self.flatten(value)
        children = list(children)
        self.length = len(children)
        self.token = "pytree", self.cls, self.length
        attributes = getattr(value, "__dict__", {})
        names = {id(item): f".{name}" for name, item in attributes.items()}
        self.edges = [
            *(Edge(c, names.get(id(c), f"[{i}]"), role) for i, c in enumerate(children)),
            Edge(metadata, ".<metadata>"),
            *class_edges(self.cls),
        ]

    def guard(self, name: str, writer: FunctionWriter) -> Sequence[str]:
        writer.require_type(name, self.cls)
        children, metadata = writer.unpack(writer.call(self.flatten, name), 2)
        return [*writer.unpack(children, self.length), metadata, writer.constant(self.cls)]

    def make(self, ctx: CopyContext) -> object:
        children = tuple(ctx.child(position) for position in range(self.length))
        return self.unflatten(ctx.child(self.length), children)

    def describe(self) -> str:
        return f"a {self.cls.__name__}"

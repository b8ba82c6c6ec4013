"""Nodes for arrays, plain values and containers."""

import collections
import marshal
import reprlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jitonce._compat import core
from jitonce._origin import is_installed_class
from jitonce._value.bytecode import Use
from jitonce._value.node import Edge, Mode, Node, Parts, assign
from jitonce._value.source import Source
from jitonce._value.tokens import ATOMS, array_token, atom_token, constant_token

COUNTERS = frozenset({int, float})
SINKS = COUNTERS | {list, set, dict, collections.deque}
SINKS |= {collections.Counter, collections.defaultdict}
_SCALARS = ATOMS - {bytes}  # marshal writes any buffer as bytes


def class_edges(cls: type, use: Use = Use.MEMBERS) -> list[Edge]:
    """The edge from an instance to its class, if the user wrote any of that."""
    if all(map(is_installed_class, cls.__mro__)):
        return []
    return [Edge(cls, cls.__name__, use=use)]


class Leaf(Node):
    """An array or number that is handed to the compiled program on every call."""

    # The types met so far: a set look-up is several times faster than JAX's `isinstance`.
    _types: dict[Mode, set[type]] = collections.defaultdict(set)  # noqa: RUF012

    def __init__(self, value: Any, mode: Mode) -> None:
        self.mode = mode
        self.token = "leaf", mode.is_passed
        self._types[mode].add(type(value))

    def guard(self, name: str, source: Source) -> Sequence[str]:
        source.require(f"type({name}) in {source.constant(self._types[self.mode])}")
        return ()

    def describe(self) -> str:
        return "an array"


class Constant(Node):
    """Something immutable, which serves as its own copy."""

    def __init__(self, value: Any) -> None:
        self.value = value
        self.token = constant_token(value)

    def guard(self, name: str, source: Source) -> Sequence[str]:
        value, cls = source.constant(self.value), type(self.value)
        if self.value is None or cls is bool:
            source.require(f"{name} is {self.value}")
        elif cls in (int, str) or (cls is float and self.value and self.value == self.value):
            source.require(
                f"{name} is {value} or type({name}) is {cls.__name__} and {name} == {value}"
            )
        else:
            token = source.call(atom_token if cls in ATOMS else constant_token, name)
            source.require(f"{name} is {value} or {token} == {source.constant(self.token)}")
        return ()

    def make(self, parts: Parts) -> Any:
        return self.value

    def describe(self) -> str:
        return "an array" if core.is_array(self.value) else reprlib.repr(self.value)


class Sink(Node):
    """A counter or a log that the code only adds to. What it holds cannot reach a result."""

    def __init__(self, value: Any) -> None:
        self.cls = type(value)
        self.token = "sink"
        self.mutable = self.cls not in COUNTERS

    def guard(self, name: str, source: Source) -> Sequence[str]:
        source.require(f"type({name}) in {source.constant(SINKS)}")
        return ()


class HostArray(Node):
    """A captured NumPy array: static, by content."""

    shared = mutable = True

    def __init__(self, value: np.ndarray) -> None:
        self.dtype, self.shape, self.content = value.dtype, value.shape, value.tobytes()
        self.token = np.ndarray, self.dtype, self.shape, self.content

    def guard(self, name: str, source: Source) -> Sequence[str]:
        source.require_type(name, np.ndarray)
        layout = source.constant((self.dtype, self.shape))
        source.require(f"({name}.dtype, {name}.shape) == {layout}")
        source.require(f"{name}.tobytes() == {source.constant(self.content)}")
        return ()

    def make(self, parts: Parts) -> Any:
        return np.ndarray(self.shape, self.dtype, bytearray(self.content))

    def state(self, target: Any) -> dict[Any, Any]:
        return {"content": target.tobytes()}

    def write(self, target: Any, slot: Any, value: Any) -> None:
        target[...] = np.ndarray(self.shape, self.dtype, value)

    def describe(self) -> str:
        return f"a NumPy array of shape {self.shape}"


class Tuple(Node):
    """A tuple, a named tuple or a passed list."""

    def __init__(self, value: Any, mode: Mode) -> None:
        self.cls, self.length = type(value), len(value)
        labels = [f".{name}" for name in getattr(value, "_fields", ())]
        labels = labels or [f"[{index}]" for index in range(self.length)]
        self.token = self.cls, self.length
        self.edges = [Edge(item, label, mode) for item, label in zip(value, labels)]
        self.edges += class_edges(self.cls)

    def guard(self, name: str, source: Source) -> Sequence[str]:
        source.require_type(name, self.cls)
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

    def fill(self, shell: Any, values: list[Any]) -> None:
        shell.extend(values)

    def state(self, target: Any) -> dict[Any, Any]:
        return {"items": tuple(target)}

    def write(self, target: Any, slot: Any, value: Any) -> None:
        target[:] = value


class Scalars(Node):
    """A captured tuple of plain values, compared in one go."""

    def __init__(self, value: Any) -> None:
        self.token = self.content = marshal.dumps(value, 2)  # version 2 ignores identity
        self.value = value if type(value) is tuple else None

    @staticmethod
    def accepts(value: Any) -> bool:
        return _SCALARS.issuperset(map(type, value))

    def guard(self, name: str, source: Source) -> Sequence[str]:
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
    state, write = List.state, List.write  # type: ignore[assignment]


class PassedDict(Node):
    """A dict with string keys in an argument. As under `jax.jit`, its order does not count."""

    def __init__(self, value: dict[str, Any], mode: Mode) -> None:
        self.keys = tuple(sorted(value))
        self.token = "passed", self.keys
        self.edges = [Edge(value[key], f"[{key!r}]", mode) for key in self.keys]

    def guard(self, name: str, source: Source) -> Sequence[str]:
        source.require(f"type({name}) is dict and len({name}) == {len(self.keys)}")
        return [f"{name}[{key!r}]" for key in self.keys]

    def make(self, parts: Parts) -> Any:
        return dict(zip(self.keys, self.copies(parts)))

    def describe(self) -> str:
        return f"a dict with keys {reprlib.repr(self.keys)}"


class Dict(Node):
    """A captured dict."""

    shared = mutable = True

    def __init__(self, value: dict[Any, Any]) -> None:
        self.length = len(value)
        self.token = dict, self.length
        self.edges = [Edge(tuple(value), ".keys()")]
        self.edges += [Edge(item, f"[{reprlib.repr(key)}]") for key, item in value.items()]

    def guard(self, name: str, source: Source) -> Sequence[str]:
        source.require_type(name, dict)
        return [f"tuple({name})", *source.unpack(f"{name}.values()", self.length)]

    def make(self, parts: Parts) -> Any:
        return {}

    def fill(self, shell: Any, values: list[Any]) -> None:
        shell.update(zip(values[0], values[1:]))

    def state(self, target: Any) -> dict[Any, Any]:
        return dict(target)

    def write(self, target: Any, slot: Any, value: Any) -> None:
        assign(target, slot, value)

    def describe(self) -> str:
        return f"a dict of {self.length}"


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

    def guard(self, name: str, source: Source) -> Sequence[str]:
        source.require_type(name, self.cls)
        return source.unpack(source.call(self.split, name), len(self.children))

    def make(self, parts: Parts) -> Any:
        return self.join(*self.copies(parts))


class Pytree(Node):
    """A registered pytree node in an argument: its children are passed, its metadata captured."""

    def __init__(self, value: Any, mode: Mode, rule: tuple[Any, Any]) -> None:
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

    def guard(self, name: str, source: Source) -> Sequence[str]:
        source.require_type(name, self.cls)
        children, metadata = source.unpack(source.call(self.flatten, name), 2)
        return [*source.unpack(children, self.length), metadata, source.constant(self.cls)]

    def make(self, parts: Parts) -> Any:
        children = tuple(parts.child(position) for position in range(self.length))
        return self.unflatten(parts.child(self.length), children)

    def describe(self) -> str:
        return f"a {self.cls.__name__}"


def same_content(left: Any, right: Any) -> bool:
    """Whether two leaves have the same type and content."""
    if left is right:
        return True
    is_array = core.is_array(left) and core.is_array(right)
    token = array_token if is_array else constant_token
    return token(left) == token(right)

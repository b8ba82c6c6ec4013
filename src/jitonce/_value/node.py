"""What every kind of node in the graph of a value has in common."""

import enum
from collections.abc import Callable, Hashable, Sequence
from typing import Any, ClassVar, NamedTuple

from jitonce._value.bytecode import Symbol, Use
from jitonce._value.source import Source

ABSENT = object()


class Mode(enum.Enum):
    """Where an object stands, which decides what is traced there."""

    PASSED = "passed"  # JAX arrays, NumPy arrays and Python numbers
    MODULE = "inside a passed Equinox module"  # JAX arrays and NumPy arrays
    CAPTURED = "captured"  # JAX arrays
    STATIC = "marked static"  # as captured, but an array in this very place is not traced

    @property
    def is_passed(self) -> bool:
        return self is Mode.PASSED or self is Mode.MODULE


class Edge(NamedTuple):
    """The way from an object to one of its parts."""

    value: Any
    label: str  # such as `.scale` or `[0]`; a name starts a new path
    mode: Mode = Mode.CAPTURED
    use: Use = Use.WHOLE
    variable: Hashable = None  # edges that read the same global lead to the same node


class Facts:
    """What the code that has been reached so far names. Grows while a value is read."""

    def __init__(self) -> None:
        self._attributes: dict[str, Use] = {}
        self._consulted = False
        self.names: set[str] = set()
        self.outdated = False

    def learn(self, uses: dict[Symbol, Use]) -> None:
        for (kind, name), use in uses.items():
            self.names.add(name)
            if kind == "attribute" and use > self._attributes.get(name, -1):
                self._attributes[name] = use
                self.outdated |= self._consulted

    def attributes(self) -> dict[str, Use]:
        """The attributes named. A node that asks is read again if more turn up."""
        self._consulted = True
        return self._attributes

    def restart(self) -> None:
        self._consulted = self.outdated = False


class Parts:
    """What a node needs from the copy that is being built."""

    def __init__(self, child: Callable[[int], Any], namespace: Callable[..., Any]) -> None:
        self.child = child
        self.namespace = namespace


class Node:
    """One object in the graph of a value. Holds no traced array.

    A subclass sets `token` and `edges`, and overrides `guard` and `make`. One that can lie on a
    cycle is `shared`: its `make` returns an empty shell, which `fill` completes.
    """

    shared: ClassVar[bool] = False  # met twice, it is one node
    is_one_object: ClassVar[bool] = False  # the same, for one that is made whole, with no shell
    returnable: ClassVar[bool] = False  # in a result, its copy stands for the caller's object
    depends_on_use: ClassVar[bool] = False
    mutable = False  # a host callback could write to it
    uncopyable = False  # tracing gets the object itself, and all that it reaches

    token: Any  # hashable
    edges: Sequence[Edge] = ()
    children: list[int]
    parent: int
    label: str

    def guard(self, name: str, source: Source) -> Sequence[str]:
        """Writes checks on the variable `name`, and returns an expression for each edge."""
        raise NotImplementedError

    def make(self, parts: Parts) -> Any:
        """A copy of the object, or its shell."""
        raise NotImplementedError

    def fill(self, shell: Any, values: list[Any]) -> None:
        """Completes a shell with the copies of its parts."""

    def state(self, target: Any) -> dict[Any, Any]:
        """What tracing could overwrite in `target`, by slot."""
        return {}

    def write(self, target: Any, slot: Any, value: Any) -> None:
        """Sets a slot of `state`, or deletes it if `value` is ABSENT."""
        raise NotImplementedError

    def describe(self) -> str:
        """The value in a few words, for messages."""
        return "another value"

    def copies(self, parts: Parts) -> list[Any]:
        return [parts.child(position) for position in range(len(self.children))]


def assign(mapping: Any, key: Any, value: Any) -> None:
    """Sets an item, or deletes it if `value` is ABSENT."""
    if value is ABSENT:
        mapping.pop(key, None)
    else:
        mapping[key] = value

"""What every kind of node in the graph of a call has in common."""

import enum
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from typing import Any, ClassVar, NamedTuple

from jitonce._capture.names import Chain
from jitonce._capture.source import FunctionWriter


class Position(enum.Enum):
    """Where an object stands, which decides what is a leaf there."""

    PASSED = "passed"  # JAX arrays, NumPy arrays and Python numbers
    MODULE = "inside a passed Equinox module"  # JAX arrays and NumPy arrays
    CAPTURED = "captured"  # JAX arrays
    BOUND = "bound by a captured `jitonce.partial`"  # as passed, where tracers can be put there
    STATIC = "marked static"  # as captured, but an array in this very place is no leaf

    @property
    def is_passed(self) -> bool:
        return self is Position.PASSED or self is Position.MODULE


class ImpurityKind(enum.Enum):
    """How running a function again could differ, although its graph is equal."""

    EFFECT = "has a side effect"
    UNREAD = "is not understood"
    STATE = "keeps hidden state"


class Impurity(NamedTuple):
    """A reason why an equal graph does not prove an equal trace."""

    risk: ImpurityKind
    what: str
    is_package: bool = False  # so `trust` would remove it


def gravest(doubts: Iterable[Impurity]) -> Impurity | None:
    order = ImpurityKind.STATE, ImpurityKind.UNREAD, ImpurityKind.EFFECT
    return min(doubts, key=lambda doubt: order.index(doubt.risk), default=None)


class Edge(NamedTuple):
    """The way from an object to one of its parts."""

    value: Any
    label: str  # such as `.scale` or `[0]`; a name starts a new path
    mode: Position = Position.CAPTURED
    variable: Hashable = None  # edges that read the same global lead to the same node
    chains: Collection[Chain] | None = None  # all attributes taken from it, if known
    is_handed: bool = True  # False if other edges say what code takes from it
    is_frameworks: bool = False  # It leads to a variable of a framework's closure.


class Parts(NamedTuple):
    """What a node needs from the copy that is being built."""

    child: Callable[[int], Any]  # by position
    is_copied: Callable[[int], bool]
    namespace: Callable[[dict[str, Any]], Any]  # a module that stands for these globals


class Node:
    """One object in a graph. Holds no leaf.

    A subclass sets `token` and `edges`, and overrides `guard` and `make`. One that can lie on a
    cycle is `shared`: its `make` returns an empty shell, which `fill` completes.
    """

    shared: ClassVar[bool] = False  # met twice, it is one node
    is_one_object: ClassVar[bool] = False  # the same, for one that is made whole, with no shell
    returnable = False  # in a result, the caller's own equal object has to take its place
    is_marker = False  # the function must get what `make` gives in its place
    is_tree = False  # a passed container, which JAX would take apart and put together again
    mutable = False
    uncopyable = False
    doubt: Impurity | None = None
    nbytes = 0  # of the data that the token holds

    token: Any  # hashable
    edges: Sequence[Edge] = ()
    children: list[int]
    parent: int
    label: str

    def guard(self, name: str, source: FunctionWriter) -> Sequence[str]:
        """Writes checks on the variable `name`, and returns an expression for each edge."""
        raise NotImplementedError

    def make(self, parts: Parts) -> Any:
        """A copy of the object, or its shell."""
        raise NotImplementedError

    def fill(self, shell: Any, values: list[Any], parts: Parts) -> None:
        """Completes a shell with its parts."""

    def describe(self) -> str:
        """The value in a few words, for messages."""
        return "another value"

    def copies(self, parts: Parts) -> list[Any]:
        return [parts.child(position) for position in range(len(self.children))]

"""What every kind of node in the graph of a call has in common."""

import enum
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from types import ModuleType
from typing import Any, ClassVar, NamedTuple

from jitonce._capture.codegen import FunctionWriter
from jitonce._capture.names import Chain
from jitonce._programs.tokens import Token


class InputRole(enum.Enum):
    """How an object reaches the function, which decides the types that are leaves there."""

    PASSED = "passed"  # JAX arrays, NumPy arrays and Python numbers
    MODULE = "inside a passed Equinox module"  # JAX arrays and NumPy arrays
    CAPTURED = "captured"  # JAX arrays
    BOUND = "bound by a captured `jitonce.partial`"  # as passed, if tracers can be put there
    STATIC = "marked static"  # as captured, but an array in this very place is no leaf

    @property
    def is_passed(self) -> bool:
        return self is InputRole.PASSED or self is InputRole.MODULE


class ImpurityKind(enum.Enum):
    """How running a function again could differ, although its graph is equal."""

    EFFECT = "has a side effect"
    UNREAD = "is not understood"
    STATE = "keeps hidden state"


class Impurity(NamedTuple):
    """A reason why an equal graph does not prove an equal trace."""

    kind: ImpurityKind
    what: str
    is_package: bool = False  # whether `jitonce.trust` would remove it


def most_severe(impurities: Iterable[Impurity]) -> Impurity | None:
    order = ImpurityKind.STATE, ImpurityKind.UNREAD, ImpurityKind.EFFECT
    return min(impurities, key=lambda impurity: order.index(impurity.kind), default=None)


class Edge(NamedTuple):
    """A reference from an object to one of its parts."""

    value: Any
    label: str  # such as `.scale` or `[0]`; a name starts a new path
    role: InputRole = InputRole.CAPTURED
    variable: Hashable = None  # edges that read the same global lead to the same node
    chains: Collection[Chain] | None = None  # all attributes that code reads from it, if known
    escapes: bool = True  # False if other edges say what code reads from it
    in_framework: bool = False  # whether it leads to a variable of a framework's closure


class CopyContext(NamedTuple):
    """What a node needs from the `GraphCopy` that is being built."""

    child: Callable[[int], Any]  # the child's object in the copy, by its position
    is_copied: Callable[[int], bool]
    namespace: Callable[[dict[str, object]], ModuleType]  # a module with a copy of these globals


class Node:
    """One object in a graph. It never holds a leaf's value.

    A subclass sets `token` and `edges`, and overrides `guard` and `make`. One that can lie on a
    cycle is `shared`: its `make` returns an empty shell, which `fill` completes.
    """

    shared: ClassVar[bool] = False  # an object that is reached twice has one node
    is_one_object: ClassVar[bool] = False  # the same, but `make` gives a complete copy
    returnable = False  # if a result holds it, each caller must get its own equal object back
    is_marker = False  # a wrapper such as `static(x)`: the function gets what `make` gives
    is_tree = False  # a passed container, which JAX would take apart and put together again
    mutable = False
    uncopyable = False
    impurity: Impurity | None = None
    nbytes = 0  # of the data that the token holds

    token: Token
    edges: Sequence[Edge] = ()
    children: list[int]
    parent: int
    label: str

    def guard(self, name: str, writer: FunctionWriter) -> Sequence[str]:
        """Writes checks on the variable `name`, and returns an expression for each edge."""
        raise NotImplementedError

    def make(self, ctx: CopyContext) -> object:
        """Returns a copy of the object or, if the node is `shared`, an empty shell for `fill`."""
        raise NotImplementedError

    def fill(self, shell: Any, values: list[Any], ctx: CopyContext) -> None:
        """Completes a shell with its parts."""

    def describe(self) -> str:
        """The value in a few words, for messages."""
        return "another value"

    def copies(self, ctx: CopyContext) -> list[Any]:
        """The objects that the children of this node have in the copy."""
        return [ctx.child(position) for position in range(len(self.children))]

"""What every kind of node in the graph of a call has in common."""

import enum
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from types import FunctionType
from typing import Any, ClassVar, NamedTuple

from jitonce._capture.bytecode import Symbol, Use
from jitonce._capture.source import Source
from jitonce._origin import is_installed_class


class Mode(enum.Enum):
    """Where an object stands, which decides what is a leaf there."""

    PASSED = "passed"  # JAX arrays, NumPy arrays and Python numbers
    MODULE = "inside a passed Equinox module"  # JAX arrays and NumPy arrays
    CAPTURED = "captured"  # JAX arrays
    BOUND = "inside a captured Partial"  # as passed, where tracers can be put there
    STATIC = "marked static"  # as captured, but an array in this very place is no leaf

    @property
    def is_passed(self) -> bool:
        return self is Mode.PASSED or self is Mode.MODULE


class Risk(enum.Enum):
    """How running a function again could differ, although its graph is equal."""

    EFFECT = "has a side effect"
    UNREAD = "cannot be read"
    STATE = "keeps hidden state"


class Doubt(NamedTuple):
    """A reason why an equal graph does not prove an equal trace."""

    risk: Risk
    what: str
    is_package: bool = False  # so `trust` would remove it


def gravest(doubts: Iterable[Doubt]) -> Doubt | None:
    order = Risk.STATE, Risk.UNREAD, Risk.EFFECT
    return min(doubts, key=lambda doubt: order.index(doubt.risk), default=None)


class Edge(NamedTuple):
    """The way from an object to one of its parts."""

    value: Any
    label: str  # such as `.scale` or `[0]`; a name starts a new path
    mode: Mode = Mode.CAPTURED
    use: Use = Use.WHOLE
    variable: Hashable = None  # edges that read the same global lead to the same node
    chains: Collection[tuple[str, ...]] | None = None  # all attributes taken from it, if known


class Reading(NamedTuple):
    """How a graph is to be read."""

    # What a `stable` reads decides the order of its leaves, which checkpoints rely on. So it must
    # stay as it is, and whatever `jit` reads besides depends on this flag.
    is_for_stable: bool = False
    binds_numbers: bool = True  # those in a captured Partial are leaves
    unread: Collection[tuple[int, str]] = ()  # edges to leave out: the owner's id, and the label


class Facts:
    """What the code that has been reached so far names. Grows while a graph is read."""

    def __init__(self, reading: Reading) -> None:
        self.reading = reading
        self._attributes: dict[str, Use] = {}
        self._consulted = False
        self.names: set[str] = set()
        self._missed: set[str] = set()
        self.callable_classes: dict[type, Any] = {}  # installed ones -> their `__call__`
        self.compares_identity = self.reads_placement = self.may_draw = self.outdated = False

    def learn(self, uses: dict[Symbol, Use]) -> None:
        for (kind, name), use in uses.items():
            self.outdated |= name in self._missed and name not in self.names
            self.names.add(name)
            if kind == "attribute" and use > self._attributes.get(name, -1):
                self._attributes[name] = use
                self.outdated |= self._consulted

    def mentions(self, names: Collection[str]) -> bool:
        """Whether the code names any of these. For `jit`, it is read again if one turns up."""
        if not self.reading.is_for_stable:
            self._missed.update(names)
        return not self.names.isdisjoint(names)

    def note_class(self, value: Any) -> None:
        """Installed classes are not read, but tests and tools do patch their `__call__`."""
        cls = value if issubclass(type(value), type) else type(value)
        if type(method := vars(cls).get("__call__")) is FunctionType and is_installed_class(cls):
            self.callable_classes[cls] = method

    def attributes(self) -> dict[str, Use]:
        """The attributes named. A node that asks is read again if more turn up."""
        self._consulted = True
        return self._attributes

    def restart(self) -> None:
        self._consulted = self.outdated = False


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
    depends_on_use: ClassVar[bool] = False
    returnable = False  # in a result, the caller's own equal object has to take its place
    is_marker = False  # the function must get what `make` gives in its place
    is_tree = False  # a passed container, which JAX would take apart and put together again
    mutable = False
    uncopyable = False
    doubt: Doubt | None = None
    hidden: Sequence[Any] = ()  # objects to glimpse, since they cannot be read
    nbytes = 0  # of the data that the token holds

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

    def fill(self, shell: Any, values: list[Any], parts: Parts) -> None:
        """Completes a shell with its parts."""

    def describe(self) -> str:
        """The value in a few words, for messages."""
        return "another value"

    def copies(self, parts: Parts) -> list[Any]:
        return [parts.child(position) for position in range(len(self.children))]

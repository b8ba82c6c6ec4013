"""How a graph is to be read, and what has been learned of its code while it is."""

import itertools
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from jitonce._capture.names import Chain, is_dunder, traits_of

NodePath = tuple[str, ...]  # the labels on the way from the root to a node
Switch = Callable[[], Hashable]  # reads a framework's settings
# NumPy's functions that call a method of another name on their argument.
_METHODS: dict[Hashable, str] = {"amax": "max", "amin": "min", "around": "round"}


@dataclass(frozen=True)
class Whole:
    """All attributes of this object count, whether or not code names them."""

    id: int


@dataclass(frozen=True)
class Handed:
    """Code gets hold of this very object, and does not only take named attributes from it."""

    id: int


class ReadOptions(NamedTuple):
    """Beyond the limits, things compare by identity."""

    binds_numbers: bool = True  # those that `jitonce.partial` has bound are leaves
    skipped: frozenset[NodePath] = frozenset()  # counters and logs
    given: frozenset[Whole | Handed] = frozenset()
    is_for_stable: bool = False  # so all that a `Partial` holds is a leaf, wherever it stands
    max_objects: int = 10_000
    max_bytes: int = 2**20  # of NumPy's arrays


def _attributes(value: Any) -> Mapping[str, Any]:
    """Without running any code of the object's."""
    if issubclass(type(value), type):
        return vars(value)
    try:
        return object.__getattribute__(value, "__dict__")
    except AttributeError:
        return {}


class Facts:
    """A fact is the name of an attribute that code reads, a `Trait`, a `Whole` or a `Handed`.

    The graph is `outdated` once a fact turns up that a node has asked for in vain.
    """

    def __init__(self, reading: ReadOptions) -> None:
        self.reading = reading
        self.known: set[Any] = set(reading.given)
        self._asked: set[Any] = set()
        self.outdated = False
        self.switches: dict[Switch, None] = {}
        self.calls: dict[type, Any] = {}  # a framework's class -> its `__call__`
        self.instances: dict[type, int] = {}  # a class that compares by value -> the first one's id

    def learn(self, facts: Iterable[Hashable]) -> None:
        new = {*facts}
        new = (new | {_METHODS[name] for name in _METHODS.keys() & new}) - self.known
        self.outdated |= not self._asked.isdisjoint(new)
        self.known |= new

    def name(self, name: str) -> None:
        """For a framework's function or class, which code may know by another name."""
        self.learn([name, *traits_of([name])])

    def follow(self, value: Any, chains: Iterable[Chain] | None) -> None:
        """Notes what is handed on if these attributes, or else unknown ones, are taken in a row."""
        for chain in [()] if chains is None else chains:
            end = value
            for name in itertools.takewhile(lambda name: not is_dunder(name), chain):
                end = _attributes(end).get(name)
            if end is not None:
                self.learn([Handed(id(end))])

    def among(self, candidates: Iterable[Hashable]) -> set[Any]:
        asked = set(candidates)
        self._asked |= asked
        return asked & self.known

    def has(self, *candidates: Hashable) -> bool:
        return bool(self.among(candidates))

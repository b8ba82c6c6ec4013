"""The options for reading a graph, and what the walk learns about the code that it reaches."""

import itertools
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from types import FunctionType
from typing import Any, NamedTuple

from jitonce._capture.names import Chain, is_dunder, traits_of

NodePath = tuple[str, ...]  # the labels of the edges from the root to a node
SettingsReader = Callable[[], Hashable]  # reads a framework's settings
# NumPy's functions that call a method of another name on their argument.
_METHODS: dict[Hashable, str] = {"amax": "max", "amin": "min", "around": "round"}


@dataclass(frozen=True)
class AllAttributes:
    """The fact that all attributes of the object with this id count, named by code or not."""

    id: int


@dataclass(frozen=True)
class Escapes:
    """The fact that code may use the object with this id itself, and not just named attributes."""

    id: int


class ReadOptions(NamedTuple):
    """Says how a graph is to be read. An object that exceeds a limit is compared by identity."""

    binds_numbers: bool = True  # whether the numbers that `jitonce.partial` has bound are leaves
    skipped: frozenset[NodePath] = frozenset()  # the paths of counters and logs
    initial_facts: frozenset[AllAttributes | Escapes] = frozenset()
    is_for_stable: bool = False  # if so, all that any `Partial` binds is a leaf
    max_objects: int = 10_000
    max_bytes: int = 2**20  # of NumPy's arrays


def _attributes(value: object) -> Mapping[str, object]:
    """The attributes of an object, read without running any of its code."""
    if issubclass(type(value), type):
        return vars(value)
    try:
        return object.__getattribute__(value, "__dict__")
    except AttributeError:
        return {}


class CodeFacts:
    """What a walk has learnt about the code that it has reached.

    A fact is the name of an attribute that code reads, a `Trait`, an `AllAttributes` or an
    `Escapes`. Nodes ask for facts as they are made. If one is learnt after a node has found it
    missing, the graph is `outdated` and the walk is repeated.
    """

    def __init__(self, read_options: ReadOptions) -> None:
        self.read_options = read_options
        self.known: set[Hashable] = set(read_options.initial_facts)
        self._asked: set[Hashable] = set()
        self.outdated = False
        self.switches: dict[SettingsReader, None] = {}
        self.call_methods: dict[type, FunctionType] = {}  # a framework's class -> its `__call__`
        self.classes: dict[type, None] = {}  # those that it names or has instances of
        self.instances: dict[type, int] = {}  # a class that compares by value -> the first one's id

    def learn(self, facts: Iterable[Hashable]) -> None:
        new = {*facts}
        new = (new | {_METHODS[name] for name in _METHODS.keys() & new}) - self.known
        self.outdated |= not self._asked.isdisjoint(new)
        self.known |= new

    def learn_name(self, name: str) -> None:
        """Learns the name of a framework's function or class, which code may know by another."""
        self.learn([name, *traits_of([name])])

    def note_escapes(self, value: object, chains: Iterable[Chain] | None) -> None:
        """Notes which objects escape if code reads these attribute chains from `value`.

        If the chains are None, they are unknown, and `value` itself escapes.
        """
        for chain in [()] if chains is None else chains:
            end = value
            for name in itertools.takewhile(lambda name: not is_dunder(name), chain):
                end = _attributes(end).get(name)
            if end is not None:
                self.learn([Escapes(id(end))])

    def known_among(self, candidates: Iterable[Hashable]) -> set[Any]:
        """The candidates that are known facts. It remembers that they were asked for."""
        asked = set(candidates)
        self._asked |= asked
        return asked & self.known

    def has(self, *candidates: Hashable) -> bool:
        """Whether any of the candidates is a known fact."""
        return bool(self.known_among(candidates))

"""The graph of all the objects that one call, or one callable, reaches."""

import collections
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import CellType
from typing import Any

from jitonce._capture.data import Immutable, Leaf, LeafTree, Skipped
from jitonce._capture.facts import CodeFacts, NodePath
from jitonce._capture.frameworks import is_framework
from jitonce._capture.names import Trait
from jitonce._capture.node import Impurity, ImpurityKind, Node
from jitonce._capture.registrations import Registrations
from jitonce._compat import libraries, patches, switches
from jitonce._origin import override_for
from jitonce._programs.tokens import Key


def path_of(nodes: Sequence[Node], index: int) -> str:
    """The expression that the user would write for a node, such as `self.config['rate']`."""
    path = ""
    while index > 0 and not path[:1].isidentifier():
        path = nodes[index].label + path
        index = nodes[index].parent
    return path


def node_path_of(nodes: Sequence[Node], index: int) -> NodePath:
    """The labels from the root down to a node, which identify it in another graph of the call."""
    labels = []
    while index > 0:
        labels.append(nodes[index].label)
        index = nodes[index].parent
    return tuple(reversed(labels))


class Graph:
    """The nodes reached from a root, which is node 0, and the objects that they were read from."""

    def __init__(
        self, nodes: list[Node], originals: list[Any], order: list[int], facts: CodeFacts
    ) -> None:
        self.nodes, self.originals, self.facts = nodes, originals, facts
        self.order = order  # children before their parents, cycles aside
        self.captured: list[int] = []  # the leaves that the traced function sees unchanged
        self.passed: list[int] = []  # the leaves, and trees of them, that become tracers
        self.returnable: list[int] = []  # the nodes whose objects a result may hold
        self.impurities: list[Impurity] = []
        self._tree_leaves: dict[int, list[object]] = {}
        for index, node in enumerate(nodes):
            if type(node) is Leaf and node.is_captured:
                self.captured.append(index)
            elif type(node) is Leaf or type(node) is LeafTree:
                self.passed.append(index)
                if type(node) is LeafTree:
                    self._tree_leaves[index] = vars(node).pop("leaves")
            elif node.returnable and not node.is_tree:
                self.returnable.append(index)
            if node.impurity is not None:
                self.impurities.append(node.impurity)
        self.switches = {switch: switch() for switch in facts.switches}
        self.call_methods = facts.call_methods
        if not all(is_framework(method.__globals__) for method in self.call_methods.values()):
            self.impurities.append(Impurity(ImpurityKind.UNREAD, "a patched `__call__`"))
        self.registrations = Registrations(facts.classes)
        # No guard checks these, since a kept function need not pay for that.
        self.patches = patches.in_frameworks()
        foreign = [p for p in self.patches if p.author and not override_for(p.author)]
        self.impurities += [
            Impurity(ImpurityKind.UNREAD, what, is_package=is_package)
            for what, is_package in sorted(
                (f"a patch of {p.place} from {p.author}", p.author != "__main__") for p in foreign
            )
        ]
        # Inside a Linen module, Flax keeps that module and its variables on a hidden stack.
        if switches.flax_state in self.switches and not libraries.linen_is_at_rest():
            self.impurities.append(Impurity(ImpurityKind.UNREAD, "Flax Linen's module stack"))
        self.aliases = self._aliases()

    @functools.cached_property
    def key(self) -> Key:
        tokens = [(type(node), node.token, *node.children) for node in self.nodes]
        outside = self.registrations.token, self.patches, *self.switches.values()
        return Key(*tokens, self.aliases, *outside, *self.call_methods.values())

    def _aliases(self) -> tuple[tuple[int, ...], ...]:
        """The nodes that code could tell apart by identity, grouped by the object behind them.

        Captured arrays count even if the code has no `is`, since a list compares its items by
        identity first.
        """
        compared = [] if self.facts.read_options.is_for_stable else self.captured
        if Trait.IDENTIFIES in self.facts.known:
            passed = {0, *self.passed}
            compared = [
                index
                for index, node in enumerate(self.nodes)
                if not (index in passed or node.is_tree or type(node) in (Immutable, Skipped))
            ]
        groups = collections.defaultdict(list)
        for index in compared:
            groups[id(self.originals[index])].append(index)
        return tuple(map(tuple, groups.values()))

    def at(self, indices: Iterable[int]) -> list[Any]:
        """The objects that these nodes were read from."""
        return [self.originals[index] for index in indices]

    def leaves_at(self, index: int) -> Sequence[object]:
        return self._tree_leaves.get(index) or [self.originals[index]]

    def passed_leaves(self) -> list[object]:
        return [leaf for index in self.passed for leaf in self.leaves_at(index)]

    def path(self, index: int) -> str:
        return path_of(self.nodes, index)

    def node_path(self, index: int) -> NodePath:
        return node_path_of(self.nodes, index)

    def name(self, index: int) -> str:
        """The name of the variable or attribute that a node was first found in."""
        return self.path(index).rpartition(".")[2]

    def holder(self, index: int) -> object:
        """The object that a node was first found in. For a closure's variable, the function."""
        parent = self.nodes[index].parent
        found = self.originals[parent]
        return self.holder(parent) if type(found) is CellType else found

    def below(self, roots: Iterable[int]) -> set[int]:
        """The nodes that `roots` lead to, themselves included."""
        return closure(roots, lambda index: self.nodes[index].children)

    def above(self, ends: Iterable[int]) -> set[int]:
        """The nodes that lead to `ends`, themselves included."""
        return ancestors(ends, dict(enumerate(node.children for node in self.nodes)))

    def has_impurity(self, *kinds: ImpurityKind) -> bool:
        return any(impurity.kind in kinds for impurity in self.impurities)


def ancestors(ends: Iterable[int], children: Mapping[int, Iterable[int]]) -> set[int]:
    parents = collections.defaultdict(list)
    for parent, found in children.items():
        for child in found:
            parents[child].append(parent)
    return closure(ends, parents.__getitem__)


def closure(starts: Iterable[int], neighbours: Callable[[int], Iterable[int]]) -> set[int]:
    """All nodes that can be reached from `starts`, themselves included."""
    found = set(starts)
    waiting = list(found)
    while waiting:
        new = set(neighbours(waiting.pop())) - found
        found |= new
        waiting += new
    return found

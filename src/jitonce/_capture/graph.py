"""All that one call, or one callable, was seen to reach."""

import collections
from collections.abc import Iterable, Sequence
from types import CellType
from typing import Any

from jitonce._capture.data import Bulk, Constant, Leaf, Sink
from jitonce._capture.node import Doubt, Facts, Node, Risk
from jitonce._compat import core, libraries
from jitonce._origin import is_installed
from jitonce._programs.tokens import Key


def path_of(nodes: Sequence[Node], index: int) -> str:
    """How the user would write the way to a node, such as `self.config['rate']`."""
    path = ""
    while index > 0 and not path[:1].isidentifier():
        path = nodes[index].label + path
        index = nodes[index].parent
    return path


class Graph:
    """The nodes reached from a root, which is node 0, and the objects that they were read from."""

    def __init__(
        self, nodes: list[Node], originals: list[Any], order: list[int], facts: Facts
    ) -> None:
        self.nodes, self.originals, self.names = nodes, originals, facts.names
        self.order = order  # children before their parents, cycles aside
        self.captured: list[int] = []  # the leaves that a trace meets as they are
        self.passed: list[int] = []  # the leaves, and trees of them, that become tracers
        self.returnable: list[int] = []
        self.doubts: list[Doubt] = []
        self._bulks: dict[int, list[Any]] = {}
        for index, node in enumerate(nodes):
            if type(node) is Leaf and node.is_captured:
                self.captured.append(index)
            elif type(node) is Leaf or type(node) is Bulk:
                self.passed.append(index)
                if type(node) is Bulk:
                    self._bulks[index] = vars(node).pop("leaves")
            elif node.returnable and not node.is_tree:
                self.returnable.append(index)
            if node.doubt is not None:
                self.doubts.append(node.doubt)
        self.reads_placement = facts.reads_placement
        is_for_jit = not facts.reading.is_for_stable
        self.compares_identity = facts.compares_identity or bool({"is_", "is_not"} & facts.names)
        self.aliases = self._aliases() if self.compares_identity and is_for_jit else None
        # Inside a Linen module, Flax keeps that module and its variables on a hidden stack.
        self.is_inside_linen = None
        if "flax" in facts.names and is_for_jit:
            self.is_inside_linen = not libraries.linen_is_at_rest()
            self.doubts += [Doubt(Risk.STATE, "Flax Linen")] * self.is_inside_linen
        may_draw = facts.may_draw or not facts.names.isdisjoint(("random", "initializers"))
        self.settings = [(s, s.value) for s in core.RANDOM_SETTINGS if is_for_jit and may_draw]
        self.methods = facts.callable_classes if is_for_jit else {}
        if not all(is_installed(method.__globals__) for method in self.methods.values()):
            self.doubts.append(Doubt(Risk.UNREAD, "a patched `__call__`"))
        self.key = Key(
            *self.tokens(),
            *(self.aliases, self.is_inside_linen),
            *(value for _, value in self.settings),
            *self.methods.values(),
        )

    def tokens(self) -> list[Any]:
        return [(type(node), node.token, *node.children) for node in self.nodes]

    def _aliases(self) -> tuple[tuple[int, ...], ...]:
        """The nodes that code could tell apart with `is`, grouped by the object that they are."""
        groups, passed = collections.defaultdict(list), set(self.passed)
        for index, node in enumerate(self.nodes):
            if (
                index
                and index not in passed
                and not (node.is_tree or type(node) in (Constant, Sink))
            ):
                groups[id(self.originals[index])].append(index)
        return tuple(map(tuple, groups.values()))

    def at(self, indices: Iterable[int]) -> list[Any]:
        """The objects that these nodes were read from."""
        return [self.originals[index] for index in indices]

    def leaves_at(self, index: int) -> Sequence[Any]:
        return self._bulks.get(index) or [self.originals[index]]

    def passed_leaves(self) -> list[Any]:
        return [leaf for index in self.passed for leaf in self.leaves_at(index)]

    def path(self, index: int) -> str:
        return path_of(self.nodes, index)

    def holder(self, index: int) -> Any:
        """The object that a node was first found in. For a closure's variable, the function."""
        parent = self.nodes[index].parent
        found = self.originals[parent]
        return self.holder(parent) if type(found) is CellType else found

    def below(self, roots: Iterable[int]) -> set[int]:
        """The nodes that `roots` lead to, themselves included."""
        return _closure(roots, [node.children for node in self.nodes])

    def above(self, ends: Iterable[int]) -> set[int]:
        """The nodes that lead to `ends`, themselves included."""
        parents: list[list[int]] = [[] for _ in self.nodes]
        for index, node in enumerate(self.nodes):
            for child in node.children:
                parents[child].append(index)
        return _closure(ends, parents)

    def risks(self, *risks: Risk) -> bool:
        return any(doubt.risk in risks for doubt in self.doubts)


def _closure(starts: Iterable[int], neighbours: Sequence[Sequence[int]]) -> set[int]:
    found = set(starts)
    waiting = list(found)
    while waiting:
        new = set(neighbours[waiting.pop()]) - found
        found |= new
        waiting += new
    return found

"""Walks everything that a call can reach into a graph of nodes."""

from collections.abc import Hashable, Iterator
from types import CellType, ModuleType
from typing import Any

import numpy as np

from jitonce._capture import data, functions, kinds, objects, purity
from jitonce._capture.facts import CodeFacts, ReadOptions
from jitonce._capture.frameworks import is_framework_module
from jitonce._capture.graph import Graph, node_path_of, path_of
from jitonce._capture.names import Trait
from jitonce._capture.node import Edge, Node
from jitonce._errors import CaptureError

MAX_DEPTH = 100
MAX_PASSED_DEPTH = 2_000


def read(root: Node, read_options: ReadOptions) -> Graph:
    """Reads what `root` leads to.

    Which attributes count depends on the code reached, and that code on the attributes, so the
    walk is repeated until it learns nothing new.
    """
    facts, edges = CodeFacts(read_options), root.edges
    too_large: set[int] = set()
    walks: list[_Walk] = []  # kept, so that no id in the facts is reused
    while not walks or facts.outdated:
        facts.outdated, root.edges = False, edges
        walks.append(_Walk(root, facts, too_large))
    return Graph(walks[-1].nodes, walks[-1].originals, walks[-1].order, facts)


class _Walk:
    """One depth-first pass over all that a root reaches, with the facts that are known so far."""

    def __init__(self, root: Node, facts: CodeFacts, too_large: set[int]) -> None:
        self.facts, self.read_options, self.too_large = facts, facts.read_options, too_large
        self.nodes: list[Node] = []
        self.originals: list[object] = []
        self.order: list[int] = []
        self.seen: dict[Hashable, int] = {}
        self.bytes = self.count = 0
        self.skipped_labels = {path[-1] for path in self.read_options.skipped}
        # (the node, its edges, how deep it is, the count when it was reached)
        self.stack: list[tuple[int, Iterator[Edge], int, int]] = []
        self.add(root, Edge(None, ""), -1, 0)
        while self.stack:
            index, edges, depth, _ = self.stack[-1]
            if (edge := next(edges, None)) is None:
                self.order.append(self.stack.pop()[0])
            else:
                self.nodes[index].children.append(self.visit(edge, index, depth))
                if self.count > self.read_options.max_objects:
                    self.give_up_on_largest()

    def visit(self, edge: Edge, parent: int, depth: int) -> int:
        """Returns the index of the node that an edge leads to, and adds the node if it is new."""
        value, index = edge.value, len(self.nodes)
        keys = [] if edge.variable is None else [edge.variable]  # under which it counts as seen
        if is_framework_module(value):  # what is read from it differs between functions
            return self.add(kinds.node_for(edge, self.facts, depth), edge, parent, 0)
        if edge.escapes:
            self.note_escapes(edge)
        if keys and edge.variable in self.seen:
            return self.seen.get(id(value), self.seen[edge.variable])
        node: Node | None
        if self.is_skipped(edge, parent):
            node = data.Skipped(value)
            if node.mutable:
                keys.append(id(value))
        elif node := kinds.leaf_for(edge, self.read_options):
            self.count += node.is_captured
        elif edge.role.is_passed and kinds.is_container(value):
            node = self.with_impurity(kinds.node_for(edge, self.facts, depth), value)
            node.is_tree = True
            if node.is_one_object and self.read_options.is_for_stable:
                keys.append(id(value))
        elif id(value) in self.seen:
            return self.seen[id(value)]
        else:
            node = self.large(value, depth) or kinds.node_for(edge, self.facts, depth)
            node = self.with_impurity(node, value)
            if node.is_one_object:
                keys.append(id(value))
            self.count += not edge.role.is_passed and not self.nodes[parent].is_tree
        if node.shared:
            keys.append(id(value))
        self.seen.update(dict.fromkeys(keys, index))
        return self.add(node, edge, parent, 0 if node.shared else depth + 1)

    def note_escapes(self, edge: Edge) -> None:
        """Notes what escapes along an edge.

        For an instance, that matters only to code that computes attribute names.
        """
        values = functions.contents(edge.value) if type(edge.value) is CellType else [edge.value]
        for value in values:
            if issubclass(type(value), (type, ModuleType)) or Trait.REFLECTS in self.facts.known:
                self.facts.note_escapes(value, edge.chains)

    def is_skipped(self, edge: Edge, parent: int) -> bool:
        return (
            edge.label in self.skipped_labels
            and (*node_path_of(self.nodes, parent), edge.label) in self.read_options.skipped
        )

    def with_impurity(self, node: Node, value: object) -> Node:
        """Gives a node the impurity of its object's code, and records what that code depends on."""
        is_ours = type(value) in kinds.registered and type(node) is not objects.Opaque
        if not (is_ours or type(value) in kinds.PLAIN):
            if type(node) is not data.Immutable:
                node.impurity = purity.impurity_of(value, self.facts) or node.impurity
            purity.note_dependencies(value, self.facts)
        return node

    def add(self, node: Node, edge: Edge, parent: int, depth: int) -> int:
        if depth > MAX_PASSED_DEPTH:
            raise CaptureError(
                f"`{path_of(self.nodes, parent)[:80]}` is nested more than {MAX_PASSED_DEPTH:,} "
                "deep. Does it hold itself?"
            )
        index = len(self.nodes)
        node.children, node.parent, node.label = [], parent, edge.label
        if node.edges:
            self.stack.append((index, iter(node.edges), depth, self.count))
            node.edges = ()
        else:
            self.order.append(index)
        self.nodes.append(node)
        self.originals.append(edge.value)
        return index

    def large(self, value: Any, depth: int) -> Node | None:
        """The node for an object that is too large to read, or None if it is within the limits."""
        cls, most, room = type(value), self.read_options.max_objects, self.read_options.max_bytes
        size = value.nbytes if issubclass(cls, np.ndarray) else 0
        if cls in data.CONTAINERS and len(value) > most:
            return objects.LargeObject(value, f"holds more than {most:,} objects")
        if id(value) in self.too_large:
            return objects.LargeObject(value, f"takes it past {most:,} objects")
        if size > 1024 and self.bytes + size > room:
            return objects.LargeObject(value, f"takes captured NumPy data past {room >> 20} MiB")
        if depth > MAX_DEPTH:
            return objects.LargeObject(value, f"is nested more than {MAX_DEPTH} deep")
        self.bytes += size
        return None

    def give_up_on_largest(self) -> None:
        """Ends the walk, so that the next one does not enter what holds most of the objects."""
        holders = [
            index
            for index, _, _, count in self.stack
            if index and not self.nodes[index].is_tree and self.count - count > self.count // 2
        ]
        lasting = [i for i in holders if self.nodes[i].shared] or holders
        if not lasting or (largest := id(self.originals[lasting[-1]])) in self.too_large:
            self.count = 0  # no one thing is to blame
            return
        self.too_large.add(largest)
        self.stack.clear()
        self.facts.outdated = True

"""Walks everything that a call can reach into a graph of nodes."""

from collections.abc import Hashable, Iterator
from types import CellType, ModuleType
from typing import Any

import numpy as np

from jitonce._capture import data, functions, kinds, objects, purity
from jitonce._capture.facts import Facts, ReadOptions
from jitonce._capture.frameworks import is_framework_module
from jitonce._capture.graph import Graph, path_of, place_of
from jitonce._capture.names import Trait
from jitonce._capture.node import Edge, Node
from jitonce._errors import CaptureError

MAX_DEPTH = 100
MAX_PASSED_DEPTH = 2_000


def read(root: Node, reading: ReadOptions) -> Graph:
    """Reads what `root` leads to.

    Which attributes count depends on the code reached, and that code on the attributes, so the
    walk is repeated until it learns nothing new.
    """
    facts, edges = Facts(reading), root.edges
    too_large: set[int] = set()
    walks: list[_Walk] = []  # kept, so that no id in the facts is reused
    while not walks or facts.outdated:
        facts.outdated, root.edges = False, edges
        walks.append(_Walk(root, facts, too_large))
    return Graph(walks[-1].nodes, walks[-1].originals, walks[-1].order, facts)


class _Walk:
    def __init__(self, root: Node, facts: Facts, too_large: set[int]) -> None:
        self.facts, self.reading, self.too_large = facts, facts.reading, too_large
        self.nodes: list[Node] = []
        self.originals: list[Any] = []
        self.order: list[int] = []
        self.seen: dict[Hashable, int] = {}
        self.bytes = self.count = 0
        self.skipped_labels = {place[-1] for place in self.reading.skipped}
        # (the node, its edges, how deep it is, the count when it was reached)
        self.stack: list[tuple[int, Iterator[Edge], int, int]] = []
        self.add(root, Edge(None, ""), -1, 0)
        while self.stack:
            index, edges, depth, _ = self.stack[-1]
            if (edge := next(edges, None)) is None:
                self.order.append(self.stack.pop()[0])
            else:
                self.nodes[index].children.append(self.visit(edge, index, depth))
                if self.count > self.reading.max_objects:
                    self.give_up_on_largest()

    def visit(self, edge: Edge, parent: int, depth: int) -> int:
        value, index = edge.value, len(self.nodes)
        names = [] if edge.variable is None else [edge.variable]
        if is_framework_module(value):  # what is taken from it differs between functions
            return self.add(kinds.node_for(edge, self.facts, depth), edge, parent, 0)
        if edge.is_handed:
            self.follow(edge)
        if names and edge.variable in self.seen:
            return self.seen.get(id(value), self.seen[edge.variable])
        node: Node | None
        if self.is_skipped(edge, parent):
            node = data.Skipped(value)
            names += [id(value)] * node.mutable
        elif node := kinds.leaf_for(edge, self.reading):
            self.count += node.is_captured
        elif edge.mode.is_passed and kinds.is_container(value):
            node = self.vetted(kinds.node_for(edge, self.facts, depth), value)
            node.is_tree = True
            names += [id(value)] * (node.is_one_object and self.reading.is_for_stable)
        elif id(value) in self.seen:
            return self.seen[id(value)]
        else:
            node = self.large(value, depth) or kinds.node_for(edge, self.facts, depth)
            node = self.vetted(node, value)
            names += [id(value)] * node.is_one_object
            self.count += not edge.mode.is_passed and not self.nodes[parent].is_tree
        self.seen.update(dict.fromkeys(names + [id(value)] * node.shared, index))
        return self.add(node, edge, parent, 0 if node.shared else depth + 1)

    def follow(self, edge: Edge) -> None:
        """Whether an instance is handed on matters only to code that computes names."""
        values = functions.contents(edge.value) if type(edge.value) is CellType else [edge.value]
        for value in values:
            if issubclass(type(value), (type, ModuleType)) or Trait.REFLECTS in self.facts.known:
                self.facts.follow(value, edge.chains)

    def is_skipped(self, edge: Edge, parent: int) -> bool:
        return (
            edge.label in self.skipped_labels
            and (*place_of(self.nodes, parent), edge.label) in self.reading.skipped
        )

    def vetted(self, node: Node, value: Any) -> Node:
        """Adds what is in doubt about the code that the object brings along."""
        is_ours = type(value) in kinds.registered and type(node) is not objects.Opaque
        if not (is_ours or type(value) in kinds.PLAIN):
            if type(node) is not data.Immutable:
                node.doubt = purity.doubt_about(value, self.facts) or node.doubt
            purity.note(value, self.facts)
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
        """The node for something that is too large to read, if it is."""
        cls, most, room = type(value), self.reading.max_objects, self.reading.max_bytes
        size = value.nbytes if issubclass(cls, np.ndarray) else 0
        if cls in data.CONTAINERS and len(value) > most:
            return objects.Large(value, f"holds more than {most:,} objects")
        if id(value) in self.too_large:
            return objects.Large(value, f"takes it past {most:,} objects")
        if size > 1024 and self.bytes + size > room:
            return objects.Large(value, f"takes captured NumPy data past {room >> 20} MiB")
        if depth > MAX_DEPTH:
            return objects.Large(value, f"is nested more than {MAX_DEPTH} deep")
        self.bytes += size
        return None

    def give_up_on_largest(self) -> None:
        """Ends the walk, so that the next leaves out what holds most of the objects."""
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

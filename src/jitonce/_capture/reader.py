"""Walks everything that a call can reach into a graph of nodes."""

from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from jitonce._capture import data, functions, kinds, objects, purity
from jitonce._capture.bytecode import Use
from jitonce._capture.graph import Graph, path_of
from jitonce._capture.node import Edge, Facts, Node, Reading
from jitonce._errors import CaptureError

# What `jit` compares on every call. Beyond these, things compare by identity.
MAX_OBJECTS = 10_000
MAX_BYTES = 2**20
MAX_DEPTH = 100
# A `stable` is a value, so it has to hold all that it reads. Beyond these it is refused.
MAX_STABLE_OBJECTS = 50_000
MAX_STABLE_BYTES = 64 * 2**20
MAX_PASSED_DEPTH = 2_000

_REMEDY = (
    "A stable holds a copy of all that its function captures. Turn bulk data into a JAX array or "
    "pass it as an argument; if it never changes, see jitonce.ignore_fields and jitonce.trust."
)


def read(root: Node, reading: Reading, too_large: dict[int, Any] | None = None) -> Graph:
    """Reads what `root` leads to. `too_large` has, and gains, the things not to be read.

    Which attributes count depends on the code reached, and that code on the attributes, so the
    walk is repeated until it learns nothing new.
    """
    facts, edges = Facts(reading), root.edges
    too_large = {} if too_large is None else too_large
    uses: dict[Hashable, Use] = {}
    walks: list[_Walk] = []  # kept, so that no id in `uses` is reused
    while not walks or facts.outdated:
        facts.restart()
        root.edges = edges
        walks.append(_Walk(root, facts, uses, too_large))
    return Graph(walks[-1].nodes, walks[-1].originals, walks[-1].order, facts)


def _outline(value: Any) -> Any:
    """Tells an object from most that may come to have its id, without keeping it alive."""
    return type(value), len(value) if type(value) in data.CONTAINERS else None


class _Walk:
    def __init__(
        self, root: Node, facts: Facts, uses: dict[Hashable, Use], too_large: dict[int, Any]
    ) -> None:
        self.facts, self.uses, self.too_large = facts, uses, too_large
        self.is_for_stable, self.unread = facts.reading.is_for_stable, facts.reading.unread
        self.max_objects = MAX_STABLE_OBJECTS if self.is_for_stable else MAX_OBJECTS
        self.nodes: list[Node] = []
        self.originals: list[Any] = []
        self.order: list[int] = []
        self.seen: dict[Hashable, tuple[int, Use]] = {}
        self.bytes = self.count = 0
        # (the node, its edges, how deep it is, the count when it was reached)
        self.stack: list[tuple[int, Iterator[Edge], int, int]] = []
        self.add(root, Edge(None, ""), -1, 0)
        while self.stack:
            index, edges, depth, _ = self.stack[-1]
            if (edge := next(edges, None)) is None:
                self.order.append(self.stack.pop()[0])
            else:
                self.nodes[index].children.append(self.visit(edge, index, depth))
                if self.count > self.max_objects:
                    self.give_up_on_largest(edge, index)

    def visit(self, edge: Edge, parent: int, depth: int) -> int:
        value, facts, index = edge.value, self.facts, len(self.nodes)
        if leaf := kinds.leaf_for(edge, facts.reading):
            if edge.variable is not None:
                if edge.variable in self.seen:
                    return self.seen[edge.variable][0]
                self.seen[edge.variable] = index, edge.use
            self.count += leaf.is_captured
            return self.add(leaf, edge, parent, depth + 1)
        if edge.mode.is_passed and kinds.is_container(value):
            node = kinds.node_for(edge, facts, depth)
            node.is_tree = True
            if node.is_one_object and self.is_for_stable:
                self.seen[id(value)] = index, edge.use
            return self.add(self.vetted(node, value), edge, parent, depth + 1)
        if self.unread and (id(self.originals[parent]), edge.label) in self.unread:
            return self.add(data.Skipped(), edge, parent, depth)
        names = [id(value)] if edge.variable is None else [id(value), edge.variable]
        if self.uses:
            edge = edge._replace(use=max(edge.use, *[self.uses.get(n, Use.SINK) for n in names]))
        if edge.chains is not None and kinds.is_installed_module(value):
            names = []  # what is taken from it differs from one function to the next
        for name in names:
            if name in self.seen:
                index, earlier = self.seen[name]
                node = self.nodes[index]
                if edge.use > earlier and (node.depends_on_use or type(node) is data.Sink):
                    self.uses[name] = edge.use
                    facts.outdated = True
                return index
        node = self.large(edge, parent, depth) or kinds.node_for(edge, facts, depth)
        for name in names if node.shared or node.is_one_object else names[1:]:
            self.seen[name] = index, edge.use
        self.count += not edge.mode.is_passed and not self.nodes[parent].is_tree
        return self.add(self.vetted(node, value), edge, parent, 0 if node.shared else depth + 1)

    def vetted(self, node: Node, value: Any) -> Node:
        """Adds what is in doubt about the code that the object brings along."""
        if type(node) is not data.Constant:
            doubt = purity.doubt_about(value) or purity.doubt_about_use(type(value), self.facts)
            if doubt is not None:
                is_code = type(node) in (objects.Opaque, functions.Function)
                node.doubt = node.doubt or doubt
                node.hidden = node.hidden or [value if is_code else None, type(value)]
            self.facts.note_class(value)
            self.facts.may_draw = self.facts.may_draw or purity.may_draw(value)
            if kinds.is_from_flax(value):
                self.facts.names.add("flax")
        return node

    def add(self, node: Node, edge: Edge, parent: int, depth: int) -> int:
        if depth > (MAX_DEPTH if self.is_for_stable else MAX_PASSED_DEPTH):
            raise self.too_much(edge, parent, f"is nested more than {depth - 1:,} deep")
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

    def large(self, edge: Edge, parent: int, depth: int) -> Node | None:
        """The node for something that is too large to read, if it is."""
        value, cls = edge.value, type(edge.value)
        if edge.use is Use.SINK and cls in data.SINKS:
            return None
        size = value.nbytes if issubclass(cls, np.ndarray) else 0
        is_long = cls in data.CONTAINERS and len(value) > self.max_objects
        if not self.is_for_stable:
            is_heavy = size > 1024 and self.bytes + size > MAX_BYTES
            if is_long or is_heavy or depth > MAX_DEPTH or self.is_too_large(value):
                return objects.Large(value)
        elif is_long:
            raise self.too_much(edge, parent, f"holds more than {self.max_objects:,} objects")
        elif self.bytes + size > MAX_STABLE_BYTES:
            limit = MAX_STABLE_BYTES >> 20
            raise self.too_much(edge, parent, f"takes captured NumPy data past {limit} MiB")
        self.bytes += size
        return None

    def is_too_large(self, value: Any) -> bool:
        return id(value) in self.too_large and self.too_large[id(value)] == _outline(value)

    def give_up_on_largest(self, edge: Edge, parent: int) -> None:
        """Ends the walk, so that the next leaves out what holds most of the objects."""
        if self.is_for_stable:
            raise self.too_much(edge, parent, f"takes it past {self.max_objects:,} objects")
        holders = [
            index
            for index, _, _, count in self.stack
            if index and not self.nodes[index].is_tree and self.count - count > self.count // 2
        ]
        lasting = [i for i in holders if self.nodes[i].shared] or holders
        if not lasting or self.is_too_large(largest := self.originals[lasting[-1]]):
            self.count = 0  # no one thing is to blame
            return
        if len(self.too_large) > 64:
            self.too_large.clear()
        self.too_large[id(largest)] = _outline(largest)
        self.stack.clear()
        self.facts.outdated = True

    def too_much(self, edge: Edge, parent: int, problem: str) -> CaptureError:
        path = edge.label
        if not path[:1].isidentifier():
            path = path_of(self.nodes, parent) + path
        remedy = _REMEDY if self.is_for_stable else "Does it hold itself?"
        return CaptureError(f"`{path[:80]}` {problem}. {remedy}")

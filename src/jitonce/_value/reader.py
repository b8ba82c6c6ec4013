"""Walks everything that a call can reach into a graph of nodes."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from jitonce._errors import CaptureError
from jitonce._value import data, kinds
from jitonce._value.bytecode import Use
from jitonce._value.node import Edge, Facts, Node

MAX_OBJECTS = 50_000
MAX_BYTES = 64 * 2**20
MAX_DEPTH = 100

_REMEDY = (
    "jitonce compares all that a function captures on every call. Turn bulk data into a JAX array "
    "or pass it as an argument; if it never changes, see jitonce.ignore_fields and jitonce.trust."
)


class Graph:
    """The nodes reached from a root, which is node 0, with the objects that they were read from."""

    def __init__(self, facts: Facts) -> None:
        self.nodes: list[Node] = []
        self.originals: list[Any] = []
        self.order: list[int] = []  # children before their parents, cycles aside
        self.names = facts.names


def path_of(nodes: Sequence[Node], index: int) -> str:
    """How the user would write the way to a node, such as `self.config['rate']`."""
    path = ""
    while index > 0 and not path[:1].isidentifier():
        path = nodes[index].label + path
        index = nodes[index].parent
    return path


def read(root: Node) -> Graph:
    """Reads what `root` leads to.

    Which attributes count depends on the code reached, and that code on the attributes, so the
    walk is repeated until it learns nothing new.
    """
    facts, edges = Facts(), root.edges
    uses: dict[Hashable, Use] = {}
    walks: list[_Walk] = []  # kept, so that no id in `uses` is reused
    while not walks or facts.outdated:
        facts.restart()
        root.edges = edges
        walks.append(_Walk(root, facts, uses))
    return walks[-1].graph


class _Walk:
    def __init__(self, root: Node, facts: Facts, uses: dict[Hashable, Use]) -> None:
        self.facts, self.uses = facts, uses
        self.graph = Graph(facts)
        self.seen: dict[Hashable, tuple[int, Use]] = {}
        self.bytes = 0
        self.stack: list[tuple[int, Iterator[Edge], int]] = []
        self.add(root, Edge(None, ""), -1, 0)
        while self.stack:
            index, edges, depth = self.stack[-1]
            if (edge := next(edges, None)) is None:
                self.graph.order.append(self.stack.pop()[0])
            else:
                self.graph.nodes[index].children.append(self.visit(edge, index, depth))

    def visit(self, edge: Edge, parent: int, depth: int) -> int:
        value = edge.value
        names = [id(value)] if edge.variable is None else [id(value), edge.variable]
        use = max(edge.use, *(self.uses.get(name, Use.SINK) for name in names))
        is_tree = edge.mode.is_passed and (
            kinds.is_traced(value, edge.mode) or kinds.is_container(value)
        )
        for name in () if is_tree else names:
            if name in self.seen:
                index, earlier = self.seen[name]
                node = self.graph.nodes[index]
                if use > earlier and (node.depends_on_use or type(node) is data.Sink):
                    self.uses[name] = use
                    self.facts.outdated = True
                return index
        if not is_tree and not (use is Use.SINK and type(value) in data.SINKS):
            self.check_size(edge, parent)
        node = kinds.node_for(value, edge.mode, use, self.facts)
        index = len(self.graph.nodes)
        for name in names if node.shared or node.is_one_object else names[1:]:
            self.seen[name] = index, use
        self.add(node, edge, parent, 0 if node.shared else depth + 1)
        return index

    def add(self, node: Node, edge: Edge, parent: int, depth: int) -> None:
        nodes = self.graph.nodes
        if depth > MAX_DEPTH:
            raise self.too_much(edge, parent, f"is nested more than {MAX_DEPTH} deep")
        if len(nodes) + len(node.edges) > MAX_OBJECTS:
            raise self.too_much(edge, parent, f"takes the call past {MAX_OBJECTS:,} objects")
        node.children, node.parent, node.label = [], parent, edge.label
        self.stack.append((len(nodes), iter(node.edges), depth))
        node.edges = ()
        nodes.append(node)
        self.graph.originals.append(edge.value)

    def check_size(self, edge: Edge, parent: int) -> None:
        value = edge.value
        if isinstance(value, np.ndarray):
            self.bytes += value.nbytes
        elif type(value) in (list, tuple, dict, set) and len(value) > MAX_OBJECTS:
            raise self.too_much(edge, parent, f"holds more than {MAX_OBJECTS:,} objects")
        if self.bytes > MAX_BYTES:
            raise self.too_much(
                edge, parent, f"takes captured NumPy data past {MAX_BYTES >> 20} MiB"
            )

    def too_much(self, edge: Edge, parent: int, problem: str) -> CaptureError:
        path = edge.label
        if not path[:1].isidentifier():
            path = path_of(self.graph.nodes, parent) + path
        return CaptureError(f"`{path[:80]}` {problem}. {_REMEDY}")

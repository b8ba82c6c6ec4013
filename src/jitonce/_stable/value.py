"""A callable's graph, with its leaves chosen."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jitonce._capture.data import HostArray, Immutable, Leaf, Skipped
from jitonce._capture.facts import ReadOptions, Whole
from jitonce._capture.functions import Function, Partial
from jitonce._capture.graph import Graph, ancestors
from jitonce._capture.guard import Guard, compile_guard
from jitonce._capture.node import Edge, ImpurityKind, Node, Parts
from jitonce._capture.objects import Instance, Large
from jitonce._capture.reader import read
from jitonce._capture.source import FunctionWriter
from jitonce._compat import core
from jitonce._errors import CaptureError
from jitonce._programs.tokens import Key, Same
from jitonce._stable.layout import Layout, named_classes

# A `stable` is a value, so it has to hold all that it reads. Beyond these limits it is refused.
_READING = ReadOptions(is_for_stable=True, max_objects=50_000, max_bytes=64 * 2**20)


class _CallableRoot(Node):
    def __init__(self, function: Any) -> None:
        self.token = "stable"
        self.edges = [Edge(function, "function")]

    def guard(self, name: str, source: FunctionWriter) -> Sequence[str]:
        return ["function"]

    def make(self, parts: Parts) -> Any:
        return parts.child(0)


def _read(function: Any) -> tuple[Graph, Layout]:
    """With all that the layout goes through, and without the counters and logs that it finds."""
    reading = _READING
    while True:
        graph = read(_CallableRoot(function), reading)
        layout, nodes = Layout(graph), list(enumerate(graph.nodes))
        doubted = graph.at(i for i, node in nodes if type(node) is Instance and node.doubt)
        given = reading.given | layout.wanted | {Whole(id(value)) for value in doubted}
        others = [n.names for i, n in nodes if type(n) is Function and i not in layout.children]
        named = {name for names in others for name in (*names.attributes, *names.globals)}
        skipped = {graph.place(index) for index in layout.sinks if graph.name(index) not in named}
        if given != reading.given:
            reading = reading._replace(given=given)
        elif not skipped <= reading.skipped:
            reading = reading._replace(skipped=reading.skipped | skipped)
        else:
            return graph, layout


class StableGraph:
    """A call meets copies of the nodes on the `way`, and the very objects of those `fixed`."""

    def __init__(self, function: Any, frozen: bool, is_partial: bool) -> None:
        graph, layout = _read(function)
        self.graph = graph
        self.is_frozen, self.is_partial, self.names = frozen, is_partial, layout.names
        nodes = graph.nodes
        self.leaves = [] if frozen else layout.leaves
        for index, node in enumerate(nodes):
            if type(node) is Large and index in layout.children:
                raise CaptureError(
                    f"`{graph.path(index)[:80]}` {node.excess}. A stable holds a copy of all that "
                    "its function captures. Turn bulk data into a JAX array or pass it as an "
                    "argument; if it never changes, see jitonce.ignore_fields and jitonce.trust."
                )
        for index in {i for i, node in enumerate(nodes) if type(node) is Leaf} - {*self.leaves}:
            node, leaf = nodes[index], graph.originals[index]
            constant = HostArray(leaf) if type(leaf) is np.ndarray else Immutable(leaf)
            constant.children, constant.parent, constant.label = [], node.parent, node.label
            nodes[index] = constant

        free = layout.children.keys() - layout.fixed
        self.markers = [index for index in sorted(free) if nodes[index].is_marker]
        # Equal stables share their objects, so code that assigns to attributes gets copies.
        assigns = any(type(node) is Function and node.names.assigns for node in nodes)
        written = [index for index in free if assigns and type(nodes[index]) is Instance]
        self.way = ancestors({0, *self.leaves, *self.markers, *written}, layout.children)
        everywhere = {index: node.children for index, node in enumerate(nodes)}
        self.uncopyable = {i for i, node in enumerate(nodes) if node.uncopyable} | layout.live
        self.uncopyable.update(named_classes(graph, everywhere))
        self.fixed = graph.below(self.uncopyable) - self.way
        self.is_unsure = graph.risks(ImpurityKind.STATE, ImpurityKind.UNREAD)
        # JAX knows a passed `Partial` by its function, and one that it calls by identity.
        self.is_singular = self.is_unsure and self._is_pytree_partial()
        identical = self._identical(layout.live)
        self.anchors = {index: Same(graph.originals[index]) for index in sorted(identical)}
        self.key = Key(graph.key, is_partial, *self.anchors.items())
        # A tracer that is compiled in is good for this call only.
        self.is_transient = any(
            type(node) is Immutable and isinstance(node.value, core.Tracer) for node in nodes
        )

    def _identical(self, live: set[int]) -> set[int]:
        """The nodes for which no other object may stand, however equal."""
        graph, nodes = self.graph, self.graph.nodes
        reached = graph.below(live)
        found = {index for index in reached if nodes[index].mutable}
        for index in reached:
            if type(node := nodes[index]) is Function:
                cells = zip(node.code.co_freevars, node.children)
                found.update(child for name, child in cells if name in node.names.rebound)
        for node in nodes:  # Each counter's holder gets its own counts.
            is_global = type(nodes[node.parent]) is Function and node.label[:1] != "."
            found.update([node.parent] if type(node) is Skipped and not is_global else [])
        # Code that is not copied meets these arrays as they are, whatever becomes of the leaves.
        uncopied = {i for i, node in enumerate(nodes) if type(node) is not Skipped} - self.way
        found |= graph.below(uncopied).intersection(self.leaves)
        if self.is_unsure:  # JAX would trace another function again
            found.add(nodes[1].children[0] if self.is_singular else 1)
        return found

    def _is_pytree_partial(self) -> bool:
        node = self.graph.nodes[1]
        return type(node) is Partial and issubclass(node.cls, jax.tree_util.Partial)

    def is_bound(self, leaf: int) -> bool:
        """Whether JAX would find this leaf in the callable as it was given."""
        nodes = self.graph.nodes
        index, parent = leaf, nodes[nodes[leaf].parent]
        if getattr(nodes[leaf], "is_captured", False) and not getattr(
            parent, "shows_leaves", False
        ):
            return False
        while nodes[nodes[index].parent].is_tree:
            index = nodes[index].parent
        is_argument = nodes[index].label.startswith((".args", ".keywords"))
        return nodes[index].parent == 1 and is_argument and self._is_pytree_partial()

    def compile_guard(self) -> Guard:
        return compile_guard(self.graph, ("function",), self.leaves, self.anchors)

"""A callable's graph, with its leaves chosen."""

from collections.abc import Sequence

import jax
import numpy as np

from jitonce._capture.codegen import FunctionWriter
from jitonce._capture.data import HostArray, Immutable, Leaf, Skipped
from jitonce._capture.facts import AllAttributes, ReadOptions
from jitonce._capture.functions import Function, Partial
from jitonce._capture.graph import Graph, ancestors
from jitonce._capture.guard import Guard, compile_guard
from jitonce._capture.node import CopyContext, Edge, ImpurityKind, Node
from jitonce._capture.objects import Instance, LargeObject
from jitonce._capture.reader import read
from jitonce._compat import core
from jitonce._errors import CaptureError
from jitonce._programs.tokens import Key, Same
from jitonce._stable.layout import LeafLayout, named_classes

# A `stable` is a value, so it has to hold all that it reads. Beyond these limits, that is an error.
_READ_OPTIONS = ReadOptions(is_for_stable=True, max_objects=50_000, max_bytes=64 * 2**20)


class _CallableRoot(Node):
    """The root node of the graph of a `stable`: a callable without arguments."""

    def __init__(self, function: object) -> None:
        self.token = "stable"
        self.edges = [Edge(function, "function")]

    def guard(self, name: str, writer: FunctionWriter) -> Sequence[str]:
        return ["function"]

    def make(self, ctx: CopyContext) -> object:
        return ctx.child(0)


def _read(function: object) -> tuple[Graph, LeafLayout]:
    """Reads a callable until the graph has all that its layout needs, and no counter or log."""
    read_options = _READ_OPTIONS
    while True:
        graph = read(_CallableRoot(function), read_options)
        layout, nodes = LeafLayout(graph), list(enumerate(graph.nodes))
        impure = graph.at(i for i, node in nodes if type(node) is Instance and node.impurity)
        given = (
            read_options.initial_facts
            | layout.wanted
            | {AllAttributes(id(value)) for value in impure}
        )
        others = [n.names for i, n in nodes if type(n) is Function and i not in layout.children]
        named = {name for names in others for name in (*names.attributes, *names.globals)}
        skipped = {
            graph.node_path(index) for index in layout.sinks if graph.name(index) not in named
        }
        if given != read_options.initial_facts:
            read_options = read_options._replace(initial_facts=given)
        elif not skipped <= read_options.skipped:
            read_options = read_options._replace(skipped=read_options.skipped | skipped)
        else:
            return graph, layout


class StableGraph:
    """The graph of a callable, with its leaves chosen and its key made.

    A call uses copies of the nodes `on_path` to a leaf, a marker or an instance that it may write
    to, and the very objects of those that are `fixed`.
    """

    def __init__(self, function: object, frozen: bool, is_partial: bool) -> None:
        graph, layout = _read(function)
        self.graph = graph
        self.is_frozen, self.is_partial, self.names = frozen, is_partial, layout.names
        nodes = graph.nodes
        self.leaves = [] if frozen else layout.leaves
        for index, node in enumerate(nodes):
            if type(node) is LargeObject and index in layout.children:
                raise CaptureError(
                    f"`{graph.path(index)[:80]}` {node.exceeded_limit}. A stable holds a copy of "
                    "all that its function captures. Turn bulk data into a JAX array or pass it as "
                    "an argument; if it never changes, see jitonce.ignore_fields and jitonce.trust."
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
        self.on_path = ancestors({0, *self.leaves, *self.markers, *written}, layout.children)
        everywhere = {index: node.children for index, node in enumerate(nodes)}
        self.uncopyable = {i for i, node in enumerate(nodes) if node.uncopyable} | layout.live
        self.uncopyable.update(named_classes(graph, everywhere))
        self.fixed = graph.below(self.uncopyable) - self.on_path
        self.may_have_state = graph.has_impurity(ImpurityKind.STATE, ImpurityKind.UNREAD)
        # JAX knows a passed `Partial` by its function, and one that it calls by identity.
        self.compares_by_identity = self.may_have_state and self._is_pytree_partial()
        identical = self._identical(layout.live)
        self.identity_keys = {index: Same(graph.originals[index]) for index in sorted(identical)}
        self.key = Key(graph.key, is_partial, *self.identity_keys.items())
        # A tracer that is compiled in is good for this call only.
        self.is_transient = any(
            type(node) is Immutable and isinstance(node.value, core.Tracer) for node in nodes
        )

    def _identical(self, live: set[int]) -> set[int]:
        """The nodes that are compared by identity, since no equal object may stand in for them."""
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
        # Code that is not copied sees these arrays as they are, whatever becomes of the leaves.
        uncopied = {i for i, node in enumerate(nodes) if type(node) is not Skipped} - self.on_path
        found |= graph.below(uncopied).intersection(self.leaves)
        if self.may_have_state:  # JAX would trace another function again
            found.add(nodes[1].children[0] if self.compares_by_identity else 1)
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
        return compile_guard(self.graph, ("function",), self.leaves, self.identity_keys)

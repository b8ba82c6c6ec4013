"""Settles what in a graph is traced, what is copied, and what its cache key is."""

import copy
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from jitonce._compat import core
from jitonce._value.data import Constant, Leaf, Sink
from jitonce._value.functions import Cell, Function
from jitonce._value.node import Node
from jitonce._value.objects import Class, Instance
from jitonce._value.reader import Graph, path_of
from jitonce._value.tokens import Key, Same


class Demands(NamedTuple):
    """What tracing a graph has shown that it needs, as indices of nodes."""

    concrete: frozenset[int] = frozenset()  # captured arrays that cannot be traced
    live: frozenset[int] = frozenset()  # objects that a host callback reaches


NO_DEMANDS = Demands()


def reachable(nodes: Sequence[Node], roots: Iterable[int]) -> set[int]:
    """The nodes that `roots` lead to, themselves included."""
    found, waiting = set(roots), list(roots)
    while waiting:
        new = set(nodes[waiting.pop()].children) - found
        found |= new
        waiting += new
    return found


def graph_key(nodes: Sequence[Node]) -> Key:
    return Key(*[(type(node), node.token, *node.children) for node in nodes])


class Value:
    """A graph with its leaves chosen.

    A *pinned* node is one that tracing meets as it is, because it cannot be copied or lies behind
    something that cannot. No tracer can be put there, so its arrays are static.
    """

    def __init__(self, graph: Graph, demands: Demands = NO_DEMANDS) -> None:
        self.nodes = nodes = list(graph.nodes)
        self.originals, self.order, self.names = graph.originals, graph.order, graph.names
        self.demands = demands
        # Without stand-ins for classes: the fewest objects that have to be met as they are.
        self.anchors = {i for i, node in enumerate(nodes) if node.uncopyable} | demands.live
        for node in nodes:
            own_class = node.children[node.class_position :] if type(node) is Instance else []
            self.anchors.update(
                child
                for position, child in enumerate(node.children)
                if type(nodes[child]) is Class
                and not (own_class and position == len(node.children) - 1)
            )
        self.least_pinned = reachable(nodes, self.anchors)
        for index in self.least_pinned | demands.concrete:
            if type(nodes[index]) is Leaf:
                nodes[index] = _in_place_of(nodes[index], Constant(self.originals[index]))
        self.leaves = [i for i, node in enumerate(nodes) if type(node) is Leaf]
        self.captured_leaves = {
            i for i, node in enumerate(nodes) if type(node) is Leaf and not node.mode.is_passed
        }
        # A stand-in shows in `type(x)`, so a class gets one only if it leads to a traced array.
        self.plain_classes = {
            index
            for index, node in enumerate(nodes)
            if type(node) is Class and reachable(nodes, [index]).isdisjoint(self.leaves)
        }
        self.pinned = self.least_pinned | reachable(nodes, self.plain_classes)
        self.returnable = [i for i, node in enumerate(nodes) if node.returnable]
        self.identical = sorted(self._written_by_callbacks(reachable(nodes, demands.live)))
        self.key = Key(graph_key(nodes), *[(i, Same(self.originals[i])) for i in self.identical])
        # A tracer that is compiled in is good for this call only.
        self.is_transient = any(
            type(node) is Constant and isinstance(node.value, core.Tracer) for node in nodes
        )

    def _written_by_callbacks(self, live: set[int]) -> set[int]:
        found = {index for index in live if self.nodes[index].mutable}
        for index in live:
            node = self.nodes[index]
            if isinstance(node, Function) and node.is_users:
                cells = zip(node.code.co_freevars, node.children)
                found.update(child for name, child in cells if name in node.rebound)
        return found

    def at(self, indices: Iterable[int]) -> list[Any]:
        """The objects that these nodes were read from."""
        return [self.originals[index] for index in indices]

    def path(self, index: int) -> str:
        return path_of(self.nodes, index)

    def pins_users_code(self) -> bool:
        """Whether JAX could know one of the functions to be traced from an earlier trace."""
        functions = (self.nodes[index] for index in self.pinned)
        return any(isinstance(node, Function) and node.is_users for node in functions)

    def names_callbacks(self) -> bool:
        return any(name.endswith(("callback", "id_tap")) for name in self.names)

    def names_derivative_rules(self) -> bool:
        return any(
            name.endswith(("_jvp", "_vjp", "defjvp", "defvjp", "custom_gradient"))
            for name in self.names
        )

    def detached(self) -> "Value":
        """The same value, holding on only to the objects that a copy cannot do without."""
        needed = set(self.pinned)
        for index, node in enumerate(self.nodes):
            if type(node) is Sink:
                needed.add(index)
                owner = self.nodes[node.parent]
                if not node.mutable and isinstance(owner, (Cell, Instance)):
                    needed.add(node.parent)
        detached = copy.copy(self)
        detached.originals = [v if i in needed else None for i, v in enumerate(self.originals)]
        return detached


def _in_place_of(old: Node, new: Node) -> Node:
    new.children, new.parent, new.label = old.children, old.parent, old.label
    return new

"""Replaces some objects of a graph, by copying those that lead to them and sharing the rest."""

from collections.abc import Collection, Mapping
from types import ModuleType
from typing import Any

from jitonce._capture.graph import Graph
from jitonce._capture.node import CopyContext


class GraphCopy:
    """The objects of a graph, with the `copied` nodes made anew and the `given` ones replaced."""

    def __init__(self, graph: Graph, given: Mapping[int, object], copied: Collection[int]) -> None:
        self._graph, self._copied = graph, copied
        self._namespaces: dict[int, ModuleType] = {}
        self._made = dict(given)
        for index in graph.order:
            if index in copied and index not in given:
                node, made = graph.nodes[index], self[index]
                if node.shared:
                    node.fill(made, [self[child] for child in node.children], self._context(index))

    def __getitem__(self, index: int) -> Any:
        """The object for a node: a given one, a copy, or the original."""
        if index not in self._made:
            if index not in self._copied:
                return self._graph.originals[index]
            self._made[index] = self._graph.nodes[index].make(self._context(index))
        return self._made[index]

    def _context(self, index: int) -> CopyContext:
        children = self._graph.nodes[index].children
        return CopyContext(
            lambda position: self[children[position]],
            lambda position: children[position] in self._copied,
            self._namespace,
        )

    def _namespace(self, original: dict[str, object]) -> ModuleType:
        if id(original) not in self._namespaces:
            module = self._namespaces[id(original)] = ModuleType("")
            vars(module).update(original)
        return self._namespaces[id(original)]

"""Rebuilds the way to some nodes of a graph around new objects. All else stays what it was."""

from collections.abc import Collection, Mapping
from types import ModuleType
from typing import Any

from jitonce._capture.graph import Graph
from jitonce._capture.node import Parts


class Copy:
    """Makes the `copied` nodes anew, with `given` objects in the places of some."""

    def __init__(self, graph: Graph, given: Mapping[int, Any], copied: Collection[int]) -> None:
        self._graph, self._copied = graph, copied
        self._namespaces: dict[int, ModuleType] = {}
        self._made = dict(given)
        for index in graph.order:
            if index in copied and index not in given:
                node, made = graph.nodes[index], self[index]
                if node.shared:
                    node.fill(made, [self[child] for child in node.children], self._parts(index))

    def __getitem__(self, index: int) -> Any:
        """What stands in the place of a node."""
        if index not in self._made:
            if index not in self._copied:
                return self._graph.originals[index]
            self._made[index] = self._graph.nodes[index].make(self._parts(index))
        return self._made[index]

    def _parts(self, index: int) -> Parts:
        children = self._graph.nodes[index].children
        return Parts(
            lambda position: self[children[position]],
            lambda position: children[position] in self._copied,
            self._namespace,
        )

    def _namespace(self, original: dict[str, Any]) -> ModuleType:
        if id(original) not in self._namespaces:
            module = self._namespaces[id(original)] = ModuleType("")
            vars(module).update(original)
        return self._namespaces[id(original)]

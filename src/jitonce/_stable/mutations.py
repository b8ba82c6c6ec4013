"""Notices when the call of a stable changes what it captures, which the next call would not see."""

import functools
import zlib
from collections.abc import Collection, Iterator
from types import CellType
from typing import Any

import numpy as np

from jitonce._capture import classes, containers, data, functions, modules, objects
from jitonce._capture.copies import GraphCopy
from jitonce._capture.graph import Graph
from jitonce._capture.node import Node
from jitonce._compat import libraries
from jitonce._programs.tokens import ATOMS, atom_token

_CONTAINERS = (containers.ScalarList, containers.Dict, containers.PassedDict)
_NAMESPACES = (functions.ClosureCell, functions.Function, classes.Class, modules.PythonModule)

Contents = dict[object, object]


class MutationCheck:
    """Compares those of the `nodes` that can change before and after a call.

    Counters and logs are left out.
    """

    def __init__(self, graph: Graph, nodes: Collection[int]) -> None:
        self._graph = graph
        code = [node.names for node in graph.nodes if type(node) is functions.Function]
        assigns = any(names.assigns or "__dict__" in names.written for names in code)
        self._watched = [i for i in sorted(nodes) if _may_change(graph.nodes[i], assigns)]
        self._arrays = {i: n.content for i in nodes if type(n := graph.nodes[i]) is data.HostArray}
        self._counters = {
            graph.name(i) for i, n in enumerate(graph.nodes) if type(n) is data.Skipped
        }

    def __bool__(self) -> bool:
        return bool(self._watched or self._arrays)

    def record(self, made: GraphCopy) -> list[Contents]:
        """The present contents of the watched objects."""
        return [self._contents(index, made[index]) for index in self._watched]

    def since(self, before: list[Contents], made: GraphCopy) -> Iterator[str]:
        """The paths of all that has changed since `record` returned `before`."""
        for index, content in self._arrays.items():
            if made[index].tobytes() != content:
                yield self._graph.path(index)
        for index, old, new in zip(self._watched, before, self.record(made)):
            for key in {**old, **new}:
                if key not in old or key not in new or not _is_same(old[key], new[key]):
                    yield self._path(index, key)

    def _path(self, index: int, key: object) -> str:
        if type(key) is not str or type(self._graph.nodes[index]) is functions.ClosureCell:
            return self._graph.path(index)
        return f"{self._graph.path(index)}.{key}"

    def _contents(self, index: int, value: Any) -> Contents:
        """Variables and attributes by their names, and items by their positions."""
        node, found = self._graph.nodes[index], dict[object, object]()
        if type(node) is data.Leaf:
            found = {None: zlib.crc32(value.tobytes())} if type(value) is np.ndarray else {}
        elif type(value) is CellType:
            found = dict(zip([node.label], functions.contents(value)))
        elif isinstance(node, objects.Instance):
            found = _attributes(value, node.ignored_values)
            found |= _items(node.items(value)) if node.base else {}
        elif type(node) is containers.Pytree and not isinstance(value, dict):
            found = _attributes(value, ())
        elif isinstance(node, functions.Function):
            found = vars(value) | {name: value.__globals__.get(name) for name in node.names.rebound}
        else:
            found = dict(vars(value)) if isinstance(node, _NAMESPACES) else _items(value)
        return {key: item for key, item in found.items() if key not in self._counters}


def _may_change(node: Node, assigns: bool) -> bool:
    """Whether a call could change a node's object.

    `assigns` says whether any code that is read sets an attribute or an outer variable.
    """
    if isinstance(node, (objects.Instance, containers.Pytree)):
        return assigns or issubclass(node.cls, objects.BASES) or libraries.is_nnx_object(node.cls)
    if isinstance(node, _NAMESPACES):
        return assigns and getattr(node, "is_read", True)
    if type(node) is data.Leaf:  # which may be NumPy's
        return not node.is_captured
    return isinstance(node, _CONTAINERS) or (
        isinstance(node, containers.Tuple) and node.cls is list
    )


def _attributes(value: object, ignored: Collection[str]) -> Contents:
    return {
        name: item
        for name, item in objects.all_attributes(value).items()
        if name not in ignored
        and not isinstance(getattr(type(value), name, None), functools.cached_property)
    }


def _items(container: Any) -> Contents:
    return dict(
        enumerate([*container, *container.values()] if isinstance(container, dict) else container)
    )


def _is_same(old: object, new: object) -> bool:
    return old is new or (type(old) in ATOMS and atom_token(old) == atom_token(new))

"""Compiles the checks of a graph's nodes into one straight-line function.

Walking a callable costs microseconds for each object, where a prepared check costs tens of
nanoseconds. A guard that passes proves that the walk would have given the same key. One that fails
proves nothing, and the caller then walks.
"""

import collections
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from jitonce._capture.data import LeafTree
from jitonce._capture.functions import Function
from jitonce._capture.graph import Graph
from jitonce._capture.objects import Instance
from jitonce._capture.source import FunctionWriter, as_tuple
from jitonce._programs.tokens import Token

Found = tuple[Sequence[Any], Sequence[Any]]  # the leaves, and the objects that a result may hold
Guard = Callable[..., Found | None]


def compile_guard(
    graph: Graph,
    parameters: Sequence[str],
    leaves: Sequence[int],
    anchors: Mapping[int, Token],
) -> Guard:
    """A function of `parameters`, which the root node reads, that recognises `graph`.

    It also holds the objects of some nodes to their `anchors`.
    """
    source = FunctionWriter()
    names = _write_checks(graph, source, {0: ""}, range(len(graph.nodes)), anchors)
    for group in _distinct(graph):
        ids = ", ".join(f"id({names[index]})" for index in group)
        source.require(f"len({{{ids}}}) == {len(group)}")
    for first, *others in graph.aliases:
        for other in others:
            source.require(f"{names[first]} is {names[other]}")
    for switch, value in graph.switches.items():
        source.require(f"{source.call(switch)} == {source.constant(value)}")
    for cls, method in graph.calls.items():
        source.require(f"{source.constant(vars(cls))}['__call__'] is {source.constant(method)}")
    found = (
        [f"*{names[i]}_leaves" if type(graph.nodes[i]) is LeafTree else names[i] for i in leaves],
        [names[i] for i in graph.returnable],
    )
    return source.function(parameters, as_tuple(list(map(as_tuple, found))), failing=True)


def _distinct(graph: Graph) -> list[list[int]]:
    """Objects that were two must not have become one: code can tell, or write to one of them."""
    alike = collections.defaultdict(list)
    for index, node in enumerate(graph.nodes):
        if type(node) is Function and node.is_read:
            alike[node.token].append(index)
        elif node.shared and node.mutable:
            alike[node.cls if type(node) is Instance else node.token].append(index)
    groups = [[first for first, *_ in graph.aliases], *alike.values()]
    return [group for group in groups if len(group) > 1]


def compile_drift_check(graph: Graph, kept: set[int]) -> Callable[[], Any]:
    """A function that is true while the `kept` objects, and all below them, are as they were."""
    source = FunctionWriter()
    roots = {i for i in kept if graph.nodes[i].parent not in kept}
    names = {index: source.constant(graph.originals[index]) for index in roots}
    _write_checks(graph, source, names, sorted(kept), {})
    return source.function((), "True", failing=True)


def _write_checks(
    graph: Graph,
    source: FunctionWriter,
    names: dict[int, str],
    order: Sequence[int],
    anchors: Mapping[int, Token],
) -> dict[int, str]:
    for index in order:
        node, name = graph.nodes[index], names[index]
        if index in anchors:
            source.require(source.is_same(name, anchors[index]))
        for child, expression in zip(node.children, node.guard(name, source)):
            if child not in names:
                names[child] = source.let(expression)
            elif expression != names[child]:
                source.require(f"{expression} is {names[child]}")
    return names

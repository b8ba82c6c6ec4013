"""Compiles the checks of a graph's nodes into one straight-line function.

Walking a callable costs microseconds for each object, where a prepared check costs tens of
nanoseconds. A guard that passes proves that the walk would have given the same key, but for the
graph's `patches`, which the caller compares. One that fails proves nothing, and the caller then
walks.
"""

import collections
from collections.abc import Callable, Mapping, Sequence

from jitonce._capture.codegen import FunctionWriter, as_tuple
from jitonce._capture.data import LeafTree
from jitonce._capture.functions import Function
from jitonce._capture.graph import Graph
from jitonce._capture.objects import Instance
from jitonce._programs.tokens import Token

# The leaves, and the objects that a result may hold
GuardResult = tuple[Sequence[object], Sequence[object]]
Guard = Callable[..., GuardResult | None]


def compile_guard(
    graph: Graph,
    parameters: Sequence[str],
    leaves: Sequence[int],
    identity_keys: Mapping[int, Token],
) -> Guard:
    """Compiles a function that checks whether its arguments would be read into an equal graph.

    `parameters` are the names that the root node's checks use. The objects of the nodes in
    `identity_keys` must also match those keys. It returns a `GuardResult`, or None if a check
    fails.
    """
    writer = FunctionWriter()
    names = _write_checks(graph, writer, {0: ""}, range(len(graph.nodes)), identity_keys)
    for group in _distinct(graph):
        ids = ", ".join(f"id({names[index]})" for index in group)
        writer.require(f"len({{{ids}}}) == {len(group)}")
    for first, *others in graph.aliases:
        for other in others:
            writer.require(f"{names[first]} is {names[other]}")
    for switch, value in graph.switches.items():
        writer.require(f"{writer.call(switch)} == {writer.constant(value)}")
    for cls, method in graph.call_methods.items():
        writer.require(f"{writer.constant(vars(cls))}['__call__'] is {writer.constant(method)}")
    graph.registrations.guard(writer)
    found = (
        [f"*{names[i]}_leaves" if type(graph.nodes[i]) is LeafTree else names[i] for i in leaves],
        [names[i] for i in graph.returnable],
    )
    return writer.function(parameters, as_tuple(list(map(as_tuple, found))), catches_errors=True)


def _distinct(graph: Graph) -> list[list[int]]:
    """The groups of similar objects that must stay distinct.

    If two of them became one, code could notice, or write to one and so change the other.
    """
    alike = collections.defaultdict(list)
    for index, node in enumerate(graph.nodes):
        if type(node) is Function and node.is_read:
            alike[node.token].append(index)
        elif node.shared and node.mutable:
            alike[node.cls if type(node) is Instance else node.token].append(index)
    groups = [[first for first, *_ in graph.aliases], *alike.values()]
    return [group for group in groups if len(group) > 1]


def compile_unchanged_check(graph: Graph, indices: set[int]) -> Callable[[], bool | None]:
    """Compiles a check that the objects of these `indices`, and all below them, are unchanged."""
    writer = FunctionWriter()
    roots = {i for i in indices if graph.nodes[i].parent not in indices}
    names = {index: writer.constant(graph.originals[index]) for index in roots}
    _write_checks(graph, writer, names, sorted(indices), {})
    return writer.function((), "True", catches_errors=True)


def _write_checks(
    graph: Graph,
    writer: FunctionWriter,
    names: dict[int, str],
    order: Sequence[int],
    identity_keys: Mapping[int, Token],
) -> dict[int, str]:
    for index in order:
        node, name = graph.nodes[index], names[index]
        if index in identity_keys:
            writer.require(writer.is_same(name, identity_keys[index]))
        for child, expression in zip(node.children, node.guard(name, writer)):
            if child not in names:
                names[child] = writer.let(expression)
            elif expression != names[child]:
                writer.require(f"{expression} is {names[child]}")
    return names

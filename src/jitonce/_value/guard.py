"""Compiles the checks of a value's nodes into one straight-line function.

Walking a callable costs microseconds for each object, where a prepared check costs tens of
nanoseconds. A guard that passes proves that the walk would have given the same key. One that fails
proves nothing, and the caller then walks.
"""

import collections
from collections.abc import Callable, Sequence
from typing import Any

from jitonce._value.functions import Function
from jitonce._value.objects import Instance
from jitonce._value.source import Source, as_tuple
from jitonce._value.value import Value

Found = tuple[Sequence[Any], Sequence[Any]]  # the leaves, and the objects that a result may hold
Guard = Callable[..., Found | None]


def compile_guard(value: Value, parameters: Sequence[str]) -> Guard:
    """A function of `parameters`, which the root node reads, that recognises `value`."""
    source = Source()
    names = _write_checks(value, source, {0: ""}, range(len(value.nodes)))
    for index in value.identical:
        source.require(f"{names[index]} is {source.constant(value.originals[index])}")
    # Objects that were two must not have become one: code can tell with `is`.
    alike = collections.defaultdict(list)
    for index, node in enumerate(value.nodes):
        if type(node) is Instance or (type(node) is Function and node.is_users):
            alike[node.token].append(f"id({names[index]})")
    for group in alike.values():
        if len(group) > 1:
            source.require(f"len({{{', '.join(group)}}}) == {len(group)}")
    found = [as_tuple([names[i] for i in indices]) for indices in (value.leaves, value.returnable)]
    return source.function(parameters, as_tuple(found), failing=True)


def compile_drift_check(value: Value, roots: set[int], below: set[int]) -> Callable[[], Any]:
    """A function that is true while `roots`, and the nodes `below` them, are as they were read."""
    source = Source()
    names = {index: source.constant(value.originals[index]) for index in roots}
    order, waiting = [], sorted(roots)
    met = set(waiting)
    while waiting:
        order.append(waiting.pop())
        new = set(value.nodes[order[-1]].children) & below - met
        met |= new
        waiting += sorted(new)
    _write_checks(value, source, names, order)
    return source.function((), "True", failing=True)


def _write_checks(
    value: Value, source: Source, names: dict[int, str], order: Sequence[int]
) -> dict[int, str]:
    for index in order:
        node = value.nodes[index]
        for child, expression in zip(node.children, node.guard(names[index], source)):
            if child not in names:
                names[child] = source.let(expression)
            elif expression != names[child]:
                source.require(f"{expression} is {names[child]}")
    return names

"""Raises an error for an update in place that a compiled program cannot make."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import jax

from jitonce._capture import containers, objects
from jitonce._capture.copies import GraphCopy
from jitonce._capture.graph import Graph
from jitonce._capture.referents import holds_tracer
from jitonce._compat import core, libraries, switches
from jitonce._jit.call import root_of

NNX_ADVICE = "Use `nnx.jit`, which carries such updates out, or return the updated object."


def check_nnx_updates(
    graph: Graph, copy: GraphCopy, inputs: Sequence[object], outputs: list[object]
) -> None:
    """Raises if Flax NNX has updated a passed model in place, since that is only a copy here."""
    if switches.flax_state not in graph.switches:
        return
    known = {id(leaf) for leaf in (*inputs, *outputs)}
    for index, node in enumerate(graph.nodes):
        if index and node.is_tree and libraries.is_nnx_object(type(graph.originals[index])):
            if libraries.is_nnx_object(type(graph.originals[node.parent])):
                continue
            leaves = jax.tree_util.tree_leaves(copy[index])
            if any(isinstance(leaf, core.Tracer) and id(leaf) not in known for leaf in leaves):
                raise TypeError(
                    f"`{graph.path(index)}` is updated in place, and jitonce.jit would lose the "
                    f"update, as jax.jit does. {NNX_ADVICE}"
                )


@contextlib.contextmanager
def protecting_arguments(graph: Graph, bodies: Sequence[int]) -> Iterator[None]:
    """Undoes the change and raises if the block stores a tracer in a passed object.

    It checks the objects that are no pytrees, which `jax.jit` would not take as arguments.
    """
    root, nodes = root_of(graph), graph.nodes
    static = {*root.static, *bodies}
    passed = [child for slot, child in zip(root.slots, root.children[1:]) if slot not in static]
    held = []
    for index in passed:
        if type(nodes[index]) is objects.Instance:
            for part in _parts(graph, index):
                state = _state(graph, part)
                held.append((part, state, state.copy()))
    yield
    modified = [
        (part, state, before) for part, state, before in held if _gained_tracer(state, before)
    ]
    for _, state, before in modified:
        state.clear()
        (state.update if type(state) is dict else state.extend)(before)
    if modified:
        name = type(graph.originals[modified[0][0]]).__name__
        raise TypeError(
            f"a traced value is stored in `{graph.path(modified[0][0])}`, a {name}, which is not a "
            f"pytree, so the update would be lost. Return the arrays, or make {name} a pytree and "
            "return it. For Flax NNX, use `nnx.jit`."
        )


def _parts(graph: Graph, index: int) -> Iterator[int]:
    """An instance, and the instances, dicts and lists that it holds."""
    waiting, met = [index], {index}
    while waiting:
        node = graph.nodes[index := waiting.pop()]
        is_instance = type(node) is objects.Instance and node.cls.__dictoffset__
        if is_instance or type(node) in (containers.Dict, containers.List, containers.ScalarList):
            yield index
            waiting += set(node.children) - met
            met.update(node.children)


def _state(graph: Graph, index: int) -> Any:
    """The list or dict that holds a node's items or attributes."""
    value = graph.originals[index]
    return value if type(value) in (dict, list) else objects.attributes_of(value)


def _gained_tracer(state: Any, before: Any) -> bool:
    old, new = (s.values() if type(s) is dict else s for s in (before, state))
    known = set(map(id, old))
    return any(id(item) not in known and holds_tracer(item) for item in new)

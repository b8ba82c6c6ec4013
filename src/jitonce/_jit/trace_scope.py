"""Keeps JAX's own caches from serving a trace that is out of date.

An inner `jax.jit`, or the body of a loop, is traced once for each function object, whatever has
become of the globals that it reads. So all our traces are made under one unused named axis, which
is part of JAX's cache keys. It gets a new name whenever an object that has been traced has changed.
"""

import contextlib
import functools
import itertools
import weakref

from jitonce._capture.data import Leaf
from jitonce._capture.graph import Graph
from jitonce._compat import core

_numbers = itertools.count()
_current = f"jitonce{next(_numbers)}"
# The id of an object -> a weak reference to it, and a hash of what it held
_seen: dict[int, tuple[weakref.ref[object], int]] = {}


def new_name() -> str:
    return f"jitonce{next(_numbers)}"


def renew() -> None:
    """Gives the axis a new name, so that JAX's cached inner traces no longer match."""
    global _current
    _current = new_name()


def entered() -> contextlib.AbstractContextManager[object]:
    return core.private_trace_caches(_current)


def note(graph: Graph, records_only: bool = False) -> None:
    """Records what the graph's objects hold, and renews the axis if one has changed.

    It is called before a trace. If the trace changes anything, it is called again with
    `records_only`, which only records.
    """
    nodes, originals = graph.nodes, graph.originals
    digests: dict[int, int] = {}
    has_changed = False
    for index in graph.order:
        node = nodes[index]
        if node.is_tree:
            continue
        key = id(originals[index])
        if type(node) is Leaf:
            digests[index] = key
            continue
        digest = digests[index] = hash((node.token, *map(digests.get, node.children)))
        if node.shared and type(originals[index]).__weakrefoffset__:
            digests[index] = key  # its holders have not changed as long as they hold it
            reference, earlier = _seen.get(key) or (_watch(originals[index]), digest)
            _seen[key] = reference, digest
            has_changed |= earlier != digest
    if has_changed and not records_only:
        renew()


def _watch(value: object) -> weakref.ref[object]:
    return weakref.ref(value, functools.partial(_seen.pop, id(value)))

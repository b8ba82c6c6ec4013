"""All of a stable callable but its leaves, and how to rebuild the callable around new ones."""

import contextlib
import copy
import functools
import inspect
import sys
from collections.abc import Sequence
from types import FunctionType
from typing import Any

import jax
import numpy as np

from jitonce._capture.bytecode import Use
from jitonce._capture.classes import Class
from jitonce._capture.copies import Copy
from jitonce._capture.data import COUNTERS, Constant, Leaf, Sink
from jitonce._capture.functions import Function
from jitonce._capture.graph import Graph
from jitonce._capture.guard import Guard, compile_drift_check, compile_guard
from jitonce._capture.modules import Module
from jitonce._capture.node import Edge, Node, Parts, Reading, Risk, gravest
from jitonce._capture.objects import Instance
from jitonce._capture.reader import read
from jitonce._capture.source import Source
from jitonce._compat import core
from jitonce._errors import CaptureError
from jitonce._jit import cache, scope
from jitonce._jit.markers import Static
from jitonce._programs.tokens import Key, Same


class _Root(Node):
    def __init__(self, function: Any) -> None:
        self.token = "stable"
        self.edges = [Edge(function, "function", use=Use.CALLED)]

    def guard(self, name: str, source: Source) -> Sequence[str]:
        return ["function"]

    def make(self, parts: Parts) -> Any:
        return parts.child(0)


class Value:
    """A callable's graph, with its leaves chosen.

    A *fixed* node cannot be copied, or lies behind one that cannot. No other array can be put
    there, so its arrays are constants and no leaves.
    """

    def __init__(self, function: Any, frozen: bool) -> None:
        self.graph = graph = read(_Root(function), Reading(is_for_stable=True))
        self.is_frozen, nodes = frozen, graph.nodes
        # No trace tells us here what a callback reaches, so it counts as reaching everything.
        logs = any(name.endswith(("callback", "id_tap")) for name in graph.names)
        live = [i for i, node in enumerate(nodes) if node.mutable and (logs or type(node) is Sink)]
        live += [i for i, n in enumerate(nodes) if logs and type(n) is Function and n.writes_out]
        self.uncopyable = {i for i, node in enumerate(nodes) if node.uncopyable}.union(live)
        for node in nodes:  # a subclass can stand in only for the class of an instance
            parts = (
                node.children[: node.class_position] if type(node) is Instance else node.children
            )
            self.uncopyable.update(child for child in parts if type(nodes[child]) is Class)
        self.fixed = graph.below(self.uncopyable)
        for index, node in enumerate(nodes):
            if type(node) is Leaf and (frozen or index in self.fixed):
                constant = nodes[index] = Constant(graph.originals[index])
                constant.children, constant.parent, constant.label = [], node.parent, node.label
        self.leaves = [index for index, node in enumerate(nodes) if type(node) is Leaf]
        self.markers = [i for i, n in enumerate(nodes) if n.is_marker and i not in self.fixed]
        # Equal stables share their objects, so code that assigns to attributes gets copies.
        assigns = any(type(node) is Function and node.assigns for node in nodes)
        written = [i for i, n in enumerate(nodes) if assigns and type(n) is Instance]
        self.way = graph.above([0, *self.leaves, *self.markers, *set(written) - self.fixed])
        self.anchors = {i: Same(graph.originals[i]) for i in sorted(self._identical(live))}
        self.key = Key(*graph.tokens(), *self.anchors.items())
        # A tracer that is compiled in is good for this call only.
        self.is_transient = any(
            type(node) is Constant and isinstance(node.value, core.Tracer) for node in nodes
        )

    def _identical(self, live: list[int]) -> set[int]:
        """The nodes for which no other object may stand, however equal."""
        nodes, reached = self.graph.nodes, self.graph.below(live)
        found = {index for index in reached if nodes[index].mutable}
        for index in reached:
            if type(node := nodes[index]) is Function and node.is_users:
                cells = zip(node.code.co_freevars, node.children)
                found.update(child for name, child in cells if name in node.rebound)
        if self.graph.risks(Risk.STATE):  # JAX would trace another function again
            found.add(1)
        return found

    def compile_guard(self) -> Guard:
        return compile_guard(self.graph, ("function",), self.leaves, self.anchors)


class Snapshot(cache.Guarded):
    """The metadata of a stable callable's pytree.

    It holds the objects that do not lead to a leaf, and a call meets those very objects. If one of
    them has changed since, the call meets copies of all, as they were read.
    """

    def __init__(self, value: Value, function: Any) -> None:
        graph, nodes = value.graph, value.graph.nodes
        self.key, self.is_frozen, self.leaves = value.key, value.is_frozen, value.leaves
        self.size = sum(512 + node.nbytes for node in nodes)
        self.places = [(graph.path(i), nodes[i].is_captured) for i in value.leaves]  # type: ignore[attr-defined]
        self.doubt = gravest(graph.doubts)
        self.writes = graph.risks(Risk.EFFECT)
        self.leafless: Any = None
        everything = set(range(len(nodes)))
        self._way, self._uncopyable, self._markers = value.way, value.uncopyable, value.markers
        self._copyable = {i for i in everything - value.fixed if type(nodes[i]) is not Sink}
        self.is_intact = compile_drift_check(graph, value.fixed)
        self._is_untouched = compile_drift_check(graph, everything - value.way)
        self._counters = [
            (node.parent, node.label.lstrip("."))
            for node in nodes
            if type(node) is Sink and not node.mutable and node.parent in self._copyable
        ]
        self._importable = {i for i in value.way if _is_importable(nodes[i], graph.originals[i])}
        held = (everything - value.way) | self._importable | {i for i, _ in self._counters}
        self.graph: Graph = copy.copy(graph)
        self.graph.originals = [v if i in held else None for i, v in enumerate(graph.originals)]
        # JAX may know these objects from a trace that was made when they held something else.
        is_known = any(type(nodes[i]) is Function and nodes[i].is_users for i in held - {1})  # type: ignore[attr-defined]
        self.scope: Any = contextlib.nullcontext
        if is_known:
            self.scope = functools.partial(core.private_trace_caches, scope.new_name())
        named = getattr(function, "func", function)
        self.name = getattr(named, "__name__", type(named).__name__)
        self.doc = getattr(named, "__doc__", None)
        try:
            self.signature: inspect.Signature | None = _without_arrays(inspect.signature(function))
        except (TypeError, ValueError):
            self.signature = None

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return type(other) is Snapshot and self.key == other.key

    def __repr__(self) -> str:
        return self.name

    def __deepcopy__(self, memo: dict[int, Any]) -> "Snapshot":
        return self

    def captured_values(self) -> list[tuple[str, Any, Any]]:
        """What it was made of besides its leaves, for `watch`: each name, value and holder."""
        graph = self.graph
        return [
            (graph.path(i), graph.originals[i], graph.holder(i))
            for i, node in enumerate(graph.nodes)
            if not node.children and i not in self._way and type(node) is not Sink
        ]

    def copied(self) -> set[int]:
        """The nodes that a call has to copy."""
        if self._is_untouched():
            return self._way
        if not self.is_intact():
            names = sorted({self.graph.nodes[i].describe() for i in self._uncopyable} - {""})
            raise CaptureError(
                f"stable({self.name}) depends on something that cannot be copied and has changed "
                f"since: one of {', '.join(names)}, or what its code reads. Make the stable anew, "
                "or use jitonce.jit, which reads captures on every call."
            )
        return self._copyable

    def copy(self, leaves: Sequence[Any], copied: set[int]) -> Copy:
        return Copy(self.graph, dict(zip(self.leaves, leaves)), copied)

    def call(self, made: Copy, args: Any, kwargs: dict[str, Any]) -> Any:
        """Calls a copy, and adds what it has counted to the user's own counters."""
        if not self._counters:
            return made[0](*args, **kwargs)
        pairs = [
            (_Counter(made[index], name), _Counter(self.graph.originals[index], name))
            for index, name in self._counters
        ]
        before = [ours.get() for ours, _ in pairs]
        result = made[0](*args, **kwargs)
        for (ours, theirs), old in zip(pairs, before):
            if ours.home is not theirs.home and {type(old), type(ours.get())} <= COUNTERS:
                theirs.set(theirs.get() + ours.get() - old)
        return result

    def template(self) -> Any:
        """A callable that gives this snapshot again. It keeps what pickle finds by its name."""
        copied = self.copied()
        if copied is self._way:
            copied = copied - self._importable
        blanks = [
            jax.device_put(np.zeros(())) if is_captured else np.zeros(())
            for _, is_captured in self.places
        ]
        given = dict(zip(self.leaves, blanks))
        made = Copy(self.graph, given, copied)
        given.update((index, Static(made[index])) for index in self._markers)
        return Copy(self.graph, given, copied)[0]


class _Counter:
    """A number in a cell, in a function's globals, or in an attribute."""

    def __init__(self, owner: Any, name: str) -> None:
        self.name = name or "cell_contents"
        if not name:
            self.home = owner
        elif type(owner) is FunctionType and name not in vars(owner):
            self.home = owner.__globals__
        else:
            self.home = owner

    def get(self) -> Any:
        return (
            self.home.get(self.name) if type(self.home) is dict else getattr(self.home, self.name)
        )

    def set(self, value: Any) -> None:
        if type(self.home) is dict:
            self.home[self.name] = value
        else:
            setattr(self.home, self.name, value)


def _is_importable(node: Node, value: Any) -> bool:
    if type(node) is Class or type(node) is Module:
        return True
    if (
        type(node) is not Function
        or value.__closure__
        or value.__defaults__
        or value.__kwdefaults__
    ):
        return False
    return getattr(sys.modules.get(value.__module__), value.__qualname__, None) is value


def _without_arrays(signature: inspect.Signature) -> inspect.Signature:
    """Defaults and bound keywords may be leaves, which a snapshot must not keep alive."""
    plain = (type(None), bool, int, float, str)
    parameters = [
        p if p.default is p.empty or isinstance(p.default, plain) else p.replace(default=...)
        for p in signature.parameters.values()
    ]
    return signature.replace(parameters=parameters)

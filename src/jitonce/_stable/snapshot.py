"""All of a stable callable but its leaves, and how to rebuild the callable around new ones."""

import contextlib
import copy
import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np

from jitonce._capture.classes import Class
from jitonce._capture.copies import GraphCopy
from jitonce._capture.data import COUNTERS, Immutable, Skipped
from jitonce._capture.functions import Function
from jitonce._capture.graph import Graph
from jitonce._capture.guard import compile_unchanged_check
from jitonce._capture.modules import PythonModule
from jitonce._capture.node import ImpurityKind, Node, most_severe
from jitonce._compat import core
from jitonce._compat.libraries import is_nnx_in_training
from jitonce._errors import CaptureError
from jitonce._jit import cache, trace_scope
from jitonce._jit.markers import Static
from jitonce._origin import is_our_class
from jitonce._stable.mutations import MutationCheck
from jitonce._stable.stable_graph import StableGraph

if TYPE_CHECKING:
    from jitonce._stable.stable import Stable


class LeafSlot(NamedTuple):
    """Describes where in a stable callable one leaf is."""

    path: str
    takes_any: bool  # whether it is in a `Partial`, where numbers and NumPy arrays are leaves too
    is_bound: bool  # whether that `Partial` is the callable itself


class Snapshot(cache.GuardedItem):
    """All of a stable callable but its leaves, which is the metadata of its pytree.

    It holds the objects that do not lead to a leaf, and a call uses those very objects. If one of
    them has changed since, the call uses copies of all, as they were when they were read.
    """

    def __init__(self, stable_graph: StableGraph, function: Any) -> None:
        graph, nodes = stable_graph.graph, stable_graph.graph.nodes
        self.key, self.is_frozen, self.leaves = (
            stable_graph.key,
            stable_graph.is_frozen,
            stable_graph.leaves,
        )
        self.size = sum(512 + node.nbytes for node in nodes)
        self.is_partial, self.code_names = stable_graph.is_partial, stable_graph.names
        self.slots = [
            LeafSlot(
                graph.path(i), not getattr(nodes[i], "is_captured", False), stable_graph.is_bound(i)
            )
            for i in stable_graph.leaves
        ]
        self.is_all_bound = all(slot.is_bound for slot in self.slots)
        self.has_inference_switch, self.compares_by_identity = (
            _has_inference_switch(function),
            stable_graph.compares_by_identity,
        )
        self.training_layer = next(
            (graph.path(i) for i, part in enumerate(graph.originals) if is_nnx_in_training(part)),
            None,
        )
        self._aliased_leaves = [
            g for g in graph.aliases if len(g) > 1 and not set(g).isdisjoint(stable_graph.leaves)
        ]
        self.impurity = most_severe(graph.impurities)
        self.writes = graph.has_impurity(ImpurityKind.EFFECT)
        self.leafless: Stable[..., Any] | None = None  # its one `Stable`, if it has no leaves
        everything = set(range(len(nodes)))
        self._on_path, self._uncopyable, self._markers = (
            stable_graph.on_path,
            stable_graph.uncopyable,
            stable_graph.markers,
        )
        self._copyable = {
            i for i in everything - stable_graph.fixed if type(nodes[i]) is not Skipped
        }
        self.is_intact = compile_unchanged_check(graph, stable_graph.fixed)
        self._is_untouched = compile_unchanged_check(graph, everything - stable_graph.on_path)
        self._counters = [
            (node.parent, node.label.lstrip("."))
            for node in nodes
            if type(node) is Skipped and not node.mutable and node.parent in self._copyable
        ]
        self._importable = {
            i for i in stable_graph.on_path if _is_importable(nodes[i], graph.originals[i])
        }
        held = (
            (everything - stable_graph.on_path) | self._importable | {i for i, _ in self._counters}
        )
        self.graph: Graph = copy.copy(graph)
        self.graph.originals = [v if i in held else None for i, v in enumerate(graph.originals)]
        # JAX may know these objects from a trace that was made when they held something else.
        may_be_traced = any(type(nodes[i]) is Function and nodes[i].is_read for i in held - {1})  # type: ignore[attr-defined]
        self._mutations = MutationCheck(self.graph, self._copyable)
        self.scope: Callable[[], contextlib.AbstractContextManager[object]] = contextlib.nullcontext
        if may_be_traced:
            self.scope = functools.partial(core.private_trace_caches, trace_scope.new_name())
        named = function
        while isinstance(named, functools.partial) or core.is_partial_shim(named):
            named = named.func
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

    def __deepcopy__(self, memo: dict[int, object]) -> "Snapshot":
        return self

    def captured_values(self) -> list[tuple[str, object, object]]:
        """The path, value and holder of all that it captures besides its leaves, for `watch`."""
        graph = self.graph
        return [
            (graph.path(i), graph.originals[i], graph.holder(i))
            for i, node in enumerate(graph.nodes)
            if not node.children and i not in self._on_path and type(node) is not Skipped
        ]

    def has_lost_arrays(self) -> bool:
        return any(type(node) is Immutable and node.is_deleted() for node in self.graph.nodes)

    def copied(self) -> set[int]:
        """The nodes that a call has to copy."""
        if self._is_untouched():
            return self._on_path
        if not self.is_intact():
            names = sorted({self.graph.nodes[i].describe() for i in self._uncopyable} - {""})
            raise CaptureError(
                f"stable({self.name}) depends on something that cannot be copied and has changed "
                f"since: one of {', '.join(names)}, or what its code reads. Make the stable anew, "
                "or use jitonce.jit, which reads captures on every call."
            )
        return self._copyable

    def copy(self, leaves: Sequence[object], copied: set[int]) -> GraphCopy:
        """Rebuilds the callable around these leaves, by copying the `copied` nodes."""
        made = GraphCopy(self.graph, dict(zip(self.leaves, leaves)), copied)
        for first, *others in self._aliased_leaves:
            if separated := [other for other in others if made[other] is not made[first]]:
                raise CaptureError(
                    f"stable({self.name}) compares objects with `is`, and the leaves "
                    f"`{self.graph.path(first)}` and `{self.graph.path(separated[0])}` are no "
                    "longer one array. Pass `frozen=True`, or tell them by something else."
                )
        return made

    def call(self, made: GraphCopy, args: Sequence[object], kwargs: dict[str, object]) -> Any:
        """Calls a rebuilt callable, and raises if that changes what it captures."""
        before = self._mutations.record(made)
        result = self._counting(made, args, kwargs)
        if (
            self._mutations
            and (path := next(self._mutations.since(before, made), None)) is not None
        ):
            raise CaptureError(
                f"stable({self.name}) changes `{path}`, but a stable is read once, so its next "
                "call would not see that. Pass state in and return it, and fill a cache before "
                "making the stable. `jitonce.jit` has no such limit."
            )
        return result

    def _counting(
        self, made: GraphCopy, args: Sequence[object], kwargs: dict[str, object]
    ) -> object:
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

    def template(self) -> Callable[..., Any]:
        """A callable to pickle, with blank leaves, which is read into this snapshot again.

        Classes, modules and functions that pickle finds by name are not copied.
        """
        copied = self.copied()
        if copied is self._on_path:
            copied = copied - self._importable
        blanks = [
            np.zeros(()) if slot.takes_any else jax.device_put(np.zeros(())) for slot in self.slots
        ]
        given = dict(zip(self.leaves, blanks))
        made = GraphCopy(self.graph, given, copied)
        given.update((index, Static(made[index])) for index in self._markers)
        return GraphCopy(self.graph, given, copied)[0]


class _Counter:
    """Reads and writes a number in a cell, in a function's globals, or in an attribute."""

    def __init__(self, owner: Any, name: str) -> None:
        self.name = name or "cell_contents"
        is_global = name and type(owner) is FunctionType and name not in vars(owner)
        self.home = owner.__globals__ if is_global else owner

    def get(self) -> Any:
        return (
            self.home.get(self.name) if type(self.home) is dict else getattr(self.home, self.name)
        )

    def set(self, value: object) -> None:
        if type(self.home) is dict:
            self.home[self.name] = value
        else:
            setattr(self.home, self.name, value)


def _has_inference_switch(function: object) -> bool:
    """Whether `eqx.nn.inference_mode` would find anything to set in the bare callable."""

    def is_end(part: object) -> bool:
        return is_our_class(type(part)) or hasattr(part, "inference")

    try:
        return any(
            hasattr(part, "inference") for part in jax.tree_util.tree_leaves(function, is_end)
        )
    except CaptureError:  # from a stable inside it
        return True


def _is_importable(node: Node, value: Any) -> bool:
    """Whether pickle stores the object by its name."""
    if type(node) is Class or type(node) is PythonModule:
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
    """The signature with `...` for each default that may be a leaf, lest it be kept alive."""
    plain = (type(None), bool, int, float, str)
    parameters = [
        p if p.default is p.empty or isinstance(p.default, plain) else p.replace(default=...)
        for p in signature.parameters.values()
    ]
    return signature.replace(parameters=parameters)

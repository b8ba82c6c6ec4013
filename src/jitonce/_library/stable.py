"""`stable` and `partial`: a callable as an immutable value."""

import contextlib
import copy
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, Generic, ParamSpec, TypeVar

import jax
import numpy as np

import jitonce._library.jit  # noqa: F401  (registers the nodes for jitted functions)
from jitonce._compat import core
from jitonce._errors import CaptureError
from jitonce._library import cache
from jitonce._library.rehearsal import new_scope
from jitonce._value import kinds
from jitonce._value.bytecode import Use
from jitonce._value.copies import Copy
from jitonce._value.data import Leaf, Sink, same_content
from jitonce._value.functions import Function
from jitonce._value.guard import compile_drift_check, compile_guard
from jitonce._value.node import Edge, Facts, Mode, Node, Parts
from jitonce._value.reader import read
from jitonce._value.source import Source
from jitonce._value.value import Demands, Value

P = ParamSpec("P")
R = TypeVar("R")


class _Root(Node):
    def __init__(self, function: Any) -> None:
        self.token = "stable"
        self.edges = [Edge(function, "function", use=Use.CALLED)]

    def guard(self, name: str, source: Source) -> Sequence[str]:
        return ["function"]

    def make(self, parts: Parts) -> Any:
        return parts.child(0)


class Snapshot(cache.Entry):
    """All of a stable callable but its leaves: the metadata of its pytree."""

    def __init__(self, value: Value, function: Any) -> None:
        self.value = value.detached()
        self.key = value.key
        self.scope = new_scope(value)
        self.leafless: Stable[..., Any] | None = None
        self.is_intact = compile_drift_check(value, value.anchors, value.least_pinned)
        self.are_classes_intact = compile_drift_check(value, value.plain_classes, value.pinned)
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

    def pinned(self) -> set[int]:
        """The nodes to be met as they are, which must still be as they were read."""
        if not self.is_intact():
            value = self.value
            names = sorted({value.nodes[i].describe() for i in value.anchors})
            raise CaptureError(
                f"stable({self.name}) depends on something that cannot be copied and has changed "
                f"since: one of {', '.join(names)}, or what its code reads. Make the stable anew, "
                "or use jitonce.jit, which reads captures on every call."
            )
        return self.value.pinned if self.are_classes_intact() else self.value.least_pinned


def _without_arrays(signature: inspect.Signature) -> inspect.Signature:
    """Defaults and bound keywords may be leaves, which a snapshot must not keep alive."""
    plain = (type(None), bool, int, float, str)
    parameters = [
        p if p.default is p.empty or isinstance(p.default, plain) else p.replace(default=...)
        for p in signature.parameters.values()
    ]
    return signature.replace(parameters=parameters)


class Stable(Generic[P, R]):
    """What `jitonce.stable` and `jitonce.partial` return: a callable pytree."""

    def __init__(self, snapshot: Snapshot, leaves: Sequence[Any]) -> None:
        self._snapshot = snapshot
        self._leaves = tuple(leaves)
        self.__doc__ = snapshot.doc

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        snapshot, is_tracing = self._snapshot, core.is_tracing()
        pinned = snapshot.pinned()
        # An eager call reuses its copy, or control flow inside would compile on every call.
        made = None if is_tracing else vars(self).pop("_copy", None)
        if made is None or made.pinned is not pinned or made.changes():
            made = Copy(snapshot.value, self._leaves, pinned)
        with snapshot.scope() if is_tracing else contextlib.nullcontext():
            result = made.root(*args, **kwargs)
        if made.changes():
            made.write_back(counters_only=True)
        elif not is_tracing:
            self._copy = made
        return result

    def __hash__(self) -> int:
        return hash(self._snapshot)

    def __eq__(self, other: object) -> bool:
        return (
            type(other) is Stable
            and self._snapshot == other._snapshot
            and all(map(same_content, self._leaves, other._leaves))
        )

    def __getattr__(self, name: str) -> Any:
        if name in ("__name__", "__qualname__"):
            return self._snapshot.name
        if name == "__signature__" and self._snapshot.signature is not None:
            return self._snapshot.signature
        raise AttributeError(f"a stable callable has no attribute {name!r}")

    def __deepcopy__(self, memo: dict[int, Any]) -> "Stable[P, R]":
        return _unflatten(self._snapshot, copy.deepcopy(self._leaves, memo))

    def __reduce__(self) -> Any:
        raise TypeError(
            "a stable callable holds code and cannot be pickled. Store its leaves, for instance "
            "with `eqx.tree_serialise_leaves`, and make it anew."
        )

    def __copy__(self) -> "Stable[P, R]":
        return self

    def __repr__(self) -> str:
        return f"jitonce.stable({self._snapshot.name}, leaves={len(self._leaves)})"


def _unflatten(snapshot: Snapshot, leaves: Sequence[Any]) -> Any:
    if leaves:
        return Stable(snapshot, leaves)
    # JAX holds functions weakly, so it must be given the one object that the cache keeps alive.
    if snapshot.leafless is None:
        snapshot.leafless = Stable(snapshot, ())
    return snapshot.leafless


jax.tree_util.register_pytree_node(Stable, lambda s: (s._leaves, s._snapshot), _unflatten)


def stable(fn: Callable[P, R], *, frozen: bool = False) -> Stable[P, R]:
    """`fn` as an immutable value: its code and all that it captures, read now.

    The result is a callable pytree whose leaves are the JAX arrays that `fn` captured, and it is
    equal to any other of the same value. So it can be stored in a model, passed to a jitted
    function, used as a static argument or handed to `lax.scan`, and rebuilding it compiles nothing.

    >>> jitonce.stable(lambda x: x + 1) == jitonce.stable(lambda x: x + 1)
    True

    Inside a model those leaves are parameters like any other, and an optimiser will train them.
    With `frozen=True` there are no leaves: the arrays are constants, and part of the value.
    """
    if type(fn) is Stable and not (frozen and fn._leaves):
        return fn
    if not callable(fn):
        raise TypeError(f"jitonce.stable needs a callable, but got {fn!r}")
    hint = "stable", cache.hint_for(fn), frozen
    site = cache.sites.get(hint)
    for guard, snapshot in () if site is None else site.guards:
        if (found := guard(fn)) is not None and not snapshot.is_retired:
            leaves = found[0]
            break
    else:
        value = _read(fn, frozen)
        leaves = value.at(value.leaves)
        snapshot = _intern(value, fn, cache.site_for(hint))
    snapshot.calls += 1
    return _unflatten(snapshot, [v.copy() if type(v) is np.ndarray else v for v in leaves])


def _read(function: Any, frozen: bool) -> Value:
    graph = read(_Root(function))
    nodes = list(enumerate(graph.nodes))
    concrete = frozenset(i for i, node in nodes if frozen and type(node) is Leaf)
    # No trace tells us here what a callback reaches, so it counts as reaching everything.
    logs = Value(graph).names_callbacks()
    live = [i for i, node in nodes if node.mutable and (logs or type(node) is Sink)]
    live += [i for i, node in nodes if logs and isinstance(node, Function) and node.writes_out]
    return Value(graph, Demands(concrete, frozenset(live)))


def _intern(value: Value, function: Any, site: cache.Site) -> Snapshot:
    if value.is_transient:
        return Snapshot(value, function)
    known = cache.snapshots.get(value.key)
    if known is not None and not known.is_intact():
        known.retire()
    snapshot = cache.snapshots.setdefault(value.key, functools.partial(Snapshot, value, function))
    site.guards = cache.with_guard(site.guards, compile_guard(value, ("function",)), snapshot)
    return snapshot


def partial(fn: Callable[..., R], /, *args: Any, **kwargs: Any) -> Stable[..., R]:
    """`fn` with arguments bound, as a `stable` whose leaves include their arrays and numbers.

    >>> scaled = jitonce.partial(jnp.multiply, 2.0)
    >>> jax.tree_util.tree_leaves(scaled)
    [2.0]

    Bind `jitonce.static(n)` for a number that is needed as a size.
    """
    if not callable(fn):
        raise TypeError(f"jitonce.partial needs a callable, but got {fn!r}")
    return stable(jax.tree_util.Partial(fn, *args, **kwargs))


class _StableNode(Node):
    def __init__(self, value: Stable[..., Any], mode: Mode, use: Use, facts: Facts) -> None:
        self.snapshot = value._snapshot
        inner = self.snapshot.value
        self.token = self.snapshot.key
        facts.names.update(inner.names)
        self.edges = [
            Edge(leaf, inner.path(i), Mode.CAPTURED if i in inner.captured_leaves else Mode.PASSED)
            for i, leaf in zip(inner.leaves, value._leaves)
        ]

    def guard(self, name: str, source: Source) -> Sequence[str]:
        source.require_type(name, Stable)
        same = f"{name}._snapshot is {source.constant(self.snapshot)}"
        source.require(f"{same} or {name}._snapshot.key == {source.constant(self.token)}")
        return source.unpack(f"{name}._leaves", len(self.children))

    def make(self, parts: Parts) -> Any:
        return Stable(self.snapshot, self.copies(parts))


kinds.registered[Stable] = _StableNode

"""`stable` and `partial`: a callable as an immutable value."""

import contextlib
import copy
from collections.abc import Callable, Sequence
from typing import Any, Generic, ParamSpec, TypeVar

import jax
import numpy as np

from jitonce._capture import kinds
from jitonce._capture.data import same_content
from jitonce._capture.node import Edge, Facts, Mode, Node, Parts
from jitonce._capture.source import Source
from jitonce._compat import core
from jitonce._errors import CaptureError
from jitonce._jit import cache, checking
from jitonce._jit.snapshot import Snapshot, Value

P = ParamSpec("P")
R = TypeVar("R")


class Stable(Generic[P, R]):
    """What `jitonce.stable` and `jitonce.partial` return: a callable pytree."""

    def __init__(self, snapshot: Snapshot, leaves: Sequence[Any]) -> None:
        self._snapshot = snapshot
        self._leaves = tuple(leaves)
        self.__doc__ = snapshot.doc

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        snapshot, is_tracing = self._snapshot, core.is_tracing()
        copied = snapshot.copied()
        # An eager call reuses its copy, or control flow inside would compile on every call.
        made, was_copied = vars(self).get("_copy", (None, None))
        if is_tracing or was_copied is not copied or snapshot.writes:
            made = snapshot.copy(self._leaves, copied)
        if not is_tracing:
            self._copy = made, copied
        with snapshot.scope() if is_tracing else contextlib.nullcontext():
            return snapshot.call(made, args, kwargs)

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
        return _restore, (self._snapshot.template(), self._snapshot.is_frozen, self._leaves)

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


def _restore(template: Any, frozen: bool, leaves: Sequence[Any]) -> Any:
    """Unpickles. Old pickles name this function, so it keeps its name and its place."""
    made = stable(template, frozen=frozen)
    if len(made._leaves) != len(leaves):
        raise CaptureError(
            f"stable({made.__name__}) was pickled with {len(leaves)} leaves, but its code now "
            f"captures {len(made._leaves)}."
        )
    return _unflatten(made._snapshot, leaves)


jax.tree_util.register_pytree_node(Stable, lambda s: (s._leaves, s._snapshot), _unflatten)


def stable(fn: Callable[P, R], *, frozen: bool = False) -> Stable[P, R]:
    """`fn` as an immutable value: its code and all that it captures, read now.

    It is equal to any other of the same value. So it can be stored in a model, passed to a jitted
    function, used as a static argument or handed to `lax.scan`, and rebuilding it compiles nothing.

    - `fn`: any callable.
    - `frozen`: whether the JAX arrays that `fn` captured are constants, and part of the value.
      Otherwise they are leaves, which an optimiser trains like any other parameter of a model.

    Returns a `Stable`. Raises `CaptureError` if `fn` captures too much to be read.

    >>> jitonce.stable(lambda x: x + 1) == jitonce.stable(lambda x: x + 1)
    True
    """
    if type(fn) is Stable and not (frozen and fn._leaves):
        return fn
    if not callable(fn):
        raise TypeError(f"jitonce.stable needs a callable, but got {fn!r}")
    hint = "stable", cache.hint_for(fn), frozen
    site = cache.sites.get(hint)
    for shortcut in () if site is None else site.shortcuts:
        if (found := shortcut.guard(fn)) is not None:
            snapshot, leaves = shortcut.entry, found[0]
            if checking.IS_ON and Value(fn, frozen).key != snapshot.key:
                raise CaptureError(f"JITONCE_CHECK: stable({snapshot.name}) has another value.")
            break
    else:
        value = Value(fn, frozen)
        snapshot, leaves = _intern(value, fn, cache.site_for(hint)), value.graph.at(value.leaves)
    snapshot.calls += 1
    return _unflatten(snapshot, [v.copy() if type(v) is np.ndarray else v for v in leaves])


def _intern(value: Value, function: Any, site: cache.Site) -> Snapshot:
    if value.is_transient:
        return Snapshot(value, function)
    snapshot = cache.snapshots.get(value.key)
    if snapshot is None or not snapshot.is_intact():
        cache.snapshots.put(value.key, snapshot := Snapshot(value, function))
    shortcut = snapshot.shortcut_for((function,), value.compile_guard)
    site.shortcuts = cache.with_shortcut(site.shortcuts, shortcut)
    return snapshot


def partial(fn: Callable[..., R], /, *args: Any, **kwargs: Any) -> Stable[..., R]:
    """`fn` with arguments bound, as a `stable` whose leaves include their arrays and numbers.

    A Python number that is bound here is traced, so a new value needs no compile. Bind
    `jitonce.static(n)` for one that is needed as a size.

    - `fn`: any callable.
    - `*args`: its first arguments.
    - `**kwargs`: arguments by name.

    Returns a `Stable`.

    >>> scaled = jitonce.partial(jnp.multiply, 2.0)
    >>> jax.tree_util.tree_leaves(scaled), float(scaled(4.0))
    ([2.0], 8.0)
    """
    if not callable(fn):
        raise TypeError(f"jitonce.partial needs a callable, but got {fn!r}")
    return stable(jax.tree_util.Partial(fn, *args, **kwargs))


class _StableNode(Node):
    def __init__(self, value: Stable[..., Any], mode: Mode, facts: Facts) -> None:
        self.snapshot = snapshot = value._snapshot
        self.token = snapshot.key
        self.doubt = snapshot.doubt
        facts.names.update(snapshot.graph.names)
        facts.reads_placement |= snapshot.graph.reads_placement
        facts.compares_identity |= snapshot.graph.compares_identity
        bound = kinds.bound_mode(mode, facts)
        self.edges = [
            Edge(leaf, path, Mode.CAPTURED if is_captured else bound)
            for (path, is_captured), leaf in zip(snapshot.places, value._leaves)
        ]

    def guard(self, name: str, source: Source) -> Sequence[str]:
        source.require_type(name, Stable)
        same = f"{name}._snapshot is {source.constant(self.snapshot)}"
        source.require(f"{same} or {name}._snapshot.key == {source.constant(self.token)}")
        return source.unpack(f"{name}._leaves", len(self.children))

    def make(self, parts: Parts) -> Any:
        return Stable(self.snapshot, self.copies(parts))


kinds.registered[Stable] = _StableNode

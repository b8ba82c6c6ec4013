"""`stable` and `partial`: a callable as an immutable value."""

import contextlib
import copy
from collections.abc import Callable, Sequence
from typing import Any, Generic, ParamSpec, TypeVar

import jax
import numpy as np

from jitonce._capture import kinds
from jitonce._capture.data import same_content
from jitonce._capture.facts import Facts, Handed, Whole
from jitonce._capture.node import Edge, Node, Parts, Position
from jitonce._capture.source import FunctionWriter
from jitonce._compat import core
from jitonce._errors import CaptureError
from jitonce._jit import cache, checking
from jitonce._stable.snapshot import LeafSlot, Snapshot
from jitonce._stable.value import StableGraph

P = ParamSpec("P")
R = TypeVar("R")


class Stable(Generic[P, R]):
    """What `jitonce.stable` and `jitonce.partial` return: a callable pytree."""

    def __init__(
        self, snapshot: Snapshot, leaves: Sequence[Any], unasked: str | None = None
    ) -> None:
        """`unasked` is the path of a leaf that the user has not agreed to have trained."""
        self._snapshot, self._unasked = snapshot, unasked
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
        return other is self or (
            type(other) is Stable
            and not self._snapshot.is_singular
            and self._snapshot == other._snapshot
            and all(map(same_content, self._leaves, other._leaves))
        )

    def __getattr__(self, name: str) -> Any:
        if name in ("__name__", "__qualname__"):
            return self._snapshot.name
        if name == "inference" and self._snapshot.has_switch:  # as `eqx.nn.inference_mode` asks
            raise CaptureError(
                f"stable({self._snapshot.name}) holds a module with an `inference` switch, such as "
                "Dropout, which cannot be set in there. Keep that module in a field of its own, "
                "or bind it with `jax.tree_util.Partial`."
            )
        if name == "__signature__" and self._snapshot.signature is not None:
            return self._snapshot.signature
        raise AttributeError(f"a stable callable has no attribute {name!r}")

    def __deepcopy__(self, memo: dict[int, Any]) -> "Stable[P, R]":
        return _unflatten(self._snapshot, copy.deepcopy(self._leaves, memo), self._unasked)

    def __reduce__(self) -> Any:
        snapshot = self._snapshot
        more = snapshot.is_partial, self._unasked
        return restore, (snapshot.template(), snapshot.is_frozen, self._leaves, *more)

    def __copy__(self) -> "Stable[P, R]":
        return self

    def __repr__(self) -> str:
        return f"jitonce.stable({self._snapshot.name}, leaves={len(self._leaves)})"


def _flatten(value: Stable[..., Any]) -> tuple[Sequence[Any], Snapshot]:
    if value._unasked is not None:
        raise CaptureError(
            f"the function of partial({value._snapshot.name}) captures `{value._unasked}`, which "
            "an optimiser would train if this were taken apart as a pytree. To keep it constant, "
            "bind `jitonce.stable(fn, frozen=True)` in place of `fn`. To have it as a leaf, use "
            "`jitonce.stable(jitonce.partial(...), frozen=False)`."
        )
    return value._leaves, value._snapshot


def _unflatten(snapshot: Snapshot, leaves: Sequence[Any], unasked: str | None = None) -> Any:
    if leaves or snapshot.is_singular:
        return Stable(snapshot, leaves, unasked)
    # JAX holds functions weakly, so it must be given the one object that the cache keeps alive.
    if snapshot.leafless is None:
        snapshot.leafless = Stable(snapshot, ())
    return snapshot.leafless


def restore(
    template: Any,
    frozen: bool,
    leaves: Sequence[Any],
    is_partial: bool | None = None,
    unasked: str | None = None,
) -> Any:
    """Unpickles, so it keeps its name and its place. The first release wrote three arguments."""
    if is_partial is None:
        is_partial = isinstance(template, jax.tree_util.Partial) and not frozen
    snapshot, _ = _read(template, frozen, is_partial)
    if len(snapshot.leaves) != len(leaves):
        raise CaptureError(
            f"stable({snapshot.name}) was pickled with {len(leaves)} leaves, but its code now "
            f"captures {len(snapshot.leaves)}."
        )
    return _unflatten(snapshot, leaves, unasked)


jax.tree_util.register_pytree_node(Stable, _flatten, _unflatten)


def stable(fn: Callable[P, R], *, frozen: bool | None = None) -> Stable[P, R]:
    """`fn` as an immutable value: its code and all that it captures, read now.

    It is equal to any other of the same value. So it can be stored in a model, passed to a jitted
    function, used as a static argument or handed to `lax.scan`, and rebuilding it compiles nothing.

    - `fn`: any callable.
    - `frozen`: True makes the JAX arrays that `fn` captured constants, and part of the value.
      False makes them leaves, which an optimiser trains like any other parameter of a model.
      It must be given if any of them is of floats.

    Returns a `Stable`. Raises `CaptureError` if `frozen` is missing, or `fn` captures too much.

    >>> jitonce.stable(lambda x: x + 1) == jitonce.stable(lambda x: x + 1)
    True
    """
    if not callable(fn):
        raise TypeError(f"jitonce.stable needs a callable, but got {fn!r}")
    leaves: Sequence[Any]
    if type(fn) is Stable and not (frozen and fn._leaves):
        if fn._unasked is None:
            return fn
        snapshot, leaves = fn._snapshot, fn._leaves
    else:
        snapshot, leaves = _read(fn, bool(frozen), is_partial=False)
    if snapshot.training is not None:
        raise CaptureError(
            f"stable({snapshot.name}) holds `{snapshot.training}`, a Flax NNX layer in training, "
            "which `eval()` could not switch in there. Call `eval()` first, or pass the layer in."
        )
    if frozen is None and (path := _first_unasked(snapshot.slots, leaves)) is not None:
        raise CaptureError(
            f"stable({snapshot.name}) captures `{path}`. Pass `frozen=True` to keep it constant, "
            "or `frozen=False` to make it a leaf, which an optimiser trains and a checkpoint holds."
        )
    return _unflatten(snapshot, leaves)


def _first_unasked(slots: Sequence[LeafSlot], leaves: Sequence[Any]) -> str | None:
    """A captured leaf that would be trained, or would lose Python's or NumPy's arithmetic."""
    for slot, leaf in zip(slots, leaves):
        if not slot.is_bound and (not core.is_array(leaf) or core.is_inexact(leaf)):
            return slot.path
    return None


def _read(function: Any, frozen: bool, is_partial: bool) -> tuple[Snapshot, Sequence[Any]]:
    hint = "stable", cache.hint_for(function), frozen, is_partial
    site = cache.sites.get(hint)
    for shortcut in () if site is None else site.shortcuts:
        if (found := shortcut.guard(function)) is not None:
            snapshot, leaves = shortcut.entry, found[0]
            if checking.IS_ON and StableGraph(function, frozen, is_partial).key != snapshot.key:
                raise CaptureError(f"JITONCE_CHECK: stable({snapshot.name}) has another value.")
            break
    else:
        value = StableGraph(function, frozen, is_partial)
        snapshot = _intern(value, function, cache.site_for(hint))
        leaves = value.graph.at(value.leaves)
    snapshot.calls += 1
    if np.ndarray in map(type, leaves):
        leaves = [leaf.copy() if type(leaf) is np.ndarray else leaf for leaf in leaves]
    return snapshot, leaves


def _intern(value: StableGraph, function: Any, site: cache.CodeCache) -> Snapshot:
    if value.is_transient:
        return Snapshot(value, function)
    snapshot = cache.snapshots.get(value.key)
    if snapshot is None or not snapshot.is_intact() or snapshot.has_lost_arrays():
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

    Returns a `Stable`. If `fn` captures arrays of floats, it can be called and given to `jit`,
    but raises `CaptureError` when it is taken apart as a pytree, since they would be trained.

    >>> scaled = jitonce.partial(jnp.multiply, 2.0)
    >>> jax.tree_util.tree_leaves(scaled), float(scaled(4.0))
    ([2.0], 8.0)
    """
    if not callable(fn):
        raise TypeError(f"jitonce.partial needs a callable, but got {fn!r}")
    snapshot, leaves = _read(jax.tree_util.Partial(fn, *args, **kwargs), False, is_partial=True)
    unasked = None if snapshot.is_all_bound else _first_unasked(snapshot.slots, leaves)
    return _unflatten(snapshot, leaves, unasked)


class _StableNode(Node):
    def __init__(self, value: Stable[..., Any], mode: Position, facts: Facts) -> None:
        self.snapshot = snapshot = value._snapshot
        self.unasked, self.shows_leaves = value._unasked, value._unasked is None
        self.token, self.code_names = (snapshot.key, self.unasked), snapshot.code_names
        self.doubt, known = snapshot.doubt, snapshot.graph.facts
        facts.learn(fact for fact in known.known if type(fact) not in (Whole, Handed))
        facts.switches |= known.switches

        def mode_of(slot: LeafSlot) -> Position:
            if slot.takes_any and (
                facts.reading.is_for_stable or (mode.is_passed and self.shows_leaves)
            ):
                return Position.PASSED
            if slot.takes_any and slot.is_bound and snapshot.is_partial:
                return Position.PASSED if mode.is_passed else Position.BOUND
            return Position.CAPTURED

        self.edges = [Edge(v, s.path, mode_of(s)) for s, v in zip(snapshot.slots, value._leaves)]

    def guard(self, name: str, source: FunctionWriter) -> Sequence[str]:
        source.require_type(name, Stable)
        same = f"{name}._snapshot is {source.constant(self.snapshot)}"
        source.require(f"{same} or {name}._snapshot.key == {source.constant(self.token[0])}")
        source.require(f"{name}._unasked == {source.constant(self.unasked)}")
        return source.unpack(f"{name}._leaves", len(self.children))

    def make(self, parts: Parts) -> Any:
        return Stable(self.snapshot, self.copies(parts), self.unasked)


kinds.registered[Stable] = _StableNode

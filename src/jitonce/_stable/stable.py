"""`stable` and `partial`: a callable as an immutable value."""

import contextlib
import copy
from collections.abc import Callable, Sequence
from typing import Any, Generic, ParamSpec, TypeVar

import jax
import numpy as np

from jitonce._capture import kinds
from jitonce._capture.codegen import FunctionWriter
from jitonce._capture.data import same_content
from jitonce._capture.facts import AllAttributes, CodeFacts, Escapes
from jitonce._capture.node import CopyContext, Edge, InputRole, Node
from jitonce._compat import core, patches
from jitonce._errors import CaptureError
from jitonce._jit import cache, checking
from jitonce._stable.snapshot import LeafSlot, Snapshot
from jitonce._stable.stable_graph import StableGraph

P = ParamSpec("P")
R = TypeVar("R")


class Stable(Generic[P, R]):
    """What `jitonce.stable` and `jitonce.partial` return: a callable pytree."""

    def __init__(
        self, snapshot: Snapshot, leaves: Sequence[object], implicit_leaf: str | None = None
    ) -> None:
        """`implicit_leaf` is the path of a leaf that the user has not agreed to have trained."""
        self._snapshot, self._implicit_leaf = snapshot, implicit_leaf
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
            and not self._snapshot.compares_by_identity
            and self._snapshot == other._snapshot
            and all(map(same_content, self._leaves, other._leaves))
        )

    def __getattr__(self, name: str) -> Any:
        if name in ("__name__", "__qualname__"):
            return self._snapshot.name
        # `eqx.nn.inference_mode` asks for this attribute.
        if name == "inference" and self._snapshot.has_inference_switch:
            raise CaptureError(
                f"stable({self._snapshot.name}) holds a module with an `inference` switch, such as "
                "Dropout, which cannot be set in there. Keep that module in a field of its own, "
                "or bind it with `jax.tree_util.Partial`."
            )
        if name == "__signature__" and self._snapshot.signature is not None:
            return self._snapshot.signature
        raise AttributeError(f"a stable callable has no attribute {name!r}")

    def __deepcopy__(self, memo: dict[int, Any]) -> "Stable[P, R]":
        return _unflatten(self._snapshot, copy.deepcopy(self._leaves, memo), self._implicit_leaf)

    def __reduce__(self) -> Any:
        snapshot = self._snapshot
        more = snapshot.is_partial, self._implicit_leaf, [slot.path for slot in snapshot.slots]
        return restore, (snapshot.template(), snapshot.is_frozen, self._leaves, *more)

    def __copy__(self) -> "Stable[P, R]":
        return self

    def __repr__(self) -> str:
        return f"jitonce.stable({self._snapshot.name}, leaves={len(self._leaves)})"


def _flatten(value: Stable[..., Any]) -> tuple[Sequence[object], Snapshot]:
    if value._implicit_leaf is not None:
        raise CaptureError(
            f"the function of partial({value._snapshot.name}) captures `{value._implicit_leaf}`, "
            "which an optimiser would train if this were taken apart as a pytree. To keep it "
            "constant, bind `jitonce.stable(fn, frozen=True)` in place of `fn`. To have it as a "
            "leaf, use `jitonce.stable(jitonce.partial(...), frozen=False)`."
        )
    return value._leaves, value._snapshot


def _unflatten(
    snapshot: Snapshot, leaves: Sequence[object], implicit_leaf: str | None = None
) -> Any:
    if leaves or snapshot.compares_by_identity:
        return Stable(snapshot, leaves, implicit_leaf)
    # JAX holds functions weakly, so it must be given the one object that the cache keeps alive.
    if snapshot.leafless is None:
        snapshot.leafless = Stable(snapshot, ())
    return snapshot.leafless


def restore(
    template: Callable[..., Any],
    frozen: bool,
    leaves: Sequence[object],
    is_partial: bool | None = None,
    implicit_leaf: str | None = None,
    paths: Sequence[str] = (),
) -> Stable[..., Any]:
    """Unpickles a `Stable`.

    Pickles refer to it, so it must keep its name and its module. Those of the first release pass
    three arguments. `paths` say where the leaves were, since a function that is pickled by its name
    may name its globals in another order here, as under another Python.
    """
    if is_partial is None:
        is_partial = isinstance(template, jax.tree_util.Partial) and not frozen
    snapshot, _ = _read(template, frozen, is_partial)
    if len(snapshot.leaves) != len(leaves):
        raise CaptureError(
            f"stable({snapshot.name}) was pickled with {len(leaves)} leaves, but its code now "
            f"captures {len(snapshot.leaves)}."
        )
    here = [slot.path for slot in snapshot.slots]
    if sorted(paths) == sorted(here):
        pickled, wanted = (sorted(range(len(here)), key=p.__getitem__) for p in (paths, here))
        leaves = [leaves[source] for _, source in sorted(zip(wanted, pickled))]
    return _unflatten(snapshot, leaves, implicit_leaf)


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
    leaves: Sequence[object]
    if type(fn) is Stable and not (frozen and fn._leaves):
        if fn._implicit_leaf is None:
            return fn
        snapshot, leaves = fn._snapshot, fn._leaves
    else:
        snapshot, leaves = _read(fn, bool(frozen), is_partial=False)
    if snapshot.training_layer is not None:
        raise CaptureError(
            f"stable({snapshot.name}) holds `{snapshot.training_layer}`, a Flax NNX layer in "
            "training, which `eval()` could not switch in there. Call `eval()` first, or pass the "
            "layer in."
        )
    if frozen is None and (path := _first_implicit_leaf(snapshot.slots, leaves)) is not None:
        raise CaptureError(
            f"stable({snapshot.name}) captures `{path}`. Pass `frozen=True` to keep it constant, "
            "or `frozen=False` to make it a leaf, which an optimiser trains and a checkpoint holds."
        )
    return _unflatten(snapshot, leaves)


def _first_implicit_leaf(slots: Sequence[LeafSlot], leaves: Sequence[object]) -> str | None:
    """The path of the first captured leaf that needs the user's consent, or None.

    That is one which an optimiser would train, or which would lose Python's or NumPy's arithmetic.
    """
    for slot, leaf in zip(slots, leaves):
        if not slot.is_bound and (not core.is_array(leaf) or core.is_inexact(leaf)):
            return slot.path
    return None


def _read(
    function: Callable[..., Any], frozen: bool, is_partial: bool
) -> tuple[Snapshot, Sequence[object]]:
    """The snapshot and the leaves of a callable, found by a fast path if there is one."""
    hint = "stable", cache.hint_for(function), frozen, is_partial
    code_cache = cache.code_caches.get(hint)
    for fast_path in () if code_cache is None else code_cache.fast_paths:
        found = fast_path.guard(function)
        if found is not None and fast_path.entry.graph.patches == patches.in_frameworks():
            snapshot, leaves = fast_path.entry, found[0]
            if checking.IS_ON and StableGraph(function, frozen, is_partial).key != snapshot.key:
                raise CaptureError(f"JITONCE_CHECK: stable({snapshot.name}) has another value.")
            break
    else:
        stable_graph = StableGraph(function, frozen, is_partial)
        snapshot = _intern(stable_graph, function, cache.code_cache_for(hint))
        leaves = stable_graph.graph.at(stable_graph.leaves)
    snapshot.calls += 1
    if np.ndarray in map(type, leaves):
        leaves = [leaf.copy() if type(leaf) is np.ndarray else leaf for leaf in leaves]
    return snapshot, leaves


def _intern(
    stable_graph: StableGraph, function: Callable[..., Any], code_cache: cache.CodeCache
) -> Snapshot:
    """Finds or makes the shared snapshot for a graph, and adds a fast path to it."""
    if stable_graph.is_transient:
        return Snapshot(stable_graph, function)
    snapshot = cache.snapshots.get(stable_graph.key)
    if snapshot is None or not snapshot.is_intact() or snapshot.has_lost_arrays():
        cache.snapshots.put(stable_graph.key, snapshot := Snapshot(stable_graph, function))
    fast_path = snapshot.fast_path_for((function,), stable_graph.compile_guard)
    code_cache.fast_paths = cache.with_fast_path(code_cache.fast_paths, fast_path)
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
    implicit_leaf = None if snapshot.is_all_bound else _first_implicit_leaf(snapshot.slots, leaves)
    return _unflatten(snapshot, leaves, implicit_leaf)


class _StableNode(Node):
    """The node for a `Stable` inside another graph, compared by the key of its snapshot."""

    def __init__(self, value: Stable[..., Any], role: InputRole, facts: CodeFacts) -> None:
        self.snapshot = snapshot = value._snapshot
        self.implicit_leaf, self.shows_leaves = value._implicit_leaf, value._implicit_leaf is None
        self.token, self.code_names = (snapshot.key, self.implicit_leaf), snapshot.code_names
        self.impurity, known = snapshot.impurity, snapshot.graph.facts
        facts.learn(fact for fact in known.known if type(fact) not in (AllAttributes, Escapes))
        facts.switches |= known.switches

        def role_of(slot: LeafSlot) -> InputRole:
            if slot.takes_any and (
                facts.read_options.is_for_stable or (role.is_passed and self.shows_leaves)
            ):
                return InputRole.PASSED
            if slot.takes_any and slot.is_bound and snapshot.is_partial:
                return InputRole.PASSED if role.is_passed else InputRole.BOUND
            return InputRole.CAPTURED

        self.edges = [Edge(v, s.path, role_of(s)) for s, v in zip(snapshot.slots, value._leaves)]

    def guard(self, name: str, writer: FunctionWriter) -> Sequence[str]:
        writer.require_type(name, Stable)
        same = f"{name}._snapshot is {writer.constant(self.snapshot)}"
        writer.require(f"{same} or {name}._snapshot.key == {writer.constant(self.token[0])}")
        writer.require(f"{name}._implicit_leaf == {writer.constant(self.implicit_leaf)}")
        return writer.unpack(f"{name}._leaves", len(self.children))

    def make(self, ctx: CopyContext) -> Stable[..., Any]:
        return Stable(self.snapshot, self.copies(ctx), self.implicit_leaf)


kinds.registered[Stable] = _StableNode

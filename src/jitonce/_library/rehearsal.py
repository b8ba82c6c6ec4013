"""Traces that compile nothing and leave no mark, to find out what a function needs."""

import contextlib
import itertools
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import jax
import numpy as np

from jitonce._compat import core, jaxprs
from jitonce._value.bytecode import usage_of
from jitonce._value.copies import Copy, referents
from jitonce._value.functions import Function
from jitonce._value.tokens import constant_token
from jitonce._value.value import Demands, Value

_scopes = itertools.count()


def new_scope(value: Value) -> Callable[[], contextlib.AbstractContextManager[Any]]:
    """A context to trace `value` in, where no trace of its pinned functions is cached yet."""
    if not value.pins_users_code():
        return contextlib.nullcontext
    name = f"jitonce_{next(_scopes)}"
    return lambda: core.private_trace_caches(name)


def rehearse(value: Value, leaves: Sequence[Any]) -> tuple[Any, Copy, Any]:
    """Traces a throw-away copy. Returns its jaxpr, the copy, and the result."""
    copy, results = Copy(value, leaves, rehearsal=True), []

    def run() -> list[Any]:
        with new_scope(value)():
            results.append(copy.root())
        return list(filter(core.is_array, jax.tree_util.tree_leaves(results)))

    return jax.make_jaxpr(run)(), copy, results[0]


def _error_with(value: Value, tracers: Sequence[Any], concrete: dict[int, Any]) -> Exception | None:
    try:
        rehearse(value, [concrete.get(i, tracer) for i, tracer in zip(value.leaves, tracers)])
    except Exception as error:
        return error
    return None


def _fewest(candidates: list[int], suffices: Callable[[list[int]], bool]) -> list[int]:
    """A minimal subset of `candidates`, which suffice, found by bisection."""
    needed: list[int] = []
    while candidates and not (needed and suffices(needed)):
        low, high = 1, len(candidates)
        while low < high:
            middle = (low + high) // 2
            low, high = (
                (low, middle) if suffices(needed + candidates[:middle]) else (middle + 1, high)
            )
        needed.append(candidates[low - 1])
        candidates = candidates[: low - 1]
    return needed


def demands_after(error: Exception, value: Value, tracers: Sequence[Any]) -> Demands:
    """The captured arrays that must be concrete for a failed trace to succeed.

    If none would help, raises what `jax.jit` would have raised, with the argument to blame.
    """
    captured = {i: value.originals[i] for i in sorted(value.captured_leaves)}
    if captured:
        if (remaining := _error_with(value, tracers, captured)) is None:

            def suffices(chosen: list[int]) -> bool:
                return _error_with(value, tracers, {i: captured[i] for i in chosen}) is None

            needed = _fewest(list(captured), suffices)
            return value.demands._replace(concrete=value.demands.concrete.union(needed))
        error = remaining
    if core.needs_concrete_value(error) and (blamed := _blame(value, tracers, captured)):
        names = ", ".join(f"`{value.path(index)}`" for index in blamed)
        advice = (
            f"jitonce: {names} is traced, but the function needs it concrete. If it takes few "
            "values, pass `jitonce.static(value)` in its place, or name it in `static_argnames`; "
            "each value then compiles once. Otherwise use `jnp.where` or `jitonce.cond`."
        )
        error.args = (f"{error}\n\n{advice}",)
    raise error from None


def _blame(value: Value, tracers: Sequence[Any], captured: dict[int, Any]) -> list[int]:
    passed = {}
    for index in value.leaves:
        original = value.originals[index]
        if index not in captured and core.has_content(original):
            is_plain = core.is_array(original) and not str(original.dtype).startswith("key<")
            passed[index] = np.asarray(original) if is_plain else original

    def suffices(chosen: list[int]) -> bool:
        return _error_with(value, tracers, {**captured, **{i: passed[i] for i in chosen}}) is None

    return _fewest(list(passed), suffices) if passed and suffices(list(passed)) else []


def demands_of_deferred_code(value: Value, tracers: Sequence[Any], is_nested: bool) -> Demands:
    """What host callbacks and derivative rules, which run after tracing has ended, can reach.

    A rule runs later only if the call is itself being transformed, that is if `is_nested`.
    """
    jaxpr, copy, _ = rehearse(value, tracers)
    held = list(jaxprs.deferred_objects(jaxpr))
    live = _reached([found for is_callback, found in held if is_callback], value, copy)
    ruled = _reached([found for _, found in held], value, copy) if is_nested else set()
    concrete = (live | ruled) & value.captured_leaves
    return Demands(value.demands.concrete | concrete, value.demands.live | live - set(value.leaves))


def _reached(roots: list[Any], value: Value, copy: Copy) -> set[int]:
    """The nodes whose copies `roots` refer to, however indirectly."""
    indices: dict[int, list[int]] = {}
    for index, made in copy.objects.items():
        node = value.nodes[index]
        if node.shared or node.mutable or index in value.captured_leaves:
            indices.setdefault(id(made), []).append(index)
    found: set[int] = set()
    met: dict[int, Any] = {}
    while roots:
        item = roots.pop()
        if id(item) in met:
            continue
        met[id(item)] = item
        found.update(indices.get(id(item), ()))
        if isinstance(item, FunctionType) and copy.owns(item.__globals__):
            usage = usage_of(item.__code__)
            roots += [item.__globals__.get(name) for name in usage.globals]
            found.update(_writers_of(usage.rebound & usage.globals.keys(), value))
        if id(item) in indices and not isinstance(item, FunctionType):
            roots += [copy.objects[c] for i in indices[id(item)] for c in value.nodes[i].children]
        else:
            roots += referents(item)
    return found


def _writers_of(names: set[str], value: Value) -> list[int]:
    nodes = enumerate(value.nodes)
    return [i for i, node in nodes if isinstance(node, Function) and names & node.rebound]


def trace_alike(first: Value, second: Value, tracers: Sequence[Any]) -> bool:
    """Whether two values with the same leaves give the same program and static results."""

    def outcome(value: Value) -> Any:
        jaxpr, _, result = rehearse(value, tracers)
        leaves, structure = jax.tree_util.tree_flatten(result)
        static = [constant_token(leaf) for leaf in leaves if not core.is_array(leaf)]
        return constant_token(jaxpr), static, str(structure)

    try:
        return outcome(first) == outcome(second)
    except Exception:
        return False

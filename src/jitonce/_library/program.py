"""One value of a call, compiled."""

import sys
from collections.abc import Callable, Hashable, Sequence
from types import CodeType
from typing import Any, TypeVar

import jax
import jax.numpy as jnp

from jitonce._compat import core
from jitonce._library import cache, rehearsal
from jitonce._library.call import Options, donated_leaves, leaf_shardings, read_call
from jitonce._library.churn import History
from jitonce._library.markers import Static
from jitonce._library.results import Packed, pack, unpack
from jitonce._value.copies import Copy
from jitonce._value.value import NO_DEMANDS, Demands, Value, graph_key

F = TypeVar("F", bound=Callable[..., Any])

_callers: set[CodeType] = set()


def runs_programs(method: F) -> F:
    """Marks a method that has `function`, `args`, `kwargs` and perhaps their `value` as locals.

    JAX may trace on any call, for a new shape, and the trace then needs that call's objects. A
    program that kept an earlier call's would keep their arrays alive, and handing them over costs
    time on every call. So a trace, which is rare, looks them up on the stack.
    """
    _callers.add(method.__code__)
    return method


def _call_in_progress() -> tuple[Any, Value | None]:
    frame: Any = sys._getframe(1)
    while frame.f_code not in _callers:
        frame = frame.f_back
    found = frame.f_locals
    return (found["function"], found["args"], found["kwargs"]), found.get("value")


class Again(Exception):
    """This program cannot serve the call, which has to be read anew."""


def _retired(*leaves: Any) -> Any:
    raise Again


def settle(
    function: Any, args: Sequence[Any], kwargs: dict[str, Any], options: Options
) -> tuple[Value, Hashable, bool | None]:
    """Reads a call. Returns its value, the key of its demands, and whether it is nested.

    The last is None where it does not matter, because no derivative rule is in sight.
    """
    graph = read_call(function, args, kwargs, options)
    value = Value(graph)
    is_nested = core.is_tracing() if value.names_derivative_rules() else None
    base = graph_key(graph.nodes), options.key, is_nested
    demands = cache.demands.get(base)
    return value if demands is None else Value(graph, demands), base, is_nested


class Program(cache.Entry):
    """A `jax.jit` over the leaves of one value. JAX keys it further, by shape and placement."""

    def __init__(
        self,
        name: str,
        value: Value,
        base: Hashable,
        is_nested: bool | None,
        options: Options,
        site: cache.Site | None,
    ) -> None:
        self.name, self.base, self.is_nested = name, base, is_nested
        self.options, self.site, self.demands = options, site, value.demands
        self.keys = {value.key}
        self.scope = rehearsal.new_scope(value)

        def trace(*leaves: Any) -> Any:
            return self._trace(leaves)

        trace.__name__ = trace.__qualname__ = name
        flat = self._flat_options(value)
        self.jitted: Any = jax.jit(trace, **flat)
        self.run: Callable[..., Any] = self.jitted
        if (donated := flat.get("donate_argnums")) and value.captured_leaves:
            captured = [p for p, i in enumerate(value.leaves) if i in value.captured_leaves]
            self.run = _sparing(self.jitted, captured, donated)
        if flat.get("out_shardings") is not None:
            self.run = _unpacking(self.run)

    def retire(self) -> None:
        super().retire()
        self.run = self.jitted = _retired

    def lower(self, *leaves: Any) -> Any:
        if self.is_retired:
            raise Again
        return self.jitted.lower(*leaves)

    def demand(self, demands: Demands) -> Again:
        """Gives way to a program that meets `demands`."""
        cache.remember(cache.demands, self.base, demands)
        self.retire()
        return Again()

    def _flat_options(self, value: Value) -> dict[str, Any]:
        flat = {k: v for k, v in self.options.given.items() if not k.endswith(("nums", "names"))}
        if donated := donated_leaves(value):
            flat["donate_argnums"] = donated
        if flat.get("in_shardings") is not None:
            flat["in_shardings"] = leaf_shardings(flat["in_shardings"], value)
        return flat

    def _read(self, call: Any) -> Value:
        function, args, kwargs = call
        return Value(read_call(function, args, kwargs, self.options), self.demands)

    def _trace(self, leaves: Sequence[Any]) -> Any:
        call, value = _call_in_progress()
        if core.jit_is_disabled():
            return _run_eagerly(*call)
        if value is None:
            value = self._read(call)
            if value.key not in self.keys:
                raise Again  # another thread changed it since the guard passed
        return self._trace_value(call, value, leaves)

    def _trace_value(self, call: Any, value: Value, leaves: Sequence[Any]) -> Any:
        try:
            demands = self.demands
            if value.names_callbacks() or (self.is_nested and value.captured_leaves):
                demands = rehearsal.demands_of_deferred_code(value, leaves, bool(self.is_nested))
            if demands == self.demands:
                copy = Copy(value, leaves)
                with self.scope():
                    result = copy.root()
        except Exception as error:
            demands = rehearsal.demands_after(error, value, leaves)
        if demands != self.demands:
            raise self.demand(demands)
        self.misses += 1
        lost = copy.holding_new_tracers()
        spoilt = {id(copy.objects[i]) for i in value.returnable if id(value.originals[i]) in lost}
        self._keep_side_effects(call, value, copy)
        if self.site is not None:
            self.site.history = history = self.site.history or History()
            history.record(self.name, value, 2 * self.misses > self.calls)
        # One that holds a traced update does not stand for the caller's object any more.
        copies = [None if id(c := copy.objects[i]) in spoilt else c for i in value.returnable]
        return pack(result, copies, self.options.given.get("out_shardings"))

    def _keep_side_effects(self, call: Any, value: Value, copy: Copy) -> None:
        """Passes on what tracing wrote, and spares another trace if that would give the same."""
        has_changes = bool(copy.changes())
        is_as_read = not (has_changes or value.pinned) or self._read(call).key == value.key
        copy.write_back()
        if not is_as_read and value.pinned:
            # Something that was traced as it is has changed meanwhile, and not only by this call
            # for all we know. The trace serves this call, but may belong to neither value.
            self.is_retired = True
            self.run = _retired
        elif is_as_read and has_changes and self.demands == NO_DEMANDS:
            after = self._read(call)
            old, new = ([*v.at(v.leaves), None, *v.at(v.returnable)] for v in (value, after))
            is_laid_out_alike = len(old) == len(new) and all(a is b for a, b in zip(old, new))
            tracers = [copy.objects[index] for index in value.leaves]
            if (
                after.key != value.key
                and is_laid_out_alike
                and rehearsal.trace_alike(value, after, tracers)
            ):
                self.keys.add(after.key)
                cache.programs.setdefault(
                    (after.key, self.options.key, self.is_nested), lambda: self
                )


def _run_eagerly(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    def unmark(value: Any) -> Any:
        is_marked = any(type(leaf) is Static for leaf in jax.tree_util.tree_leaves(value))
        if not is_marked:
            return value
        return jax.tree_util.tree_map(lambda x: x.value if type(x) is Static else x, value)

    return function(*map(unmark, args), **{name: unmark(value) for name, value in kwargs.items()})


def _sparing(jitted: Any, captured: list[int], donated: tuple[int, ...]) -> Callable[..., Any]:
    """Lets an array be captured and donated in one call, as `jax.jit` does."""

    def run(*leaves: Any) -> Any:
        given, spared = {id(leaves[position]) for position in donated}, list(leaves)
        for position in captured:
            if id(leaves[position]) in given:
                spared[position] = jnp.copy(leaves[position])
        return jitted(*spared)

    return run


def _unpacking(run: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *leaves: Packed(unpack, run(*leaves))

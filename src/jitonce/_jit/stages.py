"""`trace`, `lower` and `compile`: the stages of a `jax.jit` that takes the call's arguments."""

import collections
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax

from jitonce._capture.facts import ReadOptions
from jitonce._capture.graph import Graph
from jitonce._compat.types import PyTree
from jitonce._jit import results, trace_scope, tracing
from jitonce._jit.call import Call, bound_leaves, read_call, root_of, slots_of_leaves
from jitonce._jit.options import ArgumentSlot, by_position
from jitonce._jit.state import are_same
from jitonce._programs.key import constant_token


class _Packed:
    """A pytree for a result that JAX would not take: its arrays, and a function to build it."""

    def __init__(self, build: results.ResultBuilder, leaves: Sequence[object]) -> None:
        self.build, self.leaves = build, leaves


jax.tree_util.register_pytree_node(_Packed, lambda packed: (packed.leaves, packed.build), _Packed)


def _unpacked(result: object, graph: Graph) -> object:
    if type(result) is not _Packed:
        return result
    outputs = result.leaves[0] if len(result.leaves) == 1 else tuple(result.leaves)
    return result.build(outputs, graph.at(graph.returnable))


def _are_leaves_of(tree: PyTree, leaves: Sequence[object]) -> bool:
    return are_same(jax.tree_util.tree_leaves(tree), leaves)


def _for_jax(graph: Graph) -> dict[ArgumentSlot, object]:
    """The arguments by slot. One that JAX would not take is replaced by its traced leaves."""
    root, leaves = root_of(graph), collections.defaultdict(list)
    for slot, leaf in zip(slots_of_leaves(graph), graph.passed_leaves()):
        leaves[slot].append(leaf)
    arguments = _arguments(graph)
    for slot, argument in arguments.items():
        if slot in root.static:
            arguments[slot] = None
        elif not _are_leaves_of(argument, leaves[slot]):
            arguments[slot] = leaves[slot]
    return arguments


def _arguments(graph: Graph) -> dict[ArgumentSlot, object]:
    root = root_of(graph)
    return dict(zip(root.slots, graph.at(root.children[1:])))


def _apply(function: Callable[..., Any], arguments: dict[ArgumentSlot, object]) -> Any:
    args = [value for slot, value in arguments.items() if type(slot) is int]
    return function(*args, **{s: v for s, v in arguments.items() if type(s) is str})


class StagedCall:
    """A call that is staged ahead of time. What it captures is compiled in, as under `jax.jit`."""

    def __init__(self, call: Call, jitted: Callable[..., Any]) -> None:
        self.call, self.jitted = call, jitted
        self.graph = read_call(call, ReadOptions(binds_numbers=False))

    def stage(self, method: Callable[[Any], Callable[..., Any]]) -> Any:
        """Builds the `jax.jit`, and calls the method of it that `method` picks.

        After that, no passed array is held.
        """
        call, graph = self.call, self.graph
        held = [(call, graph)]

        def function(*args: object, **kwargs: object) -> object:
            leaves = jax.tree_util.tree_leaves((args, kwargs))
            result, outputs, packing = tracing.evaluate(*held[0], leaves)
            return result if _are_leaves_of(result, outputs) else _Packed(packing.build, outputs)  # type: ignore[arg-type]

        trace_scope.note(graph)
        jitted = jax.jit(tracing.named_after_call(function, call), **call.options.stated)
        stage = _apply(method(jitted), _for_jax(graph))
        held.clear()
        root, after = root_of(graph), read_call(call, ReadOptions())
        self.static = {slot: a for slot, a in _arguments(graph).items() if slot in root.static}
        self.slots, self.names = root.slots, root.names
        self.key, self.is_impure = after.key, bool(after.impurities)
        self.constants = after.at(after.captured + bound_leaves(after))
        self.call = call._replace(args=(), kwargs={})
        del self.graph
        return stage

    def run(
        self, compiled: Callable[..., Any], args: tuple[object, ...], kwargs: dict[str, object]
    ) -> object:
        """Runs the compiled stage, or the jitted function if only what it captures may differ."""
        call = self._as_staged(args, kwargs)
        graph = read_call(call, ReadOptions())
        constants = graph.at(graph.captured + bound_leaves(graph))
        if graph.key == self.key and are_same(constants, self.constants):
            arguments = _for_jax(graph)
            dynamic = {slot: value for slot, value in arguments.items() if slot not in self.static}
            return _unpacked(_apply(compiled, dynamic), graph)
        given = _arguments(graph)
        is_static_alike = all(
            constant_token(given.get(slot)) == constant_token(value)
            for slot, value in self.static.items()
        )
        if graph.key == self.key or (self.is_impure and is_static_alike):
            return self.jitted(*call.args, **call.kwargs)
        raise TypeError(
            "this was compiled for other static arguments, another pytree structure, or other "
            "captured values than it now has. Call `lower` again."
        )

    def _as_staged(self, args: tuple[object, ...], kwargs: dict[str, object]) -> Call:
        """The call with its static arguments, and with each argument in the slot that it had."""
        values, is_short = list(args), len(args) + len(kwargs) < len(self.slots)
        for slot, argument in self.static.items():
            if isinstance(slot, str) and (is_short or slot not in self.names[: len(args)]):
                kwargs.setdefault(slot, argument)
            elif is_short and isinstance(slot, int):
                values.insert(slot, argument)
        args = by_position(self.call.function, tuple(values), kwargs)
        count = sum(isinstance(slot, int) for slot in self.slots)
        if len(args) <= len(self.names):
            kwargs.update(zip(self.names[count:], args[count:]))
            args = args[:count]
        return self.call._replace(args=args, kwargs=kwargs)

    def eval_shape(self) -> object:
        def method(jitted: Callable[..., Any]) -> Callable[..., Any]:
            return getattr(jitted, "eval_shape", None) or functools.partial(jax.eval_shape, jitted)

        graph = self.graph
        return _unpacked(self.stage(method), graph)


class _AotStage:
    """Wraps one of JAX's stages, and forwards all but the method that leads to the next stage."""

    def __init__(self, stage: Any, staged: StagedCall) -> None:
        self._stage, self._staged = stage, staged

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_stage"), name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._stage)


class Traced(_AotStage):
    """What `Jitted.trace` returns: it wraps JAX's `Traced`."""

    def lower(self, *args: Any, **kwargs: Any) -> "Lowered":
        return Lowered(self._stage.lower(*args, **kwargs), self._staged)


class Lowered(_AotStage):
    """What `Jitted.lower` returns: it wraps JAX's `Lowered`."""

    def compile(self, *args: Any, **kwargs: Any) -> "Compiled":
        return Compiled(self._stage.compile(*args, **kwargs), self._staged)


class Compiled(_AotStage):
    """Wraps JAX's `Compiled`. As there, a call may leave out the static arguments."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._staged.run(self._stage, args, kwargs)

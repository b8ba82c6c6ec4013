"""Ahead-of-time stages: JAX's own, of a `jax.jit` that takes the call's own arguments."""

import collections
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax

from jitonce._capture.facts import ReadOptions
from jitonce._capture.graph import Graph
from jitonce._jit import results, scope, tracing
from jitonce._jit.call import Call, bound_leaves, read_call, root_of, slots_of_leaves
from jitonce._jit.options import Slot, by_position
from jitonce._jit.state import are_same
from jitonce._programs.key import constant_token


class _Packed:
    """A result that JAX would not take: its arrays, and the function that builds it."""

    def __init__(self, build: results.Build, leaves: Sequence[Any]) -> None:
        self.build, self.leaves = build, leaves


jax.tree_util.register_pytree_node(_Packed, lambda packed: (packed.leaves, packed.build), _Packed)


def _unpacked(result: Any, graph: Graph) -> Any:
    if type(result) is not _Packed:
        return result
    outputs = result.leaves[0] if len(result.leaves) == 1 else tuple(result.leaves)
    return result.build(outputs, graph.at(graph.returnable))


def _are_leaves_of(tree: Any, leaves: Sequence[Any]) -> bool:
    return are_same(jax.tree_util.tree_leaves(tree), leaves)


def _for_jax(graph: Graph) -> dict[Slot, Any]:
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


def _arguments(graph: Graph) -> dict[Slot, Any]:
    root = root_of(graph)
    return dict(zip(root.slots, graph.at(root.children[1:])))


def _apply(function: Callable[..., Any], arguments: dict[Any, Any]) -> Any:
    args = [value for slot, value in arguments.items() if type(slot) is int]
    return function(*args, **{s: v for s, v in arguments.items() if type(s) is str})


class Staging:
    """A call that is to be staged. What it captures is compiled in, as under `jax.jit`."""

    def __init__(self, call: Call, jitted: Callable[..., Any]) -> None:
        self.call, self.jitted = call, jitted
        self.graph = read_call(call, ReadOptions(binds_numbers=False))

    def stage(self, method: Callable[[Any], Callable[..., Any]]) -> Any:
        """Calls a method of the `jax.jit`. After that, no passed array is held."""
        call, graph = self.call, self.graph
        held = [(call, graph)]

        def function(*args: Any, **kwargs: Any) -> Any:
            leaves = jax.tree_util.tree_leaves((args, kwargs))
            result, outputs, packing = tracing.evaluate(*held[0], leaves)
            return result if _are_leaves_of(result, outputs) else _Packed(packing.build, outputs)  # type: ignore[arg-type]

        scope.note(graph)
        jitted = jax.jit(tracing.disguised(function, call), **call.options.stated)
        stage = _apply(method(jitted), _for_jax(graph))
        held.clear()
        root, after = root_of(graph), read_call(call, ReadOptions())
        self.static = {slot: a for slot, a in _arguments(graph).items() if slot in root.static}
        self.slots, self.names = root.slots, root.names
        self.key, self.is_doubted = after.key, bool(after.doubts)
        self.constants = after.at(after.captured + bound_leaves(after))
        self.call = call._replace(args=(), kwargs={})
        del self.graph
        return stage

    def run(self, compiled: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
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
        if graph.key == self.key or (self.is_doubted and is_static_alike):
            return self.jitted(*call.args, **call.kwargs)
        raise TypeError(
            "this was compiled for other static arguments, another pytree structure, or other "
            "captured values than it now has. Call `lower` again."
        )

    def _as_staged(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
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

    def eval_shape(self) -> Any:
        def method(jitted: Any) -> Any:
            return getattr(jitted, "eval_shape", None) or functools.partial(jax.eval_shape, jitted)

        graph = self.graph
        return _unpacked(self.stage(method), graph)


class _AotStage:
    """One of JAX's stages. All but the way to the next is its own."""

    def __init__(self, stage: Any, staging: Staging) -> None:
        self._stage, self._staging = stage, staging

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_stage"), name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._stage)


class Traced(_AotStage):
    def lower(self, *args: Any, **kwargs: Any) -> "Lowered":
        return Lowered(self._stage.lower(*args, **kwargs), self._staging)


class Lowered(_AotStage):
    def compile(self, *args: Any, **kwargs: Any) -> "Compiled":
        return Compiled(self._stage.compile(*args, **kwargs), self._staging)


class Compiled(_AotStage):
    """As with JAX's, a call may leave out the static arguments."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._staging.run(self._stage, args, kwargs)

"""Carries a traced function's result across `jax.jit`, whatever it holds.

Arrays cross as usual. The rest is rebuilt around them by a generated function, with the caller's
own objects wherever the trace returned their copies: a model's gradient must have the very tree
structure that the model has.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax

from jitonce._compat import core
from jitonce._value import kinds
from jitonce._value.copies import holds_tracer
from jitonce._value.node import Mode
from jitonce._value.objects import make_module, module_fields
from jitonce._value.source import Source, as_tuple

Build = Callable[[Sequence[Any], Sequence[Any]], Any]


class Packed:
    """The arrays of a result, and the function that builds it from them."""

    __slots__ = ("build", "leaves")

    def __init__(self, build: Build, leaves: Sequence[Any]) -> None:
        self.build = build
        self.leaves = leaves


jax.tree_util.register_pytree_node(Packed, lambda packed: (packed.leaves, packed.build), Packed)


def children_of(tree: Any) -> list[Any] | None:
    """The children of a pytree node in JAX's order, or None for a leaf."""
    if not kinds.is_container(tree):
        return None
    rule = core.pytree_rule(type(tree))
    return list(rule[0](tree)[0] if rule else tree)


def pack(result: Any, copies: Sequence[Any], shardings: Any = None) -> Any:
    """`result` as something that JAX accepts. `copies` stand for the caller's own objects.

    JAX matches a tree of `shardings` against the result, which must then keep its own structure.
    """
    packer = _Packer(copies)
    expression = packer.visit(result, Mode.PASSED)
    if packer.is_plain:
        return result
    if shardings is not None and children_of(shardings) is not None:
        return _pack_below(shardings, result, copies)
    build = packer.source.function(("leaves", "own"), expression, failing=False)
    return Packed(build, packer.leaves)


def _pack_below(shardings: Any, result: Any, copies: Sequence[Any]) -> Any:
    structure: Any
    entries, structure = jax.tree_util.tree_flatten(shardings, is_leaf=lambda entry: entry is None)
    parts = [pack(part, copies) for part in _parts_below(shardings, result)]
    if len(parts) != len(entries):
        raise ValueError(f"out_shardings is not a prefix of the result: {shardings!r}")
    return structure.unflatten(parts)


def _parts_below(prefix: Any, tree: Any) -> list[Any]:
    entries = None if prefix is None else children_of(prefix)
    if entries is None:
        return [tree]
    pairs = zip(entries, children_of(tree) or ())
    return [part for entry, child in pairs for part in _parts_below(entry, child)]


def unpack(result: Any, own: Sequence[Any]) -> Any:
    """Undoes `pack`, however deep in `result` the packed parts lie."""
    return jax.tree_util.tree_map(
        lambda part: part.build(part.leaves, own) if type(part) is Packed else part,
        result,
        is_leaf=lambda part: type(part) is Packed,
    )


class _Packer:
    def __init__(self, copies: Sequence[Any]) -> None:
        self.own = {id(copy): position for position, copy in enumerate(copies)}
        self.source = Source()
        self.leaves: list[Any] = []
        self.is_plain = True  # JAX rebuilds it by itself, and faster
        self.replaced = 0

    def visit(self, value: Any, mode: Mode) -> str:
        if value is None:
            return "None"
        if kinds.is_traced(value, mode) and (mode.is_passed or isinstance(value, core.Tracer)):
            self.leaves.append(value)
            self.replaced += 1
            return f"leaves[{len(self.leaves) - 1}]"
        is_tree = kinds.is_container(value)
        if id(value) in self.own and not (is_tree and mode.is_passed):
            self.is_plain = False
            self.replaced += 1
            return f"own[{self.own[id(value)]}]"
        if not is_tree:
            if holds_tracer(value):
                name = type(value).__name__
                raise TypeError(
                    f"the result holds traced values inside a {name}, which is not a pytree, so "
                    f"they would be lost. Return the arrays, or make {name} a pytree: an "
                    "`eqx.Module`, a named tuple, or `jax.tree_util.register_dataclass`."
                )
            self.is_plain = False
            return self.source.constant(value)
        before = self.replaced
        expression = self.container(value, mode)
        if self.replaced == before and not mode.is_passed:
            return self.source.constant(value)
        return self.source.let(expression) if self.replaced > before else expression

    def container(self, value: Any, mode: Mode) -> str:
        source, cls = self.source, type(value)
        if cls is dict:
            keys = sorted(value) if mode.is_passed else list(value)
            return self.mapping({key: self.visit(value[key], mode) for key in keys})
        rule = core.pytree_rule(cls)
        if cls in (tuple, list) or rule is None:
            items = as_tuple([self.visit(item, mode) for item in value])
            if cls is tuple or cls is list:
                return items if cls is tuple else f"[{items[1:-1]}]"
            return source.call(tuple.__new__, source.constant(cls), items)
        self.is_plain = False
        if (fields := core.equinox_fields(cls)) is not None:
            inner = Mode.MODULE if mode.is_passed else mode
            found = {
                name: self.visit(item, Mode.CAPTURED if fields.get(name, True) else inner)
                for name, item in module_fields(value, fields).items()
            }
            return source.call(make_module, source.constant(cls), self.mapping(found))
        children, metadata = rule[0](value)
        items = as_tuple([self.visit(child, mode) for child in children])
        if isinstance(value, jax.tree_util.Partial):
            metadata = value.func  # the same function, without the wrapper that JAX hashes
        return source.call(rule[1], self.visit(metadata, Mode.CAPTURED), items)

    def mapping(self, items: dict[Any, str]) -> str:
        return "{" + ", ".join(f"{self.source.constant(k)}: {v}" for k, v in items.items()) + "}"

"""`static` and `dynamic`: overriding what is traced."""

from collections.abc import Sequence
from typing import Any, TypeVar

import jax

from jitonce._capture import kinds
from jitonce._capture.codegen import FunctionWriter
from jitonce._capture.facts import CodeFacts
from jitonce._capture.node import CopyContext, Edge, InputRole, Node
from jitonce._compat.types import PyTree

T = TypeVar("T")


class Static:
    """A value that `jitonce.jit` compiles in. The function receives the value itself."""

    __slots__ = ("value",)

    def __init__(self, value: object) -> None:
        self.value = value

    def __repr__(self) -> str:
        return f"jitonce.static({self.value!r})"


def static(value: T) -> T:
    """Marks an argument of `jitonce.jit` or `jitonce.partial` as static.

    - `value`: anything, hashable or not. Each distinct value has a program of its own.

    Returns a marker to pass in its place. The function receives `value` itself.

    >>> zeros = jitonce.jit(lambda n: jnp.zeros(n))
    >>> zeros(jitonce.static(3)).shape
    (3,)
    """
    return Static(value)  # type: ignore[return-value]


def dynamic(tree: T) -> T:
    """Turns the Python numbers in a pytree into arrays, so that `eqx.filter_jit` traces them.

    They stay weakly typed, so arithmetic keeps the dtypes that it had. Nothing is compiled.

    - `tree`: a number, or any pytree.

    Returns the same pytree with JAX arrays for its numbers. Its other leaves stay as they are.

    >>> jitonce.dynamic({"step": 3, "name": "run"})["step"].shape
    ()
    """
    structure: Any
    leaves, structure = jax.tree_util.tree_flatten(tree)
    arrays = iter(jax.device_put([leaf for leaf in leaves if type(leaf) in kinds.NUMBERS]))
    return structure.unflatten(
        [next(arrays) if type(leaf) in kinds.NUMBERS else leaf for leaf in leaves]
    )


def unmarked(tree: PyTree) -> PyTree:
    """`tree` with each `static(value)` replaced by its value."""
    if not any(type(leaf) is Static for leaf in jax.tree_util.tree_leaves(tree)):
        return tree
    return jax.tree_util.tree_map(lambda x: x.value if type(x) is Static else x, tree)


class _StaticNode(Node):
    """The node for a `static(value)` marker."""

    def __init__(self, marked: Static, role: InputRole, facts: CodeFacts) -> None:
        self.is_marker = role is not InputRole.CAPTURED or facts.read_options.is_for_stable
        self.token = Static, self.is_marker
        self.edges = [Edge(marked.value, "", InputRole.STATIC)]

    def guard(self, name: str, writer: FunctionWriter) -> Sequence[str]:
        writer.require_type(name, Static)
        return [f"{name}.value"]

    def make(self, ctx: CopyContext) -> object:
        return ctx.child(0) if self.is_marker else Static(ctx.child(0))


kinds.registered[Static] = _StaticNode

"""`static` and `dynamic`: overriding what is traced."""

from collections.abc import Sequence
from typing import Any, TypeVar

import jax

from jitonce._value import kinds
from jitonce._value.node import Edge, Mode, Node, Parts
from jitonce._value.source import Source

T = TypeVar("T")


class Static:
    """A value that `jitonce.jit` compiles in. The function receives the value itself."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    def __repr__(self) -> str:
        return f"jitonce.static({self.value!r})"


def static(value: T) -> T:
    """Marks an argument of `jitonce.jit` or `jitonce.partial` as static.

    The function receives `value` itself, concrete, and compiles once for each distinct value.

    >>> zeros = jitonce.jit(lambda n: jnp.zeros(n))
    >>> zeros(jitonce.static(3)).shape
    (3,)
    """
    return Static(value)  # type: ignore[return-value]


def dynamic(tree: T) -> T:
    """Turns the Python numbers in a pytree into arrays, so that `eqx.filter_jit` traces them.

    They stay weakly typed, so arithmetic keeps the dtypes that it had. Nothing is compiled.

    >>> jitonce.dynamic({"step": 3, "name": "run"})["step"].shape
    ()
    """
    structure: Any
    leaves, structure = jax.tree_util.tree_flatten(tree)
    arrays = iter(jax.device_put([leaf for leaf in leaves if type(leaf) in kinds.NUMBERS]))
    return structure.unflatten(
        [next(arrays) if type(leaf) in kinds.NUMBERS else leaf for leaf in leaves]
    )


class _StaticNode(Node):
    def __init__(self, marked: Static, *_: Any) -> None:
        self.token = Static
        self.edges = [Edge(marked.value, "", Mode.STATIC)]

    def guard(self, name: str, source: Source) -> Sequence[str]:
        source.require_type(name, Static)
        return [f"{name}.value"]

    def make(self, parts: Parts) -> Any:
        return parts.child(0)


kinds.registered[Static] = _StaticNode

"""Primitives that other libraries, or the user, have defined."""

import functools
import sys
from typing import Any

import jax
from jax._src.interpreters import mlir


@functools.lru_cache(maxsize=1024)
def is_defined_in(prefixes: tuple[str, ...], primitive: Any) -> bool:
    """Whether a module whose name starts with one of `prefixes` holds the primitive."""
    modules = list(sys.modules.items())
    homes = [vars(m) for name, m in modules if name.startswith(prefixes) and m]
    usual = f"{primitive.name.replace('-', '_')}_p"
    return any(home.get(usual) is primitive for home in homes) or any(
        value is primitive for home in homes for value in list(home.values())
    )


def expansion(eqn: Any) -> Any | None:
    """The jaxpr that an equation is lowered to, if its rule is `lower_fun` on every platform."""
    rule = getattr(mlir._lowerings.get(eqn.primitive), "rule", None)
    if getattr(rule, "__qualname__", "") != "lower_fun.<locals>.f_lowered" or any(
        eqn.primitive in rules for rules in list(mlir._platform_specific_lowerings.values())
    ):
        return None
    cell = rule.__closure__[rule.__code__.co_freevars.index("fun")]  # type: ignore[union-attr]
    with eqn.ctx.manager:
        trace = jax.make_jaxpr(lambda *operands: cell.cell_contents(*operands, **eqn.params))
        return trace(*[atom.aval for atom in eqn.invars])

"""The structure of jaxprs."""

import contextlib
import sys
from collections.abc import Callable, Hashable, Iterator
from typing import Any

from jitonce._compat.core import JAXPR_TYPES, Literal


def structure(jaxpr: Any, key: Callable[[Any], Hashable]) -> Hashable:
    """A value that is equal for jaxprs that compute the same. `key` reads constants."""
    numbers: dict[int, int] = {}

    def bind(variables: Any) -> Hashable:
        for variable in variables:
            numbers[id(variable)] = len(numbers)
        return tuple([variable.aval for variable in variables])

    def read(atoms: Any) -> Hashable:
        return tuple(
            [(key(a.val), a.aval) if isinstance(a, Literal) else numbers[id(a)] for a in atoms]
        )

    constants = tuple(map(key, getattr(jaxpr, "consts", ())))
    jaxpr = _opened(jaxpr)
    parts = [constants, bind(jaxpr.constvars), bind(jaxpr.invars)]
    for eqn in jaxpr.eqns:
        params = tuple([(name, key(value)) for name, value in eqn.params.items()])
        where = getattr(getattr(eqn, "ctx", None), "compute_type", None)
        parts.append((eqn.primitive, params, where, read(eqn.invars), bind(eqn.outvars)))
    return (*parts, read(jaxpr.outvars))


def deferred_objects(jaxpr: Any) -> Iterator[tuple[bool, Any]]:
    """Yields (is it a host callback's?, object) for all that the equations hold on to."""
    for eqn in _opened(jaxpr).eqns:
        is_callback = "callback" in eqn.primitive.name or eqn.primitive.name == "outside_call"
        for value in _parameters(eqn):
            if isinstance(value, JAXPR_TYPES):
                yield from deferred_objects(value)
            else:
                yield is_callback, value


def _opened(jaxpr: Any) -> Any:
    return jaxpr if isinstance(jaxpr, JAXPR_TYPES[0]) else jaxpr.jaxpr


def size(jaxpr: Any, known: dict[int, int] | None = None) -> int:
    """The number of equations, with those of a nested jaxpr counted wherever it is called."""
    known = {} if known is None else known
    jaxpr = _opened(jaxpr)
    if id(jaxpr) not in known:
        nested = [v for eqn in jaxpr.eqns for v in _parameters(eqn) if isinstance(v, JAXPR_TYPES)]
        known[id(jaxpr)] = len(jaxpr.eqns) + sum(size(inner, known) for inner in nested)
    return known[id(jaxpr)]


@contextlib.contextmanager
def lowered() -> Iterator[list[Any] | None]:
    """Collects the jaxpr of each program that is lowered. None on a JAX that hides them."""
    homes = map(sys.modules.get, ("jax._src.interpreters.mlir", "jax.interpreters.mlir"))
    mlir: Any = next((home for home in homes if hasattr(home, "lower_jaxpr_to_module")), None)
    if mlir is None:
        yield None
        return
    found, lower = [], mlir.lower_jaxpr_to_module

    def noting(module_name: str, jaxpr: Any, *args: Any, **kwargs: Any) -> Any:
        found.append(jaxpr)
        return lower(module_name, jaxpr, *args, **kwargs)

    mlir.lower_jaxpr_to_module = noting
    try:
        yield found
    finally:
        mlir.lower_jaxpr_to_module = lower


def _parameters(eqn: Any) -> Iterator[Any]:
    for param in eqn.params.values():
        yield from param if isinstance(param, (tuple, list)) else (param,)

"""The structure of jaxprs."""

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
        for param in eqn.params.values():
            for value in param if isinstance(param, (tuple, list)) else (param,):
                if isinstance(value, JAXPR_TYPES):
                    yield from deferred_objects(value)
                else:
                    yield is_callback, value


def _opened(jaxpr: Any) -> Any:
    return jaxpr if isinstance(jaxpr, JAXPR_TYPES[0]) else jaxpr.jaxpr

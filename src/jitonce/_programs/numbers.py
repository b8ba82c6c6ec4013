"""Whole numbers that JAX writes into an equation's parameters, although they fix no shape."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jitonce._compat import jaxprs
from jitonce._compat.types import JaxprEqn, ShapedArray, Var

INDEX = jaxprs.array_type((), np.int32)
_LIMIT = 2**31


def numbers_in(eqn: JaxprEqn) -> tuple[tuple[str, ...], list[tuple[int, ShapedArray]]]:
    """Returns the names of the parameters that could be operands, and their typed numbers."""
    name, params = eqn.primitive.name, eqn.params
    if name == "slice" and _is_plain_slice(eqn):
        return ("start_indices", "limit_indices"), [(at, INDEX) for at in params["start_indices"]]
    if name == "scan" and _is_plain_loop(eqn):
        return ("length",), [(params["length"], INDEX)]
    return (), []


def with_numbers(eqn: Any, variables: Sequence[Var | None]) -> JaxprEqn:
    """Returns an equation that takes `variables` for its numbers. A None keeps the number."""
    if eqn.primitive.name == "scan":
        return eqn if variables[0] is None else _counted_loop(eqn, variables[0])
    starts = [
        jaxprs.literal(np.int32(start), INDEX) if variable is None else variable
        for start, variable in zip(eqn.params["start_indices"], variables)
    ]
    return eqn.replace(
        primitive=jax.lax.dynamic_slice_p,
        invars=[*eqn.invars, *starts],
        params={"slice_sizes": eqn.outvars[0].aval.shape},
    )


def _fit_int32(*numbers: object) -> bool:
    """Whether all are integers that fit int32. The symbolic sizes of `jax.export` are not."""
    return all(isinstance(number, (int, np.integer)) and number < _LIMIT for number in numbers)


def _is_plain_slice(eqn: Any) -> bool:
    is_dense = all(stride == 1 for stride in eqn.params["strides"] or ())
    return is_dense and _fit_int32(*eqn.invars[0].aval.shape, *eqn.params["start_indices"])


def _is_plain_loop(eqn: JaxprEqn) -> bool:
    """Whether a `scan` only carries a state, as `fori_loop` does."""
    constants, carried = jaxprs.scan_inputs(eqn)
    only_carries = len(eqn.invars) == constants + carried and len(eqn.outvars) == carried
    is_rolled = eqn.params["unroll"] == 1 and _fit_int32(eqn.params["length"])
    return only_carries and is_rolled and not eqn.effects


def _counted_loop(eqn: JaxprEqn, count: Var) -> JaxprEqn:
    """Replaces a `scan` by a `fori_loop` that runs `count` times."""
    constants, body = jaxprs.scan_inputs(eqn)[0], jaxprs.as_function(eqn.params["jaxpr"])

    def loop(times: jax.Array, *inputs: jax.Array) -> list[jax.Array]:
        fixed, state = inputs[:constants], list(inputs[constants:])
        return jax.lax.fori_loop(np.int32(0), times, lambda _, now: list(body(*fixed, *now)), state)

    return jaxprs.call_of(loop, eqn, [count, *eqn.invars])

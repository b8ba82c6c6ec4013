"""Whole numbers that JAX writes into an equation's parameters, although they fix no shape."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jitonce._compat import jaxprs

INDEX = jaxprs.array_type((), np.int32)
_LIMIT = 2**31


def numbers_in(eqn: Any) -> tuple[tuple[str, ...], list[tuple[int, Any]]]:
    """The parameters that could be operands, and the numbers in them with their types."""
    name, params = eqn.primitive.name, eqn.params
    if name == "slice" and _is_plain_slice(eqn):
        return ("start_indices", "limit_indices"), [(at, INDEX) for at in params["start_indices"]]
    if name == "scan" and _is_plain_loop(eqn):
        return ("length",), [(params["length"], INDEX)]
    return (), []


def with_numbers(eqn: Any, variables: Sequence[Any | None]) -> Any:
    """An equation that takes `variables` for its numbers, and keeps those that have None."""
    if eqn.primitive.name == "scan":
        return _counted_loop(eqn, variables[0])
    starts = [
        jaxprs.literal(np.int32(start), INDEX) if variable is None else variable
        for start, variable in zip(eqn.params["start_indices"], variables)
    ]
    return eqn.replace(
        primitive=jax.lax.dynamic_slice_p,
        invars=[*eqn.invars, *starts],
        params={"slice_sizes": eqn.outvars[0].aval.shape},
    )


def _fit(*numbers: Any) -> bool:
    """Not so for the symbolic sizes of `jax.export`."""
    return all(isinstance(number, (int, np.integer)) and number < _LIMIT for number in numbers)


def _is_plain_slice(eqn: Any) -> bool:
    is_dense = all(stride == 1 for stride in eqn.params["strides"] or ())
    return is_dense and _fit(*eqn.invars[0].aval.shape, *eqn.params["start_indices"])


def _is_plain_loop(eqn: Any) -> bool:
    """Whether a `scan` only carries a state, as `fori_loop` does."""
    constants, carried = jaxprs.scan_inputs(eqn)
    only_carries = len(eqn.invars) == constants + carried and len(eqn.outvars) == carried
    is_rolled = eqn.params["unroll"] == 1 and _fit(eqn.params["length"])
    return only_carries and is_rolled and not eqn.effects


def _counted_loop(eqn: Any, count: Any) -> Any:
    constants, body = jaxprs.scan_inputs(eqn)[0], jaxprs.as_function(eqn.params["jaxpr"])

    def loop(times: Any, *inputs: Any) -> Any:
        fixed, state = inputs[:constants], list(inputs[constants:])
        return jax.lax.fori_loop(np.int32(0), times, lambda _, now: list(body(*fixed, *now)), state)

    return jaxprs.call_of(loop, eqn, [count, *eqn.invars])

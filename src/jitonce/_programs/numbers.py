"""Whole numbers that JAX writes into an equation's parameters, although they fix no shape."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jitonce._compat import jaxprs
from jitonce._programs.datum import Datum, Kind

_INDEX = jaxprs.scalar_type(np.int32)
_LIMIT = 2**31


def numbers_in(eqn: Any) -> tuple[tuple[str, ...], list[Datum]]:
    """The parameters that could be operands, and the numbers in them."""
    name, params = eqn.primitive.name, eqn.params
    if name == "slice" and _is_plain_slice(eqn):
        return ("start_indices", "limit_indices"), [_datum(at, Kind.START) for at in _starts(eqn)]
    if name == "pad" and _is_plain_pad(eqn):  # as in the gradient of a slice
        return ("padding_config",), [_datum(low, Kind.START) for low in _starts(eqn)]
    if name == "scan" and _is_plain_loop(eqn):
        return ("length",), [_datum(params["length"], Kind.COUNT)]
    return (), []


def with_numbers(eqn: Any, variables: Sequence[Any | None]) -> Any:
    """An equation that takes `variables` for its numbers, and keeps those that have None."""
    if eqn.primitive.name == "scan":
        return _counted_loop(eqn, variables[0])
    starts = [
        jaxprs.literal(np.int32(start), _INDEX) if variable is None else variable
        for start, variable in zip(_starts(eqn), variables)
    ]
    if eqn.primitive.name == "pad":
        return _moving_pad(eqn, starts)
    return eqn.replace(
        primitive=jax.lax.dynamic_slice_p,
        invars=[*eqn.invars, *starts],
        params={"slice_sizes": eqn.outvars[0].aval.shape},
    )


def _starts(eqn: Any) -> Sequence[int]:
    if eqn.primitive.name == "pad":
        return [low for low, _, _ in eqn.params["padding_config"]]
    return eqn.params["start_indices"]


def _datum(number: int, kind: Kind) -> Datum:
    return Datum(_INDEX, np.asarray(number, np.int32), kind)


def _is_plain_slice(eqn: Any) -> bool:
    is_dense = all(stride == 1 for stride in eqn.params["strides"] or ())
    return is_dense and max(eqn.invars[0].aval.shape, default=0) < _LIMIT


def _is_plain_pad(eqn: Any) -> bool:
    sides = eqn.params["padding_config"]
    only_adds = all(low >= 0 and high >= 0 and not between for low, high, between in sides)
    return only_adds and max(eqn.outvars[0].aval.shape, default=0) < _LIMIT


def _is_plain_loop(eqn: Any) -> bool:
    """Whether a `scan` only carries a state, as `fori_loop` does."""
    constants, carried = jaxprs.scan_inputs(eqn)
    only_carries = len(eqn.invars) == constants + carried and len(eqn.outvars) == carried
    is_rolled = eqn.params["unroll"] == 1 and eqn.params["length"] < _LIMIT
    return only_carries and is_rolled and not eqn.effects


def _counted_loop(eqn: Any, count: Any) -> Any:
    constants, body = jaxprs.scan_inputs(eqn)[0], jaxprs.as_function(eqn.params["jaxpr"])

    def loop(times: Any, *inputs: Any) -> Any:
        fixed, state = inputs[:constants], list(inputs[constants:])
        return jax.lax.fori_loop(np.int32(0), times, lambda _, now: list(body(*fixed, *now)), state)

    return _call_of(loop, eqn, [count, *eqn.invars])


def _moving_pad(eqn: Any, starts: Sequence[Any]) -> Any:
    def pad(array: Any, filling: Any, *at: Any) -> Any:
        filled = jax.lax.broadcast(filling, eqn.outvars[0].aval.shape)
        return jax.lax.dynamic_update_slice_p.bind(filled, array, *at)

    return _call_of(pad, eqn, [*eqn.invars, *starts])


def _call_of(function: Callable[..., Any], eqn: Any, operands: Sequence[Any]) -> Any:
    body = jax.make_jaxpr(function)(*[atom.aval for atom in operands])
    return jaxprs.as_call(eqn, body, operands)

"""Declines a program in which padding could move a point of a grid across a boundary.

A size, or a number that follows from it, is a constant to plain JAX. XLA folds and regroups
constants, so `i * n / 100` rounds in another way once `n` is passed. That is harmless in a float,
but such values often lie exactly on an integer or a bin's edge, and a `floor` or a comparison then
picks another pixel. What comes of a sum is not followed: padding may reorder that in any case.
"""

import enum
from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jitonce._compat import jaxprs
from jitonce._programs.padded.body import Body, BodyAtom, Equation
from jitonce._programs.padded.decline import NoRule, PadDeclineReason, require
from jitonce._programs.padded.pattern import SizePattern

_CHAINS = {"add": "+", "add_any": "+", "sub": "+", "mul": "*", "div": "*"}
_DECISIONS = """
    argmax argmin ceil convert_element_type eq eq_to floor ge gt le le_to lt lt_to ne rem round sign
    sort top_k
"""
_SUMS = """
    cholesky conv_general_dilated cumlogsumexp cumprod cumsum dot_general geqrf lu qr reduce_prod
    reduce_sum reduce_window_sum scatter-add triangular_solve
"""
# XLA sees through these as it regroups.
_TRANSPARENT = "broadcast_in_dim convert_element_type copy neg reshape squeeze transpose"
# Folding these gives the bits that running them does, which it need not for `log` or `sin`.
_EXACT = """
    abs ceil clamp concatenate dynamic_slice floor gather max min pad reduce_max reduce_min rev
    round select_n sign slice sort split sqrt stop_gradient
"""


class _Constness(enum.IntEnum):
    FIXED = enum.auto()  # a constant in both programs
    PASSED = enum.auto()  # a constant in plain JAX alone
    FREE = enum.auto()


class _Bits(enum.IntEnum):
    SAME = enum.auto()
    DOUBTFUL = enum.auto()
    SUMMED = enum.auto()


class _SizeDependence(NamedTuple):
    origin: _Constness = _Constness.FREE
    bits: _Bits = _Bits.SAME
    chain: str = ""  # that the operation which made it could be a link of
    is_linked: bool = False  # Something passed was an operand of that operation.


def check(body: Body, pattern: SizePattern) -> None:
    _follow(body, [_SizeDependence()] * len(body.inputs), pattern)


def _follow(
    body: Body, inputs: Sequence[_SizeDependence], pattern: SizePattern
) -> list[_SizeDependence]:
    values = {slot.number: value for slot, value in zip(body.inputs, inputs)}
    for slot, datum in body.constants:
        is_passed = slot.varies() or isinstance(pattern.data[datum], int)
        values[slot.number] = _SizeDependence(_Constness.PASSED if is_passed else _Constness.FIXED)
    for equation in body.equations:
        operands = [values[slot.number] for slot in equation.operands]
        try:
            if any(parameter for parameter, _ in equation.bodies):
                results = _through_bodies(equation, operands, pattern)
            else:
                results = [_result(equation, operands, slot) for slot in equation.results]
        except NoRule as error:
            error.site.insert(0, equation.eqn)
            raise
        values.update(zip([slot.number for slot in equation.results], results))
    return [values[slot.number] for slot in body.results]


def _through_bodies(
    equation: Equation, operands: list[_SizeDependence], pattern: SizePattern
) -> list[_SizeDependence]:
    name, params, bodies = equation.eqn.primitive.name, equation.eqn.params, equation.bodies
    if name in ("jit", "closed_call", "eval_jaxpr", "remat2"):
        return _follow(bodies[0][1], operands, pattern)
    if name == "cond":
        ways = [_follow(body, operands[1:], pattern) for _, body in bodies]
        return [_mixed(results) for results in zip(*ways)]
    if name == "scan":
        fixed, carried = jaxprs.scan_inputs(equation.eqn)
        rows = [_mixed([value]) for value in operands[fixed + carried :]]
        start = operands[fixed : fixed + carried]
        return _loop(bodies[0][1], operands[:fixed], start, rows, pattern)
    if name == "while":
        first, count = params["cond_nconsts"], params["body_nconsts"]
        fixed_values, start = operands[first : first + count], operands[first + count :]
        state = _loop(dict(bodies)["body_jaxpr"], fixed_values, start, [], pattern)
        _follow(dict(bodies)["cond_jaxpr"], [*operands[:first], *state], pattern)
        return state
    return [_mixed(operands)] * len(equation.results)


def _loop(
    body: Body,
    fixed: list[_SizeDependence],
    start: list[_SizeDependence],
    rows: list[_SizeDependence],
    pattern: SizePattern,
) -> list[_SizeDependence]:
    state = [_mixed([value]) for value in start]
    while True:
        results = _follow(body, [*fixed, *state, *rows], pattern)
        state, earlier = [_mixed(both) for both in zip(state, results)], state
        if state == earlier:
            return [*state, *[_mixed([value]) for value in results[len(state) :]]]


def _mixed(values: Sequence[_SizeDependence]) -> _SizeDependence:
    return _SizeDependence(bits=max([value.bits for value in values], default=_Bits.SAME))


def _result(equation: Equation, operands: list[_SizeDependence], slot: BodyAtom) -> _SizeDependence:
    name, bits = equation.eqn.primitive.name, _mixed(operands).bits
    origin = max([value.origin for value in operands], default=_Constness.FREE)
    is_cast = name == "convert_element_type" and _is_float(slot)
    is_nan_test = name in ("eq", "ne") and equation.operands[0] == equation.operands[1]
    if name in _DECISIONS.split() and not (is_cast or is_nan_test):
        require(bits is not _Bits.DOUBTFUL, PadDeclineReason.BOUNDARY)
    if not _is_float(slot):
        return _SizeDependence(origin)
    if name in _TRANSPARENT.split():
        return operands[0]
    if name in _SUMS.split():
        return _SizeDependence(bits=_Bits.SUMMED)
    if _may_round_otherwise(equation, operands, origin):
        bits = max(bits, _Bits.DOUBTFUL)
    chain = _CHAINS.get(name, "")
    if origin is _Constness.FIXED or (
        origin is _Constness.PASSED and chain == "+"
    ):  # It is done first.
        chain = ""
    return _SizeDependence(
        origin, bits, chain, any(x.origin is _Constness.PASSED for x in operands)
    )


def _may_round_otherwise(
    equation: Equation, operands: list[_SizeDependence], origin: _Constness
) -> bool:
    name = equation.eqn.primitive.name
    is_passed = [value.origin is _Constness.PASSED for value in operands]
    if name not in _CHAINS:
        is_folded = origin is _Constness.PASSED and name not in _EXACT.split()
        return is_folded or (name == "pow" and any(is_passed))
    if name == "div" and any(is_passed) and operands[1].origin is not _Constness.FREE:
        # XLA takes the reciprocal of a constant. The rule for `div` does so for a number alone.
        divisor = equation.operands[1]
        is_imitated = not divisor.shape and divisor.aval.dtype in (np.float32, np.float64)
        if origin is _Constness.PASSED or not is_imitated:
            return True
    if (
        origin is _Constness.PASSED
    ):  # A product may be fused into what follows, unless it is folded.
        return any(value.chain for value in operands)
    return any(
        value.chain == _CHAINS[name] and (value.is_linked or any(is_passed)) for value in operands
    )


def _is_float(slot: BodyAtom) -> bool:
    return jaxprs.is_array_aval(slot.aval) and jnp.issubdtype(slot.aval.dtype, np.inexact)

"""Declines a program in which passing a size could move a float across a rounding boundary.

A size, or a number that follows from it, is a constant to plain JAX. XLA folds and regroups
constants, so `i * n / 100` rounds differently once `n` is passed. That is harmless in a float, but
such values often lie exactly on an integer or a bin's edge, and a `floor` or a comparison then
picks another pixel. The result of a sum is not followed: padding may reorder a sum in any case.
"""

import enum
from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jitonce._compat import jaxprs
from jitonce._programs.padded.body import Body, BodyAtom, Equation
from jitonce._programs.padded.decline import CannotPad, PadDeclineReason, require
from jitonce._programs.padded.pattern import SizePattern

# XLA may regroup a chain of operations that have the same symbol here.
_CHAINS = {"add": "+", "add_any": "+", "sub": "+", "mul": "*", "div": "*"}
# These can turn a difference in the last bit into a large one.
_DISCONTINUOUS = """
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
    """Whether XLA knows a value for a constant, in the plain program and in the padded one."""

    FIXED = enum.auto()  # a constant in both programs
    PASSED = enum.auto()  # a constant in plain JAX alone
    RUNTIME = enum.auto()  # a constant in neither


class _Rounding(enum.IntEnum):
    """Whether a float has the same bits in the padded program as in the plain one."""

    SAME = enum.auto()
    MAY_DIFFER = enum.auto()
    SUMMED = enum.auto()  # It comes from a sum, so it is not followed.


class _SizeDependence(NamedTuple):
    """What passing the sizes as arguments may change about one value."""

    constness: _Constness = _Constness.RUNTIME
    bits: _Rounding = _Rounding.SAME
    chain: str = ""  # "+" or "*" if XLA may regroup the operation that made it with the next
    has_passed_operand: bool = False  # whether that operation had an operand that is `PASSED`


def check(body: Body, pattern: SizePattern) -> None:
    """Raises `CannotPad` if a float that may round differently reaches a `floor` or the like."""
    _propagate(body, [_SizeDependence()] * len(body.inputs), pattern)


def _propagate(
    body: Body, inputs: Sequence[_SizeDependence], pattern: SizePattern
) -> list[_SizeDependence]:
    """Propagates the dependences of a body's inputs to its results."""
    values = {atom.number: value for atom, value in zip(body.inputs, inputs)}
    for atom, datum in body.constants:
        is_passed = atom.varies() or isinstance(pattern.data[datum], int)
        values[atom.number] = _SizeDependence(_Constness.PASSED if is_passed else _Constness.FIXED)
    for equation in body.equations:
        operands = [values[atom.number] for atom in equation.operands]
        try:
            if any(parameter for parameter, _ in equation.bodies):
                results = _through_bodies(equation, operands, pattern)
            else:
                results = [_result(equation, operands, atom) for atom in equation.results]
        except CannotPad as error:
            error.site.insert(0, equation.eqn)
            raise
        values.update(zip([atom.number for atom in equation.results], results))
    return [values[atom.number] for atom in body.results]


def _through_bodies(
    equation: Equation, operands: list[_SizeDependence], pattern: SizePattern
) -> list[_SizeDependence]:
    name, params, bodies = equation.eqn.primitive.name, equation.eqn.params, equation.bodies
    if name in ("jit", "closed_call", "eval_jaxpr", "remat2"):
        return _propagate(bodies[0][1], operands, pattern)
    if name == "cond":
        branches = [_propagate(body, operands[1:], pattern) for _, body in bodies]
        return [_merged(results) for results in zip(*branches)]
    if name == "scan":
        fixed, carried = jaxprs.scan_inputs(equation.eqn)
        rows = [_merged([value]) for value in operands[fixed + carried :]]
        start = operands[fixed : fixed + carried]
        return _loop(bodies[0][1], operands[:fixed], start, rows, pattern)
    if name == "while":
        first, count = params["cond_nconsts"], params["body_nconsts"]
        fixed_values, start = operands[first : first + count], operands[first + count :]
        state = _loop(dict(bodies)["body_jaxpr"], fixed_values, start, [], pattern)
        _propagate(dict(bodies)["cond_jaxpr"], [*operands[:first], *state], pattern)
        return state
    return [_merged(operands)] * len(equation.results)


def _loop(
    body: Body,
    fixed: list[_SizeDependence],
    start: list[_SizeDependence],
    rows: list[_SizeDependence],
    pattern: SizePattern,
) -> list[_SizeDependence]:
    """Propagates dependences through a loop's body until those of the carry stop changing."""
    state = [_merged([value]) for value in start]
    while True:
        results = _propagate(body, [*fixed, *state, *rows], pattern)
        state, earlier = [_merged(both) for both in zip(state, results)], state
        if state == earlier:
            return [*state, *[_merged([value]) for value in results[len(state) :]]]


def _merged(values: Sequence[_SizeDependence]) -> _SizeDependence:
    """The dependence of a run-time value that may come from any of `values`."""
    return _SizeDependence(bits=max([value.bits for value in values], default=_Rounding.SAME))


def _result(equation: Equation, operands: list[_SizeDependence], atom: BodyAtom) -> _SizeDependence:
    name, bits = equation.eqn.primitive.name, _merged(operands).bits
    constness = max([value.constness for value in operands], default=_Constness.RUNTIME)
    is_cast = name == "convert_element_type" and _is_float(atom)
    is_nan_test = name in ("eq", "ne") and equation.operands[0] == equation.operands[1]
    if name in _DISCONTINUOUS.split() and not (is_cast or is_nan_test):
        require(bits is not _Rounding.MAY_DIFFER, PadDeclineReason.BOUNDARY)
    if not _is_float(atom):
        return _SizeDependence(constness)
    if name in _TRANSPARENT.split():
        return operands[0]
    if name in _SUMS.split():
        return _SizeDependence(bits=_Rounding.SUMMED)
    if _may_round_differently(equation, operands, constness):
        bits = max(bits, _Rounding.MAY_DIFFER)
    chain = _CHAINS.get(name, "")
    if constness is _Constness.FIXED or (constness is _Constness.PASSED and chain == "+"):
        chain = ""  # It is computed first, so it is not regrouped.
    return _SizeDependence(
        constness, bits, chain, any(x.constness is _Constness.PASSED for x in operands)
    )


def _may_round_differently(
    equation: Equation, operands: list[_SizeDependence], constness: _Constness
) -> bool:
    name = equation.eqn.primitive.name
    is_passed = [value.constness is _Constness.PASSED for value in operands]
    if name not in _CHAINS:
        is_folded = constness is _Constness.PASSED and name not in _EXACT.split()
        return is_folded or (name == "pow" and any(is_passed))
    if name == "div" and any(is_passed) and operands[1].constness is not _Constness.RUNTIME:
        # XLA takes the reciprocal of a constant. The rule for `div` does so only for a scalar.
        divisor = equation.operands[1]
        is_imitated = not divisor.shape and divisor.aval.dtype in (np.float32, np.float64)
        if constness is _Constness.PASSED or not is_imitated:
            return True
    if constness is _Constness.PASSED:
        # A product may be fused into what follows, unless it is folded.
        return any(value.chain for value in operands)
    return any(
        value.chain == _CHAINS[name] and (value.has_passed_operand or any(is_passed))
        for value in operands
    )


def _is_float(atom: BodyAtom) -> bool:
    return jaxprs.is_array_aval(atom.aval) and jnp.issubdtype(atom.aval.dtype, np.inexact)

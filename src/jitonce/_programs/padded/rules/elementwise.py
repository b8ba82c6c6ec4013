"""Operations that act on each element, or only move whole axes, so padding stays padding."""

from typing import Any

import numpy as np
from jax import lax

from jitonce._compat import jaxprs
from jitonce._programs.padded.arrays import Padded, masked
from jitonce._programs.padded.context import PadContext, PadRule
from jitonce._programs.padded.decline import PadDeclineReason, require

_ARITHMETIC = """
    abs acos acosh add add_any and asin asinh atan atan2 atanh bessel_i0e bessel_i1e cbrt ceil clamp
    clz complex conj cos cosh digamma eq eq_to erf erf_inv erfc exp exp2 expm1 floor ge gt imag
    integer_pow is_finite le le_to lgamma log log1p log2 logistic lt lt_to max min mul ne neg
    nextafter not one_minus_square or population_count pow real reduce_precision rem round rsqrt
    select_n shift_left shift_right_arithmetic shift_right_logical sign sin sinh sqrt square sub tan
    tanh xor
"""
_LAYOUT = "bitcast_convert_type optimization_barrier random_unwrap random_wrap stack unstack"
_SERIES = "igamma igamma_grad_a igammac polygamma regularized_incomplete_beta zeta"
_IDENTITIES = """
    copy name stop_gradient nonbatchable nondifferentiable_backward nontraceable random_clone
"""


def unchanged(step: PadContext) -> Any:
    return step.bind(*step.arrays)


def arithmetic(step: PadContext) -> Padded:
    return Padded(unchanged(step), (), is_number=all(x.is_number for x in step.operands))


def division(step: PadContext) -> Padded:
    """XLA multiplies by the reciprocal of a constant, so `x / n` has the same bits here."""
    x, divisor = step.operands
    if x.is_number or not divisor.is_number or x.array.dtype not in (np.float32, np.float64):
        return arithmetic(step)
    return Padded(lax.mul(x.array, lax.div(np.ones((), x.array.dtype), divisor.array)), ())


def series(step: PadContext) -> Any:
    """These loop until all elements have converged, which a wild one may never do."""
    return step.bind(*[masked(operand, 1) for operand in step.operands])


def rearrangement(step: PadContext) -> Padded:
    return step.operands[0]._replace(array=unchanged(step))


def conversion(step: PadContext) -> Padded:
    """Weak types are restored at the end. A loop would be traced twice to settle them."""
    return step.operands[0]._replace(array=step.bind(*step.arrays, weak_type=False))


def transfer(step: PadContext) -> list[Padded]:
    require(jaxprs.is_idle_transfer(step.equation.eqn), PadDeclineReason.PLACEMENT)
    return step.operands


RULES: dict[str, PadRule] = {
    **dict.fromkeys(_ARITHMETIC.split(), arithmetic),
    **dict.fromkeys(_LAYOUT.split(), unchanged),
    **dict.fromkeys(_SERIES.split(), series),
    **dict.fromkeys(_IDENTITIES.split(), lambda step: step.operands[0]),
    **dict.fromkeys(("squeeze", "transpose"), rearrangement),
    "convert_element_type": conversion,
    "device_put": transfer,
    "div": division,
    "select_if_vmap": lambda step: step.operands[1],  # Equinox's
    "broadcast_in_dim": lambda step: Padded(
        step.bind(*step.arrays, shape=step.shapes[0]), (), is_number=step.operands[0].is_number
    ),
}

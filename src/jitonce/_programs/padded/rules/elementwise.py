"""Rules for operations on each element or on whole axes, under which padding stays padding."""

from typing import Any

import jax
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


def unchanged(ctx: PadContext) -> Any:
    return ctx.bind(*ctx.arrays)


def arithmetic(ctx: PadContext) -> Padded:
    return Padded(
        unchanged(ctx), (), is_constant_scalar=all(x.is_constant_scalar for x in ctx.operands)
    )


def division(ctx: PadContext) -> Padded:
    """XLA multiplies by the reciprocal of a constant, so `x / n` has the same bits here."""
    x, divisor = ctx.operands
    if (
        x.is_constant_scalar
        or not divisor.is_constant_scalar
        or x.array.dtype not in (np.float32, np.float64)
    ):
        return arithmetic(ctx)
    return Padded(lax.mul(x.array, lax.div(np.ones((), x.array.dtype), divisor.array)), ())


def series(ctx: PadContext) -> jax.Array:
    """Pads with 1: these loop until all elements converge, which arbitrary padding may never do."""
    return ctx.bind(*[masked(operand, 1) for operand in ctx.operands])


def rearrangement(ctx: PadContext) -> Padded:
    return ctx.operands[0]._replace(array=unchanged(ctx))


def conversion(ctx: PadContext) -> Padded:
    """Drops weak types, which would have a loop traced twice. They are restored at the end."""
    return ctx.operands[0]._replace(array=ctx.bind(*ctx.arrays, weak_type=False))


def transfer(ctx: PadContext) -> list[Padded]:
    require(jaxprs.is_idle_transfer(ctx.equation.eqn), PadDeclineReason.PLACEMENT)
    return ctx.operands


RULES: dict[str, PadRule] = {
    **dict.fromkeys(_ARITHMETIC.split(), arithmetic),
    **dict.fromkeys(_LAYOUT.split(), unchanged),
    **dict.fromkeys(_SERIES.split(), series),
    **dict.fromkeys(_IDENTITIES.split(), lambda ctx: ctx.operands[0]),
    **dict.fromkeys(("squeeze", "transpose"), rearrangement),
    "convert_element_type": conversion,
    "device_put": transfer,
    "div": division,
    "select_if_vmap": lambda ctx: ctx.operands[1],  # Equinox's
    "broadcast_in_dim": lambda ctx: Padded(
        ctx.bind(*ctx.arrays, shape=ctx.shapes[0]),
        (),
        is_constant_scalar=ctx.operands[0].is_constant_scalar,
    ),
}

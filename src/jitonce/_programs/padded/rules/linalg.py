"""Rules for factorisations and their solves.

A matrix is extended by zeros and an identity block. Its factors are then extended likewise: no
pivot or reflection is found in the padding, as long as all is finite.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import lax

from jitonce._programs.padded.arrays import (
    Padded,
    fit,
    masked,
    positions,
    real_mask,
    varies,
    with_room,
)
from jitonce._programs.padded.context import PadContext, PadRule
from jitonce._programs.padded.decline import require


def _with_identity(matrix: Padded) -> jax.Array:
    array = masked(matrix, 0)
    if not all(map(varies, matrix.sizes[-2:])):  # so no padding lies on the diagonal beyond both
        return array
    row, column = (positions(array.shape, array.ndim + axis) for axis in (-2, -1))
    return jnp.where((row == column) & (row >= jnp.maximum(*matrix.sizes[-2:])), 1, array)


def factorisation(ctx: PadContext) -> list[jax.Array]:
    require(not ctx.params.get("pivoting"))
    return ctx.bind(_with_identity(ctx.operands[0]))


def lu(ctx: PadContext) -> Sequence[jax.Array]:
    """Discards pivots in the padding, which may be found there once an infinity has made it NaN."""
    factors, pivots, rows = factorisation(ctx)
    if not varies(count := ctx.operands[0].sizes[-2]):
        return factors, pivots, rows
    pivots = lax.select(pivots < count, pivots, positions(pivots.shape, pivots.ndim - 1))
    return factors, pivots, lax.linalg.lu_pivots_to_permutation(pivots, rows.shape[-1])


def spectrum(ctx: PadContext) -> list[jax.Array]:
    """Only the batch may vary. Padding would add eigenvalues, or change the signs of vectors."""
    (matrices,) = ctx.operands
    require(not any(map(varies, matrices.sizes[-2:])))
    return ctx.bind(masked(matrices, 0))


def triangular_solve(ctx: PadContext) -> jax.Array:
    matrix, right_side = ctx.operands
    return ctx.bind(_with_identity(matrix), masked(right_side, 0))


def _scales(ctx: PadContext, reflectors: jax.Array) -> jax.Array:
    """The scales of Householder reflections. Padding with 0 makes a reflection the identity."""
    scales = masked(ctx.operands[1], 0)
    return fit(scales, (*scales.shape[:-1], min(scales.shape[-1], *reflectors.shape[-2:])))


def householder_product(ctx: PadContext) -> jax.Array:
    reflectors = masked(ctx.operands[0], 0)
    *batch, _, columns = reflectors.shape
    tall = with_room(reflectors, (*batch, columns, columns))
    return ctx.bind(tall, _scales(ctx, tall))


def ormqr(ctx: PadContext) -> jax.Array:
    reflectors = masked(ctx.operands[0], 0)
    return ctx.bind(reflectors, _scales(ctx, reflectors), masked(ctx.operands[2], 0))


def permutation(ctx: PadContext) -> jax.Array:
    """Makes each pivot in the padding swap a row with itself, which changes nothing."""
    (pivots,), size = ctx.operands, ctx.shapes[0][-1]
    rows, mask = positions(pivots.array.shape, pivots.array.ndim - 1), real_mask(pivots)
    swaps = pivots.array if mask is None else lax.select(mask, pivots.array, rows)
    return ctx.bind(swaps, permutation_size=max(size, swaps.shape[-1]))


def fft(ctx: PadContext) -> jax.Array:
    """A Fourier transform's own length decides every frequency, so only the batch may vary."""
    (value,), count = ctx.operands, len(ctx.sized["fft_lengths"])
    require(not any(map(varies, (*ctx.sized["fft_lengths"], *value.sizes[-count:]))))
    return ctx.bind(masked(value, 0))


RULES: dict[str, PadRule] = {
    **dict.fromkeys(("cholesky", "qr", "geqrf"), factorisation),
    **dict.fromkeys(("eigh", "svd"), spectrum),
    "fft": fft,
    "householder_product": householder_product,
    "lu": lu,
    "lu_pivots_to_permutation": permutation,
    "ormqr": ormqr,
    "triangular_solve": triangular_solve,
}

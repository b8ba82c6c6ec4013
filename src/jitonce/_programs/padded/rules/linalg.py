"""Factorisations and their solves.

A matrix is extended by zeros and an identity block. Its factors are then extended likewise: no
pivot or reflection is found in the padding, as long as all is finite.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jitonce._programs.padded.arrays import (
    Padded,
    fit,
    inside,
    masked,
    positions,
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


def factorisation(step: PadContext) -> Any:
    require(not step.params.get("pivoting"))
    return step.bind(_with_identity(step.operands[0]))


def lu(step: PadContext) -> Any:
    """An infinity makes NaN of the padding, where a pivot may then be found."""
    factors, pivots, rows = factorisation(step)
    if not varies(count := step.operands[0].sizes[-2]):
        return factors, pivots, rows
    pivots = lax.select(pivots < count, pivots, positions(pivots.shape, pivots.ndim - 1))
    return factors, pivots, lax.linalg.lu_pivots_to_permutation(pivots, rows.shape[-1])


def spectrum(step: PadContext) -> Any:
    """Only the batch may vary. Padding would add eigenvalues, or change the signs of vectors."""
    (matrices,) = step.operands
    require(not any(map(varies, matrices.sizes[-2:])))
    return step.bind(masked(matrices, 0))


def triangular_solve(step: PadContext) -> Any:
    matrix, right_side = step.operands
    return step.bind(_with_identity(matrix), masked(right_side, 0))


def _scales(step: PadContext, reflectors: jax.Array) -> jax.Array:
    """A reflection whose scale is 0 is the identity."""
    scales = masked(step.operands[1], 0)
    return fit(scales, (*scales.shape[:-1], min(scales.shape[-1], *reflectors.shape[-2:])))


def reflections(step: PadContext) -> Any:
    reflectors = masked(step.operands[0], 0)
    *batch, _, columns = reflectors.shape
    tall = with_room(reflectors, (*batch, columns, columns))
    return step.bind(tall, _scales(step, tall))


def reflected(step: PadContext) -> Any:
    reflectors = masked(step.operands[0], 0)
    return step.bind(reflectors, _scales(step, reflectors), masked(step.operands[2], 0))


def permutation(step: PadContext) -> Any:
    """A row that is swapped with itself stays."""
    (pivots,), size = step.operands, step.shapes[0][-1]
    rows, mask = positions(pivots.array.shape, pivots.array.ndim - 1), inside(pivots)
    swaps = pivots.array if mask is None else lax.select(mask, pivots.array, rows)
    return step.bind(swaps, permutation_size=max(size, swaps.shape[-1]))


def transform(step: PadContext) -> Any:
    """A Fourier transform's own length decides every frequency, so only the batch may vary."""
    (value,), count = step.operands, len(step.sized["fft_lengths"])
    require(not any(map(varies, (*step.sized["fft_lengths"], *value.sizes[-count:]))))
    return step.bind(masked(value, 0))


RULES: dict[str, PadRule] = {
    **dict.fromkeys(("cholesky", "qr", "geqrf"), factorisation),
    **dict.fromkeys(("eigh", "svd"), spectrum),
    "fft": transform,
    "householder_product": reflections,
    "lu": lu,
    "lu_pivots_to_permutation": permutation,
    "ormqr": reflected,
    "triangular_solve": triangular_solve,
}

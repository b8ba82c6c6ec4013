"""Rules for convolutions and pooling.

A real window may reach into the padding, which must then look like the edge of the array.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jitonce._compat.types import ArrayLike
from jitonce._programs.padded.arrays import RealSize, masked, shifted, sliced, varies, zeros_of
from jitonce._programs.padded.context import PadContext, PadRule
from jitonce._programs.padded.decline import require
from jitonce._programs.padded.rules.reductions import neutral
from jitonce._programs.padded.rules.shapes import spaced

_T = TypeVar("_T")


class _Windows(NamedTuple):
    """How windows move over some axes of an array. Each field has an entry for each of them."""

    axes: Sequence[int]
    lows: Sequence[RealSize]  # the program's own padding, in front
    dilations: Sequence[int]  # of the array
    extents: Sequence[int]  # the length that all windows cover, those in the padding included

    def padding(self, array: jax.Array) -> tuple[tuple[int, int], ...]:
        """The `padding` parameter that gives these windows. None of `lows` may vary."""
        return tuple(
            (low, max(extent - low - _span(array.shape[axis], dilation), 0))
            for axis, low, dilation, extent in zip(*self)
        )

    def expanded(self, array: jax.Array, fill: ArrayLike) -> jax.Array:
        """The array with its dilation and padding applied, so that the operation needs neither."""
        gaps = _replaced([0] * array.ndim, self.axes, [dilation - 1 for dilation in self.dilations])
        lows, shape = _replaced([0] * array.ndim, self.axes, self.lows), array.shape
        return shifted(
            spaced(array, gaps, fill), lows, _replaced(shape, self.axes, self.extents), fill
        )

    def expanded_params(self, dilation_name: str) -> dict[str, object]:
        """The parameters for an array from `expanded`: no padding, and no dilation."""
        return {"padding": ((0, 0),) * len(self.axes), dilation_name: (1,) * len(self.axes)}


def _replaced(base: Sequence[_T], axes: Sequence[int], values: Sequence[_T]) -> list[_T]:
    """A copy of `base` with `values` at the positions `axes`."""
    given = dict(zip(axes, values))
    return [given.get(axis, old) for axis, old in enumerate(base)]


def _span(count: int, stride: int) -> int:
    return max((count - 1) * stride + 1, 0)


def _extents(
    counts: Sequence[int], strides: Sequence[int], window: Sequence[int], dilations: Sequence[int]
) -> list[int]:
    return [
        (count - 1) * stride + _span(length, dilation)
        for count, stride, length, dilation in zip(counts, strides, window, dilations)
    ]


def convolution(ctx: PadContext) -> jax.Array:
    (x, kernel), params, shape = ctx.operands, ctx.params, ctx.shapes[0]
    numbers = params["dimension_numbers"]
    (batch, feature, *axes), (out_feature, in_feature, *taps), (_, _, *results) = numbers
    features, batches = ctx.sized["feature_group_count"], ctx.sized["batch_group_count"]
    require(not (varies(features) or varies(batches)))
    grouped = [
        x.sizes[axis] for axis, count in ((feature, features), (batch, batches)) if count > 1
    ]
    require(not (grouped and any(map(varies, [*grouped, kernel.sizes[out_feature]]))))
    array, weights = masked(x, 0, [feature, *axes]), masked(kernel, 0, [in_feature, *taps])
    counts, window = [shape[axis] for axis in results], [weights.shape[axis] for axis in taps]
    extents = _extents(counts, params["window_strides"], window, params["rhs_dilation"])
    windows = _Windows(
        axes, [low for low, _ in ctx.sized["padding"]], params["lhs_dilation"], extents
    )

    def at_once() -> jax.Array:
        if any(map(varies, windows.lows)):
            return ctx.bind(
                windows.expanded(array, 0), weights, **windows.expanded_params("lhs_dilation")
            )
        return sliced(
            ctx.bind(array, weights, padding=windows.padding(array)), [0] * len(shape), shape
        )

    lengths = [kernel.sizes[axis] for axis in taps]
    if not (any(map(varies, lengths)) and jnp.issubdtype(array.dtype, np.inexact)):
        return at_once()

    def tap_by_tap() -> jax.Array:
        """Adds up the contribution of each real element (tap) of the kernel."""
        whole, zeros = windows.expanded(array, 0), [0] * array.ndim
        spans = _replaced(whole.shape, axes, list(map(_span, counts, params["window_strides"])))

        def add(number: jax.Array, total: jax.Array) -> jax.Array:
            at = []
            for length in lengths:
                number, index = jnp.divmod(number, length)
                at.append(index)
            starts = [index * dilation for index, dilation in zip(at, params["rhs_dilation"])]
            tap = sliced(
                weights, _replaced(zeros, taps, at), _replaced(weights.shape, taps, [1] * len(at))
            )
            part = sliced(whole, _replaced(zeros, axes, starts), spans)
            return total + ctx.bind(part, tap, **windows.expanded_params("lhs_dilation"))

        total = zeros_of(shape, ctx.equation.results[0].aval.dtype)
        return lax.fori_loop(np.int32(0), math.prod(lengths), add, total)

    # The zeros that a kernel is padded with would spread a NaN or an infinity too far.
    return lax.cond(jnp.isfinite(masked(x, 0)).all(), at_once, tap_by_tap)


def _pooling_windows(ctx: PadContext, counts: Sequence[int]) -> _Windows:
    window, strides = ctx.sized["window_dimensions"], ctx.sized["window_strides"]
    require(not any(map(varies, (*window, *strides))))
    ones, lows = (1,) * len(counts), [low for low, _ in ctx.sized["padding"]]
    extents = _extents(counts, strides, window, ctx.params.get("window_dilation", ones))
    return _Windows(range(len(counts)), lows, ctx.params.get("base_dilation", ones), extents)


def pooling(ctx: PadContext) -> jax.Array:
    (x,), windows = ctx.operands, _pooling_windows(ctx, ctx.shapes[0])
    fill = neutral(ctx.name.removeprefix("reduce_window_"), x.array.dtype)
    array = masked(x, fill)
    if any(map(varies, windows.lows)):
        return ctx.bind(windows.expanded(array, fill), **windows.expanded_params("base_dilation"))
    return ctx.bind(array, padding=windows.padding(array))


def _candidates(ctx: PadContext, windows: _Windows) -> jax.Array:
    """The expanded array that a maximum or a minimum was chosen from."""
    x = ctx.operands[1]
    fill = neutral("max" if ctx.params["select_prim"] is lax.ge_p else "min", x.array.dtype)
    return windows.expanded(masked(x, fill), fill)


def pooling_tangent(ctx: PadContext) -> jax.Array:
    windows = _pooling_windows(ctx, ctx.shapes[0])
    tangents = windows.expanded(masked(ctx.operands[0], 0), 0)
    return ctx.bind(tangents, _candidates(ctx, windows), **windows.expanded_params("base_dilation"))


def pooling_cotangent(ctx: PadContext) -> jax.Array:
    windows = _pooling_windows(ctx, ctx.arrays[0].shape)
    padding = ((0, 0),) * len(windows.axes)
    spread = ctx.bind(masked(ctx.operands[0], 0), _candidates(ctx, windows), padding=padding)
    return shifted(spread, [-low for low in windows.lows], ctx.shapes[0])


RULES: dict[str, PadRule] = {
    "conv_general_dilated": convolution,
    **{f"reduce_window_{name}": pooling for name in ("sum", "max", "min")},
    "select_and_gather_add": pooling_tangent,
    "select_and_scatter_add": pooling_cotangent,
}

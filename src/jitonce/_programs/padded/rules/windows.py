"""Convolutions and pooling. A real window may reach into padding, which must look like an edge."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jitonce._programs.padded.arrays import Real, blank, masked, shifted, sliced, varies
from jitonce._programs.padded.context import PadContext, PadRule
from jitonce._programs.padded.decline import require
from jitonce._programs.padded.rules.reductions import neutral
from jitonce._programs.padded.rules.shapes import spaced


class _Slide(NamedTuple):
    """How windows move over some axes of an array. Each field has an entry for each of them."""

    axes: Sequence[int]
    lows: Sequence[Real]  # the program's own padding, in front
    dilations: Sequence[int]  # of the array
    extents: Sequence[int]  # what all windows together cover, with those of the padding

    def padding(self, array: jax.Array) -> tuple[tuple[int, int], ...]:
        """As a parameter, if none of `lows` varies."""
        return tuple(
            (low, max(extent - low - _span(array.shape[axis], dilation), 0))
            for axis, low, dilation, extent in zip(*self)
        )

    def written_out(self, array: jax.Array, fill: Any) -> jax.Array:
        """The array with its dilation and padding, so that the operation needs neither."""
        gaps = _put([0] * array.ndim, self.axes, [dilation - 1 for dilation in self.dilations])
        lows, shape = _put([0] * array.ndim, self.axes, self.lows), array.shape
        return shifted(spaced(array, gaps, fill), lows, _put(shape, self.axes, self.extents), fill)

    def none(self, dilation: str) -> dict[str, Any]:
        """The parameters for an array that is written out."""
        return {"padding": ((0, 0),) * len(self.axes), dilation: (1,) * len(self.axes)}


def _put(base: Sequence[Any], axes: Sequence[int], values: Sequence[Any]) -> list[Any]:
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


def convolution(step: PadContext) -> Any:
    (x, kernel), params, shape = step.operands, step.params, step.shapes[0]
    (batch, feature, *axes), (outward, inward, *taps), (_, _, *results) = params[
        "dimension_numbers"
    ]
    features, batches = step.sized["feature_group_count"], step.sized["batch_group_count"]
    require(not (varies(features) or varies(batches)))
    grouped = [x.sizes[feature]] * (features > 1) + [x.sizes[batch]] * (batches > 1)
    require(not (grouped and any(map(varies, [*grouped, kernel.sizes[outward]]))))
    array, weights = masked(x, 0, [feature, *axes]), masked(kernel, 0, [inward, *taps])
    counts, window = [shape[axis] for axis in results], [weights.shape[axis] for axis in taps]
    extents = _extents(counts, params["window_strides"], window, params["rhs_dilation"])
    slide = _Slide(axes, [low for low, _ in step.sized["padding"]], params["lhs_dilation"], extents)

    def at_once() -> jax.Array:
        if any(map(varies, slide.lows)):
            return step.bind(slide.written_out(array, 0), weights, **slide.none("lhs_dilation"))
        return sliced(
            step.bind(array, weights, padding=slide.padding(array)), [0] * len(shape), shape
        )

    lengths = [kernel.sizes[axis] for axis in taps]
    if not (any(map(varies, lengths)) and jnp.issubdtype(array.dtype, np.inexact)):
        return at_once()

    def tap_by_tap() -> jax.Array:
        whole, zeros = slide.written_out(array, 0), [0] * array.ndim
        spans = _put(whole.shape, axes, list(map(_span, counts, params["window_strides"])))

        def add(number: jax.Array, total: jax.Array) -> jax.Array:
            at = []
            for length in lengths:
                number, index = jnp.divmod(number, length)
                at.append(index)
            starts = [index * dilation for index, dilation in zip(at, params["rhs_dilation"])]
            tap = sliced(weights, _put(zeros, taps, at), _put(weights.shape, taps, [1] * len(at)))
            part = sliced(whole, _put(zeros, axes, starts), spans)
            return total + step.bind(part, tap, **slide.none("lhs_dilation"))

        total = blank(shape, step.equation.results[0].aval.dtype)
        return lax.fori_loop(np.int32(0), math.prod(lengths), add, total)

    # The zeros that a kernel is padded with would spread a NaN or an infinity too far.
    return lax.cond(jnp.isfinite(masked(x, 0)).all(), at_once, tap_by_tap)


def _pool(step: PadContext, counts: Sequence[int]) -> _Slide:
    window, strides = step.sized["window_dimensions"], step.sized["window_strides"]
    require(not any(map(varies, (*window, *strides))))
    ones, lows = (1,) * len(counts), [low for low, _ in step.sized["padding"]]
    extents = _extents(counts, strides, window, step.params.get("window_dilation", ones))
    return _Slide(range(len(counts)), lows, step.params.get("base_dilation", ones), extents)


def pooling(step: PadContext) -> Any:
    (x,), slide = step.operands, _pool(step, step.shapes[0])
    fill = neutral(step.name.removeprefix("reduce_window_"), x.array.dtype)
    array = masked(x, fill)
    if any(map(varies, slide.lows)):
        return step.bind(slide.written_out(array, fill), **slide.none("base_dilation"))
    return step.bind(array, padding=slide.padding(array))


def _candidates(step: PadContext, slide: _Slide) -> jax.Array:
    """What a maximum or a minimum was chosen from, written out."""
    x = step.operands[1]
    fill = neutral("max" if step.params["select_prim"] is lax.ge_p else "min", x.array.dtype)
    return slide.written_out(masked(x, fill), fill)


def pooling_tangent(step: PadContext) -> Any:
    slide = _pool(step, step.shapes[0])
    tangents = slide.written_out(masked(step.operands[0], 0), 0)
    return step.bind(tangents, _candidates(step, slide), **slide.none("base_dilation"))


def pooling_cotangent(step: PadContext) -> Any:
    slide = _pool(step, step.arrays[0].shape)
    padding = ((0, 0),) * len(slide.axes)
    spread = step.bind(masked(step.operands[0], 0), _candidates(step, slide), padding=padding)
    return shifted(spread, [-low for low in slide.lows], step.shapes[0])


RULES: dict[str, PadRule] = {
    "conv_general_dilated": convolution,
    **{f"reduce_window_{name}": pooling for name in ("sum", "max", "min")},
    "select_and_gather_add": pooling_tangent,
    "select_and_scatter_add": pooling_cotangent,
}

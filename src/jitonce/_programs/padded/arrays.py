"""Padded arrays, and the few operations on them that the rules are made of.

On every axis the real elements come first, and the padding follows. Nothing may be assumed about
the values in the padding, nor about how the capacities of two different sizes compare.
"""

import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jitonce._compat import jaxprs
from jitonce._compat.types import ArrayLike, DTypeLike

# The length of an axis without its padding, or an offset that follows from such lengths. It is an
# int if it is fixed, and a tracer if it varies. Sizes that are always equal are the same object.
RealSize = Any
_LARGEST_INDEX = np.iinfo(np.int32).max


class Padded(NamedTuple):
    """An array whose shape is its capacities, with the real size of each axis."""

    array: jax.Array
    sizes: tuple[RealSize, ...]  # A rule may leave it empty: the interpreter fills it in.
    is_zeroed: bool = False  # All of its padding is known to be zero.
    is_constant_scalar: bool = False  # In plain JAX, XLA would know it for a constant scalar.


def varies(size: RealSize) -> bool:
    return not isinstance(size, int)


def same(one: RealSize, other: RealSize) -> bool:
    """Whether two sizes are equal in every program that shares the executable."""
    return one is other if varies(one) or varies(other) else one == other


def positions(shape: Sequence[int], axis: int) -> jax.Array:
    """An array of `shape` that holds each element's index along `axis`."""
    return lax.broadcasted_iota(np.int32, tuple(shape), axis)


def real_mask(value: Padded, axes: Iterable[int] | None = None) -> jax.Array | None:
    """A mask that is False in the padding of `axes` (default all). None if none of them varies."""
    shape, sizes = value.array.shape, value.sizes
    axes = range(len(shape)) if axes is None else axes
    masks = [positions(shape, axis) < sizes[axis] for axis in axes if varies(sizes[axis])]
    return functools.reduce(lax.bitwise_and, masks) if masks else None


def masked(value: Padded, fill: ArrayLike, axes: Iterable[int] | None = None) -> jax.Array:
    """The array with `fill` in the padding of `axes`, or of all axes."""
    is_done = value.is_zeroed and type(fill) is int and fill == 0
    if is_done or (mask := real_mask(value, axes)) is None:
        return value.array
    return lax.select(mask, value.array, lax.full(mask.shape, fill, value.array.dtype))


def extreme(dtype: np.dtype, is_top: bool) -> ArrayLike:
    """The largest or the smallest value of a dtype."""
    if dtype == np.bool_:
        return is_top
    if jnp.issubdtype(dtype, np.floating):
        return np.inf if is_top else -np.inf
    return np.array(np.iinfo(dtype).max if is_top else np.iinfo(dtype).min, dtype)


def zeros_of(shape: Sequence[int], dtype: DTypeLike) -> jax.Array:
    return lax.full(tuple(shape), 0, dtype)


def fit(array: jax.Array, shape: Sequence[int]) -> jax.Array:
    """Cuts or extends the end of each axis, to give the same real elements other capacities."""
    if array.shape == tuple(shape):
        return array
    array = lax.slice(array, [0] * array.ndim, list(map(min, array.shape, shape)))
    return _extended(array, [(0, wanted - length) for length, wanted in zip(array.shape, shape)])


def with_room(array: jax.Array, least: Sequence[int]) -> jax.Array:
    """Extends each axis that is shorter than its entry in `least`."""
    return fit(array, list(map(max, array.shape, least)))


def _extended(
    array: jax.Array, widths: Sequence[tuple[int, int]], fill: ArrayLike = 0
) -> jax.Array:
    if not any(low or high for low, high in widths):
        return array
    if jaxprs.is_key(array):  # which `lax.pad` cannot lower
        numbers = _extended(jax.random.key_data(array), [*widths, (0, 0)])
        return jax.random.wrap_key_data(numbers, impl=jaxprs.key_impl(array))
    return lax.pad(array, lax.full((), fill, array.dtype), [(*pair, 0) for pair in widths])


def as_index(index: jax.Array) -> jax.Array:
    """Converts an index to int32, such that one that is out of every range stays out of range."""
    if not np.can_cast(index.dtype, np.int32):
        index = lax.min(index, np.array(_LARGEST_INDEX, index.dtype))
        index = lax.max(index, np.array(-1 if index.dtype.kind == "i" else 0, index.dtype))
    return lax.convert_element_type(index, np.int32)


def _indices(starts: Sequence[RealSize]) -> list[ArrayLike]:
    return [start if varies(start) else np.int32(start) for start in starts]


def sliced(array: jax.Array, starts: Sequence[RealSize], shape: Sequence[int]) -> jax.Array:
    """A slice at fixed or varying `starts`. It must lie within the array."""
    if any(map(varies, starts)):
        return lax.dynamic_slice(array, _indices(starts), shape, allow_negative_indices=False)
    return lax.slice(array, starts, [start + size for start, size in zip(starts, shape)])


def shifted(
    array: jax.Array, offsets: Sequence[RealSize], shape: Sequence[int], fill: ArrayLike = 0
) -> jax.Array:
    """An array of `shape` in which `array` begins at `offsets`, with `fill` around it."""
    widths = [
        (size, size) if varies(offset) else (max(offset, 0), max(size - length - offset, 0))
        for offset, length, size in zip(offsets, array.shape, shape)
    ]
    starts = [low - offset for (low, _), offset in zip(widths, offsets)]
    starts = [lax.max(start, np.int32(0)) if varies(start) else start for start in starts]
    return sliced(_extended(array, widths, fill), starts, shape)


def window(
    value: Padded, starts: Sequence[RealSize], sizes: Sequence[RealSize], shape: Sequence[int]
) -> jax.Array:
    """The slice that begins at `starts` and has the real `sizes`, padded to `shape`."""
    starts = [0 if same(m, n) else start for start, m, n in zip(starts, sizes, value.sizes)]
    least = [  # XLA would move a window whose padding sticks out
        capacity + (start if not varies(start) else length if varies(size) else 0)
        for start, size, capacity, length in zip(starts, sizes, shape, value.array.shape)
    ]
    return sliced(with_room(value.array, least), starts, shape)


def placed(base: Padded, update: Padded, starts: Sequence[RealSize]) -> jax.Array:
    """`base` with the real part of `update` written at `starts`."""
    shape = list(map(min, update.array.shape, base.array.shape))
    new, origin, offsets, masks = fit(update.array, shape), list(starts), [0] * len(shape), []
    for axis, (start, size) in enumerate(zip(starts, update.sizes)):
        if same(size, base.sizes[axis]):
            origin[axis] = 0
        elif varies(size):
            last = base.array.shape[axis] - shape[axis]
            origin[axis] = jnp.minimum(start, last) if varies(start) else min(start, last)
            offsets[axis] = start - origin[axis]
            at = positions(shape, axis) - offsets[axis]
            masks.append((at >= 0) & (at < size))
    if masks:
        mask, old = functools.reduce(lax.bitwise_and, masks), sliced(base.array, origin, shape)
        new = lax.select(mask, shifted(new, offsets, shape), old)
    return lax.dynamic_update_slice(base.array, new, _indices(origin), allow_negative_indices=False)

"""Pads and cuts arrays on the host, since a program that did so would compile for each size."""

import math

import jax
import numpy as np

from jitonce._compat import core, jaxprs, transfers
from jitonce._compat.types import ArrayLike, Device, DTypeLike, ShapedArray

_ALIGNMENT = 64  # bytes. XLA's CPU client takes such a buffer without copying it.
_MAX_VIEW_RATIO = (
    1.3  # A view may keep alive this many times its own size. Beyond that it is copied.
)


def padded(value: ArrayLike, shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """A copy, padded with zeros. Axes beyond `shape`, as a random key's data has, are kept."""
    real = np.asarray(value)
    shape = (*shape, *real.shape[len(shape) :])
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    result = memory[start : start + size].view(dtype).reshape(shape)
    result[tuple(map(slice, real.shape))] = real
    return result


def padded_argument(
    value: ArrayLike, shape: tuple[int, ...], aval: ShapedArray, device: Device
) -> jax.Array:
    """Pads an argument of the type `aval` to `shape`, and puts it on `device`."""
    if jaxprs.is_key(aval):
        numbers = to_device(padded(core.key_data(value), shape, np.uint32), device)
        return jax.random.wrap_key_data(numbers, impl=jaxprs.key_impl(aval))
    return transfers.put(padded(value, shape, aval.dtype), aval.update(shape=shape), device)


def to_device(host: np.ndarray, device: Device, is_committed: bool = False) -> jax.Array:
    return transfers.put(host, jaxprs.array_type(host.shape, host.dtype), device, is_committed)


def cut(result: jax.Array, aval: ShapedArray, device: Device, is_committed: bool) -> jax.Array:
    """The real part of a result, as an array of the type `aval`."""
    is_key = jaxprs.is_key(aval)
    whole = np.asarray(core.key_data(result) if is_key else result)
    part = whole[tuple(map(slice, aval.shape))]
    if whole.size > _MAX_VIEW_RATIO * part.size:
        part = part.copy()
    if is_key:
        numbers = to_device(part, device, is_committed)
        return jax.random.wrap_key_data(numbers, impl=jaxprs.key_impl(aval))
    return transfers.put(part, aval, device, is_committed)

"""Pads and cuts arrays on the host, since a program that did so would compile for each size."""

import math
from typing import Any

import jax
import numpy as np

from jitonce._compat import core, jaxprs, transfers

_ALIGNMENT = 64  # bytes. XLA's CPU client takes such a buffer without copying it.
_VIEWED = 1.3  # times its own size, the most that a view may keep alive


def padded(value: Any, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """A copy, with zeros as padding. Axes beyond `shape`, which a key's numbers have, stay."""
    real = np.asarray(value)
    shape = (*shape, *real.shape[len(shape) :])
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    result = memory[start : start + size].view(dtype).reshape(shape)
    result[tuple(map(slice, real.shape))] = real
    return result


def padded_argument(value: Any, shape: tuple[int, ...], aval: Any, device: Any) -> Any:
    if jaxprs.is_key(aval):
        numbers = to_device(padded(core.key_data(value), shape, np.uint32), device)
        return jax.random.wrap_key_data(numbers, impl=jaxprs.key_impl(aval))
    return transfers.put(padded(value, shape, aval.dtype), aval.update(shape=shape), device)


def to_device(host: np.ndarray, device: Any, is_committed: bool = False) -> Any:
    return transfers.put(host, jaxprs.array_type(host.shape, host.dtype), device, is_committed)


def cut(result: Any, aval: Any, device: Any, is_committed: bool) -> Any:
    """The real part of a result, as an array of the type `aval`."""
    is_key = jaxprs.is_key(aval)
    whole = np.asarray(core.key_data(result) if is_key else result)
    part = whole[tuple(map(slice, aval.shape))]
    if whole.size > _VIEWED * part.size:
        part = part.copy()
    if is_key:
        numbers = to_device(part, device, is_committed)
        return jax.random.wrap_key_data(numbers, impl=jaxprs.key_impl(aval))
    return transfers.put(part, aval, device, is_committed)

"""Summarises an array or a number in a few bytes that do not keep it alive."""

import zlib
from collections.abc import Hashable
from typing import Any, NamedTuple

import jax
import numpy as np

from jitonce._compat import core
from jitonce._programs.tokens import identity

_SAMPLES = 1024
_SHOWN = 3
_WORTH_FETCHING = 2**20  # bytes, from an accelerator or from several devices


class Content(NamedTuple):
    """The type, the first elements and two hashes of an array or a number."""

    dtype: object
    shape: tuple[int, ...]
    nbytes: int
    head: tuple[object, ...]
    value_hash: Hashable  # survives a change of dtype or shape, and so finds a constant's source
    checksum: Hashable

    def __str__(self) -> str:
        numbers = [f"{n:.6g}" if type(n) is float else str(n) for n in self.head]
        if not self.shape and len(numbers) == 1:
            return repr(float(numbers[0])) if type(self.head[0]) is float else numbers[0]
        more = ["..."] if int(np.prod(self.shape)) > len(numbers) else []
        values = f" [{', '.join(numbers + more)}]" if numbers else ""
        return array_type(self.dtype, self.shape) + values


def array_type(dtype: object, shape: tuple[object, ...]) -> str:
    return f"{dtype}[{','.join(map(str, shape))}]"


def content_of(value: Any, is_whole: bool = False) -> Content:
    """Summarises `value`, from a sample of its elements unless `is_whole`.

    An array that cannot be read cheaply is compared by identity.
    """
    if isinstance(value, (int, float, complex)):
        value = np.asarray(value)
    dtype, shape, host = value.dtype, tuple(value.shape), _on_host(core.under_tracers(value))
    if host is None:
        nbytes = int(np.prod(shape)) * getattr(value.dtype, "itemsize", 0)
        return Content(dtype, shape, nbytes, (), identity(value), identity(value))
    sample = host.flat[:: host.size // _SAMPLES or 1]
    with np.errstate(all="ignore"):
        value_hash = host.size, zlib.crc32(sample.real.astype(np.float32).tobytes())
    host = unbroadcast(host)
    checksum = zlib.crc32(np.ascontiguousarray(host if is_whole else sample).view(np.uint8).data)
    head = tuple(n if n == n else "nan" for n in host.flat[:_SHOWN].tolist())
    return Content(dtype, shape, host.nbytes, head, value_hash, checksum)


def unbroadcast(array: np.ndarray) -> np.ndarray:
    """Returns the part that a broadcast repeats, which is all that JAX stores, or else `array`."""
    if array.size > 1 and 0 in array.strides:
        return array[tuple(slice(None if stride else 1) for stride in array.strides)]
    return array


def _on_host(array: Any) -> np.ndarray | None:
    """Returns `array` as a NumPy array, or None if it is not numeric or not cheap to read."""
    if not core.is_array(array):
        host = np.asarray(array)
    elif (readable := _readable(array)) is None:
        return None
    else:
        with jax.transfer_guard_device_to_host("allow"):
            host = np.asarray(readable)
    is_numeric = host.dtype.kind in "biufc" or jax.dtypes.issubdtype(host.dtype, np.number)
    return host if is_numeric else None


def _readable(array: Any) -> Any:
    """Returns the JAX array (for random keys, their bits) if it is cheap to fetch, else None."""
    if core.has_content(array) and not isinstance(array.dtype, np.dtype):
        array = core.key_data(array)
    if not core.has_content(array) or array.is_deleted():
        return None
    is_near = [device.platform for device in array.sharding.device_set] == ["cpu"]
    is_small = array.nbytes <= _WORTH_FETCHING and array.is_fully_addressable
    return array if is_near or is_small else None

"""Moves arrays to and from the host without a compile."""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax._src import config
from jax._src.interpreters import pxla

from jitonce._compat.types import Device, ShapedArray

_GUARDS = [
    vars(config)[f"transfer_guard_{direction}"]
    for direction in ("host_to_device", "device_to_host")
]


def is_watched() -> bool:
    """Whether JAX has been asked to check transfers, or every result for NaN or infinity."""
    is_guarded = any(guard.value not in (None, "allow") for guard in _GUARDS)
    return is_guarded or config.debug_nans.value or config.debug_infs.value


def sharding_on(device: Device) -> jax.sharding.Sharding:
    """The sharding for a single device.

    A release that has a function for this warns if the class is used.
    """
    make = getattr(jax.sharding, "make_single_device_sharding", None)
    return make(device) if make else jax.sharding.SingleDeviceSharding(device)


def placeholder(aval: ShapedArray, sharding: jax.sharding.Sharding | None) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(aval.shape, aval.dtype, sharding=sharding, weak_type=aval.weak_type)


def put(
    host: np.ndarray, aval: ShapedArray, device: Device, is_committed: bool = False
) -> jax.Array:
    """Puts a NumPy array on a device.

    On the CPU, an aligned and contiguous `host` becomes the array's own memory.
    """
    sharding = sharding_on(device)
    return pxla.batched_device_put(aval, sharding, [host], [device], is_committed, enable_x64=True)


def has_default_placement(array: Any, device: Device) -> bool:
    """Whether a committed array is on `device` alone, in its usual memory and layout."""
    is_there = (
        type(array.sharding) is type(default := sharding_on(device)) and array.sharding == default
    )
    return is_there and pxla.is_default_layout(array.format.layout, array.sharding, array.aval)


@contextlib.contextmanager
def default_tracing() -> Iterator[None]:
    """Turns off the user's stricter or eager settings, which are not meant for our operations."""
    with (
        config.eager_constant_folding(False),
        jax.disable_jit(False),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
    ):
        yield

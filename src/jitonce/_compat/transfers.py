"""Arrays on their way to and from the host, without a compile."""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax._src import config
from jax._src.interpreters import pxla

_GUARDS = [vars(config)[f"transfer_guard_{way}"] for way in ("host_to_device", "device_to_host")]


def is_watched() -> bool:
    """Whether JAX has been asked to check transfers, or every result for NaN or infinity."""
    is_guarded = any(guard.value not in (None, "allow") for guard in _GUARDS)
    return is_guarded or config.debug_nans.value or config.debug_infs.value


def sharding_on(device: Any) -> Any:
    """A release that has the function warns of the class."""
    make = getattr(jax.sharding, "make_single_device_sharding", None)
    return make(device) if make else jax.sharding.SingleDeviceSharding(device)


def placeholder(aval: Any, sharding: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(aval.shape, aval.dtype, sharding=sharding, weak_type=aval.weak_type)


def put(host: np.ndarray, aval: Any, device: Any, is_committed: bool = False) -> Any:
    """On the CPU, an aligned and contiguous `host` becomes the array's own memory."""
    sharding = sharding_on(device)
    return pxla.batched_device_put(aval, sharding, [host], [device], is_committed, enable_x64=True)


def lies_plainly(array: Any, device: Any) -> bool:
    """Whether a committed array is on `device` alone, in its usual memory and layout."""
    is_there = (
        type(array.sharding) is type(usual := sharding_on(device)) and array.sharding == usual
    )
    return is_there and pxla.is_default_layout(array.format.layout, array.sharding, array.aval)


@contextlib.contextmanager
def usual_tracing() -> Iterator[None]:
    """For our own operations, which the user's stricter or eager settings are not meant for."""
    with (
        config.eager_constant_folding(False),
        jax.disable_jit(False),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
    ):
        yield

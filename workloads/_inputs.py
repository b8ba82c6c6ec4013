"""Seeded inputs. They are made with NumPy, since `jax.random` gives others in some releases."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

Step = Callable[[int], Any]


def normal(seed: int, *shape: int, scale: float = 1.0) -> jax.Array:
    values = scale * np.random.default_rng(seed).standard_normal(shape)
    return jax.device_put(np.asarray(values, np.float32))


def integers(seed: int, below: int, *shape: int) -> jax.Array:
    return jax.device_put(np.random.default_rng(seed).integers(0, below, shape, np.int32))

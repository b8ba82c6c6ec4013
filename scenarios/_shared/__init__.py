"""Seeded inputs for the scenarios. They are made with NumPy, since `jax.numpy` would compile."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

Step = Callable[[int], Any]


def host_normal(seed: int, *shape: int, scale: float = 1.0) -> np.ndarray:
    return np.asarray(scale * np.random.default_rng(seed).standard_normal(shape), np.float32)


def normal(seed: int, *shape: int, scale: float = 1.0) -> jax.Array:
    return jax.device_put(host_normal(seed, *shape, scale=scale))


def cycle(make: Callable[[int], Any], count: int = 32) -> Callable[[int], Any]:
    """Makes `count` inputs now, and returns a function that gives step `i` one of them."""
    made = [make(seed) for seed in range(count)]
    return lambda i: made[i % count]


def stream(*shape: int, scale: float = 1.0) -> Callable[[int], jax.Array]:
    """Another array of this shape for each step."""
    return cycle(lambda seed: normal(1000 + seed, *shape, scale=scale))

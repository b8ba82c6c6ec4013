"""`jax.numpy` outside `jit` compiles each operation for each new shape.

Symptom: preprocessing with no `jit` anywhere is hundreds of times slower than with NumPy.

Cause: every eager operation is a little program of its own, compiled for its exact shapes. JAX's
disk cache (`disk_cache`) has never seen a new shape either.

Fix: do ragged work in NumPy, and hand JAX the result, whose shape is fixed.
"""

import jax.numpy as jnp
import numpy as np

from _shared import Step, cycle, host_normal
from _shared.disk_cache import turn_on_disk_cache

KIND = "shapes"
CAUSE = "shape"
SOURCES = ("https://docs.jax.dev/en/latest/debugging/slow_tracing_compilation.html",)
EXTRA_VARIANTS = ("disk_cache",)
STEPS = 10


def naive(size: str) -> Step:
    documents = cycle(lambda seed: host_normal(seed, 10 + seed, 8), STEPS + 1)
    return lambda i: jnp.tanh(documents(i)).mean(0)


def manual(size: str) -> Step:
    documents = cycle(lambda seed: host_normal(seed, 10 + seed, 8), STEPS + 1)
    return lambda i: jnp.asarray(np.tanh(documents(i)).mean(0))


fixed = manual


def disk_cache(size: str) -> Step:
    turn_on_disk_cache()
    return naive(size)

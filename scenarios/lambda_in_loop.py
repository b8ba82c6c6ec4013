"""A lambda that is jitted inside a loop compiles on every pass.

Symptom: adding `jax.jit` made the loop slower than it was without (`no_jit`).

Cause: `jax.jit` caches on the function object, and each pass makes a new one. JAX's disk cache
(`disk_cache`) spares XLA's share, but the function is still traced, lowered and loaded each time.

Fix: jit a named function once, or use `jitonce.jit`.
"""

import jax
import jax.numpy as jnp

import jitonce

from _shared import Step, stream
from _shared.disk_cache import turn_on_disk_cache

KIND = "function identity"
CAUSE = "new_function"
SOURCES = ("https://github.com/jax-ml/jax/issues/9288",)
EXTRA_VARIANTS = ("no_jit", "disk_cache")


def standardise(x: jax.Array, limit: float) -> jax.Array:
    return jnp.clip((x - x.mean(0)) / x.std(0), -limit, limit)


def naive(size: str) -> Step:
    batch = stream(32, 8)
    return lambda i: jax.jit(lambda x: standardise(x, 2.0))(batch(i))


def manual(size: str) -> Step:
    batch = stream(32, 8)
    prepare = jax.jit(lambda x: standardise(x, 2.0))
    return lambda i: prepare(batch(i))


def fixed(size: str) -> Step:
    batch = stream(32, 8)
    return lambda i: jitonce.jit(lambda x: standardise(x, 2.0))(batch(i))


def no_jit(size: str) -> Step:
    batch = stream(32, 8)
    return lambda i: standardise(batch(i), 2.0)


def disk_cache(size: str) -> Step:
    turn_on_disk_cache()
    return naive(size)

"""Work on large constants is done by the compiler, slowly.

Symptom: a small program takes seconds to compile, and XLA may warn that constant folding is slow.

Cause: average pooling counts each window's entries by pooling an array of ones as large as the
input. That depends on no argument, so XLA computes it while it compiles, with an interpreter.

Fix: keep such work small: here the ones need a size of 1 along the axes that are not pooled.
Compare the compile times, since the later steps compile nothing either way.
"""

import jax
import jax.numpy as jnp

from _shared import Step, stream

KIND = "compile cost"
SOURCES = ("https://github.com/google-deepmind/dm-haiku/issues/539",)
STEPS = 5

BATCH, SIDE, CHANNELS = 8, 32, 16


def window_sums(x: jax.Array) -> jax.Array:
    return jax.lax.reduce_window(x, 0.0, jax.lax.add, (1, 3, 3, 1), (1, 1, 1, 1), "SAME")


def naive(size: str) -> Step:
    images = stream(BATCH, SIDE, SIDE, CHANNELS)
    pool = jax.jit(lambda x: window_sums(x) / window_sums(jnp.ones(x.shape)))
    return lambda i: pool(images(i))


def manual(size: str) -> Step:
    images = stream(BATCH, SIDE, SIDE, CHANNELS)
    pool = jax.jit(lambda x: window_sums(x) / window_sums(jnp.ones((1, SIDE, SIDE, 1))))
    return lambda i: pool(images(i))


fixed = manual

"""A BlackJAX chain compiles again for each data set.

Symptom: the same small model is sampled for one data set after another, and each chain waits for
the compiler far longer than it runs. Memory grows with each.

Cause: the log density closes over the data, and the sampler over the log density. The library's
inference loop scans over that new sampler, so it has a new body on every call.

Fix: jit one function that takes the data, and build the sampler inside it. This needs no library.
"""

import unittest

import jax
import jax.numpy as jnp

from _shared import Step, normal, stream

try:
    import blackjax
    from blackjax.util import run_inference_algorithm
except ModuleNotFoundError as error:  # as of JAX 0.9.2, its progress bar needs IPython unasked
    raise unittest.SkipTest(f"BlackJAX cannot be imported: {error}") from None

KIND = "inside libraries"
CAUSE = "new_function"
SOURCES = ("https://github.com/blackjax-devs/blackjax/issues/486",)
NEEDS = ("blackjax",)
TOLERANCE = 1e-3
STEPS = 3

SAMPLES = 50


def posterior_mean(key: jax.Array, start: jax.Array, observed: jax.Array) -> jax.Array:
    sampler = blackjax.mala(lambda mean: -0.5 * jnp.sum((observed - mean) ** 2), step_size=0.02)
    _, (states, _) = run_inference_algorithm(key, sampler, SAMPLES, initial_position=start)
    return states.position.mean(0)


def naive(size: str) -> Step:
    key, start, data = jax.random.PRNGKey(0), normal(0, 2), stream(16, 2)
    return lambda i: posterior_mean(key, start, data(i))


def manual(size: str) -> Step:
    key, start, data = jax.random.PRNGKey(0), normal(0, 2), stream(16, 2)
    jitted = jax.jit(posterior_mean)
    return lambda i: jitted(key, start, data(i))


fixed = manual

"""A solver built on `lax.while_loop` compiles for every problem.

Symptom: a handful of Newton iterations takes tens of milliseconds, every time.

Cause: the test and the body are lambdas that close over the problem, so both are new on each call.

Fix: jit the solver, or use `jitonce.while_loop`.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

import jitonce

from _shared import Step, stream

KIND = "control flow"
CAUSE = "new_function"
SOURCES = (
    "https://github.com/jax-ml/jax/issues/587",
    "https://github.com/google-deepmind/optax/issues/1171",
)


def solve_kepler(anomaly: jax.Array, loop: Callable[..., Any] = jax.lax.while_loop) -> jax.Array:
    return loop(
        lambda e: jnp.abs(e - 0.3 * jnp.sin(e) - anomaly).max() > 1e-5,
        lambda e: e - (e - 0.3 * jnp.sin(e) - anomaly) / (1 - 0.3 * jnp.cos(e)),
        anomaly,
    )


def naive(size: str) -> Step:
    anomaly = stream(8)
    return lambda i: solve_kepler(anomaly(i))


def manual(size: str) -> Step:
    anomaly = stream(8)
    jitted = jax.jit(solve_kepler)
    return lambda i: jitted(anomaly(i))


def fixed(size: str) -> Step:
    anomaly = stream(8)
    return lambda i: solve_kepler(anomaly(i), jitonce.while_loop)

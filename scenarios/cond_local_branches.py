"""`lax.cond` with lambdas for branches compiles on every call.

Symptom: a guard that skips bad updates costs far more than the update.

Cause: `lax.cond` compiles both branches even outside `jit`, and each call brings new lambdas.

Fix: jit the function around it, or use `jitonce.cond`.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jitonce

from _shared import Step, cycle, normal

KIND = "control flow"
CAUSE = "new_function"
SOURCES = ("https://github.com/jax-ml/jax/issues/5210", "https://github.com/google/flax/pull/5525")


def make_grads(seed: int) -> jax.Array:
    """Every fifth gradient has overflowed."""
    return normal(1 + seed, 16, scale=np.inf if seed % 5 == 4 else 1.0)


def guarded_update(
    weights: jax.Array, grads: jax.Array, cond: Callable[..., Any] = jax.lax.cond
) -> jax.Array:
    return cond(jnp.isfinite(grads).all(), lambda w: w - 0.1 * grads, lambda w: w, weights)


def naive(size: str) -> Step:
    weights, grads = normal(0, 16), cycle(make_grads)
    return lambda i: guarded_update(weights, grads(i))


def manual(size: str) -> Step:
    weights, grads = normal(0, 16), cycle(make_grads)
    jitted = jax.jit(guarded_update)
    return lambda i: jitted(weights, grads(i))


def fixed(size: str) -> Step:
    weights, grads = normal(0, 16), cycle(make_grads)
    return lambda i: guarded_update(weights, grads(i), jitonce.cond)

"""`lax.cond` with lambdas for branches compiles on every call.

Symptom: a guard that skips bad updates costs far more than the update.

Cause: `lax.cond` compiles both branches even outside `jit`, and each call brings new lambdas.

Fix: jit the function around it, or use `jitonce.cond`.
"""

from collections.abc import Callable
from typing import Any

import jax

import jitonce

from _shared import Step, normal, stream

KIND = "control flow"
CAUSE = "new_function"
SOURCES = ("https://github.com/jax-ml/jax/issues/5210", "https://github.com/google/flax/pull/5525")


def guarded_update(
    is_sound: bool, weights: jax.Array, grads: jax.Array, cond: Callable[..., Any] = jax.lax.cond
) -> jax.Array:
    return cond(is_sound, lambda w: w - 0.1 * grads, lambda w: w, weights)


def naive(size: str) -> Step:
    weights, grads = normal(0, 16), stream(16)
    return lambda i: guarded_update(i % 5 != 4, weights, grads(i))


def manual(size: str) -> Step:
    weights, grads = normal(0, 16), stream(16)
    jitted = jax.jit(guarded_update)
    return lambda i: jitted(i % 5 != 4, weights, grads(i))


def fixed(size: str) -> Step:
    weights, grads = normal(0, 16), stream(16)
    return lambda i: guarded_update(i % 5 != 4, weights, grads(i), jitonce.cond)

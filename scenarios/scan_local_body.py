"""A helper that defines its own scan body compiles on every call.

Symptom: there is no `jit` in sight, yet each call of a short sampler takes tens of milliseconds.

Cause: `lax.scan` compiles even outside `jit`, and a `def` inside the helper is a new function each
time.

Fix: jit the helper, or use `jitonce.scan`, which also serves where the helper cannot be jitted.
"""

from collections.abc import Callable
from typing import Any

import jax

import jitonce

from _shared import Step, normal, stream

KIND = "control flow"
CAUSE = "new_function"
SOURCES = ("https://github.com/blackjax-devs/blackjax/issues/486",)


def sample(mean: jax.Array, noise: jax.Array, scan: Callable[..., Any] = jax.lax.scan) -> jax.Array:
    def langevin(position: jax.Array, kick: jax.Array) -> tuple[jax.Array, jax.Array]:
        position = position - 0.1 * (position - mean) + 0.2**0.5 * kick
        return position, position

    return scan(langevin, mean, noise)[1]


def naive(size: str) -> Step:
    mean, noise = stream(2), normal(0, 50, 2)
    return lambda i: sample(mean(i), noise)


def manual(size: str) -> Step:
    mean, noise = stream(2), normal(0, 50, 2)
    jitted = jax.jit(sample)
    return lambda i: jitted(mean(i), noise)


def fixed(size: str) -> Step:
    mean, noise = stream(2), normal(0, 50, 2)
    return lambda i: sample(mean(i), noise, jitonce.scan)

"""A float that goes through Python recompiles a function under `eqx.filter_jit`.

Symptom: an integrator compiles for every interval, ever since its end time has been logged.

Cause: `float(t)` turns the time into a Python number, and `eqx.filter_jit` treats each as static.

Fix: hand it an array. `jitonce.dynamic` makes one that stays weakly typed, as the number was.
"""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

import jitonce

from _shared import Step, normal

KIND = "static data"
CAUSE = "static_value"
SOURCES = ("https://github.com/patrick-kidger/diffrax/issues/333",)


@eqx.filter_jit
def advance(y: jax.Array, now: Any) -> tuple[jax.Array, jax.Array]:
    dt = 0.1 / (1 + jnp.abs(y).max())
    return y + dt * (jnp.sin(now) - y), now + dt


def intervals(prepare: Callable[[float], Any]) -> Step:
    y, now = normal(0, 8), 0.0

    def step(i: int) -> jax.Array:
        nonlocal y, now
        y, end = advance(y, prepare(now))
        now = float(end)
        return y

    return step


def naive(size: str) -> Step:
    return intervals(lambda now: now)


def manual(size: str) -> Step:
    return intervals(lambda now: np.asarray(now, np.float32))


def fixed(size: str) -> Step:
    return intervals(jitonce.dynamic)

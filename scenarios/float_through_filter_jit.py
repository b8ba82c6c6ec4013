"""A float that goes through Python recompiles a function under `eqx.filter_jit`.

Symptom: an integrator compiles for every interval, each of which starts where the last one ended.

Cause: `float(end)` turns the time into a Python number, which `eqx.filter_jit` treats as static.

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
    """One interval of a hundred Euler steps."""
    dt = 0.001 / (1 + jnp.abs(y).max())
    y = jax.lax.fori_loop(0, 100, lambda k, y: y + dt * (jnp.sin(now + k * dt) - y), y)
    return y, now + 100 * dt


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

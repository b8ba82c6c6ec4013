"""A `lax.fori_loop` compiles whenever the number that its body captures changes.

Symptom: integrating the same equation with another time step is as slow as the first time.

Cause: the body is a new closure on each call, and the Python number in it is compiled in. Comparing
closures by value would not be enough here, because their values really do differ.

Fix: make the number a traced argument, of a jitted integrator or of a `jitonce.partial` body.
"""

import jax
import jax.numpy as jnp

import jitonce

from _shared import Step, normal

KIND = "control flow"
CAUSE = "new_function"
SOURCES = ("https://github.com/jax-ml/jax/issues/587",)


def swing(dt: float, _: int, state: jax.Array) -> jax.Array:
    speed = state[1] - dt * jnp.sin(state[0])
    return jnp.stack([state[0] + dt * speed, speed])


def integrate(dt: float, start: jax.Array) -> jax.Array:
    return jax.lax.fori_loop(0, 50, lambda t, state: swing(dt, t, state), start)


def naive(size: str) -> Step:
    start = normal(0, 2, 8)
    return lambda i: integrate(0.1 / (i + 1), start)


def manual(size: str) -> Step:
    start = normal(0, 2, 8)
    jitted = jax.jit(integrate)
    return lambda i: jitted(0.1 / (i + 1), start)


def fixed(size: str) -> Step:
    start = normal(0, 2, 8)
    return lambda i: jitonce.fori_loop(0, 50, jitonce.partial(swing, 0.1 / (i + 1)), start)

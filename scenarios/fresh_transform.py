"""`jax.jit(jax.grad(f))` inside a loop compiles on every pass.

Symptom: `jit` makes the loop slower than it was without (`no_jit`), though `f` never changes.

Cause: `jax.grad`, like every transformation, returns a new closure each time.

Fix: build the jitted gradient once, or use `jitonce.jit`, which sees through the closure.
"""

import jax
import jax.numpy as jnp

import jitonce

from _shared import Step, stream

KIND = "function identity"
CAUSE = "new_function"
SOURCES = ("https://github.com/jax-ml/jax/issues/1832",)
EXTRA_VARIANTS = ("no_jit",)


def energy(angles: jax.Array) -> jax.Array:
    return -jnp.sum(jnp.cos(angles[1:] - angles[:-1]))


def naive(size: str) -> Step:
    angles = stream(16)
    return lambda i: jax.jit(jax.grad(energy))(angles(i))


def manual(size: str) -> Step:
    angles = stream(16)
    torque = jax.jit(jax.grad(energy))
    return lambda i: torque(angles(i))


def fixed(size: str) -> Step:
    angles = stream(16)
    return lambda i: jitonce.jit(jax.grad(energy))(angles(i))


def no_jit(size: str) -> Step:
    angles = stream(16)
    return lambda i: jax.grad(energy)(angles(i))

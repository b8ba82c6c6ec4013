"""Diffrax compiles a solve for each value of a number that the vector field closes over.

Symptom: a sweep over one parameter of a differential equation takes a second at each point, and a
repeat of one point does too.

Cause: `diffeqsolve` is jitted inside the library, with the vector field as static data. Each new
closure is traced again, and its Python number becomes a constant of the program.

Fix: define the field once, and pass the number in `args` as an array. A Python float there would be
static too. This needs no library.
"""

import diffrax
import jax
import jax.numpy as jnp
import numpy as np

from _shared import Step, normal

KIND = "inside libraries"
CAUSE = "static_value"
SOURCES = ("https://github.com/patrick-kidger/diffrax/issues/466",)
NEEDS = ("diffrax",)
STEPS = 3

SOLVER, SPAN = diffrax.Heun(), (0.0, 2.0, 0.02)  # from, to, and the step


def swing(t: jax.Array, state: jax.Array, damping: jax.Array | float) -> jax.Array:
    angle, speed = state
    return jnp.stack([speed, -jnp.sin(angle) - damping * speed])


def naive(size: str) -> Step:
    start = normal(0, 2)

    def solve(damping: float) -> jax.Array:
        term = diffrax.ODETerm(lambda t, state, _: swing(t, state, damping))
        return diffrax.diffeqsolve(term, SOLVER, *SPAN, start).ys

    return lambda i: solve(0.3 / (i + 1))


def manual(size: str) -> Step:
    start = normal(0, 2)

    def solve(damping: float) -> jax.Array:
        term = diffrax.ODETerm(swing)
        return diffrax.diffeqsolve(term, SOLVER, *SPAN, start, args=np.float32(damping)).ys

    return lambda i: solve(0.3 / (i + 1))


fixed = manual

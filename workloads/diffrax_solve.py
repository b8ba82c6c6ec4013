"""Diffrax solves a ring of 32 coupled pendulums in 2,000 steps of Tsit5."""

import diffrax
import jax
import jax.numpy as jnp

from _inputs import Step, normal

KIND = "workload"
NEEDS = ("diffrax",)
TOLERANCE = 1e-3
STEPS = 3


def swing(t: jax.Array, state: jax.Array, coupling: jax.Array) -> jax.Array:
    angle, speed = state
    pull = jnp.roll(angle, 1) + jnp.roll(angle, -1) - 2 * angle
    return jnp.stack([speed, coupling * pull - jnp.sin(angle) - 0.05 * speed])


@jax.jit
def solve(start: jax.Array, coupling: float) -> jax.Array:
    term, solver = diffrax.ODETerm(swing), diffrax.Tsit5()  # fixed steps: the same work everywhere
    return diffrax.diffeqsolve(term, solver, 0.0, 20.0, 0.01, start, coupling).ys


def workload(size: str) -> Step:
    start = normal(0, 2, 32, scale=0.3)
    return lambda i: solve(start, 0.5)

"""A weakly typed scalar in the state makes the second step compile too.

Symptom: the second step is as slow as the first, and the rest are fast.

Cause: `jnp.asarray(0.0)` is weakly typed. Adding a float32 to it gives a plain float32, so the
state that comes out is not of the type that went in.

Fix: give the initial scalar a dtype.
"""

import jax
import jax.numpy as jnp

from _shared import Step, normal

KIND = "types and structure"
CAUSE = "weak_type"
SOURCES = ("https://github.com/google-deepmind/mujoco/issues/2306",)

World = dict[str, jax.Array]


@jax.jit
def advance(world: World, dt: jax.Array) -> World:
    speed = world["speed"] - 9.81 * dt
    return {"height": world["height"] + speed * dt, "speed": speed, "clock": world["clock"] + dt}


def simulation(clock: jax.Array) -> Step:
    world, dt = {"height": normal(0, 8), "speed": normal(1, 8), "clock": clock}, jnp.float32(0.01)

    def step(i: int) -> World:
        nonlocal world
        world = advance(world, dt)
        return world

    return step


def naive(size: str) -> Step:
    return simulation(clock=jnp.asarray(0.0))


def manual(size: str) -> Step:
    return simulation(clock=jnp.asarray(0.0, jnp.float32))


fixed = manual

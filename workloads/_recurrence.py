"""A small recurrent network over a long sequence."""

import jax
import jax.numpy as jnp

from _inputs import normal

LENGTH, WIDTH = 4000, 16


def make_inputs() -> tuple[jax.Array, jax.Array]:
    return normal(0, WIDTH, WIDTH, scale=0.5 * WIDTH**-0.5), normal(1, LENGTH, WIDTH)


def energy(weights: jax.Array, sequence: jax.Array) -> jax.Array:
    def cell(state: jax.Array, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        state = jnp.tanh(weights @ state + x)
        return state, state @ state

    return jax.lax.scan(cell, jnp.zeros(WIDTH), sequence)[1].mean()

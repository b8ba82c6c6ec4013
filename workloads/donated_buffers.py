"""A step that writes one row to each of eight donated buffers of 4 MB."""

import functools

import jax
import jax.numpy as jnp

from _inputs import Step, normal

KIND = "workload"
STEPS = 3

BUFFERS, ROWS, WIDTH = 8, 4096, 256


@functools.partial(jax.jit, donate_argnums=0)
def record(buffers: list[jax.Array], position: int, row: jax.Array) -> tuple[list, jax.Array]:
    """In place it takes microseconds. Some releases of XLA copy the buffers all the same."""
    buffers = [buffer.at[position].add(row) for buffer in buffers]
    return buffers, jnp.stack([buffer[position].sum() for buffer in buffers])


def workload(size: str) -> Step:
    buffers, row = [normal(seed, ROWS, WIDTH) for seed in range(BUFFERS)], normal(99, WIDTH)

    def step(i: int) -> jax.Array:
        nonlocal buffers
        buffers, sums = record(buffers, i % ROWS, row)
        return sums

    return step

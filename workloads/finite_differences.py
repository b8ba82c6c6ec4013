"""The roughness of a volume of 128 cubed voxels, with its gradient."""

import jax
import jax.numpy as jnp

from _inputs import Step, normal

KIND = "workload"
SOURCES = ("https://github.com/jax-ml/jax/issues/37465",)
TOLERANCE = 1e-2  # a sum of millions of terms in float32
STEPS = 3


def roughness(volume: jax.Array) -> jax.Array:
    return sum(jnp.sum(jnp.diff(volume, axis=axis) ** 2) for axis in range(3))


def workload(size: str) -> Step:
    run, volume = jax.jit(jax.value_and_grad(roughness)), normal(0, 128, 128, 128)

    def step(i: int) -> jax.Array:
        return jax.block_until_ready(run(volume))[0]

    return step

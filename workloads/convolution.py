"""Two convolutions over a batch of images, and the gradient of their kernels."""

import jax
import jax.numpy as jnp

from _inputs import Step, normal

KIND = "workload"
STEPS = 3


def response(kernels: list[jax.Array], images: jax.Array) -> jax.Array:
    for kernel in kernels:
        images = jax.lax.conv_general_dilated(
            images, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
        )
        images = jnp.tanh(images)
    return jnp.mean(images**2)


def workload(size: str) -> Step:
    kernels = [normal(0, 3, 3, 3, 16, scale=0.2), normal(1, 3, 3, 16, 32, scale=0.1)]
    run, images = jax.jit(jax.grad(response)), normal(2, 8, 32, 32, 3)
    return lambda i: run(kernels, images)

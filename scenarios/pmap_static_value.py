"""A setting that is a static argument of `pmap` compiles for each value.

Symptom: an image pipeline compiles its whole sampler again whenever a user moves a slider.

Cause: `pmap` maps every argument that is not static, so a plain number such as the guidance scale
gets listed in `static_broadcasted_argnums`, where its value is part of the cache key.

Fix: give it `in_axes=None`, or pass an array with an entry for each device. A number that decides
the structure, such as the length of the schedule, stays static.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from _shared import Step, host_normal

KIND = "static data"
CAUSE = "static_value"
SOURCES = ("https://github.com/huggingface/diffusers/issues/927",)
STEPS = 10
DEVICES = 1  # which is enough to show it


def generate(weights: jax.Array, latents: jax.Array, steps: int, guidance: float) -> jax.Array:
    levels = jnp.linspace(1, 0, steps)

    def denoise(i: int, latents: jax.Array) -> jax.Array:
        plain, prompted = jnp.tanh(latents @ weights), jnp.tanh((latents + 1) @ weights)
        return latents - levels[i] / steps * (plain + guidance * (prompted - plain))

    return jax.lax.fori_loop(0, steps, denoise, latents)


def requests(sampler: Callable[..., jax.Array]) -> Step:
    weights, noise = host_normal(0, DEVICES, 16, 16, scale=0.2), host_normal(1, DEVICES, 4, 16)
    return lambda i: sampler(weights, noise, 20, 2.5 + 0.01 * i)


def naive(size: str) -> Step:
    return requests(jax.pmap(generate, static_broadcasted_argnums=(2, 3)))


def manual(size: str) -> Step:
    return requests(jax.pmap(generate, in_axes=(0, 0, None, None), static_broadcasted_argnums=2))


fixed = manual

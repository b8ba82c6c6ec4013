"""A small causal transformer."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from _shared import normal

VOCABULARY = 64
Layer = dict[str, jax.Array]


def make_layer(seed: int, width: int) -> Layer:
    return {
        "attention": normal(3 * seed, 4, width, width, scale=width**-0.5),
        "up": normal(3 * seed + 1, width, 4 * width, scale=width**-0.5),
        "down": normal(3 * seed + 2, 4 * width, width, scale=0.5 * width**-0.5),
    }


def make_params(depth: int, width: int) -> dict[str, Any]:
    layers = [make_layer(seed, width) for seed in range(depth)]
    return {"embed": normal(999, VOCABULARY, width, scale=width**-0.5), "layers": layers}


def make_tokens(seed: int, batch: int, length: int) -> jax.Array:
    rng = np.random.default_rng(seed)
    return jax.device_put(rng.integers(0, VOCABULARY, (batch, length), np.int32))


def normalise(x: jax.Array) -> jax.Array:
    return x * jax.lax.rsqrt(jnp.mean(x**2, -1, keepdims=True) + 1e-6)


def block(layer: Layer, x: jax.Array) -> jax.Array:
    h = normalise(x)
    query, key, value = (h @ weights for weights in layer["attention"][:3])
    scores = query @ key.swapaxes(-1, -2) * x.shape[-1] ** -0.5
    scores = jnp.where(jnp.tri(x.shape[-2], dtype=bool), scores, -jnp.inf)
    x = x + jax.nn.softmax(scores) @ value @ layer["attention"][3]
    return x + jax.nn.gelu(normalise(x) @ layer["up"]) @ layer["down"]


def token_losses(params: dict[str, Any], tokens: jax.Array) -> jax.Array:
    x = params["embed"][tokens[:, :-1]]
    for layer in params["layers"]:
        x = block(layer, x)
    log_p = jax.nn.log_softmax(normalise(x) @ params["embed"].T)
    return -jnp.take_along_axis(log_p, tokens[:, 1:, None], -1)[..., 0]

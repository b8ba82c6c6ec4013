"""A training step of a causal transformer with two layers and four heads."""

from typing import Any

import jax
import jax.numpy as jnp

from _inputs import Step, integers, normal

KIND = "workload"
STEPS = 3

VOCABULARY, WIDTH, HEADS, LAYERS = 256, 64, 4, 2


def normalise(x: jax.Array) -> jax.Array:
    return x * jax.lax.rsqrt(jnp.mean(x**2, -1, keepdims=True) + 1e-6)


def attend(weights: jax.Array, x: jax.Array) -> jax.Array:
    query, key, value = ((x @ w).reshape(*x.shape[:2], HEADS, -1) for w in weights[:3])
    scores = jnp.einsum("bqhd,bkhd->bhqk", query, key) * query.shape[-1] ** -0.5
    shares = jax.nn.softmax(jnp.where(jnp.tri(x.shape[1], dtype=bool), scores, -1e9))
    return jnp.einsum("bhqk,bkhd->bqhd", shares, value).reshape(x.shape) @ weights[3]


def loss(params: Any, tokens: jax.Array) -> jax.Array:
    embedding, layers = params
    x = embedding[tokens[:, :-1]]
    for attention, up, down in layers:
        x = x + attend(attention, normalise(x))
        x = x + jax.nn.gelu(normalise(x) @ up) @ down
    log_p = jax.nn.log_softmax(normalise(x) @ embedding.T)
    return -jnp.take_along_axis(log_p, tokens[:, 1:, None], -1).mean()


@jax.jit
def train(params: Any, tokens: jax.Array) -> tuple[Any, jax.Array]:
    value, grads = jax.value_and_grad(loss)(params, tokens)
    return jax.tree_util.tree_map(lambda p, g: p - 1e-3 * g, params, grads), value


def workload(size: str) -> Step:
    shapes = [(4, WIDTH, WIDTH), (WIDTH, 4 * WIDTH), (4 * WIDTH, WIDTH)]
    layers = [
        [normal(3 * layer + k, *shape, scale=shape[-2] ** -0.5) for k, shape in enumerate(shapes)]
        for layer in range(LAYERS)
    ]
    params = normal(99, VOCABULARY, WIDTH, scale=WIDTH**-0.5), layers
    tokens = integers(0, VOCABULARY, 4, 65)

    def step(i: int) -> jax.Array:
        nonlocal params
        params, value = train(params, tokens)
        return value

    return step

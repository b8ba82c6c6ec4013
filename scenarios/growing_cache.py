"""Decoding with a cache that grows compiles for every token.

Symptom: generating text takes tens of milliseconds a token, however small the model.

Cause: each token's key and value are concatenated to the cache, so no two calls share a shape.

Fix: allocate the cache at its full length, write at a traced position, and mask the rest.
"""

import jax
import jax.numpy as jnp

from _shared import Step, normal, stream

KIND = "shapes"
CAUSE = "shape"
SOURCES = ("https://docs.jax.dev/en/latest/201/jit.html#jit-and-caching",)

WIDTH, LENGTH = 16, 21


@jax.jit
def decode(weights: jax.Array, cache: jax.Array, token: jax.Array) -> tuple[jax.Array, jax.Array]:
    projected = weights @ token  # query, key, value
    cache = jnp.concatenate([cache, projected[None, 1:]])
    return cache, jax.nn.softmax(cache[:, 0] @ projected[0]) @ cache[:, 1]


@jax.jit
def decode_in_place(
    weights: jax.Array, cache: jax.Array, token: jax.Array, position: int
) -> tuple[jax.Array, jax.Array]:
    projected = weights @ token
    cache = cache.at[position].set(projected[1:])
    scores = jnp.where(jnp.arange(LENGTH) <= position, cache[:, 0] @ projected[0], -jnp.inf)
    return cache, jax.nn.softmax(scores) @ cache[:, 1]


def naive(size: str) -> Step:
    weights, tokens = normal(0, 3, WIDTH, WIDTH, scale=0.2), stream(WIDTH)
    cache = empty = jnp.zeros((0, 2, WIDTH))

    def step(i: int) -> jax.Array:
        nonlocal cache
        cache, output = decode(weights, cache if i % LENGTH else empty, tokens(i))
        return output

    return step


def manual(size: str) -> Step:
    weights, tokens = normal(0, 3, WIDTH, WIDTH, scale=0.2), stream(WIDTH)
    cache = jnp.zeros((LENGTH, 2, WIDTH))

    def step(i: int) -> jax.Array:
        nonlocal cache
        cache, output = decode_in_place(weights, cache, tokens(i), i % LENGTH)
        return output

    return step


fixed = manual

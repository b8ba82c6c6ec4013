"""State that starts as `None` makes the second step compile too.

Symptom: a streaming recurrent model compiles twice, once for its first chunk and once for the rest.

Cause: `None` is an empty pytree, so the first call's arguments have another structure.

Fix: start from zeros of the right shape.
"""

import jax
import jax.numpy as jnp

from _shared import Step, normal, stream

KIND = "types and structure"
CAUSE = "structure"
SOURCES = ("https://github.com/google/jaxopt/issues/116",)


@jax.jit
def listen(weights: jax.Array, hidden: jax.Array | None, chunk: jax.Array) -> jax.Array:
    hidden = jnp.zeros(len(weights)) if hidden is None else hidden
    return jax.lax.scan(lambda h, x: (jnp.tanh(weights @ h + x), None), hidden, chunk)[0]


def streaming(hidden: jax.Array | None) -> Step:
    weights, chunks = normal(0, 8, 8, scale=0.2), stream(16, 8)

    def step(i: int) -> jax.Array:
        nonlocal hidden
        hidden = listen(weights, hidden, chunks(i))
        return hidden

    return step


def naive(size: str) -> Step:
    return streaming(hidden=None)


def manual(size: str) -> Step:
    return streaming(hidden=jnp.zeros(8))


fixed = manual

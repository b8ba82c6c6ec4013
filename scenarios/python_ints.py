"""Python ints that change recompile a function under `eqx.filter_jit`.

Symptom: every batch compiles, although all its arrays have been padded to one shape.

Cause: `eqx.filter_jit` traces arrays and nothing else, so each int in the book-keeping dict that
comes with a batch is static.

Fix: turn the ints into arrays (`jitonce.dynamic` does it for a whole pytree), or use a `jit` that
traces numbers: `jitonce.jit`, or `jax.jit` where every leaf is an array or a number.
"""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp

import jitonce

from _shared import Step, stream

KIND = "static data"
CAUSE = "static_value"
SOURCES = (
    "https://github.com/patrick-kidger/equinox/issues/903",
    "https://docs.kidger.site/equinox/api/transformations/",
)


def pool(layer: eqx.nn.Linear, nodes: jax.Array, counts: dict[str, Any]) -> jax.Array:
    is_real = jnp.arange(len(nodes)) < counts["real"]["nodes"]
    total = jnp.where(is_real[:, None], jax.vmap(layer)(nodes), 0).sum(0)
    return total / counts["real"]["graphs"]


def batches(jitted_pool: Callable[..., jax.Array]) -> Step:
    layer, nodes = eqx.nn.Linear(8, 4, key=jax.random.PRNGKey(0)), stream(64, 8)

    def step(i: int) -> jax.Array:
        counts = {"batch": i, "real": {"nodes": 30 + i % 32, "graphs": 2 + i % 3}}
        return jitted_pool(layer, nodes(i), counts)

    return step


def naive(size: str) -> Step:
    return batches(eqx.filter_jit(pool))


def manual(size: str) -> Step:
    return batches(jax.jit(pool))


def fixed(size: str) -> Step:
    return batches(jitonce.jit(pool))

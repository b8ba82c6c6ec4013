"""A new `unravel` as a static argument recompiles, before JAX 0.4.7.

Symptom: an optimiser that works on one flat vector compiles its update for every fit.

Cause: `ravel_pytree` returned a new closure each time. JAX 0.4.7 made it compare by value, so on
later releases there is nothing to gain, and the library's check is pure cost.

Fix: upgrade JAX; or keep the first `unravel`; or use `jitonce.jit`.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax.flatten_util import ravel_pytree

import jitonce

from _shared import Step, cycle
from _shared.regression import UPDATES, Batch, Params, loss, make_batch, make_params

KIND = "static data"
CAUSE = "static_identity"
SOURCES = ("https://github.com/jax-ml/jax/pull/14954",)


def descend(flat: jax.Array, unravel: Callable[..., Params], batch: Batch) -> jax.Array:
    return flat - 0.05 * jax.grad(lambda v: loss(unravel(v), batch))(flat)


def fit(update: Callable[..., jax.Array], flat: jax.Array, *others: Any) -> jax.Array:
    for _ in range(UPDATES):
        flat = update(flat, *others)
    return flat


def naive(size: str) -> Step:
    params, batch = cycle(make_params), make_batch()
    update = jax.jit(descend, static_argnums=1)
    return lambda i: fit(update, *ravel_pytree(params(i)), batch)


def manual(size: str) -> Step:
    params, batch = cycle(make_params), make_batch()
    ravel, unravel = jax.jit(lambda tree: ravel_pytree(tree)[0]), ravel_pytree(params(0))[1]
    update = jax.jit(lambda flat, batch: descend(flat, unravel, batch))
    return lambda i: fit(update, ravel(params(i)), batch)


def fixed(size: str) -> Step:
    params, batch = cycle(make_params), make_batch()
    update = jitonce.jit(descend, static_argnums=1)
    return lambda i: fit(update, *ravel_pytree(params(i)), batch)

"""A new `unravel` as a static argument recompiles, before JAX 0.4.7.

Symptom: an optimiser that works on one flat vector compiles its update for every fit.

Cause: `ravel_pytree` returned a new closure each time. JAX 0.4.7 made it compare by value, so on
later releases there is nothing to gain, and the library's check is pure cost.

Fix: upgrade JAX; or keep the first `unravel`; or use `jitonce.jit`.
"""

from collections.abc import Callable

import jax
from jax.flatten_util import ravel_pytree

import jitonce

from _shared import Step, cycle
from _shared.regression import Batch, Params, loss, make_batch, make_params

KIND = "static data"
CAUSE = "static_identity"
SOURCES = ("https://github.com/jax-ml/jax/pull/14954",)


def descend(flat: jax.Array, unravel: Callable[..., Params], batch: Batch) -> jax.Array:
    return flat - 0.1 * jax.grad(lambda v: loss(unravel(v), batch))(flat)


def naive(size: str) -> Step:
    params, batch = cycle(make_params), make_batch()
    update = jax.jit(descend, static_argnums=1)
    return lambda i: update(*ravel_pytree(params(i)), batch)


def manual(size: str) -> Step:
    params, batch = cycle(make_params), make_batch()
    update, unravel = jax.jit(descend, static_argnums=1), ravel_pytree(params(0))[1]
    return lambda i: update(ravel_pytree(params(i))[0], unravel, batch)


def fixed(size: str) -> Step:
    params, batch = cycle(make_params), make_batch()
    update = jitonce.jit(descend, static_argnums=1)
    return lambda i: update(*ravel_pytree(params(i)), batch)

"""A two-layer network and its data, for the scenarios that need something to train."""

from typing import Any

import jax
import jax.numpy as jnp
import optax

from _shared import normal

Params = dict[str, jax.Array]
Batch = tuple[jax.Array, jax.Array]

UPDATES = 100  # in one fit


def make_params(seed: int = 0) -> Params:
    return {"w1": normal(seed, 8, 16, scale=0.3), "w2": normal(seed + 1, 16, scale=0.3)}


def make_batch(seed: int = 0) -> Batch:
    return normal(100 + seed, 32, 8), normal(200 + seed, 32)


def predict(params: Params, x: jax.Array) -> jax.Array:
    return jnp.tanh(x @ params["w1"]) @ params["w2"]


def loss(params: Params, batch: Batch) -> jax.Array:
    x, y = batch
    return jnp.mean((predict(params, x) - y) ** 2)


def fit(optimiser: Any, params: Params, batch: Batch) -> jax.Array:
    """The loss after `UPDATES` updates."""

    def update(carry: Any, _: None) -> tuple[Any, None]:
        params, state = carry
        updates, state = optimiser.update(jax.grad(loss)(params, batch), state, params)
        return (optax.apply_updates(params, updates), state), None

    (params, _), _ = jax.lax.scan(update, (params, optimiser.init(params)), None, length=UPDATES)
    return loss(params, batch)

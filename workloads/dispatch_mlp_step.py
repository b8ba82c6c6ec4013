"""A step of Adam on an Equinox MLP of eight layers."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import optax

import jitonce

from _inputs import Step, normal

KIND = "dispatch"
EXTRA_VARIANTS = ("filter_jit",)


def training(jit: Callable[..., Any]) -> Step:
    model = eqx.nn.MLP(8, 8, 8, depth=7, key=jax.random.PRNGKey(0))
    optimiser, x = optax.adam(1e-3), normal(0, 4, 8)
    state = optimiser.init(eqx.filter(model, eqx.is_array))

    @jit
    def train(model: eqx.nn.MLP, state: optax.OptState, x: jax.Array) -> tuple[Any, ...]:
        loss, grads = eqx.filter_value_and_grad(lambda m: jnp.mean(jax.vmap(m)(x) ** 2))(model)
        updates, state = optimiser.update(grads, state)
        return loss, eqx.apply_updates(model, updates), state

    return lambda i: train(model, state, x)[0]


def workload(size: str) -> Step:
    return training(jitonce.jit)


def filter_jit(size: str) -> Step:
    return training(eqx.filter_jit)

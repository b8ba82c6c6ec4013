"""Re-initialising an Equinox model recompiles its training step.

Symptom: every new seed or restart pays for the first training step again, though no shape changed.

Cause: `__init__` wraps a function in `jax.jit` and stores it. That field is not an array, so
`eqx.filter_jit` makes it part of the cache key, and no two `jax.jit` objects are equal.

Fix: wrap the function once, outside, or store it as `jitonce.stable(...)`, which compares by value.
"""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import optax

import jitonce

from _shared import Step, cycle, normal

KIND = "function identity"
CAUSE = "static_identity"
SOURCES = ("https://github.com/patrick-kidger/equinox/issues/686",)
SIZES = ("small", "large")
STEPS = 10

# Size -> (layers, width, batch)
SHAPES = {"small": (1, 8, 16), "large": (8, 64, 256)}
UPDATES = 100  # for each model
optimiser = optax.adam(1e-3)


def squash(x: jax.Array) -> jax.Array:
    return x + jnp.tanh(x)


class Model(eqx.Module):
    layers: list[eqx.nn.Linear]
    scale: jax.Array
    function: Callable[..., Any]

    def __init__(self, size: str, keys: list[jax.Array], wrap: Callable[..., Any]) -> None:
        width = SHAPES[size][1]
        self.layers = [eqx.nn.Linear(width, width, key=key) for key in keys]
        self.scale = jnp.ones(width)
        self.function = wrap(squash)

    def __call__(self, x: jax.Array) -> jax.Array:
        for layer in self.layers:
            x = self.function(layer(x))
        return self.scale * x


@eqx.filter_jit
def train(model: Model, state: Any, x: jax.Array) -> tuple[Model, Any, jax.Array]:
    loss, grads = eqx.filter_value_and_grad(lambda m: jnp.mean((jax.vmap(m)(x) - x) ** 2))(model)
    updates, state = optimiser.update(grads, state)
    return eqx.apply_updates(model, updates), state, loss


def restarts(size: str, wrap: Callable[..., Any]) -> Step:
    layers, width, batch = SHAPES[size]
    x = normal(0, batch, width)
    keys = cycle(lambda seed: list(jax.random.split(jax.random.PRNGKey(seed), layers)))

    def step(i: int) -> Any:
        model = Model(size, keys(i), wrap)
        state = optimiser.init(eqx.filter(model, eqx.is_array))
        for _ in range(UPDATES):
            model, state, loss = train(model, state, x)
        return loss, model.scale

    return step


def naive(size: str) -> Step:
    return restarts(size, wrap=jax.jit)


def manual(size: str) -> Step:
    jitted = jax.jit(squash)
    return restarts(size, wrap=lambda _: jitted)


def fixed(size: str) -> Step:
    return restarts(size, wrap=lambda function: jitonce.stable(jax.jit(function)))

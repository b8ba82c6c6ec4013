"""A new `nnx.Optimizer` recompiles a function under `nnx.jit`.

Symptom: resetting a critic each epoch recompiles its update. The new module gets the blame, but is
innocent.

Cause: `nnx.Optimizer` keeps the Optax transformation as static data, and a rebuilt one holds new
closures. `nnx.jit` has to stay, since it is what updates the module in place.

Fix: share one transformation, or make its two functions `jitonce.stable`.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import nnx

import jitonce

from _shared import Step, stream

KIND = "optimisers"
CAUSE = "static_identity"
SOURCES = ("https://github.com/google/flax/issues/5548",)
NEEDS = ("flax",)
MIN_JAX = "0.7"
STEPS = 10

BATCHES = 32  # in one epoch


@nnx.jit
def learn(critic: nnx.Linear, optimiser: nnx.Optimizer, x: jax.Array) -> jax.Array:
    optimiser.update(critic, nnx.grad(lambda c: jnp.mean(c(x) ** 2))(critic))
    return critic(x)


def epochs(transformation: Callable[[], Any]) -> Step:
    batches = stream(16, 8)

    def step(i: int) -> jax.Array:
        critic = nnx.Linear(8, 1, rngs=nnx.Rngs(i))
        optimiser = nnx.Optimizer(critic, transformation(), wrt=nnx.Param)
        for batch in range(BATCHES):
            scores = learn(critic, optimiser, batches(batch))
        return scores

    return step


def naive(size: str) -> Step:
    return epochs(lambda: optax.sgd(0.1))


def manual(size: str) -> Step:
    shared = optax.sgd(0.1)
    return epochs(lambda: shared)


def fixed(size: str) -> Step:
    return epochs(lambda: optax.GradientTransformation(*map(jitonce.stable, optax.sgd(0.1))))

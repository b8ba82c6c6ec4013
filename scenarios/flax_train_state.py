"""A new Flax `TrainState` recompiles the training step.

Symptom: each run of a small experiment starts with a compilation, though the model is the same.

Cause: `TrainState` keeps `apply_fn` and `tx` as static fields, and a rebuilt optimiser is a pair of
new closures.

Fix: share one model and one optimiser between runs, or use `jitonce.jit`.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import linen
from flax.training.train_state import TrainState

import jitonce

from _shared import Step, cycle, normal
from _shared.regression import UPDATES, Batch, make_batch

KIND = "optimisers"
CAUSE = "static_identity"
SOURCES = ("https://github.com/google-deepmind/optax/issues/353",)
NEEDS = ("flax",)
STEPS = 10

model = linen.Dense(1, use_bias=False)


def train(state: TrainState, batch: Batch) -> TrainState:
    def loss(params: Any) -> jax.Array:
        return jnp.mean((state.apply_fn(params, batch[0])[:, 0] - batch[1]) ** 2)

    return state.apply_gradients(grads=jax.grad(loss)(state.params))


def runs(jitted_train: Callable[..., TrainState], optimiser: Callable[[], Any]) -> Step:
    params, batch = cycle(lambda seed: {"params": {"kernel": normal(seed, 8, 1)}}), make_batch()

    def step(i: int) -> Any:
        state = TrainState.create(apply_fn=model.apply, params=params(i), tx=optimiser())
        for _ in range(UPDATES):
            state = jitted_train(state, batch)
        return state.params

    return step


def naive(size: str) -> Step:
    return runs(jax.jit(train), optimiser=lambda: optax.adam(0.01))


def manual(size: str) -> Step:
    shared = optax.adam(0.01)
    return runs(jax.jit(train), optimiser=lambda: shared)


def fixed(size: str) -> Step:
    return runs(jitonce.jit(train), optimiser=lambda: optax.adam(0.01))

"""A training step that closes over each round's data compiles for each round.

Symptom: in every round of a curriculum, a transformer's first update is as slow as the very first.

Cause: the step is defined inside the function that runs a round, so that it can see that round's
token weights. Its `@jax.jit` therefore runs each round, on a new function.

Fix: make the weights an argument and move the step out, or use `@jitonce.jit`, which does just that
to the arrays that a function captures.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

import jitonce

from _shared import Step, stream
from _shared.transformer import VOCABULARY, make_params, make_tokens, token_losses

KIND = "function identity"
CAUSE = "new_function"
SOURCES = (
    "https://github.com/uwplasma/vmex/pull/199",
    "https://docs.jax.dev/en/latest/debugging/slow_tracing_compilation.html",
)
SIZES = ("small", "large")
STEPS = 5

# Size -> (layers, width, batch, length)
SHAPES = {"small": (1, 8, 2, 9), "large": (2, 64, 4, 33)}
UPDATES = 100  # in one round
optimiser = optax.adamw(1e-3)


def update(params: Any, state: Any, tokens: jax.Array, emphasis: jax.Array) -> Any:
    weights = jnp.exp(emphasis)[tokens[:, 1:]]
    loss, grads = jax.value_and_grad(lambda p: jnp.mean(weights * token_losses(p, tokens)))(params)
    updates, state = optimiser.update(grads, state, params)
    return optax.apply_updates(params, updates), state, loss


def curriculum(size: str, run_round: Callable[..., Any]) -> Step:
    layers, width, batch, length = SHAPES[size]
    params, emphasis = make_params(layers, width), stream(VOCABULARY, scale=0.1)
    state = optimiser.init(params)
    batches = [make_tokens(seed, batch, length) for seed in range(UPDATES)]

    def step(i: int) -> jax.Array:
        nonlocal params, state
        params, state, loss = run_round(params, state, batches, emphasis(i))
        return loss

    return step


def naive(size: str) -> Step:
    def run_round(params: Any, state: Any, batches: list[jax.Array], emphasis: jax.Array) -> Any:
        @jax.jit
        def train(params: Any, state: Any, tokens: jax.Array) -> Any:
            return update(params, state, tokens, emphasis)

        for tokens in batches:
            params, state, loss = train(params, state, tokens)
        return params, state, loss

    return curriculum(size, run_round)


def manual(size: str) -> Step:
    train = jax.jit(update)

    def run_round(params: Any, state: Any, batches: list[jax.Array], emphasis: jax.Array) -> Any:
        for tokens in batches:
            params, state, loss = train(params, state, tokens, emphasis)
        return params, state, loss

    return curriculum(size, run_round)


def fixed(size: str) -> Step:
    def run_round(params: Any, state: Any, batches: list[jax.Array], emphasis: jax.Array) -> Any:
        @jitonce.jit
        def train(params: Any, state: Any, tokens: jax.Array) -> Any:
            return update(params, state, tokens, emphasis)

        for tokens in batches:
            params, state, loss = train(params, state, tokens)
        return params, state, loss

    return curriculum(size, run_round)

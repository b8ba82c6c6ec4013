"""BlackJAX draws 300 samples of a linear regression by Hamiltonian Monte Carlo."""

import unittest
from typing import Any

import jax
import jax.numpy as jnp

from _inputs import Step, normal

try:
    import blackjax
except ModuleNotFoundError as error:  # as of JAX 0.9.2, its progress bar needs IPython unasked
    raise unittest.SkipTest(f"BlackJAX cannot be imported: {error}") from None

KIND = "workload"
SOURCES = ("https://github.com/blackjax-devs/blackjax/issues/746",)
NEEDS = ("blackjax",)
TOLERANCE = 0.05  # the random numbers differ between releases
STEPS = 3

POINTS, WEIGHTS, SAMPLES = 200, 8, 300


@jax.jit
def posterior_mean(x: jax.Array, y: jax.Array) -> jax.Array:
    def log_density(w: jax.Array) -> jax.Array:
        return -0.5 * jnp.sum((x @ w - y) ** 2) - 0.5 * w @ w

    # A fixed length of trajectory: the same work everywhere.
    chain = blackjax.hmc(log_density, 0.01, jnp.ones(WEIGHTS), num_integration_steps=10)

    def draw(state: Any, key: jax.Array) -> tuple[Any, jax.Array]:
        state, _ = chain.step(key, state)
        return state, state.position

    keys = jax.random.split(jax.random.PRNGKey(0), SAMPLES)
    return jax.lax.scan(draw, chain.init(jnp.zeros(WEIGHTS)), keys)[1][SAMPLES // 3 :].mean(0)


def workload(size: str) -> Step:
    x = normal(0, POINTS, WEIGHTS)
    y = jax.device_put(2 * jax.device_get(x).sum(1))
    return lambda i: posterior_mean(x, y)

"""A loop of 50,000 rounds of scalar work: the deepest fall of a price."""

import jax
import jax.numpy as jnp

from _inputs import Step, normal

KIND = "workload"
SOURCES = ("https://github.com/jax-ml/jax/issues/25190",)
STEPS = 3

State = tuple[jax.Array, jax.Array, jax.Array]


@jax.jit
def deepest_fall(prices: jax.Array) -> jax.Array:
    def advance(state: State) -> State:
        day, peak, fall = state
        peak = jnp.maximum(peak, prices[day])
        return day + 1, peak, jnp.maximum(fall, peak - prices[day])

    return jax.lax.while_loop(lambda s: s[0] < len(prices), advance, (0, prices[0], 0.0))[2]


def workload(size: str) -> Step:
    prices = normal(0, 50_000)
    return lambda i: deepest_fall(prices)

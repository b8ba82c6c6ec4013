"""A method that reads its attributes and a helper, with a dict for an argument."""

import equinox as eqx
import jax
import jax.numpy as jnp

import jitonce

from _calls import calling
from _inputs import Step, normal

KIND = "dispatch"
EXTRA_VARIANTS = ("filter_jit",)


def squared_error(predicted: jax.Array, target: jax.Array) -> jax.Array:
    return jnp.mean((predicted - target) ** 2)


class Regression:
    def __init__(self) -> None:
        self.weights, self.bias, self.scale = normal(0, 4), normal(1), 0.5
        self.history: list[float] = []

    def loss(self, batch: dict[str, jax.Array]) -> jax.Array:
        return self.scale * squared_error(batch["x"] @ self.weights + self.bias, batch["y"])


def workload(size: str) -> Step:
    return calling(jitonce.jit(Regression().loss), {"x": normal(2, 3, 4), "y": normal(3, 3)})


def filter_jit(size: str) -> Step:
    return calling(eqx.filter_jit(Regression().loss), {"x": normal(2, 3, 4), "y": normal(3, 3)})

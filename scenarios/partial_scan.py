"""`lax.scan` over a new `Partial` compiles on every call.

Symptom: a scan outside `jit` is slow every time, though only the values of its arrays change.

Cause: `lax.scan` caches on the identity of its body. It does not look inside a `Partial`, so a new
one is a new function.

Fix: jit a function that takes the arrays and makes the `Partial` inside, or use `jitonce.scan`.
"""

import jax
import jax.numpy as jnp
from jax.tree_util import Partial

import jitonce

from _shared import Step, normal, stream

KIND = "control flow"
CAUSE = "new_function"
SOURCES = ("https://github.com/jax-ml/jax/issues/14743",)


def recur(weights: jax.Array, state: jax.Array, x: jax.Array) -> tuple[jax.Array, None]:
    return jnp.tanh(weights @ state + x), None


def naive(size: str) -> Step:
    weights, start, xs = stream(8, 8, scale=0.3), normal(0, 8), normal(1, 16, 8)
    return lambda i: jax.lax.scan(Partial(recur, weights(i)), start, xs)


def manual(size: str) -> Step:
    weights, start, xs = stream(8, 8, scale=0.3), normal(0, 8), normal(1, 16, 8)
    rollout = jax.jit(lambda weights, start, xs: jax.lax.scan(Partial(recur, weights), start, xs))
    return lambda i: rollout(weights(i), start, xs)


def fixed(size: str) -> Step:
    weights, start, xs = stream(8, 8, scale=0.3), normal(0, 8), normal(1, 16, 8)
    return lambda i: jitonce.scan(Partial(recur, weights(i)), start, xs)

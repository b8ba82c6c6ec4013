"""Jitting a loss that is wrapped around a new `unravel` compiles for every fit.

Symptom: handing a flattened loss to a solver is slow for every fit, on any release of JAX.

Cause: two `unravel` functions may be equal, but the lambda around each is a new function.

Fix: keep the first `unravel` and jit once, or use `jitonce.jit`.
"""

from collections.abc import Callable

import jax
import numpy as np
from jax.flatten_util import ravel_pytree

import jitonce

from _shared import Step, cycle
from _shared.regression import UPDATES, loss, make_batch, make_params

KIND = "function identity"
CAUSE = "new_function"
SOURCES = (
    "https://github.com/jax-ml/jax/pull/14954",
    "https://docs.jax.dev/en/latest/201/jit.html#jit-and-caching",
)


def solve(gradient: Callable[..., jax.Array], start: jax.Array) -> np.ndarray:
    """A solver that works on one NumPy vector, as SciPy's do."""
    flat = np.asarray(start)
    for _ in range(UPDATES):
        flat = flat - 0.05 * np.asarray(gradient(flat))
    return flat


def naive(size: str) -> Step:
    params, batch = cycle(make_params), make_batch()

    def step(i: int) -> np.ndarray:
        flat, unravel = ravel_pytree(params(i))
        return solve(jax.jit(jax.grad(lambda v: loss(unravel(v), batch))), flat)

    return step


def manual(size: str) -> Step:
    params, batch = cycle(make_params), make_batch()
    ravel, unravel = jax.jit(lambda tree: ravel_pytree(tree)[0]), ravel_pytree(params(0))[1]
    gradient = jax.jit(jax.grad(lambda v: loss(unravel(v), batch)))
    return lambda i: solve(gradient, ravel(params(i)))


def fixed(size: str) -> Step:
    params, batch = cycle(make_params), make_batch()

    def step(i: int) -> np.ndarray:
        flat, unravel = ravel_pytree(params(i))
        return solve(jitonce.jit(jax.grad(lambda v: loss(unravel(v), batch))), flat)

    return step

"""Jitting a loss that is wrapped around a new `unravel` compiles for every fit.

Symptom: handing a flattened loss to a solver is slow on every call, on any release of JAX.

Cause: two `unravel` functions may be equal, but the lambda around each is a new function. So is
`unravel` itself to `jax.jit`, once the last one has been freed.

Fix: flatten once and jit once, or use `jitonce.jit`.
"""

from typing import Any

import jax
from jax.flatten_util import ravel_pytree

import jitonce

from _shared import Step, cycle
from _shared.regression import loss, make_batch, make_params

KIND = "function identity"
CAUSE = "new_function"
SOURCES = (
    "https://github.com/jax-ml/jax/pull/14954",
    "https://docs.jax.dev/en/latest/201/jit.html#jit-and-caching",
)


def naive(size: str) -> Step:
    params, batch = cycle(make_params), make_batch()

    def step(i: int) -> Any:
        flat, unravel = ravel_pytree(params(i))
        return jax.jit(lambda v: loss(unravel(v), batch))(flat)

    return step


def manual(size: str) -> Step:
    params, batch = cycle(make_params), make_batch()
    unravel = ravel_pytree(params(0))[1]
    flat_loss = jax.jit(lambda v: loss(unravel(v), batch))
    return lambda i: flat_loss(ravel_pytree(params(i))[0])


def fixed(size: str) -> Step:
    params, batch = cycle(make_params), make_batch()

    def step(i: int) -> Any:
        flat, unravel = ravel_pytree(params(i))
        return jitonce.jit(lambda v: loss(unravel(v), batch))(flat)

    return step

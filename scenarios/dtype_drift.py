"""State that starts in one dtype and is promoted to another compiles twice.

Symptom: the second step is as slow as the first, and the running totals are not the ints that they
began as.

Cause: the totals start as integer zeros, and adding a float to them promotes them.

Fix: start the state in the dtype that it will have.
"""

import jax
import jax.numpy as jnp

from _shared import Step, stream

KIND = "types and structure"
CAUSE = "dtype"
SOURCES = ("https://docs.jax.dev/en/latest/201/jit.html#jit-and-caching",)


@jax.jit
def accumulate(totals: jax.Array, errors: jax.Array) -> jax.Array:
    return totals + jnp.stack([jnp.abs(errors).sum(), (errors**2).sum(), len(errors)])


def evaluation(totals: jax.Array) -> Step:
    errors = stream(32)

    def step(i: int) -> jax.Array:
        nonlocal totals
        totals = accumulate(totals, errors(i))
        return totals

    return step


def naive(size: str) -> Step:
    return evaluation(totals=jnp.array([0, 0, 0]))


def manual(size: str) -> Step:
    return evaluation(totals=jnp.array([0, 0, 0], jnp.float32))


fixed = manual

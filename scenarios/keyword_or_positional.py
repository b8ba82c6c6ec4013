"""The same arguments compile again when they are passed by keyword.

Symptom: a function that has been warmed up compiles when another part of the program calls it.

Cause: `jax.jit` keys on the pytree of `(args, kwargs)`, and does not match it to the signature.

Fix: keep to one style of call, or use `jitonce.jit`, which moves keywords into position.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp

import jitonce

from _shared import Step, normal, stream

KIND = "types and structure"
CAUSE = "structure"
SOURCES = ("https://github.com/jax-ml/jax/pull/595",)


def similarity(queries: jax.Array, documents: jax.Array) -> jax.Array:
    return queries @ documents.T / jnp.linalg.norm(documents, axis=1)


def three_callers(score: Callable[..., jax.Array]) -> Step:
    queries, documents = stream(4, 8), normal(0, 32, 8)

    def step(i: int) -> jax.Array:
        if i % 3 == 0:
            return score(queries(i), documents)
        if i % 3 == 1:
            return score(queries(i), documents=documents)
        return score(queries=queries(i), documents=documents)

    return step


def naive(size: str) -> Step:
    return three_callers(jax.jit(similarity))


def manual(size: str) -> Step:
    jitted = jax.jit(similarity)
    return three_callers(lambda queries, documents: jitted(queries, documents))


def fixed(size: str) -> Step:
    return three_callers(jitonce.jit(similarity))

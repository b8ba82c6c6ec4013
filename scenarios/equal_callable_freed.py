"""An equal callable misses the cache once the earlier one has been freed.

Symptom: `jax.jit` of a frozen dataclass compiles every time, though its `__eq__` and `__hash__` are
right.

Cause: `jax.jit` holds its function weakly. A temporary dies after the call, and takes its compiled
program along.

Fix: keep the first callable of each value alive. `functools.cache` does it, and so does
`jitonce.jit`.
"""

import functools
from dataclasses import dataclass

import jax
import jax.numpy as jnp

import jitonce

from _shared import Step, stream

KIND = "function identity"
CAUSE = "new_function"
SOURCES = ("https://github.com/jax-ml/jax/pull/1637",)


@dataclass(frozen=True)
class Compressor:
    threshold: float
    ratio: float

    def __call__(self, signal: jax.Array) -> jax.Array:
        excess = jnp.maximum(jnp.abs(signal) - self.threshold, 0)
        return signal - jnp.sign(signal) * excess * (1 - 1 / self.ratio)


def naive(size: str) -> Step:
    audio = stream(256)
    return lambda i: jax.jit(Compressor(0.5, 4.0))(audio(i))


def manual(size: str) -> Step:
    audio = stream(256)
    jit_and_keep = functools.cache(jax.jit)
    return lambda i: jit_and_keep(Compressor(0.5, 4.0))(audio(i))


def fixed(size: str) -> Step:
    audio = stream(256)
    return lambda i: jitonce.jit(Compressor(0.5, 4.0))(audio(i))

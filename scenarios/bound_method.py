"""`jax.jit(self.method)` compiles on every call.

Symptom: an object that jits its own method where it uses it is slow each time.

Cause: each look-up of `self.method` makes a new bound method, which is freed after the call along
with its cache entry. Jitting it once is a worse trap: the attributes are then compiled in, and
later changes to them are ignored without a word.

Fix: pass the state to a pure function, or use `jitonce.jit`, which reads attributes on every call.
"""

import jax
import jax.numpy as jnp

import jitonce

from _shared import Step, normal, stream

KIND = "function identity"
CAUSE = "new_function"
SOURCES = (
    "https://github.com/jax-ml/jax/pull/1637",
    "https://github.com/reservoirpy/reservoirpy/issues/235",
)


def nearest(centres: jax.Array, points: jax.Array) -> jax.Array:
    return jnp.min(jnp.sum((points[:, None] - centres) ** 2, -1), -1)


class Clusters:
    centres: jax.Array

    def distances(self, points: jax.Array) -> jax.Array:
        return nearest(self.centres, points)


def naive(size: str) -> Step:
    clusters, centres, points = Clusters(), stream(4, 2), normal(0, 32, 2)

    def step(i: int) -> jax.Array:
        clusters.centres = centres(i)
        return jax.jit(clusters.distances)(points)

    return step


def manual(size: str) -> Step:
    clusters, centres, points = Clusters(), stream(4, 2), normal(0, 32, 2)
    distances = jax.jit(nearest)

    def step(i: int) -> jax.Array:
        clusters.centres = centres(i)
        return distances(clusters.centres, points)

    return step


def fixed(size: str) -> Step:
    clusters, centres, points = Clusters(), stream(4, 2), normal(0, 32, 2)

    def step(i: int) -> jax.Array:
        clusters.centres = centres(i)
        return jitonce.jit(clusters.distances)(points)

    return step

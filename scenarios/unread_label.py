"""A static label recompiles a function that never reads it.

Symptom: the same computation compiles once for each sample, and the samples differ only in name.

Cause: a static field is part of the pytree's structure, and so of the cache key, whether or not the
function looks at it.

Fix: keep labels out of what is passed: hand over the arrays alone, or blank the label first.
"""

from typing import Any

import jax
import jax.numpy as jnp

from _shared import Step, stream

KIND = "static data"
CAUSE = "static_value"
SOURCES = ("https://github.com/jax-ml/jax/issues/33043",)


@jax.tree_util.register_pytree_node_class
class Spectrum:
    def __init__(self, counts: jax.Array, name: str) -> None:
        self.counts, self.name = counts, name

    def tree_flatten(self) -> tuple[Any, str]:
        return (self.counts,), self.name

    @classmethod
    def tree_unflatten(cls, name: str, children: Any) -> "Spectrum":
        return cls(*children, name)


def centroid(counts: jax.Array) -> jax.Array:
    return jax.nn.softmax(counts) @ jnp.arange(len(counts))


def naive(size: str) -> Step:
    counts = stream(64)
    analyse = jax.jit(lambda spectrum: centroid(spectrum.counts))
    return lambda i: analyse(Spectrum(counts(i), f"sample {i}"))


def manual(size: str) -> Step:
    counts = stream(64)
    analyse = jax.jit(centroid)
    return lambda i: analyse(Spectrum(counts(i), f"sample {i}").counts)


fixed = manual

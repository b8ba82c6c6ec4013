"""Padded graphs still recompile if their index arrays are not padded too.

Symptom: a graph network compiles for every batch, although nodes and edges have a fixed size.

Cause: the arrays of indices for `segment_sum` have one entry for each real edge or node, so their
lengths vary.

Fix: pad them as well, with an index that `segment_sum` drops. Loss and gradients stay the same.
"""

from typing import Any

import jax
import numpy as np

import jitonce

from _shared import Step, cycle
from _shared.graphs import loss, make_batch, make_params

KIND = "shapes"
CAUSE = "shape"
SOURCES = (
    "https://github.com/patrick-kidger/equinox/issues/903",
    "https://docs.jax.dev/en/latest/201/jit.html#jit-and-caching",
)
SIZES = ("small", "large")
STEPS = 10

loss_and_grads = jax.jit(jax.value_and_grad(loss))


def naive(size: str) -> Step:
    params, batches = make_params(size), cycle(lambda seed: make_batch(size, seed), STEPS + 1)
    return lambda i: loss_and_grads(params, batches(i))


def manual(size: str) -> Step:
    params, batches = make_params(size), cycle(lambda seed: make_batch(size, seed), STEPS + 1)

    def padded(indices: np.ndarray) -> np.ndarray:
        length = 1 << (len(indices) - 1).bit_length()
        result = np.full((length, *indices.shape[1:]), -1, indices.dtype)
        result[: len(indices)] = indices
        return result

    def step(i: int) -> Any:
        batch = batches(i)
        batch = batch._replace(links=padded(batch.links), graph_of=padded(batch.graph_of))
        return loss_and_grads(params, batch)

    return step


def fixed(size: str) -> Step:
    params, batches = make_params(size), cycle(lambda seed: make_batch(size, seed), STEPS + 1)

    def padded(indices: np.ndarray) -> np.ndarray:
        return jitonce.pad(indices, jitonce.bucket(len(indices)), value=-1)[0]

    def step(i: int) -> Any:
        batch = batches(i)
        batch = batch._replace(links=padded(batch.links), graph_of=padded(batch.graph_of))
        return loss_and_grads(params, batch)

    return step

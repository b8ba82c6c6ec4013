"""The short last batch of an epoch compiles again.

Symptom: one step near the end of the first epoch takes as long as the very first.

Cause: the batch size does not divide the data set, so the last batch has another shape.

Fix: pad every batch to the full size and mask the loss, or drop the remainder if you can spare it.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jitonce

from _shared import Step, host_normal
from _shared.regression import Params, make_params, predict

KIND = "shapes"
CAUSE = "shape"
SOURCES = ("https://github.com/patrick-kidger/diffrax/issues/111",)

ROWS, BATCH = 200, 32


@jax.jit
def gradient(params: Params, batch: Any, is_real: Any = None) -> Params:
    x, y = batch
    return jax.grad(lambda p: jnp.mean((predict(p, x) - y) ** 2, where=is_real))(params)


def epochs(train: Callable[..., Params]) -> Step:
    params, x, y = make_params(), host_normal(0, ROWS, 8), host_normal(1, ROWS)
    batches = [(x[at : at + BATCH], y[at : at + BATCH]) for at in range(0, ROWS, BATCH)]
    return lambda i: train(params, batches[i % len(batches)])


def naive(size: str) -> Step:
    return epochs(gradient)


def manual(size: str) -> Step:
    def pad(x: np.ndarray, y: np.ndarray) -> Any:
        is_real = np.arange(BATCH) < len(x)
        if missing := BATCH - len(x):
            x, y = np.pad(x, [(0, missing), (0, 0)]), np.pad(y, (0, missing))
        return (x, y), is_real

    return epochs(lambda params, batch: gradient(params, *pad(*batch)))


def fixed(size: str) -> Step:
    return epochs(lambda params, batch: gradient(params, *jitonce.pad(batch, BATCH)))

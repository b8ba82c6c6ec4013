"""Restoring a checkpoint onto a device compiles the step again.

Symptom: the first step after a restore is slow. Nothing is traced, so a print in the function does
not show it.

Cause: `jax.device_put(x, device)` gives a *committed* array and fresh parameters are uncommitted.
JAX compiles the two cases separately, even for the same device.

Fix: commit the parameters from the start.
"""

import jax

from _shared import Step
from _shared.regression import Batch, Params, loss, make_batch, make_params

KIND = "placement and context"
CAUSE = "placement"
SOURCES = ("https://github.com/jax-ml/jax/issues/15924",)


@jax.jit
def train(params: Params, batch: Batch) -> Params:
    return jax.tree_util.tree_map(lambda p, g: p - 0.01 * g, params, jax.grad(loss)(params, batch))


def training_with_a_restore(params: Params) -> Step:
    batch = make_batch()

    def step(i: int) -> Params:
        nonlocal params
        if i == 10:
            checkpoint = jax.device_get(params)
            params = jax.device_put(checkpoint, jax.devices()[0])
        params = train(params, batch)
        return params

    return step


def naive(size: str) -> Step:
    return training_with_a_restore(make_params())


def manual(size: str) -> Step:
    return training_with_a_restore(jax.device_put(make_params(), jax.devices()[0]))


fixed = manual

"""A call inside `jax.default_device` compiles again, even for the same device.

Symptom: a function that is warm in training compiles when evaluation calls it.

Cause: JAX's settings are part of the cache key. The default device is one of them, although it
cannot matter to an argument that is already committed.

Fix: place the arguments, and leave the setting alone; or make every call under the same setting.
"""

import jax

from _shared import Step, cycle
from _shared.regression import loss, make_batch, make_params

KIND = "placement and context"
CAUSE = "context"
SOURCES = ("https://github.com/uwplasma/vmex/pull/325",)


def naive(size: str) -> Step:
    device, score = jax.devices()[0], jax.jit(loss)
    params, batches = jax.device_put(make_params(), device), cycle(make_batch)

    def step(i: int) -> jax.Array:
        if i % 5 == 4:  # evaluation, which pins its device
            with jax.default_device(device):
                return score(params, batches(i))
        return score(params, batches(i))

    return step


def manual(size: str) -> Step:
    device, score = jax.devices()[0], jax.jit(loss)
    params, batches = jax.device_put(make_params(), device), cycle(make_batch)
    return lambda i: score(params, batches(i))


fixed = manual

"""Parameters that start on one device compile again once they are on several.

Symptom: data-parallel training compiles on its first step, and again on its second.

Cause: the parameters go in on one device and come out replicated over the mesh, so the second
call's inputs are sharded otherwise than the first's.

Fix: put the initial state where the step will leave it.
"""

from collections.abc import Callable

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from _shared import Step, cycle
from _shared.regression import Batch, Params, loss, make_batch, make_params

KIND = "placement and context"
CAUSE = "placement"
SOURCES = ("https://github.com/marin-community/marin/pull/8911",)
DEVICES = 2
MIN_JAX = "0.4.13"


@jax.jit
def train(params: Params, batch: Batch) -> Params:
    return jax.tree_util.tree_map(lambda p, g: p - 0.01 * g, params, jax.grad(loss)(params, batch))


def data_parallel(initial: Callable[[Mesh], Params]) -> Step:
    mesh = Mesh(np.array(jax.devices()[:DEVICES]), ("batch",))
    by_rows = NamedSharding(mesh, PartitionSpec("batch"))
    params, batches = initial(mesh), cycle(lambda seed: jax.device_put(make_batch(seed), by_rows))

    def step(i: int) -> Params:
        nonlocal params
        params = train(params, batches(i))
        return params

    return step


def naive(size: str) -> Step:
    return data_parallel(lambda mesh: make_params())


def manual(size: str) -> Step:
    return data_parallel(
        lambda mesh: jax.device_put(make_params(), NamedSharding(mesh, PartitionSpec()))
    )


fixed = manual

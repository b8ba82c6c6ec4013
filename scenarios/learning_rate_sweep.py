"""A learning-rate sweep compiles at every point, disk cache or not.

Symptom: trying ten rates takes ten compilations, and JAX's disk cache (`disk_cache`) does not
help.

Cause: the optimiser closes over the rate, which becomes a constant in the program. Each program
really is another one.

Fix: build the optimiser inside the jitted function, from a traced rate. This needs no library.
"""

import jax
import optax

from _shared import Step
from _shared.disk_cache import turn_on_disk_cache
from _shared.regression import fit, make_batch, make_params

KIND = "optimisers"
CAUSE = "static_value"
SOURCES = ("https://github.com/google-deepmind/optax/issues/577",)
EXTRA_VARIANTS = ("disk_cache",)
STEPS = 10


def naive(size: str) -> Step:
    params, batch = make_params(), make_batch()
    trial = jax.jit(fit, static_argnums=0)
    return lambda i: trial(optax.sgd(0.1 / (i + 1)), params, batch)


def manual(size: str) -> Step:
    params, batch = make_params(), make_batch()
    trial = jax.jit(lambda rate, params, batch: fit(optax.sgd(rate), params, batch))
    return lambda i: trial(0.1 / (i + 1), params, batch)


fixed = manual


def disk_cache(size: str) -> Step:
    turn_on_disk_cache()
    return naive(size)

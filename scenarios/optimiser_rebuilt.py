"""An optimiser that is rebuilt with the same settings recompiles the fit.

Symptom: each fold of a cross-validation compiles, though nothing differs but the data.

Cause: `optax.adam(...)` is a pair of new closures, so as a static argument no two are equal.

Fix: build the optimiser once, or use `jitonce.jit`, which compares closures by value.
"""

import jax
import optax

import jitonce

from _shared import Step, cycle
from _shared.regression import fit, make_batch, make_params

KIND = "optimisers"
CAUSE = "static_identity"
SOURCES = (
    "https://github.com/google-deepmind/optax/issues/353",
    "https://github.com/google-deepmind/optax/issues/197",
)
STEPS = 10


def naive(size: str) -> Step:
    params, folds = make_params(), cycle(make_batch)
    jitted = jax.jit(fit, static_argnums=0)
    return lambda i: jitted(optax.adam(0.01), params, folds(i))


def manual(size: str) -> Step:
    params, folds = make_params(), cycle(make_batch)
    jitted, optimiser = jax.jit(fit, static_argnums=0), optax.adam(0.01)
    return lambda i: jitted(optimiser, params, folds(i))


def fixed(size: str) -> Step:
    params, folds = make_params(), cycle(make_batch)
    jitted = jitonce.jit(fit, static_argnums=0)
    return lambda i: jitted(optax.adam(0.01), params, folds(i))

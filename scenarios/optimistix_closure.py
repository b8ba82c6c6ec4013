"""Optimistix compiles its solver again for each data set that the residuals close over.

Symptom: fitting one small curve after another takes a second each, though a fit is a few dozen
arithmetic steps.

Cause: `least_squares` is jitted inside the library, with the residual function as static data. A
new closure is another function, so the whole solver is traced and compiled around it.

Fix: define the residuals once, and hand the data to the solver as `args`. This needs no library.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optimistix as optx

from _shared import Step, cycle, host_normal

KIND = "inside libraries"
CAUSE = "static_value"
SOURCES = ("https://github.com/patrick-kidger/optimistix/blob/main/optimistix/_least_squares.py",)
NEEDS = ("optimistix",)
TOLERANCE = 1e-3  # the solver's own
STEPS = 3

TIMES = np.linspace(0, 2, 32, dtype=np.float32)
SOLVER = optx.GaussNewton(rtol=1e-4, atol=1e-4)


def decay(seed: int) -> jax.Array:
    return jax.device_put(2 * np.exp(-TIMES) + host_normal(seed, len(TIMES), scale=0.05))


def residuals(curve: jax.Array, observed: jax.Array) -> jax.Array:
    return curve[0] * jnp.exp(-curve[1] * TIMES) - observed


def naive(size: str) -> Step:
    data, guess = cycle(decay), jax.device_put(np.ones(2, np.float32))

    def fit(observed: jax.Array) -> jax.Array:
        return optx.least_squares(lambda curve, _: residuals(curve, observed), SOLVER, guess).value

    return lambda i: fit(data(i))


def manual(size: str) -> Step:
    data, guess = cycle(decay), jax.device_put(np.ones(2, np.float32))

    def fit(observed: jax.Array) -> jax.Array:
        return optx.least_squares(residuals, SOLVER, guess, args=observed).value

    return lambda i: fit(data(i))


fixed = manual

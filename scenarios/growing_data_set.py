"""A model that is fitted again after each trial compiles for each trial.

Symptom: a Bayesian optimiser spends its time compiling, though its Gaussian process is tiny.

Cause: the arrays of trials grow by one row, so no two fits share a shape.

Fix: `jitonce.jit(f, pad=True)`, which still traces each size, and compiles once more when the size
first changes. Padding by hand spares that too, but must keep the padding out of the result: before
a Cholesky factorisation that takes an identity block, and no mask on a sum will do.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

import jitonce

from _shared import Step, host_normal

KIND = "shapes"
CAUSE = "shape"
SOURCES = ("https://github.com/ai-dynamo/aisimulate/pull/191",)
MIN_JAX = "0.7.2"
STEPS = 10

FIRST, MOST, NOISE = 5, 16, 0.1


def kernel(a: jax.Array, b: jax.Array) -> jax.Array:
    return jnp.exp(-0.5 * ((a[:, None] - b[None]) ** 2).sum(-1))


def upper_bound(covariance: jax.Array, cross: jax.Array, scores: jax.Array) -> jax.Array:
    white = jax.scipy.linalg.solve_triangular(jnp.linalg.cholesky(covariance), cross, lower=True)
    mean = cross.T @ jax.scipy.linalg.solve(covariance, scores, assume_a="pos")
    return mean + 2 * jnp.sqrt(1 - (white**2).sum(0))


def promise(points: jax.Array, scores: jax.Array, candidates: jax.Array) -> jax.Array:
    covariance = kernel(points, points) + NOISE * jnp.eye(len(points))
    return upper_bound(covariance, kernel(points, candidates), scores)


@jax.jit
def padded_promise(
    points: jax.Array, scores: jax.Array, candidates: jax.Array, count: int
) -> jax.Array:
    is_real = jnp.arange(MOST) < count
    covariance = kernel(points, points) + NOISE * jnp.eye(MOST)
    covariance = jnp.where(is_real[:, None] & is_real, covariance, jnp.eye(MOST))
    return upper_bound(covariance, is_real[:, None] * kernel(points, candidates), scores)


def trials(rate: Callable[..., jax.Array]) -> Step:
    points, scores = host_normal(0, MOST, 2), host_normal(1, MOST)
    candidates = host_normal(2, 50, 2)

    def step(i: int) -> jax.Array:
        count = FIRST + i % (STEPS + 1)
        return rate(points[:count], scores[:count], candidates)

    return step


def naive(size: str) -> Step:
    return trials(jax.jit(promise))


def manual(size: str) -> Step:
    def rate(points: np.ndarray, scores: np.ndarray, candidates: np.ndarray) -> jax.Array:
        extra = MOST - len(points)
        padded = np.pad(points, ((0, extra), (0, 0))), np.pad(scores, (0, extra))
        return padded_promise(*padded, candidates, len(points))

    return trials(rate)


def fixed(size: str) -> Step:
    return trials(jitonce.jit(promise, pad=True))

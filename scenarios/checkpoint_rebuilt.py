"""A scan body that is wrapped in `jax.checkpoint` anew recompiles the scan.

Symptom: a simulation that ran without recompiling starts to once it is checkpointed to save memory.

Cause: the body is a named function, but `jax.checkpoint(body)` is a new wrapper on each call, and
that is what `lax.scan` sees.

Fix: apply `jax.checkpoint` once, with the whole rollout under `jit`, or use `jitonce.scan`.
"""

import jax
import jax.numpy as jnp

import jitonce

from _shared import Step, normal, stream

KIND = "function identity"
CAUSE = "new_function"
SOURCES = ("https://github.com/jax-ml/jax/issues/9661",)


def diffuse(heat: jax.Array, source: jax.Array) -> tuple[jax.Array, None]:
    return heat + 0.1 * (jnp.roll(heat, 1) - 2 * heat + jnp.roll(heat, -1)) + source, None


def naive(size: str) -> Step:
    heat, sources = stream(16), normal(0, 20, 16)
    return lambda i: jax.lax.scan(jax.checkpoint(diffuse), heat(i), sources)


def manual(size: str) -> Step:
    heat, sources = stream(16), normal(0, 20, 16)
    rollout = jax.jit(lambda start, xs: jax.lax.scan(jax.checkpoint(diffuse), start, xs))
    return lambda i: rollout(heat(i), sources)


def fixed(size: str) -> Step:
    heat, sources = stream(16), normal(0, 20, 16)
    return lambda i: jitonce.scan(jax.checkpoint(diffuse), heat(i), sources)

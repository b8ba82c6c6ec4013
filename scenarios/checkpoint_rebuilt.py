"""A scan body that is wrapped in `jax.checkpoint` anew recompiles the scan.

Symptom: once its body is checkpointed, a rollout compiles on every call, even without a gradient.

Cause: the body is a named function, but `jax.checkpoint(body)` is a new wrapper on each call, and
that is what `lax.scan` sees.

Fix: jit the whole rollout, so that the body is wrapped only once, or use `jitonce.scan`.
"""

import jax
import jax.numpy as jnp

import jitonce

from _shared import Step, normal, stream

KIND = "function identity"
CAUSE = "new_function"
SOURCES = (
    "https://docs.jax.dev/en/latest/201/jit.html#jit-and-caching",
    "https://github.com/jax-ml/jax/issues/14743",
)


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

"""A `custom_vjp` from a factory recompiles the function that it is passed to.

Symptom: a jitted gradient compiles on every call, though it is always given the same rule.

Cause: the factory makes a new `jax.custom_vjp` object each time. As a static argument it compares
by identity.

Fix: call the factory once for each setting, or use `jitonce.jit`, which compares the rules' code.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

import jitonce

from _shared import Step, normal, stream

KIND = "function identity"
CAUSE = "static_identity"
SOURCES = ("https://docs.jax.dev/en/latest/201/jit.html#marking-arguments-as-static",)


def make_quantiser(levels: int) -> Callable[..., Any]:
    """Rounds on the way forward, and lets the gradient straight through."""
    quantise = jax.custom_vjp(lambda w: jnp.round(w * levels) / levels)
    quantise.defvjp(lambda w: (jnp.round(w * levels) / levels, None), lambda _, g: (g,))
    return quantise


def gradient(quantise: Callable[..., Any], weights: jax.Array, x: jax.Array) -> jax.Array:
    return jax.grad(lambda w: jnp.mean((x @ quantise(w)) ** 2))(weights)


def naive(size: str) -> Step:
    weights, x = stream(8), normal(0, 32, 8)
    jitted = jax.jit(gradient, static_argnums=0)
    return lambda i: jitted(make_quantiser(16), weights(i), x)


def manual(size: str) -> Step:
    weights, x = stream(8), normal(0, 32, 8)
    jitted, quantiser = jax.jit(gradient, static_argnums=0), functools.cache(make_quantiser)
    return lambda i: jitted(quantiser(16), weights(i), x)


def fixed(size: str) -> Step:
    weights, x = stream(8), normal(0, 32, 8)
    jitted = jitonce.jit(gradient, static_argnums=0)
    return lambda i: jitted(make_quantiser(16), weights(i), x)

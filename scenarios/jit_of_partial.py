"""`jax.jit(Partial(f, value))` compiles for every value.

Symptom: a sweep over one setting compiles at each point, though `Partial` is meant to be traceable.

Cause: a `Partial` is taken apart only when it is an argument. As the function under `jax.jit` it is
one more new object, and its value is compiled in.

Fix: jit the function itself and pass it the value, or use `jitonce.partial` and `jitonce.jit`.
"""

import jax
from jax.tree_util import Partial

import jitonce

from _shared import Step, normal

KIND = "function identity"
CAUSE = "new_function"
SOURCES = (
    "https://docs.jax.dev/en/latest/201/jit.html#jit-and-caching",
    "https://github.com/jax-ml/jax/issues/14743",
)
EXTRA_VARIANTS = ("no_jit",)


def soften(temperature: float, logits: jax.Array) -> jax.Array:
    return jax.nn.softmax(logits / temperature)


def naive(size: str) -> Step:
    logits = normal(0, 16, 10)
    return lambda i: jax.jit(Partial(soften, 1 + 0.1 * i))(logits)


def manual(size: str) -> Step:
    logits = normal(0, 16, 10)
    jitted = jax.jit(soften)
    return lambda i: jitted(1 + 0.1 * i, logits)


def fixed(size: str) -> Step:
    logits = normal(0, 16, 10)
    return lambda i: jitonce.jit(jitonce.partial(soften, 1 + 0.1 * i))(logits)


def no_jit(size: str) -> Step:
    logits = normal(0, 16, 10)
    return lambda i: Partial(soften, 1 + 0.1 * i)(logits)

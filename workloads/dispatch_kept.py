"""A kept `jitonce.jit(f)` on two small arrays."""

import jax

import jitonce

from _calls import add, calling
from _inputs import Step, normal

KIND = "dispatch"
EXTRA_VARIANTS = ("jax_jit",)


def workload(size: str) -> Step:
    return calling(jitonce.jit(add), normal(0, 4), normal(1, 4))


def jax_jit(size: str) -> Step:
    return calling(jax.jit(add), normal(0, 4), normal(1, 4))

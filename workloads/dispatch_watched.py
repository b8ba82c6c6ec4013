"""A kept `jax.jit(f)` inside `jitonce.watch`."""

import jax

import jitonce

from _calls import add, calling
from _inputs import Step, normal

KIND = "dispatch"
EXTRA_VARIANTS = ("unwatched",)


def workload(size: str) -> Step:
    jitonce.watch().__enter__()  # for as long as this process lasts
    return unwatched(size)


def unwatched(size: str) -> Step:
    return calling(jax.jit(add), normal(0, 4), normal(1, 4))

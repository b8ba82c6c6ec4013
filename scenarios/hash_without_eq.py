"""A callable with `__hash__` and no `__eq__` never hits the cache.

Symptom: `lax.scan` over a new instance of a small callable class compiles every time, although the
class was given a `__hash__` to prevent just that.

Cause: a cache needs equality as well as a hash, and without `__eq__` that is identity. The usual
advice, adding `__eq__`, is only half the cure: JAX holds functions weakly, so the entry dies with
the instance that made it. The variant `eq_only` shows this.

Fix: add `__eq__` and keep the first instance alive, or use `jitonce.scan`, which needs neither.
"""

import jax

import jitonce

from _shared import Step, normal, stream

KIND = "function identity"
CAUSE = "new_function"
SOURCES = ("https://github.com/jax-ml/jax/issues/14743",)
EXTRA_VARIANTS = ("eq_only",)


class Smoother:
    def __init__(self, decay: float) -> None:
        self.decay = decay

    def __hash__(self) -> int:
        return hash(self.decay)

    def __call__(self, mean: jax.Array, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        mean = self.decay * mean + (1 - self.decay) * x
        return mean, mean


class EqualSmoother(Smoother):
    __hash__ = Smoother.__hash__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, EqualSmoother) and other.decay == self.decay


def naive(size: str) -> Step:
    start, signal = normal(0, 4), stream(32, 4)
    return lambda i: jax.lax.scan(Smoother(0.9), start, signal(i))


def eq_only(size: str) -> Step:
    start, signal = normal(0, 4), stream(32, 4)
    return lambda i: jax.lax.scan(EqualSmoother(0.9), start, signal(i))


def manual(size: str) -> Step:
    start, signal = normal(0, 4), stream(32, 4)
    scan = jax.jit(jax.lax.scan, static_argnums=0)  # holds its static argument, so keeps it alive
    return lambda i: scan(EqualSmoother(0.9), start, signal(i))


def fixed(size: str) -> Step:
    start, signal = normal(0, 4), stream(32, 4)
    return lambda i: jitonce.scan(Smoother(0.9), start, signal(i))

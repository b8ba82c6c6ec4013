"""A static config that compares by identity recompiles for every copy.

Symptom: a solver compiles on each call, with settings that print exactly alike.

Cause: a class without `__eq__` compares by identity, and the settings are built anew for each call.

Fix: make the class a frozen dataclass, or use `jitonce.jit` where the class is not yours to change.
"""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

import jitonce

from _shared import Step, stream

KIND = "static data"
CAUSE = "static_identity"
SOURCES = ("https://github.com/uwplasma/vmex/pull/199",)


class Settings:
    def __init__(self, sweeps: int, damping: float) -> None:
        self.sweeps, self.damping = sweeps, damping


@dataclass(frozen=True)
class FrozenSettings:
    sweeps: int
    damping: float


def relax(field: jax.Array, settings: Any) -> jax.Array:
    for _ in range(settings.sweeps):
        field += settings.damping * ((jnp.roll(field, 1) + jnp.roll(field, -1)) / 2 - field)
    return field


def naive(size: str) -> Step:
    field, solve = stream(32), jax.jit(relax, static_argnums=1)
    return lambda i: solve(field(i), Settings(sweeps=2, damping=0.5))


def manual(size: str) -> Step:
    field, solve = stream(32), jax.jit(relax, static_argnums=1)
    return lambda i: solve(field(i), FrozenSettings(sweeps=2, damping=0.5))


def fixed(size: str) -> Step:
    field, solve = stream(32), jitonce.jit(relax, static_argnums=1)
    return lambda i: solve(field(i), Settings(sweeps=2, damping=0.5))

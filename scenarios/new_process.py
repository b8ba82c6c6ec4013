"""Each run of a script compiles what the last run has compiled.

Symptom: nothing recompiles within a run, but every run, job or worker starts with the same wait.

Cause: JAX keeps executables in memory alone, unless it is told of a folder. Here each step is a new
process, whose imports are not measured.

Fix: turn on JAX's disk cache, as `manual` does, or the store of `jitonce reuse`, which also serves
runs whose captured data differ. Either way each process still traces.
"""

import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
from jax.experimental.compilation_cache import compilation_cache

import jitonce

from _shared import Step, normal

KIND = "compile cost"
SOURCES = (
    "https://github.com/climate-analytics-lab/jax-gcm/issues/592",
    "https://docs.jax.dev/en/latest/persistent_compilation_cache.html",
)
NEW_PROCESS = True
MIN_JAX = "0.7.2"
STEPS = 3


def tendency(air: jax.Array) -> jax.Array:
    """Of a toy atmosphere, by level, latitude and longitude."""
    wind = jnp.gradient(air, axis=1) * jnp.gradient(air, axis=2)
    sunlight = jnp.exp(-jax.lax.associative_scan(jnp.add, jax.nn.softplus(air) / len(air)))
    convection = jnp.sort(air, axis=0) - air
    return sunlight + 0.1 * convection - 0.1 * wind - jax.scipy.special.erf(air)


@jax.jit
def forecast(air: jax.Array) -> jax.Array:
    def advance(_: int, air: jax.Array) -> jax.Array:
        return air + 0.01 * tendency(air + 0.005 * tendency(air))

    return jax.lax.fori_loop(0, 4, advance, air)


def naive(size: str) -> Step:
    air = normal(0, 8, 16, 16)
    return lambda i: forecast(air)


def manual(size: str) -> Step:
    jax.config.update("jax_compilation_cache_dir", str(Path(tempfile.gettempdir(), "cache")))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)  # by default, a second
    compilation_cache.reset_cache()  # needed only if something has compiled already
    air = normal(0, 8, 16, 16)
    return lambda i: forecast(air)


def fixed(size: str) -> Step:
    jitonce.reuse(store=Path(tempfile.gettempdir(), "store"))
    air = normal(0, 8, 16, 16)
    return lambda i: forecast(air)

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jitonce
from jitonce.observe.recorder import Recorder

from helpers import JAX, Version

if Version("0.7.2") > JAX:  # where all that reuse does is step aside
    collect_ignore = [f"test_{name}.py" for name in ("commands", "features", "lifetime", "sharing")]


@pytest.fixture(autouse=True)
def empty_table():
    jitonce.clear_cache()


def _on_host(array):
    is_key = jnp.issubdtype(array.dtype, jax.dtypes.prng_key)
    return np.asarray(jax.random.key_data(array) if is_key else array)


def _assert_alike(actual, expected):
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for got, wanted in zip(jax.tree.leaves(actual), jax.tree.leaves(expected)):
        if isinstance(wanted, jax.Array):
            assert jax.typeof(got) == jax.typeof(wanted)
            assert (got.sharding, got.committed) == (wanted.sharding, wanted.committed)
            got, wanted = _on_host(got), _on_host(wanted)
        if np.issubdtype(np.asarray(wanted).dtype, np.inexact):
            np.testing.assert_allclose(got, wanted, rtol=64 * np.finfo(np.asarray(got).dtype).eps)
        else:
            np.testing.assert_array_equal(got, wanted)


@pytest.fixture
def against_plain():
    """Runs `step` on each value with reuse and without, and holds the results to each other.

    Returns the number of compiles in each step with reuse.
    """

    def run(step, values=(2, 3, 5), **options):
        results, counts = [], []
        with jitonce.reuse(**options) as handle:
            for value in values:
                with Recorder() as recorder:
                    results.append(step(value))
                counts.append(recorder.take().compiles)
            assert handle.is_on
        for value, result in zip(values, results):
            _assert_alike(result, step(value))
        return counts

    return run

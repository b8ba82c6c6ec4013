import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jitonce

from helpers import JAX, Version

if Version("0.7.2") > JAX:  # where nothing is padded
    collect_ignore_glob = ["test_*.py"]


@pytest.fixture(autouse=True)
def empty_tables():
    jitonce.clear_cache()


@pytest.fixture
def padded_calls(monkeypatch):
    """A list that grows by one whenever a padded executable runs."""
    from jitonce._programs.padded.family import PaddedRunner

    calls, run = [], PaddedRunner.__call__
    monkeypatch.setattr(PaddedRunner, "__call__", lambda *both: calls.append(None) or run(*both))
    return calls


@pytest.fixture
def small_buckets(monkeypatch):
    """Capacities of 8 and 64, so that a test's sizes lie on their edges."""
    monkeypatch.setattr("jitonce._programs.padded.buckets.SPACINGS", (3,))
    monkeypatch.setattr("jitonce._programs.padded.buckets.SMALL_EXTRA_SECONDS", 1.0)


def _wild(shape, dtype):
    if dtype == np.bool_:
        values = [True, False]
    elif jnp.issubdtype(dtype, np.inexact):
        values = [np.nan, np.inf, 1e4, -np.inf, -np.nan]
    else:
        values = [0, np.iinfo(dtype).max, 1, np.iinfo(dtype).min, 2]
    return np.array(values, dtype)[np.indices(shape).sum(0) % len(values)]


@pytest.fixture
def poison(monkeypatch):
    """Fills the padding of every value, at every equation, with the worst of its type."""
    from jitonce._programs.padded.arrays import real_mask
    from jitonce._programs.padded.interpreter import PaddedInterpreter

    clean = PaddedInterpreter.conform

    def poisoned(self, atom, given):
        value = clean(self, atom, given)
        if not atom.varies() or not isinstance(value.array.dtype, np.dtype):
            return value
        array = jax.lax.select(
            real_mask(value), value.array, _wild(value.array.shape, atom.aval.dtype)
        )
        return value._replace(array=array, is_zeroed=False)

    monkeypatch.setattr(PaddedInterpreter, "conform", poisoned)


def _assert_rounding_alone(actual, expected):
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for (path, got), wanted in zip(jax.tree.leaves_with_path(actual), jax.tree.leaves(expected)):
        name = jax.tree_util.keystr(path)
        assert jax.typeof(got) == jax.typeof(wanted), name
        if isinstance(wanted, jax.Array):
            assert (got.sharding, got.committed) == (wanted.sharding, wanted.committed), name
        if jnp.issubdtype(jax.typeof(wanted).dtype, jax.dtypes.prng_key):
            got, wanted = jax.random.key_data(got), jax.random.key_data(wanted)
        got, wanted = np.asarray(got), np.asarray(wanted)
        if jnp.issubdtype(wanted.dtype, np.inexact):
            tolerance = 200 * float(jnp.finfo(wanted.dtype).eps) if wanted.itemsize > 2 else 0.05
            got, wanted = got.astype(complex), wanted.astype(complex)
            scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
            np.testing.assert_allclose(got, wanted, 0, tolerance * scale, err_msg=name)
        else:
            np.testing.assert_array_equal(got, wanted, err_msg=name)


@pytest.fixture
def assert_rounding_alone():
    return _assert_rounding_alone


@pytest.fixture
def against_plain():
    """Runs `step` on each size with padding and without, compares, and returns the handle."""

    def run(step, sizes=(3, 4, 5, 7), skip=0):
        with jitonce.reuse(pad=True) as handle:
            results = [step(size) for size in sizes]
        _assert_rounding_alone(results[skip:], [step(size) for size in sizes[skip:]])
        return handle

    return run

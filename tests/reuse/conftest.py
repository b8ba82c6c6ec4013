import os
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jitonce
from jitonce.observe.recorder import Recorder

from helpers import JAX, Version

if Version("0.7.2") > JAX:  # where all that reuse does is step aside
    _tests = {path.name for path in Path(__file__).parent.glob("test_*.py")}
    collect_ignore = sorted(_tests - {"test_stepping_aside.py"})


@pytest.fixture(autouse=True)
def empty_table():
    jitonce.clear_cache()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The current one, for scripts that run in processes of their own."""
    paths = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(os.path.abspath(p) for p in paths if p))
    monkeypatch.delenv("XLA_FLAGS")
    monkeypatch.setenv("JITONCE_CACHE_DIR", str(tmp_path / "jitonce"))
    monkeypatch.chdir(tmp_path)
    return tmp_path


def _bits(array):
    """With one pattern for every NaN, whose sign and payload nothing settles."""
    if jnp.issubdtype(array.dtype, jax.dtypes.prng_key):
        array = jax.random.key_data(array)
    host = np.array(array, order="C").reshape(-1)
    if jnp.issubdtype(host.dtype, jnp.inexact):
        host = host.view(host.real.dtype)
        host[host != host] = np.nan
    return host


def _assert_alike(actual, expected):
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    differing = []
    for (path, got), wanted in zip(jax.tree.leaves_with_path(actual), jax.tree.leaves(expected)):
        if isinstance(wanted, jax.Array):
            assert jax.typeof(got) == jax.typeof(wanted)
            assert (got.sharding, got.committed) == (wanted.sharding, wanted.committed)
        if isinstance(wanted, (jax.Array, np.ndarray)):
            got, wanted = _bits(got).tobytes(), _bits(wanted).tobytes()
        if got != wanted:
            differing.append(jax.tree_util.keystr(path))
    assert differing == []


@pytest.fixture
def assert_as_plain():
    """Holds results to those that plain JAX gives when it calls a function, bit for bit."""

    def compare(results, compute):
        jax.clear_caches()  # or else a function that is kept would run the executable of reuse
        _assert_alike(results, compute())

    return compare


@pytest.fixture
def against_plain(assert_as_plain):
    """Runs `step` on each value with reuse and without, and compares all but the first `skip`.

    Returns the number of compiles in each step with reuse.
    """

    def run(step, values=(2, 3, 5), skip=0, **options):
        results, counts = [], []
        with jitonce.reuse(**options) as handle:
            for value in values:
                with Recorder() as recorder:
                    results.append(step(value))
                counts.append(recorder.take().compiles)
            assert handle.is_on
        assert_as_plain(results[skip:], lambda: [step(value) for value in values[skip:]])
        return counts

    return run

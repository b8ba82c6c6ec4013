"""Shared by the tests."""

import os
import subprocess
import sys
import textwrap
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from packaging.version import Version

import jitonce
from jitonce.observe.recorder import Recorder

JAX = Version(jax.__version__)

counts_traces = pytest.mark.skipif(
    os.environ.get("JITONCE_CHECK") == "1", reason="every call is traced"
)


def needs_jax(version):
    return pytest.mark.skipif(Version(version) > JAX, reason=f"needs JAX {version}")


def script(source, name="script", **variables):
    """A module of the user's, with the usual imports."""
    module = types.ModuleType(name)
    vars(module).update(jax=jax, jnp=jnp, np=np, jitonce=jitonce, **variables)
    exec(textwrap.dedent(source), vars(module))
    return module


def compiles(step, times=4):
    """Compilations in `times` calls of `step(i)` that follow a first one."""
    step(0)
    with Recorder() as recorder:
        for i in range(1, times + 1):
            step(i)
    return recorder.take().compiles


def cli(*arguments, **options):
    """Runs the command line in a process of its own."""
    command = [sys.executable, "-m", "jitonce", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, **options)


def array(*values):
    """A JAX array, made without compiling anything."""
    return jax.device_put(np.array(values, np.float32))


def assert_same(actual, expected):
    actual_leaves, actual_tree = jax.tree_util.tree_flatten(actual)
    expected_leaves, expected_tree = jax.tree_util.tree_flatten(expected)
    assert actual_tree == expected_tree
    for got, wanted in zip(actual_leaves, expected_leaves):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-6)

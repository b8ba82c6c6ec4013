"""Shared by the tests."""

import subprocess
import sys

import jax
import numpy as np
from packaging.version import Version

from jitonce.observe.recorder import Recorder

JAX = Version(jax.__version__)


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

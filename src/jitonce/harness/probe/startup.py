"""What a measuring process does before its first step."""

import contextlib
import importlib.util
import inspect
import re
import sys
import unittest
import warnings

import jax
import numpy as np

from jitonce._compat import backend


class NoReuse(unittest.SkipTest):
    """`jitonce.reuse()` is absent or stays off on this side, whatever the scenario."""


def start_backend() -> None:
    """Pays for XLA's start-up, which would otherwise fall to whichever variant compiles first."""
    backend.forget_disk_cache()
    jax.jit(lambda x: x ^ x + x)(np.ones(7, np.uint8)).block_until_ready()
    if jax.default_backend() != "cpu":
        start_device_libraries()


def start_device_libraries() -> None:
    """A GPU loads cuBLAS, cuDNN and cuSOLVER when a program first uses each."""
    x = np.eye(67, dtype=np.float32)
    for use in (
        lambda x: x @ x,
        lambda x: jax.lax.conv(x[None, None], x[None, None, :5, :5], (1, 1), "VALID"),
        jax.numpy.linalg.cholesky,
    ):
        with contextlib.suppress(RuntimeError):  # only a scenario that uses it need fail
            jax.jit(use)(x).block_until_ready()


def turn_on_reuse(options: dict[str, object], runs_self_test: bool) -> None:
    """Calls the side's own `jitonce.reuse()`, or raises a skip.

    `runs_self_test` also compiles a first program, so that the self-test is timed in no step.
    """
    reuse = getattr(sys.modules.get("jitonce"), "reuse", None)
    if reuse is None:
        raise NoReuse("this side has no jitonce.reuse()")
    if absent := options.keys() - inspect.signature(reuse).parameters:
        raise unittest.SkipTest(f"this side's jitonce.reuse() takes no `{min(absent)}`")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the result gives the reason
        handle = reuse(**options)
        if runs_self_test:
            jax.jit(lambda x: -x)(1)
    if not handle.is_on:
        raise NoReuse(handle.reason)


def check_needs(needs: list[str], min_jax: str, devices: int) -> None:
    if jax.__version_info__ < tuple(map(int, re.findall(r"\d+", min_jax)[:3])):
        raise unittest.SkipTest(f"needs JAX {min_jax} or later")
    for package in needs:
        if importlib.util.find_spec(package.partition(".")[0]) is None:
            raise unittest.SkipTest(f"needs {package}, which is not installed")
    if jax.local_device_count() < devices:
        raise unittest.SkipTest(f"needs {devices} devices, and has {jax.local_device_count()}")

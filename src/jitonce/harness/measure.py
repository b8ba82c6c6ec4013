"""Measures one variant of one scenario, in this process, which must never have run it."""

import importlib.util
import statistics
import sys
import time
import unittest
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import jax
import numpy as np
import psutil
from packaging.version import Version

import jitonce
from jitonce._compat import backend, core
from jitonce._compat.events import Stage
from jitonce._library.results import children_of
from jitonce.harness import outputs
from jitonce.observe.recorder import Recorder

DEFAULT_STEPS = 20
DEFAULT_TOLERANCE = 1e-4
WARM_STEPS = 300
WARM_SECONDS = 0.15
WARM_MINIMUM = 10
WARM_PATIENCE = 2  # further steps that compile, in a row, before we stop looking for warm ones

Step = Callable[[int], Any]


class Unusable(Exception):
    """The scenario does not keep to the contract."""


def start_backend() -> None:
    """Pays for XLA's start-up, which would otherwise fall to whichever variant compiles first."""
    backend.forget_disk_cache()
    jax.jit(lambda x: x ^ x + x)(np.ones(7, np.uint8)).block_until_ready()


def check_needs(needs: list[str], min_jax: str, devices: int) -> None:
    if Version(jax.__version__) < Version(min_jax):
        raise unittest.SkipTest(f"needs JAX {min_jax} or later")
    for package in needs:
        if importlib.util.find_spec(package.partition(".")[0]) is None:
            raise unittest.SkipTest(f"needs {package}, which is not installed")
    if jax.local_device_count() < devices:
        raise unittest.SkipTest(f"needs {devices} devices, and has {jax.local_device_count()}")


def import_scenario(path: Path) -> ModuleType:
    """Runs a scenario file, with the modules beside it importable."""
    sys.path.insert(0, str(path.parent))
    spec = importlib.util.spec_from_file_location("scenario", path)
    assert spec is not None
    assert spec.loader is not None
    # The wheel's scenarios lie in site-packages, but stand for the user's own code.
    jitonce.follow("scenario")
    jitonce.follow("_shared")
    module = sys.modules["scenario"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def measure(path: Path, variant: str, size: str, store: Path) -> dict[str, Any]:
    """Every measured key, and the scenario's tolerance. The outputs go to the file `store`."""
    with Recorder() as recorder, store.open("wb") as file:
        module = import_scenario(path)
        steps, tolerance = _settings(module)
        step = getattr(module, variant)(size)
        if not callable(step):
            raise Unusable(f"{variant}(size) must return a function step(i), not {step!r}")
        setup = recorder.take()
        _await_everything()

        def timed(i: int) -> float:
            seconds, output = _time(step, i)
            outputs.append(dict(_on_host(output)) or _nothing_to_compare(output), file)
            return seconds

        first_step_s, first = timed(0), recorder.take()
        process = psutil.Process()
        resident = process.memory_info().rss
        seconds = [timed(i) for i in range(1, steps + 1)]
        growth = process.memory_info().rss - resident
        later = recorder.take()
        warm = list(_warm_times(step, steps + 1, recorder))
    return {
        "first_step_s": first_step_s,
        "trace_s": first.trace_s,
        "lower_s": first.lower_s if first.lower_s or not first.compiles else None,  # unreported
        "compile_s": first.compile_s,
        "recompiles": later.compiles,
        "retraces": later.traces,
        "recompile_s": later.seconds,
        "step_s": statistics.fmean(seconds),
        "warm_step_s": statistics.median(warm) if warm else None,
        "growth_bytes": growth / steps,
        "steps": steps,
        "setup_compiles": setup.compiles,
        "tolerance": tolerance,
    }


def _settings(module: ModuleType) -> tuple[int, float]:
    steps = getattr(module, "STEPS", DEFAULT_STEPS)
    tolerance = getattr(module, "TOLERANCE", DEFAULT_TOLERANCE)
    if type(steps) is not int or steps < 1:
        raise Unusable(f"STEPS must be a whole number above 0, not {steps!r}")
    if type(tolerance) not in (int, float) or not tolerance >= 0:
        raise Unusable(f"TOLERANCE must be a number, 0 or more, not {tolerance!r}")
    return steps, tolerance


def _await_everything() -> None:
    """Work that set-up has left running must not be billed to step 0."""
    jax.block_until_ready(jax.live_arrays())


def _time(step: Step, i: int) -> tuple[float, Any]:
    start = time.perf_counter()
    output = step(i)
    for leaf in jax.tree_util.tree_leaves(output):
        if hasattr(leaf, "block_until_ready"):
            leaf.block_until_ready()
    return time.perf_counter() - start, output


def _warm_times(step: Step, start: int, recorder: Recorder) -> Iterator[float]:
    spent, cold = 0.0, 0
    for count, i in enumerate(range(start, start + WARM_STEPS)):
        try:
            seconds, _ = _time(step, i)
        except Exception:  # it need only work for its own steps
            return
        spent += seconds
        cold = cold + 1 if any(e.stage is not Stage.TRACE for e in recorder.log) else 0
        recorder.log.clear()
        if not cold:
            yield seconds
        if cold >= WARM_PATIENCE or (spent > WARM_SECONDS and count + 1 >= WARM_MINIMUM):
            return


def _on_host(value: Any, path: str = "output") -> Iterator[tuple[str, np.ndarray]]:
    children = children_of(value)
    if children is not None:
        labels = map(repr, sorted(value)) if type(value) is dict else range(len(children))
        for label, child in zip(labels, children):
            yield from _on_host(child, f"{path}[{label}]")
        return
    is_array = core.is_array(value) or isinstance(value, (np.ndarray, np.generic))
    if not (is_array or isinstance(value, (int, float, complex))):
        raise Unusable(f"{path} of a step is a {type(value).__name__}, which cannot be compared")
    array = core.to_host(value) if is_array else np.asarray(value)
    if array.dtype.kind in "OSUMm":
        raise Unusable(f"{path} of a step has dtype {array.dtype}, which cannot be compared")
    # A NumPy float64 and a JAX float32 are the same answer. Integers must lose nothing.
    narrow = array.astype(jax.dtypes.canonicalize_dtype(array.dtype), copy=False)
    yield path, array if array.dtype.kind in "iu" and (narrow != array).any() else narrow


def _nothing_to_compare(output: Any) -> Any:
    raise Unusable(f"a step returned {output!r}, which cannot be compared: return its arrays")

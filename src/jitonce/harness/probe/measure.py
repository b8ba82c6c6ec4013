"""Measures one variant of one scenario, in this process, which must never have run it."""

import contextlib
import gc
import importlib.util
import itertools
import re
import statistics
import sys
import time
import unittest
import warnings
from collections.abc import Callable, Generator, Iterator
from types import ModuleType
from typing import Any

import jax
import numpy as np

from jitonce._compat import backend, core, jaxprs
from jitonce._compat.events import Stage
from jitonce.harness import outputs
from jitonce.observe.recorder import Recorder

try:
    import psutil
except ImportError:  # another interpreter need not have it
    psutil = None  # type: ignore[assignment]

DEFAULT_STEPS = 20
DEFAULT_TOLERANCE = 1e-4

# A turn is long enough to refill the processor's caches, and short beside the machine's drift.
LATER_TURN_S = 0.02
WARM_TURN_S = 0.004
WARM_TURN_STEPS = 100
WARM_TURNS = (4, 16)  # the least, and the most
WARM_SECONDS = 0.25
WARM_PATIENCE = 2  # further steps that compile, in a row, before we stop looking for warm ones

_COLD = (Stage.COMPILE, Stage.LOAD)

Step = Callable[[int], Any]
Turn = dict[str, Any]


class Unusable(Exception):
    """The scenario does not keep to the contract."""


class NoReuse(unittest.SkipTest):
    """`jitonce.reuse()` cannot be had on this side, whatever the scenario."""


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


def turn_on_reuse() -> None:
    """The side's own. It meets a first program here, so that its self-test falls to no step."""
    reuse = getattr(sys.modules.get("jitonce"), "reuse", None)
    if reuse is None:
        raise NoReuse("this side has no jitonce.reuse()")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the result gives the reason
        handle = reuse()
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


def turns(job: dict[str, Any]) -> Iterator[Turn]:
    """Does one turn's work for each item, which holds what was found and the `next` phase.

    The last item has no next phase. The outputs go to the file that the job names.
    """
    with Recorder() as recorder, open(job["outputs"], "wb") as file:
        module = _import_scenario(job["path"])
        steps, tolerance = _settings(module)
        steps = steps if job["steps"] is None else min(steps, job["steps"])
        step = getattr(module, job["variant"])(job["size"])
        if not callable(step):
            raise Unusable(f"{job['variant']}(size) must return a function step(i), not {step!r}")
        found = {"steps": steps, "tolerance": tolerance, "setup_compiles": recorder.take().compiles}
        _await_everything()
        gc.collect()  # so that no side starts nearer to a collection than another
        yield {**found, "next": "steps"}

        def timed(i: int) -> float:
            seconds, output = _time(step, i)
            outputs.append(dict(_on_host(output)) or _nothing_to_compare(output), file)
            return seconds

        found = _first_step(timed, recorder)
        if steps:
            found |= yield from _later_steps(timed, steps, recorder)
        if job["warm"]:
            yield {**found, "next": "warm"}
            patience = 1 if found["recompiles"] >= steps else WARM_PATIENCE
            found = yield from _warm_steps(_warm_times(step, steps + 1, recorder, patience))
    yield found


def _import_scenario(path: str) -> ModuleType:
    spec = importlib.util.spec_from_file_location("scenario", path)
    assert spec is not None
    assert spec.loader is not None
    # The wheel's scenarios lie in site-packages, but stand for the user's own code.
    with contextlib.suppress(Exception):  # the side's library may be absent or broken
        for name in ("scenario", "_shared"):
            sys.modules["jitonce"].follow(name)
    module = sys.modules["scenario"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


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


def _first_step(timed: Callable[[int], float], recorder: Recorder) -> Turn:
    with jaxprs.lowered() as programs:
        seconds = timed(0)
    first = recorder.take()
    return {
        "first_step_s": seconds,
        "trace_s": first.trace_s,
        "lower_s": first.lower_s if first.lower_s or not first.compiles else None,  # unreported
        "compile_s": first.compile_s,
        "equations": None if programs is None else sum(map(jaxprs.size, programs)),
    }


def _later_steps(
    timed: Callable[[int], float], steps: int, recorder: Recorder
) -> Generator[Turn, None, Turn]:
    resident, seconds, in_turn = _resident_bytes(), [], 0.0
    for i in range(1, steps + 1):
        if in_turn > LATER_TURN_S:
            yield {"next": "steps"}
            in_turn = 0.0
        seconds.append(timed(i))
        in_turn += seconds[-1]
    growth = resident and ((_resident_bytes() or 0) - resident) / steps
    later = recorder.take()
    return {
        "recompiles": later.compiles,
        "retraces": later.traces,
        "recompile_s": later.seconds,
        "step_s": statistics.fmean(seconds),
        "growth_bytes": growth,
        "peak_device_bytes": backend.peak_device_bytes(),
    }


def _resident_bytes() -> int | None:
    return None if psutil is None else psutil.Process().memory_info().rss


def _warm_steps(times: Iterator[float]) -> Generator[Turn, None, Turn]:
    """The median of each turn's steps that compile and load nothing."""
    bursts, spent = [], 0.0
    while True:
        burst, end = [], time.perf_counter() + WARM_TURN_S
        for seconds in itertools.islice(times, WARM_TURN_STEPS):
            burst.append(seconds)
            if time.perf_counter() > end:
                break
        if burst:
            bursts.append(statistics.median(burst))
            spent += sum(burst)
        if not burst or len(bursts) >= WARM_TURNS[spent < WARM_SECONDS]:
            return {"bursts": bursts, "warm_step_s": statistics.median(bursts) if bursts else None}
        yield {"next": "warm"}


def _warm_times(step: Step, start: int, recorder: Recorder, patience: int) -> Iterator[float]:
    cold = 0
    for i in itertools.count(start):
        try:
            seconds, _ = _time(step, i)
        except Exception:  # it need only work for its own steps
            return
        cold = cold + 1 if any(e.stage in _COLD for e in recorder.log) else 0
        recorder.log.clear()
        if cold >= patience:
            return
        if not cold:
            yield seconds


def _on_host(value: Any, path: str = "output") -> Iterator[tuple[str, np.ndarray]]:
    children, _ = jax.tree_util.tree_flatten(value, lambda node: node is not value)
    if len(children) != 1 or children[0] is not value:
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

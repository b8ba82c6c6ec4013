"""Measures the steps of one variant, in this process, which must never have run it."""

import contextlib
import gc
import itertools
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import IO, Any

import jax
import numpy as np

from jitonce._compat import backend, core, jaxprs, modules
from jitonce._compat.events import Stage
from jitonce.harness import outputs
from jitonce.harness.probe import lines
from jitonce.harness.probe.clock import Clock
from jitonce.harness.probe.imports import Tree
from jitonce.observe.recorder import Recorder

try:
    import psutil
except ImportError:  # another interpreter need not have it
    psutil = None  # type: ignore[assignment]

DEFAULT_STEPS = 20

# A turn is long enough to refill the processor's caches, and short beside the machine's drift.
LATER_TURN_S = 0.02
WARM_TURN_S = 0.004
WARM_TURN_STEPS = 100
WARM_TURNS = (4, 16)  # the least, and the most
WARM_SECONDS = 0.25
WARM_PATIENCE = 2  # further steps that compile, in a row, before we stop looking for warm ones

_COLD = (Stage.COMPILE, Stage.LOAD)

Job = dict[str, Any]
Turn = dict[str, Any]


class Unusable(Exception):
    """The scenario does not keep to the contract."""


@dataclass
class Work:
    """What is measured, once it is set up."""

    step: Callable[[int], Any]
    steps: int
    tolerance: float | None = None  # none for the device's own
    prepare: Callable[[], None] | None = None  # runs before each step, and is not measured
    is_test: bool = False  # which may return anything, or nothing
    goes_on: bool = True  # whether it may be called for warm steps, past `steps`


@dataclass
class Measurement:
    """`found` grows from turn to turn. The outputs go to `file`."""

    job: Job
    pause: Callable[[Turn], None]  # ends a turn with the `next` phase, and waits for another
    recorder: Recorder  # entered since before the set-up
    file: IO[bytes]
    tree: Tree

    def __post_init__(self) -> None:
        self.found: Turn = {}
        self._clock = Clock(self.job["is_compared"] and self.job["pinned"])

    def set_up_and_take(self, set_up: Callable[[], Work]) -> None:
        self.take(set_up())

    def take(self, work: Work) -> None:
        self._work = work
        steps = work.steps if self.job["steps"] is None else min(work.steps, self.job["steps"])
        self.found |= {"steps": steps, "tolerance": work.tolerance}
        self._settle()
        self._end_turn("steps")
        self.found |= self._first_step()
        if steps:
            self._later_steps(steps)
        elif not work.steps:
            self.found |= {"recompiles": 0, "retraces": 0}
        if self.job["warm"]:
            self._end_turn("warm")
            patience = 1 if self.found["recompiles"] >= steps else WARM_PATIENCE
            self._warm_steps(self._warm_times(steps + 1, patience) if work.goes_on else iter(()))

    def summary(self) -> Turn:
        return self.found | self._imports()

    def _imports(self) -> Turn:
        return {"imports": self.tree.imported()} if self.job["imports"] else {}

    def _settle(self) -> None:
        """Ends the set-up."""
        self.found["setup_compiles"] = self.recorder.take().compiles
        jax.block_until_ready(jax.live_arrays())  # or step 0 would pay for what is still running
        gc.collect()  # so that no side starts nearer to a collection than another

    def _end_turn(self, next_phase: str) -> None:
        self.pause({"next": next_phase})
        self._clock.begin_turn()

    def _prepare(self) -> None:
        if self._work.prepare is not None:
            earlier = len(self.recorder.log)
            self._work.prepare()
            del self.recorder.log[earlier:]

    def _time(self, i: int) -> tuple[float, float, Any]:
        """A step's seconds, their share of the wall time, and its output."""
        step, clock = self._work.step, self._clock
        clock.start()
        output = step(i)
        for leaf in jax.tree_util.tree_leaves(output):
            if hasattr(leaf, "block_until_ready"):
                leaf.block_until_ready()
        return *clock.stop(), output

    def _keep(self, output: Any) -> None:
        arrays = dict(_on_host(output, "output", self._work.is_test))
        if not (arrays or self._work.is_test):
            raise Unusable(
                f"a step returned {output!r}, which cannot be compared: return its arrays"
            )
        outputs.append(arrays, self.file)

    def _first_step(self) -> Turn:
        self._prepare()
        with modules.lowered() as programs:
            seconds, share, output = self._time(0)
            self._keep(output)
        first = self.recorder.take()
        is_unreported = first.compiles and not first.lower_s
        found: Turn = {
            "first_step_s": seconds,
            "trace_s": share * first.trace_s,
            "lower_s": None if is_unreported else share * first.lower_s,
            "compile_s": share * first.compile_s,
            "equations": None,
            "operations": None,
        }
        if programs is not None:
            found["equations"] = sum(jaxprs.size(program.jaxpr) for program in programs)
            found["operations"] = sum(modules.size(program.module) for program in programs)
            if self.job["origins"]:
                found["origins"] = lines.origins(programs, self.tree.shown)
        return found

    def _further_step(self, i: int, keep: bool) -> float:
        self._prepare()
        seconds, _, output = self._time(i)
        if keep:
            self._keep(output)
        return seconds

    def _memory(self, resident: int | None, steps: int) -> Turn:
        """`resident` is what the process had before the later steps."""
        growth = resident and ((_resident_bytes() or 0) - resident) / steps
        return {"growth_bytes": growth, "peak_device_bytes": backend.peak_device_bytes()}

    def _later_steps(self, steps: int) -> None:
        resident, times, in_turn = _resident_bytes(), [], 0.0
        for i in range(1, steps + 1):
            if in_turn > LATER_TURN_S:
                self._end_turn("steps")
                in_turn = 0.0
            times.append(self._further_step(i, keep=True))
            in_turn += times[-1]
        self.found |= self._memory(resident, steps)
        later = self.recorder.take()
        self.found |= {
            "recompiles": later.compiles,
            "retraces": later.traces,
            "recompile_s": later.seconds,
            "step_s": statistics.fmean(times),
        }

    def _warm_steps(self, times: Iterator[float]) -> None:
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
                break
            self._end_turn("warm")
        self.found["bursts"] = bursts
        self.found["warm_step_s"] = statistics.median(bursts) if bursts else None

    def _warm_times(self, start: int, patience: int) -> Iterator[float]:
        cold = 0
        for i in itertools.count(start):
            try:
                seconds = self._further_step(i, keep=False)
            except Exception:  # it need only work for its own steps
                return
            cold = cold + 1 if any(e.stage in _COLD for e in self.recorder.log) else 0
            self.recorder.log.clear()
            if cold >= patience:
                return
            if not cold:
                yield seconds


def _resident_bytes() -> int | None:
    return None if psutil is None else psutil.Process().memory_info().rss


def _on_host(value: Any, path: str, is_lenient: bool) -> Iterator[tuple[str, np.ndarray]]:
    """Each leaf by its path. One that cannot be compared is refused, or else left out."""
    children, _ = jax.tree_util.tree_flatten(value, lambda node: node is not value)
    if len(children) != 1 or children[0] is not value:
        labels = map(repr, sorted(value)) if type(value) is dict else range(len(children))
        for label, child in zip(labels, children):
            yield from _on_host(child, f"{path}[{label}]", is_lenient)
        return
    with contextlib.suppress(*[Unusable] * is_lenient):
        yield path, _as_array(value, path)


def _as_array(value: Any, path: str) -> np.ndarray:
    is_array = core.is_array(value) or isinstance(value, (np.ndarray, np.generic))
    if not (is_array or isinstance(value, (int, float, complex))):
        raise Unusable(f"{path} of a step is a {type(value).__name__}, which cannot be compared")
    array = core.to_host(value) if is_array else np.asarray(value)
    if array.dtype.kind in "OSUMm":
        raise Unusable(f"{path} of a step has dtype {array.dtype}, which cannot be compared")
    # A NumPy float64 and a JAX float32 are the same answer. Integers must lose nothing.
    narrow = array.astype(jax.dtypes.canonicalize_dtype(array.dtype), copy=False)
    return array if array.dtype.kind in "iu" and (narrow != array).any() else narrow

"""Measures the steps of one variant, in this process, which must never have run it."""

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
from jitonce.harness.probe.clock import StepClock
from jitonce.harness.probe.imports import SourceTree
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

Job = dict[str, Any]  # the JSON that tells a child what to do
Answer = dict[str, Any]  # the JSON with which a child ends a turn


class ScenarioError(Exception):
    """A scenario or test is written so that it cannot be measured. The message says why."""


@dataclass
class PreparedSteps:
    """A variant or test that has been set up: its step function, and how to call it."""

    step: Callable[[int], object]
    steps: int
    tolerance: float | None = None  # none for the device's own
    prepare: Callable[[], None] | None = None  # runs before each step, and is not measured
    is_test: bool = False  # a test may return anything, or nothing
    allows_warm_steps: bool = True  # whether it may be called past `steps`


@dataclass
class Measurement:
    """Takes the steps of one variant in turns, and gathers its figures in `found`.

    The steps' outputs are written to `file`.
    """

    job: Job
    pause: Callable[[Answer], None]  # ends a turn with the `next` phase, and waits for another
    recorder: Recorder  # entered since before the set-up
    file: IO[bytes]
    tree: SourceTree

    def __post_init__(self) -> None:
        self.found: Answer = {}
        self._clock = StepClock(self.job["is_compared"] and self.job["pinned"])

    def set_up_and_take(self, set_up: Callable[[], PreparedSteps]) -> None:
        self.take(set_up())

    def take(self, work: PreparedSteps) -> None:
        self._work = work
        steps = work.steps if self.job["steps"] is None else min(work.steps, self.job["steps"])
        self.found |= {"steps": steps, "tolerance": work.tolerance}
        self._end_set_up()
        self._end_turn("steps")
        self.found |= self._first_step()
        if steps:
            self._later_steps(steps)
        elif not work.steps:
            self.found |= {"recompiles": 0, "retraces": 0}
        if self.job["warm"]:
            self._end_turn("warm")
            patience = 1 if self.found["recompiles"] >= steps else WARM_PATIENCE
            self._warm_steps(
                self._warm_times(steps + 1, patience) if work.allows_warm_steps else iter(())
            )

    def summary(self) -> Answer:
        return self.found | self._imports()

    def _imports(self) -> Answer:
        return {"imports": self.tree.imported()} if self.job["imports"] else {}

    def _end_set_up(self) -> None:
        """Ends the set-up: counts its compiles, and awaits its arrays."""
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

    def _time(self, i: int) -> tuple[float, float, object]:
        """Runs a step. Returns its seconds, their share of the wall time, and its output."""
        step, clock = self._work.step, self._clock
        clock.start()
        output = step(i)
        for leaf in jax.tree_util.tree_leaves(output):
            if hasattr(leaf, "block_until_ready"):
                leaf.block_until_ready()
        return *clock.stop(), output

    def _store_output(self, output: object) -> None:
        arrays = dict(_on_host(output, "output", self._work.is_test))
        if not (arrays or self._work.is_test):
            raise ScenarioError(
                f"a step returned {output!r}, which cannot be compared: return its arrays"
            )
        outputs.append(arrays, self.file)

    def _first_step(self) -> Answer:
        self._prepare()
        with modules.lowered() as programs:
            seconds, share, output = self._time(0)
            self._store_output(output)
        first = self.recorder.take()
        is_unreported = first.compiles and not first.lower_s
        found: Answer = {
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
                found["origins"] = lines.origins(programs, self.tree.display_name)
        return found

    def _further_step(self, i: int, keep: bool) -> float:
        self._prepare()
        seconds, _, output = self._time(i)
        if keep:
            self._store_output(output)
        return seconds

    def _memory(self, resident: int | None, steps: int) -> Answer:
        """Returns the memory figures. `resident` is the bytes in use before the later steps."""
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
        """Takes the warm steps in turns, and records each turn's median."""
        least, most = WARM_TURNS
        turn_medians, spent = [], 0.0
        while True:
            turn_times, end = [], time.perf_counter() + WARM_TURN_S
            for seconds in itertools.islice(times, WARM_TURN_STEPS):
                turn_times.append(seconds)
                if time.perf_counter() > end:
                    break
            if turn_times:
                turn_medians.append(statistics.median(turn_times))
                spent += sum(turn_times)
            if not turn_times or len(turn_medians) >= (most if spent < WARM_SECONDS else least):
                break
            self._end_turn("warm")
        self.found["turn_medians"] = turn_medians
        self.found["warm_step_s"] = statistics.median(turn_medians) if turn_medians else None

    def _warm_times(self, start: int, patience: int) -> Iterator[float]:
        """Yields the times of further steps that compile and load nothing.

        It stops once `patience` steps in a row have done either.
        """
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


def _on_host(value: object, path: str, is_lenient: bool) -> Iterator[tuple[str, np.ndarray]]:
    """Yields each leaf as a NumPy array, with its path.

    A leaf that cannot be compared raises, or with `is_lenient` is left out.
    """
    children, _ = jax.tree_util.tree_flatten(value, lambda node: node is not value)
    if len(children) != 1 or children[0] is not value:
        labels = map(repr, sorted(value)) if type(value) is dict else range(len(children))
        for label, child in zip(labels, children):
            yield from _on_host(child, f"{path}[{label}]", is_lenient)
        return
    try:
        yield path, _as_array(value, path)
    except ScenarioError:
        if not is_lenient:
            raise


def _as_array(value: object, path: str) -> np.ndarray:
    is_array = core.is_array(value) or isinstance(value, (np.ndarray, np.generic))
    if not (is_array or isinstance(value, (int, float, complex))):
        raise ScenarioError(
            f"{path} of a step is a {type(value).__name__}, which cannot be compared"
        )
    array = core.to_host(value) if is_array else np.asarray(value)
    if array.dtype.kind in "OSUMm":
        raise ScenarioError(f"{path} of a step has dtype {array.dtype}, which cannot be compared")
    # A NumPy float64 and a JAX float32 are the same answer. Integers must lose nothing.
    narrow = array.astype(jax.dtypes.canonicalize_dtype(array.dtype), copy=False)
    return array if array.dtype.kind in "iu" and (narrow != array).any() else narrow

"""Self-tests, which run on a program's own device before the program depends on them."""

import os
import platform
import threading
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jitonce._compat import backend, quiet
from jitonce._programs.data import Datum
from jitonce._programs.table import Table
from jitonce._reuse import sample
from jitonce._reuse.family import Pattern
from jitonce._reuse.sharing import Sharer
from jitonce._reuse.tally import Tally


class _LiftingAll(Sharer):
    """Takes all data to vary at first sight, so that the proof takes one compile."""

    def first_pattern(self, data: Sequence[Datum]) -> Pattern:
        return tuple(range(len(data)))


class Proof(threading.Thread):
    """A thread of its own is free of the traces, meshes and settings that its caller is under.

    The hooks must hand this thread's programs to `sharer`, or to plain JAX while that is None.
    """

    def __init__(self, device: Any) -> None:
        super().__init__(name="jitonce-reuse-proof")
        self.sharer: Sharer | None = None
        self._device, self._tally = device, Tally()
        self._failure: str | None = "it did not finish"

    def failure(self) -> str | None:
        """Runs the proof. None if all is well."""
        try:
            self.start()
        except RuntimeError as error:
            self._failure = str(error)
        else:
            self.join()
        where = f"JAX {jax.__version__}, {self._device}"
        return self._failure and f"its self-test failed on {where}: {self._failure}"

    def run(self) -> None:
        try:
            with (
                quiet.unobserved(),
                jax.disable_jit(False),
                jax.transfer_guard("allow"),
                jax.default_device(self._device),
            ):
                self._failure = self._try()
        except Exception as error:
            self._failure = f"{type(error).__name__}: {error}"

    def _use(self, cls: type[Sharer]) -> None:
        self.sharer = cls(Table(max_items=4, max_bytes=2**30), lambda _: True)
        self.sharer.tallies.each = (self._tally,)

    def _try(self) -> str | None:
        raise NotImplementedError


class HooksProof(Proof):
    """That a program runs on a shared executable, with its own data."""

    def _try(self) -> str | None:
        self._use(_LiftingAll)
        for number in (2, 3):
            weights, scale = np.array([1, number], np.int32), np.int32(number + 5)
            program = _passing_on(weights, scale)
            for x in np.array([[7, 11], [13, 17]], np.int32):  # the second takes JAX's fast path
                if not all(map(np.array_equal, program(x), (x, weights, scale))):
                    return "a result was wrong"
        counts = self._tally.compiled, self._tally.shared
        return None if counts == (1, 1) else "a program was not shared"


def _passing_on(weights: np.ndarray, scale: np.int32) -> Callable[..., Any]:
    """It only passes values on, so that XLA has no machine code to make."""
    inner = jax.jit(lambda x, w: (x, w, scale))
    return jax.jit(lambda x: inner(x, weights))


class RulesProof(Proof):
    """That a sample of the rules gives plain JAX's bits."""

    def _try(self) -> str | None:
        expected = sample.results(1)
        self._use(Sharer)
        sample.results(0)
        actual = sample.results(1)
        if wrong := [name for name in expected if actual[name] != expected[name]]:
            return f"an argument in place of a constant changed {', '.join(wrong)}"
        return None


def lifting_failure(device: Any) -> str | None:
    """Why constants cannot become arguments on `device`, if they cannot."""
    flags = [flag for flag in os.environ.get("XLA_FLAGS", "").split() if "device_count" not in flag]
    if any("fast_m" in flag and not flag.endswith("=false") for flag in flags):
        return "XLA_FLAGS turns on fast math"
    is_usual = device.platform == "cpu" and platform.machine() == "x86_64" and not flags
    return (
        None
        if is_usual and jax.__version__ in backend.TABLE_TESTED
        else RulesProof(device).failure()
    )

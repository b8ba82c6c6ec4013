"""Tries the hooks on a tiny program, before any of the user's depends on them."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jitonce._compat import quiet
from jitonce._programs.datum import Datum
from jitonce._programs.table import Table
from jitonce._reuse.family import Pattern
from jitonce._reuse.sharing import Sharer
from jitonce._reuse.tally import Tally


class _LiftingAll(Sharer):
    """Makes arguments of all data at first sight, so that the proof takes one compile."""

    def first_pattern(self, data: Sequence[Datum]) -> Pattern:
        return tuple(range(len(data)))


class Proof(threading.Thread):
    """A thread of its own is free of the traces, meshes and settings that its caller is under.

    The hooks must hand this thread's programs to `sharer`.
    """

    def __init__(self) -> None:
        super().__init__(name="jitonce-reuse-proof")
        self.sharer = _LiftingAll(Table(max_items=4, max_bytes=2**30))
        self._failure: str | None = "it did not finish"

    def failure(self) -> str | None:
        """Runs the proof. None if all is well."""
        try:
            self.start()
        except RuntimeError as error:
            self._failure = str(error)
        else:
            self.join()
        return self._failure and f"its self-test failed on JAX {jax.__version__}: {self._failure}"

    def run(self) -> None:
        try:
            with quiet.unobserved(), jax.disable_jit(False), jax.transfer_guard("allow"):
                self._failure = self._try()
        except Exception as error:
            self._failure = f"{type(error).__name__}: {error}"

    def _try(self) -> str | None:
        tally = Tally()
        self.sharer.tallies.each = (tally,)
        for number in (2, 3):
            weights, scale = np.array([1, number], np.int32), np.int32(number + 5)
            program = _program(weights, scale)
            for x in np.array([[7, 11], [13, 17]], np.int32):  # the second takes JAX's fast path
                if not all(map(np.array_equal, program(x), (x, weights, scale))):
                    return "a result was wrong"
        return None if (tally.compiled, tally.shared) == (1, 1) else "a program was not shared"


def _program(weights: np.ndarray, scale: np.int32) -> Callable[..., Any]:
    """It only passes values on, so that XLA has no machine code to make."""
    inner = jax.jit(lambda x, w: jax.lax.optimization_barrier((x, w, scale)))
    return jax.jit(lambda x: inner(x, weights))

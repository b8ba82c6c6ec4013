"""The self-test of the hooks."""

from collections.abc import Callable, Sequence

import jax
import numpy as np

from jitonce._programs.bounded_cache import BoundedCache
from jitonce._programs.data import Datum
from jitonce._programs.family import DataPattern, Family
from jitonce._programs.self_test import SelfTest
from jitonce._reuse.sharing import ExecutableSharer
from jitonce._reuse.summary import ReuseSummary


class _LiftAllSharer(ExecutableSharer):
    """Treats all data as varying from the start, so that the self-test needs one compile."""

    def next_pattern(self, family: Family, data: Sequence[Datum]) -> DataPattern:
        return tuple(range(len(data)))


class HooksSelfTest(SelfTest):
    """Checks that a program runs on a shared executable, with its own data.

    The hooks must hand this thread's programs to `sharer`.
    """

    def __init__(self, device: jax.Device) -> None:
        super().__init__(device)
        self.sharer = _LiftAllSharer(BoundedCache(max_items=4, max_bytes=2**30), lambda _: True)

    def attempt(self) -> str | None:
        summary = ReuseSummary()
        self.sharer.listeners.each = (summary.add,)
        for number in (2, 3):
            weights, scale = np.array([1, number], np.int32), np.int32(number + 5)
            program = _passing_on(weights, scale)
            for x in np.array([[7, 11], [13, 17]], np.int32):  # the second takes JAX's fast path
                if not all(map(np.array_equal, program(x), (x, weights, scale))):
                    return "a result was wrong"
        return None if (summary.compiled, summary.shared) == (1, 1) else "a program was not shared"


def hooks_failure(device: jax.Device) -> str | None:
    return HooksSelfTest(device).failure()


def _passing_on(
    weights: np.ndarray, scale: np.int32
) -> Callable[[np.ndarray], tuple[jax.Array, ...]]:
    """Returns a program that only passes values on, so that XLA has no machine code to make."""
    inner = jax.jit(lambda x, w: (x, w, scale))
    return jax.jit(lambda x: inner(x, weights))

"""Times a step without the time for which other programs had its core."""

import contextlib
import os
import time
from pathlib import Path


class StepClock:
    """Times steps in wall time, or with `discount` without the time spent waiting for the core.

    Discounting needs Linux, and a process that is pinned to one core. Its threads also wait for
    each other, so the result is never less than the CPU time. Sleep and input still count.
    """

    def __init__(self, discount: bool) -> None:
        self._discounts = discount and os.path.exists("/proc/self/schedstat")
        self._waits: dict[str, int] = {}  # by thread, in nanoseconds
        self._cpu = self._wall = 0.0

    def begin_turn(self) -> None:
        if self._discounts:
            self._waited()

    def start(self) -> None:
        self._cpu = time.process_time() if self._discounts else 0.0
        self._wall = time.perf_counter()

    def stop(self) -> tuple[float, float]:
        """The seconds since `start`, and their share of the wall time."""
        wall = time.perf_counter() - self._wall
        if not self._discounts or wall <= (ran := time.process_time() - self._cpu):
            return wall, 1.0
        own = max(ran, wall - self._waited())
        return own, own / wall

    def _waited(self) -> float:
        """Returns the seconds that threads have waited for the core since the last call.

        This is too slow to call before every step.
        """
        earlier, self._waits = self._waits, {}
        for thread in Path("/proc/self/task").iterdir():
            with contextlib.suppress(OSError):  # it has just ended
                self._waits[thread.name] = int((thread / "schedstat").read_text().split()[1])
        return sum(waits - earlier.get(name, 0) for name, waits in self._waits.items()) / 1e9

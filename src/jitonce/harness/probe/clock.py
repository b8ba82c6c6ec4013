"""Times a step without the time for which other programs had its core."""

import contextlib
import os
import time
from pathlib import Path


class Clock:
    """Gives wall time, unless it is to `discount`. That needs a process on one core, and Linux.

    Its threads' waits for the core are then taken off. They also wait for each other, so the time
    for which they ran is the least that is left. Sleep and input still count.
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
        """Seconds since the last call. Reading them is too slow to do before every step."""
        earlier, self._waits = self._waits, {}
        for thread in Path("/proc/self/task").iterdir():
            with contextlib.suppress(OSError):  # it has just ended
                self._waits[thread.name] = int((thread / "schedstat").read_text().split()[1])
        return sum(waits - earlier.get(name, 0) for name, waits in self._waits.items()) / 1e9

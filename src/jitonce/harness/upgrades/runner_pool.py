"""Compares any two releases, or commits, in turns."""

import contextlib
from collections.abc import Sequence

from jitonce._errors import InputError
from jitonce.harness.sampling import Sampler
from jitonce.harness.scenario import Scenario
from jitonce.harness.side_runner import SideRunner
from jitonce.harness.upgrades.points import Commits, Points


class RunnerPool(contextlib.ExitStack):
    """Keeps a side runner for each release or commit, and makes samplers for any two.

    Only the two that are being compared have processes alive.
    """

    def __init__(
        self, points: Points, device: str, size: str, threshold: float, timeout: float
    ) -> None:
        super().__init__()
        self.points, self.size, self.threshold = points, size, threshold
        self._device, self._timeout = device, timeout
        self._runners: dict[str, SideRunner] = {}

    def sampler(
        self, a: str, b: str, scenarios: Sequence[Scenario], keys: Sequence[str]
    ) -> Sampler:
        for point in self._runners.keys() - {a, b}:
            self._runners[point].stop_workers()
        return Sampler(self.runner(a), self.runner(b), scenarios, self.size, self.threshold, keys)

    def runner(self, point: str) -> SideRunner:
        """Returns a point's side runner.

        Raises `Unavailable` if it cannot be installed, checked out or started.
        """
        if point not in self._runners:
            try:
                runner = SideRunner(self._device, self._timeout, side=self.points.side(point))
                self._runners[point] = self.enter_context(runner)
            except InputError as error:
                if isinstance(self.points, Commits):
                    raise self.points.unavailable(point, f"cannot be run: {error}") from None
                raise
        return self._runners[point]

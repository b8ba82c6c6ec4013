"""Compares any two releases in turns."""

import contextlib
from collections.abc import Sequence

from jitonce.harness import sides
from jitonce.harness.bench import Bench
from jitonce.harness.comparing import Judge
from jitonce.harness.releases.cache import Supplier
from jitonce.harness.scenario import Scenario


class Pairs(contextlib.ExitStack):
    """Only the two releases that are being compared have processes alive."""

    def __init__(
        self, supplier: Supplier, device: str, size: str, threshold: float, timeout: float
    ) -> None:
        super().__init__()
        self.supplier, self.size, self.threshold = supplier, size, threshold
        self._device, self._timeout = device, timeout
        self._benches: dict[str, Bench] = {}

    def judge(self, a: str, b: str, scenarios: Sequence[Scenario], keys: Sequence[str]) -> Judge:
        """Raises `Unavailable` for a release that cannot be installed or started."""
        for release in self._benches.keys() - {a, b}:
            self._benches[release].rest()
        return Judge(self._bench(a), self._bench(b), scenarios, self.size, self.threshold, keys)

    def _bench(self, release: str) -> Bench:
        if release not in self._benches:
            side = sides.of_release(self.supplier.get(release))
            bench = Bench(self._device, self._timeout, side=side)
            self._benches[release] = self.enter_context(bench)
        return self._benches[release]

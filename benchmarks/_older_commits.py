"""Keeps the benchmarks' parameters the same on commits whose harness has no `reuse` variant.

asv finds the parameters on one commit, and asks every other for them by position.
"""

from typing import Any


def skip_reuse(namespace: dict[str, Any]) -> None:
    def setup(self: Any, measured: Any, *parameters: str) -> None:
        if "reuse" in parameters:
            raise NotImplementedError("this commit has no jitonce.reuse()")  # asv's way to skip

    for benchmark in namespace.values():
        if hasattr(benchmark, "setup_cache") and "reuse" not in benchmark.params[0]:
            benchmark.params[0].append("reuse")
            benchmark.setup = setup

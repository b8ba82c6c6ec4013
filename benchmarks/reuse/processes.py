"""One fit on new data in each process: plain JAX, JAX's disk cache, and `jitonce reuse`.

    pip install numpyro blackjax optimistix diffrax flax optax
    python benchmarks/reuse/processes.py [PROGRAM ...]

A round starts from empty folders. Times are CPU seconds of all threads, as medians of the rounds.
"""

import collections
import gc
import hashlib
import importlib
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from typing import NamedTuple

ROUNDS = 2
IMPORTS = {
    "numpyro_svi": ["numpyro"],
    "numpyro_nuts": ["numpyro"],
    "blackjax_nuts": ["blackjax"],
    "optimistix_least_squares": ["optimistix"],
    "diffrax_solve": ["diffrax"],
    "flax_sweep": ["flax.linen", "optax"],
    "conjugate_gradient": ["jax.scipy.sparse.linalg"],
}
BEST_SETTINGS = {
    "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    "JAX_PERSISTENT_CACHE_MIN_ENTRY_SIZE_BYTES": "-1",
}
COLUMNS = (
    *("program", "plain", "JAX's disk cache", "reuse", "less by", "lowered / compiled", "bits"),
    *("first / plain", "the same, with imports", "second / plain"),
)


class Fit(NamedTuple):
    seconds: float  # after the imports
    lowered: int
    compiled: int
    bits: str
    whole_seconds: float  # of the command and all its processes


def fit_here(name: str, data_set: int) -> None:
    import jax
    import numpy as np
    from _programs import PROGRAMS

    for module in IMPORTS[name]:
        importlib.import_module(module)
    events: collections.Counter[str] = collections.Counter()
    jax.monitoring.register_event_duration_secs_listener(lambda e, _, **__: events.update([e]))
    gc.collect()  # or else the imports decide which side meets a full collection
    start = time.process_time()
    results = [np.asarray(leaf) for leaf in jax.tree.leaves(PROGRAMS[name](data_set))]
    seconds = time.process_time() - start
    stages = "jaxpr_to_mlir_module", "backend_compile"
    counts = [events[f"/jax/core/compile/{stage}_duration"] for stage in stages]
    bits = hashlib.sha256(b"".join(result.tobytes() for result in results)).hexdigest()
    print(json.dumps([seconds, *counts, bits]))


def fit(name: str, data_set: int, *launcher: str, **variables: str) -> Fit:
    command = [sys.executable, *launcher, __file__, "--fit", name, str(data_set)]
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    done = subprocess.run(command, env={**os.environ, **variables}, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    whole = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    return Fit(*json.loads(done.stdout), whole)


def one_round(name: str) -> dict[str, list[Fit]]:
    """Three processes of each kind, in turns."""
    fits = collections.defaultdict(list)
    with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryDirectory() as store:
        for data_set in range(3):
            fits["plain"].append(fit(name, data_set))
            fits["reuse"].append(fit(name, data_set, "-m", "jitonce", "reuse", "--store", store))
            fits["cache"].append(
                fit(name, data_set, JAX_COMPILATION_CACHE_DIR=cache, **BEST_SETTINGS)
            )
    return fits


def row(name: str) -> tuple[list[str], float, float]:
    """Its cells, and the gains of reuse and of JAX's cache."""
    rounds = [one_round(name) for _ in range(ROUNDS)]

    def third(kind: str) -> float:
        return statistics.median(fits[kind][2].seconds for fits in rounds)

    def ratio(process: int, field: str) -> str:
        pairs = [(fits["reuse"][process], fits["plain"][process]) for fits in rounds]
        return f"{statistics.median(getattr(a, field) / getattr(b, field) for a, b in pairs):.2f}"

    is_same = all(a.bits == b.bits for fits in rounds for a, b in zip(fits["plain"], fits["reuse"]))
    lowered, compiled = max(fits["reuse"][2][1:3] for fits in rounds)
    gain = third("plain") / third("reuse")
    cells = [name, *[f"{third(kind):.2f} s" for kind in ("plain", "cache", "reuse")]]
    cells += [f"{gain:.1f}x", f"{lowered} / {compiled}", "the same" if is_same else "other"]
    cells += [ratio(0, "seconds"), ratio(0, "whole_seconds"), ratio(1, "seconds")]
    return cells, gain, third("plain") / third("cache")


def main(names: list[str]) -> None:
    print(f"| {' | '.join(COLUMNS)} |\n| --- |{' ---: |' * (len(COLUMNS) - 1)}")
    gains = []
    for name in names:
        cells, *both = row(name)
        gains.append(both)
        print(f"| {' | '.join(cells)} |", flush=True)
    ours, theirs = (
        f"{statistics.geometric_mean(g):.1f}x, worst {min(g):.1f}x" for g in zip(*gains)
    )
    print(f"\nGeometric mean {ours}. With JAX's disk cache {theirs}.")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--fit"]:
        fit_here(sys.argv[2], int(sys.argv[3]))
    else:
        main(sys.argv[1:] or list(IMPORTS))

"""What `reuse(pad=True)` saves on unchanged programs, over twelve sizes that are all new.

    pip install numpyro blackjax optimistix diffrax flax optax
    python benchmarks/padding/new_sizes.py

Times are CPU seconds of all threads. A difference is relative to the largest element of its array.
"""

import contextlib
import statistics
import sys
import time
from typing import Any, NamedTuple

import jax
import numpy as np
from _programs import LARGE, Sized

import jitonce
from jitonce.observe.recorder import Recorder

WIDTH, SIZES = 16, range(20, 140, 10)


class Call(NamedTuple):
    seconds: float
    compiles: int
    results: list[np.ndarray]


def series(step: Sized, pads: bool) -> list[Call]:
    jax.clear_caches()
    calls = []
    with jitonce.reuse(pad=True) if pads else contextlib.nullcontext():
        for size in SIZES:
            with Recorder() as recorder:
                start = time.process_time()
                results = [np.asarray(leaf) for leaf in jax.tree.leaves(step(size))]
                seconds = time.process_time() - start
            calls.append(Call(seconds, recorder.take().compiles, results))
    return calls


def difference(ours: Call, theirs: Call) -> Any:
    # The gradient of a key's bias is zero but for rounding, so no scale is taken to be below 1e-3.
    pairs = zip(ours.results, theirs.results, strict=True)
    return max(np.abs(a - b).max() / np.abs(b).max(initial=1e-3) for a, b in pairs)


def main(names: list[str]) -> None:
    titles = (
        "sizes with no compile",
        "median size, plain",
        "padded",
        "less by",
        "all twelve, less by",
    )
    print(f"| program | {' | '.join(titles)} | largest difference |")
    print("| --- |" + " ---: |" * 6)
    gains = []
    for program in [program for program in LARGE if program.__name__ in names or not names]:
        step = program(WIDTH)
        step(SIZES[0] - 1)  # imports its library
        plain, padded = series(step, False), series(step, True)
        before, after = (statistics.median(c.seconds for c in side) for side in (plain, padded))
        gains.append(before / after)
        cells = (
            f"{sum(not call.compiles for call in padded)}",
            *(f"{1000 * before:,.0f} ms", f"{1000 * after:,.0f} ms", f"{gains[-1]:.1f}x"),
            f"{sum(c.seconds for c in plain) / sum(c.seconds for c in padded):.1f}x",
            f"{max(map(difference, padded, plain)):.0e}",
        )
        print(f"| {program.__name__} | {' | '.join(cells)} |", flush=True)
    print(f"\nGeometric mean {statistics.geometric_mean(gains):.1f}x, worst {min(gains):.1f}x.")


if __name__ == "__main__":
    main(sys.argv[1:])

"""What `jitonce.reuse` saves on seven unchanged programs, and what their first run costs.

    pip install numpyro blackjax optimistix diffrax flax optax
    python benchmarks/reuse/repeats.py

Plain JAX and reuse take turns in one process. Times are CPU seconds of all threads: a mean for the
repeats, so that garbage collection counts, and a median for the first runs.
"""

import contextlib
import gc
import statistics
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from _programs import PROGRAMS

import jitonce

FIRST_RUNS, REPEATS, COMPARED = 3, 5, 3
Program = Callable[[int], Any]


def run(program: Program, i: int, is_reusing: bool) -> tuple[float, list[np.ndarray]]:
    start = time.process_time()
    with jitonce.reuse() if is_reusing else contextlib.nullcontext():
        results = [np.asarray(leaf) for leaf in jax.tree.leaves(program(i))]
    return time.process_time() - start, results


def first_run(program: Program, is_reusing: bool) -> float:
    jax.clear_caches()
    gc.collect()
    return run(program, 0, is_reusing)[0]


def has_plain_bits(program: Program, results: dict[int, list[np.ndarray]]) -> bool:
    jax.clear_caches()  # or else JAX's own functions would keep the executables of reuse
    return all(
        ours.tobytes() == theirs.tobytes()
        for i, found in results.items()
        for ours, theirs in zip(found, run(program, i, False)[1], strict=True)
    )


def main() -> None:
    print("| program | a repeat, plain | with reuse | less by | first run / plain | bits |")
    print("| --- | ---: | ---: | ---: | ---: | ---: |")
    gains = []
    for name, program in PROGRAMS.items():
        run(program, 0, True)  # imports its library
        pairs = [(first_run(program, False), first_run(program, True)) for _ in range(FIRST_RUNS)]
        first = statistics.median(ours / theirs for theirs, ours in pairs)
        run(program, 1, True)  # the one recompile
        turns = [(run(program, i, False), run(program, i, True)) for i in range(2, 2 + REPEATS)]
        plain, reusing = (statistics.mean(turn[side][0] for turn in turns) for side in (0, 1))
        last = [(i, ours[1]) for i, (_, ours) in enumerate(turns, 2)][-COMPARED:]
        bits = "the same" if has_plain_bits(program, dict(last)) else "other"
        gains.append(plain / reusing)
        cells = f"{plain:.2f} s", f"{reusing:.3f} s", f"{gains[-1]:.1f}x", f"{first:.2f}"
        print(f"| {name} | {' | '.join(cells)} | {bits} |")
    print(f"\nGeometric mean {statistics.geometric_mean(gains):.1f}x, worst {min(gains):.1f}x.")


if __name__ == "__main__":
    main()

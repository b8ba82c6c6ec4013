"""Compiles and resident memory under `reuse(pad=True)`, as sizes go on. Linux only.

python benchmarks/padding/many_sizes.py
"""

import gc
import resource
from pathlib import Path

import _programs
import jax
import numpy as np

import jitonce

SIZES = np.linspace(10, 10_000, 1000).astype(int).tolist()
PROGRAMS = [
    (_programs.mean_loss, 16),
    (_programs.mean_loss, 256),
    (_programs.ragged_graphs, 16),
    (_programs.growing_cache, 64),
]


def compiles(step: _programs.Sized, sizes: list[int]) -> int:
    jax.clear_caches()
    with jitonce.reuse(pad=True) as handle:
        for size in sizes:
            jax.block_until_ready(step(size))
    return handle.compiled


def resident(step: _programs.Sized, count: int) -> list[str]:
    jax.clear_caches()
    found = []
    with jitonce.reuse(pad=True):
        for number, size in enumerate(np.random.default_rng(0).permutation(count) + 10, 1):
            jax.block_until_ready(step(int(size)))
            if number % (count // 5) == 0:
                gc.collect()
                pages = int(Path("/proc/self/statm").read_text().split()[1])
                found.append(f"{pages * resource.getpagesize() / 2**20:.0f}")
    return found


def main() -> None:
    count = 10_000
    memory = ", ".join(resident(_programs.mean_loss(2), count))
    print("| compiles for 1,000 sizes from 10 to 10,000 | width | rising | shuffled |")
    print("| --- | ---: | ---: | ---: |")
    shuffled = np.random.default_rng(0).permutation(SIZES).tolist()
    for program, width in PROGRAMS:
        counts = [str(compiles(program(width), sizes)) for sizes in (SIZES, shuffled)]
        print(f"| {program.__name__} | {width} | {' | '.join(counts)} |", flush=True)
    print(f"\nResident MiB after each fifth of {count:,} different sizes: {memory}.")


if __name__ == "__main__":
    main()

"""Resident memory under `jitonce.reuse`, over rebuilt programs and over ever-new ones. Linux only.

python benchmarks/reuse/memory.py
"""

import gc
import resource
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jitonce

X = np.ones(1000, np.float32)


def rebuilt(i: int) -> Any:
    weights = np.full(1000, i, np.float32)
    return jax.jit(lambda x: jax.lax.fori_loop(0, 3, lambda _, c: c * weights + i / 7, x))(X)


def ever_new(i: int) -> Any:
    return jax.jit(lambda x: jax.lax.pad(x, np.float32(0), [(0, i, 0)]))(X)


def follow(title: str, step: Callable[[int], Any], count: int) -> None:
    sizes = []
    for i in range(1, count + 1):
        step(i).block_until_ready()
        if i % (count // 5) == 0:
            gc.collect()
            pages = int(Path("/proc/self/statm").read_text().split()[1])
            sizes.append(f"{pages * resource.getpagesize() / 2**20:.0f}")
    print(f"| {count:,} {title} | {', '.join(sizes)} |", flush=True)


if __name__ == "__main__":
    print("| programs | resident MiB after each fifth of them |\n| --- | ---: |")
    with jitonce.reuse():
        follow("rebuilt over other data", rebuilt, 5_000)
        follow("that all differ", ever_new, 2_500)

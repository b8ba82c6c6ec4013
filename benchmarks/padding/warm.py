"""What padding costs a large step on a size that it has met, as a ratio to plain JAX.

    python benchmarks/padding/warm.py

Two processes take turns. After a first size, each program meets three that are 7% apart, so that
one lies low in its bucket. Each is repeated until it has earned its own program, and beyond. Times
are medians. Memory is XLA's account of a call, at the worst size: temporaries, inputs and outputs.
"""

import gc
import multiprocessing
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import _programs
import jax
import jax.extend

import jitonce

ROUNDS, MOST_CALLS = 15, 200
# These rebuild their function on each call, so plain JAX has no warm step.
REBUILT = _programs.numpyro_svi, _programs.blackjax_chain

_side: dict[str, Any] = {}  # what a process runs


class Call(NamedTuple):
    seconds: float
    temporaries: int  # bytes, of the largest executable that it has compiled and kept
    buffers: int  # of the same. It is 0 if there is none.


def start(name: str, width: int, pads: bool) -> None:
    _side.update(step=getattr(_programs, name)(width), handle=pads and jitonce.reuse(pad=True))


def call(size: int) -> Call:
    backend = jax.extend.backend.get_backend()
    known, begun = backend.live_executables(), time.perf_counter()
    jax.block_until_ready(_side["step"](size))
    seconds = time.perf_counter() - begun
    if any(executable not in known for executable in backend.live_executables()):
        gc.collect()  # so that only those which are kept are left
    made = [e.get_compiled_memory_stats() for e in backend.live_executables() if e not in known]
    sizes = [
        (s.temp_size_in_bytes, s.argument_size_in_bytes + s.output_size_in_bytes) for s in made
    ]
    return Call(seconds, *max(sizes, key=sum, default=(0, 0)))


def is_declined() -> bool:
    return "Not padded" in str(_side["handle"])


def row(name: str, width: int, large: int) -> list[str]:
    context = multiprocessing.get_context("spawn")
    sides = [ProcessPoolExecutor(1, context, start, (name, width, pads)) for pads in (True, False)]

    def both(size: int) -> list[Call]:
        return [side.submit(call, size).result() for side in sides]

    both(large)
    padded, later, memories, calls, temporaries = [], [], [], [], 0
    for size in (round(large * 1.07**i) for i in (1, 2, 3)):
        ours, plain = both(size)
        temporaries = ours.temporaries if ours.buffers else temporaries
        memories.append((temporaries + plain.buffers) / (plain.temporaries + plain.buffers))
        if sides[0].submit(is_declined).result():
            calls.append(0)
        else:
            ratios = []
            while not (pair := both(size))[0].buffers and len(ratios) < MOST_CALLS:
                ratios.append(pair[0].seconds / pair[1].seconds)
            padded += ratios
            calls.append(1 + len(ratios))
        later += [both(size) for _ in range(ROUNDS)]
    for side in sides:
        side.shutdown()
    return [
        *(name, f"{large:,}", f"{1000 * statistics.median(p.seconds for _, p in later):.0f} ms"),
        ", ".join(map(str, calls)),
        f"{statistics.median(padded):.2f}" if padded else "",
        f"{statistics.median(ours.seconds / plain.seconds for ours, plain in later):.2f}",
        f"{(plain.temporaries + plain.buffers) / 2**20:.0f} MiB",
        f"{max(memories):.2f}",
    ]


def main(names: list[str]) -> None:
    titles = "first size | plain step | padded calls of each | their time | from then on"
    print(f"| program | {titles} | plain memory | padded |\n| --- |" + " ---: |" * 7)
    for program, (width, large) in _programs.LARGE.items():
        if program not in REBUILT and (program.__name__ in names or not names):
            print(f"| {' | '.join(row(program.__name__, width, large))} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])

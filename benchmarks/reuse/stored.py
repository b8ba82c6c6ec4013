"""What a full store costs a lookup, and what a loaded executable costs a warm step.

    python benchmarks/reuse/stored.py

The sides take turns in one process, whose caches are cleared to stand for a new one.
"""

import itertools
import runpy
import statistics
import sys
import tempfile
import time

import jax
import numpy as np
from warm import ratio, warmed

import jitonce
from jitonce._store.folder import EntryKind, Store
from jitonce.harness import catalogue

PROGRAMS, ROUNDS = 10_000, 101
X = np.ones(3, np.float32)


def first_call(store: str, name: str) -> float:
    def step(x: jax.Array) -> jax.Array:
        return x * 2.5

    step.__name__ = name
    jax.clear_caches()
    with jitonce.reuse(store=store):
        start = time.perf_counter()
        jax.jit(step)(X)
        return time.perf_counter() - start


def fill(store: Store) -> None:
    """With copies of one program's entries, under other keys."""
    for kind in (EntryKind.EXECUTABLE, EntryKind.SHORTCUT, EntryKind.HISTORY):
        entry = store.read(kind, next(store.folder.glob(f"*{kind.value}")).stem)
        for number in range(PROGRAMS):
            store.write(kind, f"{number:064x}", entry)


def lookups(empty: str, full: str) -> None:
    print(f"| a first call | in a new store | among {PROGRAMS:,} programs | ratio |")
    print("| --- | ---: | ---: | ---: |")
    new_names = (f"new{number}" for number in itertools.count())
    for case, names in {"loads": itertools.repeat("old"), "compiles and stores": new_names}.items():
        turns = [
            (first_call(empty, name), first_call(full, name))
            for name in itertools.islice(names, ROUNDS)
        ]
        times = " | ".join(f"{1000 * statistics.median(side):.2f} ms" for side in zip(*turns))
        print(f"| that {case} | {times} | {statistics.median(b / a for a, b in turns):.2f} |")


def warm_steps(full: str) -> None:
    """Each side reads the file anew, so that it has functions of its own."""
    print("\n| workload | warm step, loaded from that store / with no store |\n| --- | ---: |")
    for workload in catalogue.select([], ["workload"]):
        sys.path.append(str(workload.path.parent))
        steps, loaded = [], []
        jax.clear_caches()
        for store in (full, full, None):
            jitonce.clear_cache()
            with jitonce.reuse(store=store) as handle:
                names = runpy.run_path(str(workload.path))
                steps.append(warmed(names["workload"], workload.sizes[-1], names.get("STEPS", 3)))
            loaded.append(handle.from_store and not handle.compiled)
        # If a library keeps the function, JAX gives all three sides the first executable.
        if loaded[1]:
            print(f"| {workload.name} | {ratio(*steps[1:]):.2f} |", flush=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as empty, tempfile.TemporaryDirectory() as full:
        for store in (empty, full):
            first_call(store, "old")
        fill(Store(full))
        lookups(empty, full)
        warm_steps(full)


if __name__ == "__main__":
    main()

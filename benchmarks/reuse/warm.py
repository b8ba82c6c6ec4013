"""What a warm step costs under `jitonce.reuse`, as a ratio to plain JAX.

    python benchmarks/reuse/warm.py

The first table has the suite's workloads, and the manual variants of its large sizes. The second
has small programs whose constant has varied. The two sides take turns in one
process, and a ratio is the median over the rounds.
"""

import functools
import itertools
import runpy
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jitonce
from jitonce.harness import catalogue

ROUNDS, SECONDS_A_TURN = 21, 0.02
Step = Callable[[], Any]


def ratio(reusing: Step, plain: Step) -> float:
    def turn(step: Step, calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            jax.block_until_ready(step())
        return time.perf_counter() - start

    calls, ratios = int(SECONDS_A_TURN / (turn(plain, 3) / 3)) + 1, []
    for _ in range(ROUNDS):
        with jitonce.reuse():
            ours = turn(reusing, calls)
        ratios.append(ours / turn(plain, calls))
    return statistics.median(ratios)


def warmed(make: Callable[[str], Callable[[int], Any]], size: str, steps: int) -> Step:
    """A variant's step, which goes round the inputs that it has met already."""
    step = make(size)
    for i in range(steps + 1):
        jax.block_until_ready(step(i))
    numbers = itertools.cycle(range(1, steps + 1))
    return lambda: step(next(numbers))


def suite() -> Iterator[tuple[str, float]]:
    chosen = [(found, "workload", found.sizes[-1]) for found in catalogue.select([], ["workload"])]
    chosen += [(s, "manual", "large") for s in catalogue.built_in() if "large" in s.sizes]
    sys.path += {str(scenario.path.parent) for scenario, _, _ in chosen}
    for scenario, variant, size in chosen:
        names = runpy.run_path(str(scenario.path))
        make, steps = names[variant], names.get("STEPS", 3)
        jax.clear_caches()
        with jitonce.reuse():
            reusing = warmed(make, size, steps)
        jax.clear_caches()  # or else both sides could run the same executable
        yield scenario.name, ratio(reusing, warmed(make, size, steps))


def matrix(seed: int, size: int = 256) -> np.ndarray:
    return np.random.default_rng(seed).uniform(1, 2, (size, size)).astype(np.float32)


def many(i: int) -> Callable[..., Any]:
    rows = list(matrix(i, 100)[:, None])
    return lambda x: sum(x[:1, :100] * row for row in rows)


# Each makes a function of one matrix. It is measured for 2, after 4 and 3.
SWEPT: dict[str, Callable[[int], Callable[..., Any]]] = {
    "`x * c + c`": lambda i: lambda x: x * (i + 0.1) + (i + 0.1),
    "`x / c`": lambda i: lambda x: x / (i + 0.1),
    "`x ** 2.0`": lambda i: lambda x: x ** float(i),
    "`n % c` of integers": lambda i: lambda x: (x * 1000).astype(int) % (i + 5),
    "`x @ W`": lambda i: lambda x: x @ matrix(i),
    "`x[0] @ exp(W)`": lambda i: lambda x: x[0] @ jnp.exp(matrix(i)),
    "`x[0] @ W`": lambda i: lambda x: x[0] @ matrix(i),
    "`x[0] @ log1p(W)`": lambda i: lambda x: x[0] @ jnp.log1p(matrix(i)),
    "`where(c > 2, sort(x), x)`": lambda i: lambda x: jnp.where(jnp.asarray(i) > 2, jnp.sort(x), x),
    "`x[c : c + 64]`": lambda i: lambda x: jnp.sin(x[i : i + 64]),
    "`fori_loop(0, c, ...)`": lambda i: (
        lambda x: jax.lax.fori_loop(0, 500 * i, lambda _, c: jnp.sin(c) + 1, x[0, :8])
    ),
    "a tiny step, one array": lambda i: lambda x: x[:8, :8] * matrix(i, 8),
    "a tiny step, 10 numbers": lambda i: (
        lambda x: functools.reduce(lambda y, k: jnp.sin(y + (i + k / 11)), range(10), x[0, :8])
    ),
    "a tiny step, 100 arrays": many,
}


def swept() -> Iterator[tuple[str, float, bool, bool]]:
    """With whether the constant became an argument, and whether all bits are plain JAX's."""
    x = jax.device_put(matrix(0))
    for name, make in SWEPT.items():
        plain = jax.jit(make(2))
        theirs = np.asarray(plain(x))
        with jitonce.reuse() as handle:
            for i in (4, 3, 2):
                reusing = jax.jit(make(i))
                ours = np.asarray(reusing(x))
        found = ratio(lambda f=reusing: f(x), lambda f=plain: f(x))
        yield name, found, handle.shared > 0, ours.tobytes() == theirs.tobytes()


def main() -> None:
    print("| workload or large scenario | warm step / plain |\n| --- | ---: |")
    for name, found in suite():
        print(f"| {name} | {found:.2f} |", flush=True)
    print("\n| `c` or `W` has varied in | warm step / plain | an argument | bits |")
    print("| --- | ---: | --- | --- |")
    for name, found, is_lifted, is_same in swept():
        said = "yes" if is_lifted else "no", "the same" if is_same else "other"
        print(f"| {name} | {found:.2f} | {' | '.join(said)} |", flush=True)


if __name__ == "__main__":
    main()

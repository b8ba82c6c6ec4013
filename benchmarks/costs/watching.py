"""What a compile costs under `jitonce.watch`, as a ratio to one that is not watched.

    python benchmarks/costs/watching.py

The two take turns in one process, and a ratio is the median over the rounds. Each round compiles
anew, and a watched compile is also diagnosed as a recompile unless it is a first one. Garbage is
collected before each turn, or a full collection could keep falling to the same side.
"""

import gc
import statistics
import time
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

import jitonce
from jitonce.observe import hub

SECONDS, MIN_ROUNDS = 6, 11
X = jax.device_put(np.ones(8, np.float32))
LEAVES = {f"w{i}": jax.device_put(np.ones(2, np.float32)) for i in range(10_000)}
LAYERS = [eqx.nn.LayerNorm(2) for _ in range(5_000)]
KEPT = jax.jit(lambda x: jnp.sin(x).sum())


def chain(i: int) -> Any:
    def unrolled(x: jax.Array) -> jax.Array:
        for step in range(10_000):
            x = jax.lax.add(x, np.float32(i + step))
        return x

    return jax.jit(unrolled)(X)


def table(i: int) -> Any:
    values = np.full(2**24, i, np.float32)
    values[0] = -1
    return jax.jit(lambda at: jnp.asarray(values)[at])(1)


def cached_calls(_: int) -> Any:
    for _ in range(10_000):
        result = KEPT(X)
    return result


CASES: dict[str, Callable[[int], Any]] = {
    "an eager operation": lambda i: jnp.sin(np.ones(i + 2, np.float32)),
    "a tiny function": lambda i: jax.jit(lambda x: x * i)(X),
    "a first compile of one": lambda i: jax.jit(eval(f"lambda x{i}: jnp.sin(x{i}) * 2"))(X),
    "one on a new size": lambda i: KEPT(np.ones(i + 2, np.float32)),
    "10,000 equations": chain,
    "10,000 leaves in a dict": lambda i: jax.jit(lambda tree: tree["w0"] * i)(LEAVES),
    "10,000 leaves in 5,000 modules": lambda i: eqx.filter_jit(lambda m: m[0].bias * i)(LAYERS),
    "a constant of 64 MiB": table,
    "nothing, in 10,000 cached calls": cached_calls,
}


def seconds(case: Callable[[int], Any], i: int) -> float:
    gc.collect()
    start = time.perf_counter()
    jax.block_until_ready(case(i))
    return time.perf_counter() - start


def main() -> None:
    print("| what compiles | unwatched | watched / unwatched |\n| --- | ---: | ---: |")
    for name, case in CASES.items():
        pairs: list[tuple[float, float]] = []
        end = time.monotonic() + SECONDS
        with jitonce.Watch(remember_earlier=False) as seen:
            tracker = hub._tracker  # It keeps its history while it is stopped.
            assert tracker is not None
            while len(pairs) <= MIN_ROUNDS or time.monotonic() < end:
                tracker.stop()
                plain = seconds(case, 2 * len(pairs))
                tracker.start()
                pairs.append((plain, seconds(case, 2 * len(pairs) + 1)))
        assert case is cached_calls or seen.compiles >= len(pairs)
        ratio = statistics.median(watched / plain for plain, watched in pairs[1:])
        usual = statistics.median(plain for plain, _ in pairs[1:])
        print(f"| {name} | {usual * 1e3:,.0f} ms | {ratio:.2f} |", flush=True)


if __name__ == "__main__":
    main()

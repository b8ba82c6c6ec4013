"""What the library costs where its shortcut does not apply, as ratios to plain JAX.

    python benchmarks/costs/slow_paths.py

The two contenders of a case take turns in one process. A ratio is the median over the rounds.
"""

import gc
import os
import statistics
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jitonce
from jitonce.report.figures import seconds

Pair = tuple[Callable[[], Any], Callable[[], Any]]  # jitonce's way, and plain JAX's


def ones(*shape: int) -> jax.Array:
    return jax.device_put(np.ones(shape, np.float32))


def traced_again(layers: int) -> Pair:
    """A rebuilt loss and its gradient, which read the environment, against `jax.make_jaxpr`."""
    weights, x = [ones(8, 8) for _ in range(layers)], ones(4, 8)

    def build() -> Callable[..., Any]:
        def loss(x: Any) -> Any:
            for w in weights:
                x = jnp.tanh(x @ w)
            return jnp.mean(x**2) * float(os.getenv("SCALE", "1"))

        return jax.value_and_grad(loss)

    return lambda: jitonce.jit(build())(x), lambda: jax.make_jaxpr(build())(x)


def first_call(count: int) -> Pair:
    """Tracing and compiling a function that uses one of its leaves, which flatters JAX most."""
    tree = {f"layer{i}": {"w": ones(2), "b": ones(2)} for i in range(count // 2)}

    def call(jit: Callable[..., Any]) -> Any:
        jitonce.clear_cache()
        return jit(lambda tree: tree["layer0"]["w"] + 1)(tree)

    return lambda: call(jitonce.jit), lambda: call(jax.jit)


def kept(function: Callable[..., Any], *args: Any) -> Pair:
    ours, theirs = jitonce.jit(function), jax.jit(function)
    return lambda: ours(*args), lambda: theirs(*args)


def large_table() -> Pair:
    table = np.random.default_rng(0).random(12_500_000, np.float32)
    return kept(lambda index: jnp.take(table, index), jax.device_put(np.arange(4)))


def many_leaves(count: int) -> Pair:
    return kept(lambda tree: tree[0] + 1, [ones(2) for _ in range(count)])


# Name -> (the contenders, the calls in one turn)
CASES: dict[str, tuple[Callable[[], Pair], int]] = {
    "a call that traces again, 1 layer / tracing alone": (lambda: traced_again(1), 5),
    "a call that traces again, 8 layers / tracing alone": (lambda: traced_again(8), 2),
    "the first call with 10,000 leaves / jax.jit": (lambda: first_call(10_000), 1),
    "a kept function with a 50 MB NumPy table / jax.jit": (large_table, 200),
    "a kept function with 40,000 passed leaves / jax.jit": (lambda: many_leaves(40_000), 2),
}


def turn(call: Callable[[], Any], count: int) -> float:
    gc.collect()
    start = time.perf_counter()
    for _ in range(count):
        result = call()
    jax.block_until_ready(result)
    return (time.perf_counter() - start) / count


def main(rounds: int = 15) -> None:
    print("| case | peer | jitonce | ratio |\n| --- | --- | ---: | ---: |")
    for name, (make, count) in CASES.items():
        pair = make()
        for call in pair:
            turn(call, 3)
        ours, theirs = zip(*[[turn(call, count) for call in pair] for _ in range(rounds)])
        ratio = statistics.median(a / b for a, b in zip(ours, theirs))
        print(
            f"| {name.replace(' / ', ' | ')} | {seconds(statistics.median(ours))} | {ratio:.2f} |"
        )


if __name__ == "__main__":
    main()

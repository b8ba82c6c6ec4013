"""Seeded random programs give plain JAX's bits.

`JITONCE_PROGRAMS=1000` tries more of them.
"""

import os
import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

PROGRAMS = int(os.environ.get("JITONCE_PROGRAMS", "36"))
ARITHMETIC = (
    ["{} + {}"] * 3 + ["{} - {}"] * 2 + ["{} * {}"] * 4 + ["{} / {}", "jnp.maximum({}, {})"]
)
FUNCTIONS = [
    *("-{}", "jnp.sin({})", "jnp.exp({})", "jnp.tanh({})", "abs({})", "jnp.sqrt(abs({}))"),
    *("jnp.log(abs({}))", "{} ** 2", "jax.nn.sigmoid({})", "jnp.where(x > y, {}, {})"),
]
ON_ARRAYS = [
    *("jnp.stack([full({}), x])[0]", "(full({})[:, None] * M).T.sum(0)"),
    *("jnp.mean({})", "full({})[1]", "full({}) @ full({})", "M @ full({})", "full({}) @ M.T"),
    *("jnp.concatenate([full({})[:1], full({})[1:]])", "full({}).at[J].add({})", "full({})[J]"),
    *("jnp.where(jnp.arange(n) < T, {}, {})", "(full({})[:, None] * full({})).sum(0)"),
]
CONTROL_FLOW = [
    "lax.cond(s > 0, lambda: full({} * {}), lambda: full({} + {}))",
    "lax.fori_loop(0, T, lambda _, u: full(u * {} + {}), full({}))",
    "lax.scan(lambda u, v: (jnp.sin(u / full({})[0]) + v, u), s, full({}))[1]",
    "jax.jit(lambda u, v: u * v)({}, {})",
    "jax.checkpoint(lambda u: jnp.sin(u) * {})({})",
]
NUMBERS = [0.001, 0.05, 0.1, 0.3, 0.5, 0.77, 0.9, 1.3, 3.0, 7.0, 60.0, -0.3, -0.7, 0.0, 1.0, 2.0]
TRANSFORMS = {
    "jit": lambda f: f,
    "grad": lambda f: jax.value_and_grad(lambda *args: sum(map(jnp.sum, f(*args))), (0, 1, 2)),
    "scan": lambda f: (
        lambda x, y, s: lax.scan(lambda _, t: (None, f(t, y, s)), None, jnp.stack([x, y]))
    ),
    "vmap": lambda f: lambda x, y, s: jax.vmap(f, (0, None, None))(jnp.stack([x, y]), y, s),
}


def source(rng, size):
    """A function whose lines use its arguments, a few constants and each other."""
    operations = ARITHMETIC * 2 + FUNCTIONS + (ON_ARRAYS + CONTROL_FLOW if size else [])
    names, unused, lines = ["x", "y", "s"], [], []
    constants = ["a", "b", "jnp.float32(0.1)"] + (["w"] if size else [])
    for number in range(rng.randint(3, 9)):
        operation, operands = rng.choice(operations), []
        for _ in range(operation.count("{}")):
            chance = rng.random()
            is_new = unused and chance < 0.35
            operands.append(
                unused.pop() if is_new else rng.choice(names if chance < 0.8 else constants)
            )
        lines.append(f"v{number} = {operation.format(*operands)}")
        names.append(f"v{number}")
        unused.append(f"v{number}")
    head = "def f(x, y, s):", "a, b, w, M = map(jnp.asarray, held)"
    return "\n    ".join([*head, *lines, f"return {', '.join(unused)},"])


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_a_random_program(against_plain, seed):
    rng, draws = random.Random(seed), np.random.default_rng(seed)
    size = rng.choice([0, 3, 8, 40])
    text, transform = source(rng, size), rng.choice(["jit", *TRANSFORMS])
    n, shape = size or 1, (size,) if size else ()
    arguments = [[draws.normal(size=s).astype("f") for s in (shape, shape, ())] for _ in range(20)]
    print(transform, text, sep="\n")

    def constants():
        numbers = [np.float32(rng.choice(NUMBERS)) for _ in "ab"]
        held = *numbers, draws.normal(size=n).astype("f"), draws.normal(size=(n, n)).astype("f")
        return {"held": held, "J": draws.integers(0, n, n), "T": rng.choice([1, 2, 3, 5])}

    def step(held):
        names = {"jax": jax, "jnp": jnp, "lax": lax, "n": n, **held}
        names["full"] = lambda value: jnp.broadcast_to(value, (n,))
        exec(text, names)
        jitted = jax.jit(TRANSFORMS[transform](names["f"]))
        return [jitted(*given) for given in arguments]

    against_plain(step, [constants() for _ in range(3)], skip=1)

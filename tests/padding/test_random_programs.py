"""Seeded random programs give plain JAX's results, with zeros in the padding or with poison.

`JITONCE_PROGRAMS=1000` tries more of them.
"""

import os
import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jitonce

PROGRAMS = int(os.environ.get("JITONCE_PROGRAMS", "12"))
KERNEL = np.ones((1, 1, 3, 2), np.float32)
# Each takes arrays of the shape (n, m) and gives one. `i` has n indices.
OPERATIONS = [
    *("{} + {}", "{} * {}", "jnp.cos({})", "jnp.where(x > y, {}, 0.5)", "{} / n", "{} * table"),
    *("{} - {}.mean()", "{} * {}.sum(0)", "{} + {}.max(1)[:, None]", "jax.nn.softmax({}, 0)"),
    *("jnp.cumsum({}, 1)", "lax.cumsum({}, 0, reverse=True)", "{} @ ({}.T @ {}) / n"),
    *("{}.reshape(m, n).T", "{}.ravel()[::-1].reshape(n, m)", "jnp.roll({}, i[0], 1)"),
    *("jnp.concatenate([{}, {}])[1 : n + 1]", "jnp.hstack([{}, {}])[:, ::2]", "jnp.tril({})"),
    *("jnp.pad({}[1:], ((0, 1), (0, 0)), constant_values=2)", "jnp.tile({}, (2, 1))[-n - 1 : -1]"),
    *("lax.dynamic_update_slice({}, {}[1:, 1:], (i[0], i[1]))", "{}.at[-1].set({}[0])"),
    *("{}[i]", "{}.at[i].get(mode='fill', fill_value=3)", "{}.at[i].add({})"),
    *("jax.ops.segment_sum({}, i, n)", "jnp.sort({} + x, 0)", "{}[jnp.argsort(y[:, 0])]"),
    "{} * lax.top_k({} + y, 2)[0][:, 1:]",
    "jnp.repeat(lax.conv({}[None, None], KERNEL, (2, 1), 'SAME')[0, 0], 2, 0)[:n]",
    "lax.reduce_window({}, 0.0, lax.add, (2, 3), (1, 1), 'SAME')",
    "jnp.linalg.solve(jnp.tanh({} @ {}.T) + 2 * n * jnp.eye(n), {})",
    "{} * jax.random.uniform(jax.random.key(1), (n, m))",
    "lax.scan(lambda h, row: (jnp.sin(h + row), h), {}[0], {})[1]",
    "lax.fori_loop(0, m, lambda _, u: u / 2 + u.mean() / 4, {})",
    "lax.cond(i[0] > 1, lambda: {}[::-1], lambda: {} - {}.min())",
    "jax.checkpoint(lambda u: jax.nn.softplus(u) * u.sum())({})",
    "jax.jit(lambda u: u - u.mean(0))({})",
]
TRANSFORMS = {
    "jit": lambda f: f,
    "grad": lambda f: jax.value_and_grad(lambda *args: sum(map(jnp.sum, f(*args))), (0, 1)),
    "vmap": lambda f: lambda x, y, i: jax.vmap(f, (0, None, None))(i[:, None, None] * x, y, i),
}


def source(rng):
    names, lines = ["x", "y"], []
    for number in range(rng.randint(2, 6)):
        operation = rng.choice(OPERATIONS)
        operands = [rng.choice(names[-3:]) for _ in range(operation.count("{}"))]
        lines.append(f"v{number} = {operation.format(*operands)}")
        names.append(f"v{number}")
    head = "def f(x, y, i):", "n, m = x.shape", "table = np.cos(np.arange(m, dtype='f'))"
    return "\n    ".join([*head, *lines, f"return {names[-1]}, {names[-2]}.sum(0)"])


def arguments(draws, n, m):
    x, y = draws.uniform(-1, 1, (2, n, m)).astype(np.float32)
    return x, y, draws.integers(-1, n + 1, n, np.int32)


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_a_random_program(seed, request, small_buckets, padded_calls, assert_rounding_alone):
    rng, draws = random.Random(seed), np.random.default_rng(seed)
    if seed % 2:
        request.getfixturevalue("poison")
    text, names = source(rng), {"jax": jax, "jnp": jnp, "np": np, "lax": lax, "KERNEL": KERNEL}
    print(text)
    exec(text, names)
    function = jax.jit(TRANSFORMS[rng.choice(list(TRANSFORMS))](names["f"]))
    # Sizes that are equal by chance, and parts of one element, must not mislead it.
    sizes = [(5, 6), (7, 5), *[(rng.randint(2, 9), rng.randint(2, 9)) for _ in range(2)]]
    calls = [arguments(draws, *pair) for pair in sizes]
    with jitonce.reuse(pad=True) as handle:
        results = [function(*call) for call in calls]
    assert padded_calls and "Not padded" not in str(handle), str(handle)
    jax.clear_caches()
    assert_rounding_alone(results[1:], [function(*call) for call in calls[1:]])

"""The program of the self-test: a sample of the rules in `exact`, with constants from a seed."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

_SIZE = 16
X = np.linspace(0.1, 3, _SIZE, dtype=np.float32)

# Each takes an argument, a number and an array, and has constants of its own.
_CASES: dict[str, Callable[[jax.Array, np.float32, np.ndarray], object]] = {
    "a sum": lambda x, c, w: jnp.sin(x + c) - w,
    "a product": lambda x, c, w: x * c + jnp.sin(x * w),
    "a difference of products": lambda x, c, w: c * x - w * jnp.sin(x),
    "a quotient": lambda x, c, w: (x / c, x / w, c / x),
    "folded arithmetic": lambda x, c, w: x * jnp.sqrt(jnp.multiply(w, c)),
    "a folded function": lambda x, c, w: (x * jnp.exp(w), x + jnp.log(w), x * jnp.tanh(w)),
    "a choice": lambda x, c, w: jnp.where(x > c, jnp.maximum(x, w), c),
    "a reduction": lambda x, c, w: ((x * c).sum(), ((x - w) ** 2).sum()),
    "a vector and a matrix": lambda x, c, w: x @ jnp.asarray(np.outer(w, w[:8])),
    "a matrix and a vector": lambda x, c, w: jnp.asarray(np.outer(w, w[:8])).T @ x,
    "two matrices": lambda x, c, w: jnp.sin(x).reshape(2, 8) @ np.sin(9 * np.outer(w[:8], w)),
    "a loop": lambda x, c, w: lax.scan(lambda y, row: (y / c + row, y), x, w)[1],
    "a branch": lambda x, c, w: lax.cond(x[0] > 0, lambda: x * c, lambda: x + w),
    "a random draw": lambda x, c, w: x + jax.random.normal(jax.random.key(int(c * 1000))),
}


def program(seed: int) -> Callable[[jax.Array], dict[str, object]]:
    """Returns a new function, to be called with `X`."""
    draws = (
        np.random.default_rng(seed).uniform(0.3, 0.9, (len(_CASES), _SIZE + 1)).astype(np.float32)
    )
    return lambda x: {name: f(x, row[0], row[1:]) for (name, f), row in zip(_CASES.items(), draws)}


def differences(results: Sequence[jax.Array], seed: int) -> list[str]:
    """Names the cases in which `results`, the program's leaves, differ from plain JAX's bits."""
    expected = jax.tree.leaves_with_path(jax.jit(program(seed))(X))
    pairs = zip(expected, results, strict=True)
    wrong = [
        path[0].key for (path, a), b in pairs if np.asarray(a).tobytes() != np.asarray(b).tobytes()
    ]
    return list(dict.fromkeys(wrong))

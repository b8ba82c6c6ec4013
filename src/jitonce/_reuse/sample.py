"""A sample of the table of rules, as one program whose constants follow from a seed."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

_SIZE = 16

# Each takes an argument, a number and an array, and has constants of its own.
_CASES: dict[str, Callable[[Any, Any, Any], Any]] = {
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
    "a loop": lambda x, c, w: lax.scan(lambda y, row: (y / c + row, y), x, w)[1],
    "a branch": lambda x, c, w: lax.cond(x[0] > 0, lambda: x * c, lambda: x + w),
    "a random draw": lambda x, c, w: x + jax.random.normal(jax.random.key(int(c * 1000))),
}


def results(seed: int) -> dict[str, list[bytes]]:
    """Traces the program anew, and runs it."""
    draws = (
        np.random.default_rng(seed).uniform(0.3, 0.9, (len(_CASES), _SIZE + 1)).astype(np.float32)
    )

    def program(x: Any) -> dict[str, Any]:
        return {name: case(x, row[0], row[1:]) for (name, case), row in zip(_CASES.items(), draws)}

    found = jax.jit(program)(np.linspace(0.1, 3, _SIZE, dtype=np.float32))
    return {name: [np.asarray(x).tobytes() for x in jax.tree.leaves(found[name])] for name in found}

"""Integers that come of a size by way of floats are those of plain JAX."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

SIZES = (38, 39, 40, 25, 30, 50)


def grid(x):
    return jnp.arange(len(x)) / len(x) * 10


def in_a_carry(x):
    step = lambda _, state: (grid(x), state[0].astype(int))
    return lax.fori_loop(0, 2, step, (jnp.zeros(len(x)), x))[1]


ON_A_BOUNDARY = {
    "resize": lambda x: jax.image.resize(x, (100,), "nearest"),
    "resize_to": lambda x: jax.image.resize(jnp.arange(100), x.shape, "nearest"),
    "linspace": lambda x: jnp.linspace(0, len(x), len(x) + 1, dtype=int),
    "histogram": lambda x: jnp.histogram(x % 11, len(x) // 2, (0, 10))[0],
    "cast": lambda x: grid(x).astype(int),
    "step": lambda x: grid(x) < 3,
    "bits": lambda x: jnp.ceil(jnp.log2(float(len(x) + 24))) + x,
    "cancelled": lambda x: x * 0.1 + len(x) - len(x) > 0.3,
    "branch": lambda x: lax.cond(x[0] == 0, grid, lambda x: x * 1.0, x).round(),
    "carry": in_a_carry,
}
HARMLESS = {
    "grid": lambda x: jnp.sin(grid(x)) + jax.nn.softplus(grid(x)),
    "one_division": lambda x: (x / len(x)) < 0.3,
    "quantile": lambda x: jnp.percentile(x, 30, method="lower"),
    "after_a_sum": lambda x: jax.nn.relu(x - (x * 0.5).mean() * 3) > 0.1,
}


def compared(against_plain, function):
    function = jax.jit(function)
    return str(against_plain(lambda n: function(np.arange(n, dtype=np.int32)), SIZES))


@pytest.mark.parametrize("name", ON_A_BOUNDARY)
def test_a_grid_that_is_rounded_is_declined(against_plain, name):
    assert "would round otherwise" in compared(against_plain, ON_A_BOUNDARY[name])


@pytest.mark.parametrize("name", HARMLESS)
def test_other_uses_of_a_size_are_padded(against_plain, padded_calls, name):
    compared(against_plain, HARMLESS[name])
    assert len(padded_calls) == len(SIZES) - 1


def test_captured_data_fall_into_the_same_bins(against_plain):
    def binned(n):
        data = np.arange(n, dtype=np.float32) * np.float32(0.7)
        return jax.jit(lambda: lax.floor(lax.div(data, np.float32(0.7))))()

    assert "would round otherwise" in str(against_plain(binned, SIZES))

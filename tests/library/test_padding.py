import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jitonce

from helpers import array, compiles


@settings(derandomize=True, database=None, deadline=None)
@given(n=st.integers(1, 10**6), growth=st.floats(1.01, 8))
def test_a_bucket_fits_and_bounds_the_waste(n, growth):
    size = jitonce.bucket(n, growth=growth)
    assert n <= size < growth * n
    assert jitonce.bucket(size, growth=growth) == size


def test_there_are_few_buckets():
    assert {jitonce.bucket(n, minimum=16) for n in range(200)} == {16, 32, 64, 128, 256}
    assert jitonce.bucket({"x": np.ones((2, 5))}, axis=1) == 8


@pytest.mark.parametrize("axis", [1, -1])
def test_pad_a_pytree(axis):
    tree = {"x": np.ones((2, 3), np.int8), "name": "a", "scale": np.float32(2)}
    padded, mask = jitonce.pad(tree, 4, axis, value=-1)
    assert (padded["x"].tolist(), padded["x"].dtype) == ([[1, 1, 1, -1]] * 2, np.int8)
    assert (padded["name"], padded["scale"], mask.tolist()) == ("a", 2, [True] * 3 + [False])


def test_padding_jax_arrays_compiles_nothing():
    assert compiles(lambda i: jitonce.pad(array(*range(i + 1)), jitonce.bucket(i + 1))) == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jitonce.pad(np.ones(5), 4), "already has length 5"),
        (lambda: jitonce.pad([np.ones(1), np.ones(2)], 4), "differ in length"),
        (lambda: jitonce.pad(np.ones(2), 4, axis=1), "no axis 1"),
        (lambda: jitonce.pad([1, 2], 4), "found no array"),
        (lambda: jitonce.pad(np.ones(2), 4.0), "must be an integer"),
        (lambda: jax.jit(lambda x: jitonce.pad(x, 4))(np.ones(2)), "before calling"),
        (lambda: jitonce.bucket(-1), "negative"),
        (lambda: jitonce.bucket(2.5), "must be an integer"),
        (lambda: jitonce.bucket(2, growth=1), "greater than 1"),
    ],
)
def test_refusals(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_a_masked_array_is_refused():
    with pytest.raises(TypeError, match="mask would be lost"):
        jitonce.pad({"x": np.ma.masked_less([1.0, -9.0], 0)}, 4)

"""Turning it on and off, and what it holds on to."""

import gc
import sys
import weakref

import jax
import numpy as np
import pytest
from jax._src import pjit
from jax._src.interpreters import mlir, pxla

import jitonce
from jitonce._programs.program import executables

from helpers import array, compiles

X = array(1, 2, 3, 4)


def rebuilt(i):
    weights = np.full(4, i + 2, np.float32)
    return jax.jit(lambda x: jax.lax.mul(x, weights))


def test_leaving_restores_jax_and_functions_go_on_working():
    before = [dict(vars(module)) for module in (pjit, pxla, mlir)]
    with jitonce.reuse() as handle:
        made = [rebuilt(i) for i in range(3)]
        for function in made:
            function(X)
    assert [vars(pjit), vars(pxla), vars(mlir)] == before
    assert not handle.is_on
    assert compiles(lambda i: rebuilt(i)(X), 2) == 2
    jitonce.clear_cache()
    assert compiles(lambda i: made[i](X), 2) == 0
    np.testing.assert_array_equal(made[2](X), [4, 8, 12, 16])
    np.testing.assert_array_equal(jax.jacobian(made[2])(X), 4 * np.eye(4))


def test_it_stays_on_until_the_last_handle_closes():
    first, second = jitonce.reuse(), jitonce.reuse()
    rebuilt(0)(X)
    first.close()
    first.close()
    with second:
        assert compiles(lambda i: rebuilt(i + 1)(X)) == 0
    assert (first.compiled, first.shared, second.compiled, second.shared) == (1, 0, 2, 4)
    assert second.saved_seconds > 0


def test_a_closed_handle_opens_again():
    handle = jitonce.reuse()
    for i in range(3):
        with handle:
            rebuilt(i)(X)
        assert not handle.is_on
    assert (handle.compiled, handle.shared) == (2, 1)


def test_the_summary_is_patient_with_operations_on_a_few_shapes():
    with jitonce.reuse() as handle:
        assert "compiled nothing" in str(handle)
        for size in range(101, 118):
            assert "Still" not in str(handle)
            jax.numpy.sin(np.ones(size, np.float32))
    assert "sin: 16 more times" in str(handle)


def test_exact_must_be_a_bool():
    with pytest.raises(TypeError, match="exact must be True or False, but got 'yes'"):
        jitonce.reuse(exact="yes")


def test_captured_arrays_are_let_go():
    references = []
    with jitonce.reuse():
        for i in range(3):
            weights = jax.device_put(np.full(5000, i, np.float32))
            jax.jit(lambda x, weights=weights: jax.jit(lambda: x[0] * weights)())(X)
            references.append(weakref.ref(weights))
        del weights
        gc.collect()
        assert [reference() for reference in references] == [None] * 3


@pytest.mark.parametrize("jit", [jax.jit, jitonce.jit])
def test_nothing_waits_for_the_garbage_collector(jit):
    """JAX would go on using its float32 copy of a float64 array, if that were kept alive."""
    table = np.arange(1.0, 5.0)
    gc.disable()
    try:
        with jitonce.reuse():
            for first in (3, 5, 7, 9):
                table[0] = first
                assert (
                    jit(lambda x: jax.lax.fori_loop(0, 2, lambda _, y: y + table, x))(X)[0]
                    == 1 + 2 * first
                )
    finally:
        gc.enable()


def test_memory_is_flat_over_rebuilt_programs():
    def blocks_after(steps):
        for i in steps:
            rebuilt(i)(X)
        gc.collect()
        return sys.getallocatedblocks(), len(jax.live_arrays()), len(executables)

    with jitonce.reuse():
        before, after = blocks_after(range(300)), blocks_after(range(300, 1300))
    assert after[0] - before[0] < 500
    assert after[1:] == before[1:]


def test_ever_new_programs_are_bounded(monkeypatch):
    monkeypatch.setattr(executables, "max_items", 4)
    with jitonce.reuse():
        made = [jax.jit(lambda x, n=n: jax.lax.integer_pow(x, n)) for n in range(2, 10)]
        results = [function(X)[1] for function in made]
        assert len(executables) == 4
    assert results == [2**n for n in range(2, 10)]

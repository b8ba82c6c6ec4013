"""Where reuse cannot work, plain JAX runs."""

import functools
import warnings

import jax
import numpy as np
import pytest
from jax._src import config

import jitonce
from jitonce._reuse import handle

from helpers import JAX, Version, array, compiles, needs_jax

X = array(1, 2)


@pytest.fixture(autouse=True)
def new_process(monkeypatch):
    for name in ("_switch", "_warn_once"):
        monkeypatch.setattr(handle, name, functools.cache(getattr(handle, name).__wrapped__))


def assert_steps_aside(reason):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with jitonce.reuse(), jitonce.reuse() as reusing:
            assert compiles(lambda i: jax.jit(lambda x: x + 1)(X), 2) == 2
            np.testing.assert_array_equal(jax.jit(lambda x: x * 3)(X), [3, 6])
            assert not reusing.is_on
    [warning] = [w for w in caught if w.category is jitonce.ReuseWarning]
    assert reason in str(warning.message)
    assert warning.filename == __file__
    assert reason in reusing.reason
    assert str(reusing) == f"jitonce reuse was off: {reusing.reason}."


def test_on_a_jax_that_it_does_not_know(monkeypatch):
    if Version("0.7.2") <= JAX:
        monkeypatch.setattr("jitonce._compat.backend.REUSE_NEWEST", (0, 6))
    assert_steps_aside(f"this is {jax.__version__}")


@needs_jax("0.7.2")
def test_when_a_private_name_has_moved(monkeypatch):
    monkeypatch.delattr("jax._src.util.register_cache")
    assert_steps_aside("register_cache")


@needs_jax("0.7.2")
def test_when_the_self_test_gets_a_wrong_result(monkeypatch):
    from jitonce._compat import lowering

    place = lowering.place
    monkeypatch.setattr(lowering, "place", lambda ready, more: place(ready, [x + 1 for x in more]))
    assert_steps_aside("a result was wrong")


@needs_jax("0.7.2")
def test_the_self_test_runs_on_the_programs_device(monkeypatch):
    from jax._src import compiler

    used, compile_and_load = set(), compiler.backend_compile_and_load

    def noting(backend, module, devices, *more):
        used.update(devices)
        return compile_and_load(backend, module, devices, *more)

    x = jax.device_put(np.ones(2, np.float32), jax.devices()[-1])
    monkeypatch.setattr(compiler, "backend_compile_and_load", noting)
    monkeypatch.setattr("jitonce._compat.backend.TABLE_TESTED", ())
    with jitonce.reuse() as reusing:
        for scale in (3.0, 4.0, 5.0):
            jax.jit(lambda x: x * scale)(x)
    assert (used, reusing.compiled, reusing.shared) == ({jax.devices()[-1]}, 2, 1)


@needs_jax("0.10")
@pytest.mark.skipif(Version("0.12.2") <= JAX, reason="a constant matrix is declined there")
def test_all_of_the_sample_becomes_arguments():
    from jitonce._programs import sample

    with jitonce.reuse() as reusing:
        for seed in range(3):
            jax.jit(sample.program(seed))(sample.X)
    assert (reusing.compiled, reusing.shared) == (2, 1), str(reusing)


@needs_jax("0.7.2")
@pytest.mark.parametrize(
    "cause",
    ["a quotient", "--xla_cpu_enable_fast_math=true", "--xla_cpu_max_isa=AVX"],
)
def test_where_the_table_fails_equal_programs_are_still_shared(against_plain, monkeypatch, cause):
    monkeypatch.setattr("jitonce._compat.backend.TABLE_TESTED", ())
    if cause.startswith("--"):
        jax.jit(abs)(X)  # so that XLA has read its flags
        monkeypatch.setenv("XLA_FLAGS", f"--xla_backend_optimization_level=0 {cause}")
    else:  # as if XLA took its reciprocals in another way
        monkeypatch.setattr("jitonce._programs.exact.host.reciprocal", lambda x: 1.001 / x)
    with pytest.warns(jitonce.ReuseWarning, match=cause), jitonce.reuse() as reusing:
        counts = against_plain(lambda c: jax.jit(lambda x: x / c)(X), (3, 5, 7, 5, 3))
    assert counts == [1, 1, 1, 0, 0]
    assert "It shared only programs whose data are equal too" in str(reusing)


@needs_jax("0.7.2")
def test_in_a_job_of_several_processes(monkeypatch):
    monkeypatch.setattr("jax._src.xla_bridge.process_count", lambda *_: 2)
    assert_steps_aside("several processes")


@needs_jax("0.7.2")
def test_while_a_setting_is_in_its_way():
    with jitonce.reuse() as reusing:
        with config.enable_pgle(True), pytest.warns(jitonce.ReuseWarning, match="jax_enable_pgle"):
            jax.jit(lambda x: x + 1).lower(X).compile()
        assert not reusing.is_on
        assert compiles(lambda i: jax.jit(lambda x: x + 1)(X)) == 0
        assert reusing.is_on


@needs_jax("0.7.2")
def test_a_handle_keeps_its_counts_and_its_reason():
    with jitonce.reuse() as first:
        compiles(lambda i: jax.jit(lambda x: x + 1)(X), 2)
        with config.enable_pgle(True), pytest.warns(jitonce.ReuseWarning):
            jax.jit(lambda x: x + 2).lower(X).compile()
    with jitonce.reuse():
        jax.jit(lambda x: x + 3)(X)
    assert "2 compiles avoided" in str(first)
    assert str(first).endswith("it was off: jax_enable_pgle is set.")


@needs_jax("0.7.2")
def test_for_a_program_with_too_many_constants(monkeypatch, caplog):
    caplog.set_level("DEBUG", "jitonce.reuse")
    with jitonce.reuse():
        jax.jit(lambda x: x - 1)(X)  # for the self-test
    with jitonce.reuse() as reusing:
        monkeypatch.setattr("jitonce._programs.data.MAX_DATA", 1)
        for i in (2, 3, 4):
            result = jax.jit(lambda x, i=i: jax.jit(lambda: x * i + 1)())(X)
            np.testing.assert_array_equal(result, [i + 1, 2 * i + 1])
    assert (reusing.compiled, reusing.shared) == (3, 0)
    assert "too many constants" in caplog.text

"""When a program is padded, when it is compiled for its real size, and what the summary says."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jitonce
from jitonce._compat import traces
from jitonce._programs.padded import buckets, family, memory


def ramp(n):
    return np.arange(1, n + 1, dtype=np.float32)


def test_sizes_that_never_vary_are_never_padded(padded_calls):
    counts = []
    for pad in (False, True):
        jax.clear_caches()
        with jitonce.reuse(pad=pad) as handle:
            for scale in (2.5, 3.5, 4.5):
                jax.jit(lambda x, scale=scale: x * scale)(ramp(5))
                jnp.sin(ramp(3))
                jnp.sin(ramp(4))  # another line, so no size of the first has varied
        counts.append((handle.compiled, handle.shared))
    assert counts[0] == counts[1] and not padded_calls


def test_sizes_from_ten_to_ten_thousand_take_few_compiles():
    function = jax.jit(lambda x: jnp.tanh(x).mean(0))
    with jitonce.reuse(pad=True) as handle:
        for n in np.unique(np.geomspace(10, 10_000, 100).astype(int)):
            function(np.ones((n, 4), np.float32))
    assert handle.compiled <= 12
    assert f"{handle.compiled - 1} of them padded to take varying sizes" in str(handle)


def test_a_size_that_keeps_coming_back_gets_its_own_program(padded_calls):
    function = jax.jit(lambda x: x.mean())
    with jitonce.reuse(pad=True) as handle:
        function(ramp(3))
        assert {float(function(ramp(5))) for _ in range(400)} == {3}
        so_far = len(padded_calls)
        function(ramp(6))
    assert 10 < so_far < 300 and len(padded_calls) == so_far + 1
    assert handle.compiled == 3 and "1 of them for sizes whose padding would" in str(handle)


def test_the_turns_of_a_loop_count_as_its_cost(padded_calls, small_buckets):
    def spin(x, turns):
        return jax.lax.fori_loop(0, turns, lambda _, x: jnp.sin(x) + x.mean(), x)

    function, counts = jax.jit(spin), []
    with jitonce.reuse(pad=True):
        function(ramp(3), 1)
        for n, turns in ((100, 1), (101, 100_000)):
            padded_calls.clear()
            for _ in range(10):
                function(ramp(n), turns)
            counts.append(len(padded_calls))
    assert counts[0] == 10 > counts[1]


def test_the_same_script_makes_the_same_choices(padded_calls):
    def run():
        jax.clear_caches()
        function = jax.jit(lambda x: jnp.sin(x).sum())
        with jitonce.reuse(pad=True) as handle:
            return [(float(function(ramp(n))), handle.compiled) for n in [90, 100, 150] * 150]

    assert run() == run()


def sharded(n):
    mesh = jax.sharding.Mesh(jax.devices("cpu")[:2], ["d"])
    return jax.device_put(ramp(2 * n), jax.sharding.NamedSharding(mesh, jax.P("d")))


def doubled(x):
    return jax.pure_callback(lambda x: np.add(x, len(x)), jax.ShapeDtypeStruct(x.shape, x.dtype), x)


def drawn(x):
    return jax.random.uniform(jax.random.key(0, impl="rbg"), x.shape)


DECLINED = {
    "`fft`.*does not cover the sizes": (lambda x: jnp.fft.fft(x), ramp),
    "`eigh`.*does not cover the sizes": (lambda x: jnp.linalg.eigvalsh(x[:, None] + x), ramp),
    "`eig`.*no rule": (lambda x: jnp.linalg.eigvals(jnp.diag(x)), ramp),
    "`reduce`.*may do anything": (lambda x: jax.lax.reduce(x, 0.0, jnp.hypot, [0]), ramp),
    "`pure_callback`.*would see the padding": (doubled, ramp),
    "`random_bits`.*Threefry": (drawn, ramp),
    "it is sharded": (lambda x: x - x.mean(), sharded),
}


@pytest.mark.parametrize("said", DECLINED)
def test_what_has_no_rule_is_compiled_and_named(against_plain, padded_calls, said):
    function, make = jax.jit(DECLINED[said][0]), DECLINED[said][1]
    summary = str(against_plain(lambda n: function(make(n)), (3, 4, 5)))
    assert not padded_calls
    assert re.search(rf"each size:\n  test_choices.py:\d+ .*{said}", summary, re.S), summary


def test_what_has_no_rule_is_no_obstacle_while_its_sizes_are_fixed(against_plain, padded_calls):
    function = jax.jit(lambda x: jnp.linalg.eigvals(jnp.diag(x[:2]))[0] * x)
    against_plain(lambda n: function(ramp(n)))
    assert len(padded_calls) == 3


@pytest.mark.parametrize("padded_bytes", [10**4, 10**5])
def test_memory_is_held_to_that_of_plain_jax(against_plain, monkeypatch, padded_bytes):
    accounts = iter([padded_bytes, 10**4])
    monkeypatch.setattr(memory, "NEGLIGIBLE_BYTES", 0)
    monkeypatch.setattr(buckets, "SMALL_ARRAYS", 0)
    monkeypatch.setattr(memory, "temporaries_of", lambda _: next(accounts))
    function = jax.jit(lambda x: x.mean())
    summary = str(against_plain(lambda n: function(ramp(n)), (20, 21, 22)))
    assert ("more memory" in summary) == (padded_bytes > 10**4)


@pytest.mark.skipif(not traces.CAN_FORGET, reason="its cache of traces cannot be listed")
def test_only_a_function_with_ever_new_sizes_loses_its_traces(monkeypatch):
    monkeypatch.setattr(family, "MAX_TRACES", 16)
    jax.clear_caches()
    varying, steady = jax.jit(lambda x: jax.lax.neg(x)), jax.jit(lambda x: jax.lax.abs(x))
    with jitonce.reuse(pad=True):
        steady(ramp(3))
        for n in range(10, 60):
            varying(ramp(n))
    kept = [key[0]() for key in traces._cache.cache_keys()]
    assert kept.count(varying.__wrapped__) <= 17 and steady.__wrapped__ in kept
    assert max(map(len, traces._states.values()), default=0) <= 17


def test_it_ends_with_its_handle_and_yields_to_exact(padded_calls):
    function = jax.jit(lambda x: x.mean())
    with jitonce.reuse():
        with jitonce.reuse(pad=True):
            for n in (20, 21, 22):
                function(ramp(n))
            with jitonce.reuse(exact=True):
                function(ramp(23))
        function(ramp(22))
    function(ramp(21))
    assert len(padded_calls) == 2


@pytest.mark.parametrize("clear", [jax.clear_caches, jitonce.clear_cache])
def test_clearing_caches_drops_the_executables(padded_calls, clear):
    function = jax.jit(lambda x: x.mean())
    with jitonce.reuse(pad=True) as handle:
        for n in (20, 21):
            function(ramp(n))
        clear()
        assert float(function(ramp(21))) == 11
    assert (handle.compiled, len(padded_calls)) == (3, 1)


def test_bad_options():
    with pytest.raises(ValueError, match="exclude each other"):
        jitonce.reuse(exact=True, pad=True)
    for make in (jitonce.reuse, lambda pad: jitonce.jit(abs, pad=pad)):
        with pytest.raises(TypeError, match="pad must be True or False, but got 64"):
            make(pad=64)

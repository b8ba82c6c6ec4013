"""All that a call does besides its arithmetic is as in plain JAX."""

import threading

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import checkify, io_callback

import jitonce

pytestmark = pytest.mark.usefixtures("small_buckets")


def ramp(n):
    return np.arange(1, n + 1, dtype=np.float32)


def test_eager_operations(assert_rounding_alone):
    def step(n):
        x = jnp.asarray(ramp(n))
        return (x - x.mean()) / x.std(), jnp.argsort(-x)[:2], jnp.ones(n), x[1:] > 2

    counts = []
    with jitonce.reuse(pad=True) as handle:
        results = [(step(n), counts.append(handle.compiled))[0] for n in range(4, 9)]
    assert counts[1] == counts[-1]
    assert_rounding_alone(results, [step(n) for n in range(4, 9)])


def test_captured_data_whose_size_varies(against_plain, padded_calls):
    def step(n):
        data, weights = ramp(n), jnp.asarray(ramp(n) ** 2)
        return jax.lax.fori_loop(0, 3, lambda _, m: m + ((data - m) * weights).mean() / n**2, 0.0)

    against_plain(step)
    assert len(padded_calls) == 3


def test_arguments_of_every_kind(against_plain, padded_calls):
    function = jax.jit(lambda *given: (given[:-1], given[0] * 2, given[2].sum()))
    key = jax.random.key(0)

    def arguments(n):
        keys = jax.random.wrap_key_data(np.arange(2 * n, dtype=np.uint32).reshape(n, 2))
        return jnp.full(n, 2), 1.5, np.arange(2.0 * n)[::2], keys, key, np.zeros((n, 0)), ramp(n)

    made = {n: arguments(n) for n in (3, 4, 5, 7)}
    against_plain(lambda n: function(*made[n]))
    assert len(padded_calls) == 3


@pytest.mark.parametrize("way", ["committed", "default"])
def test_results_lie_on_the_device_of_plain_jax(against_plain, padded_calls, way):
    device, function = jax.devices("cpu")[1], jax.jit(lambda x: (x + 1, x.sum()))

    def step(n):
        if way == "committed":
            return function(jax.device_put(ramp(n), device))
        with jax.default_device(device):
            return function(ramp(n))

    against_plain(step)
    assert len(padded_calls) == 3


def test_a_donated_argument_is_deleted(padded_calls):
    function = jax.jit(lambda x, y: x + y, donate_argnums=0)
    with jitonce.reuse(pad=True):
        for n in (3, 5, 8):
            x, y = jax.device_put(ramp(n)), jax.device_put(ramp(n))
            assert function(x, y).tolist() == (2 * ramp(n)).tolist()
            assert (x.is_deleted(), y.is_deleted()) == (True, False)
        with pytest.raises((RuntimeError, ValueError), match="deleted"):
            function(x, y)
    assert len(padded_calls) >= 2


def test_an_effect_happens_once_for_each_real_turn(padded_calls):
    seen = []

    def turn(total, x):
        io_callback(lambda x: seen.append(float(x)), None, x, ordered=True)
        return total + x, None

    function = jax.jit(lambda xs: jax.lax.scan(turn, 0.0, xs)[0])
    with jitonce.reuse(pad=True):
        for n in (3, 4, 5):
            function(ramp(n))
    jax.effects_barrier()
    assert seen == [*ramp(3), *ramp(4), *ramp(5)]


@pytest.mark.parametrize("library", ["equinox", "checkify"])
def test_a_check_fails_for_real_elements_alone(padded_calls, library):
    if library == "equinox":
        function = eqx.filter_jit(lambda x: eqx.error_if(x, x <= 0, "not positive"))
    else:
        checked = jax.jit(checkify.checkify(lambda x: checkify.check(all_of(x), "not positive")))
        function, all_of = lambda x: checked(x)[0].throw(), lambda x: (x > 0).all()
    with jitonce.reuse(pad=True):
        for n in (3, 4, 5):
            function(ramp(n))
        with pytest.raises(Exception, match="not positive"):
            function(ramp(6) - 1)
    assert len(padded_calls) == 3


@pytest.mark.filterwarnings("ignore:invalid value")
def test_a_search_for_nans_finds_real_ones_alone():
    function = jax.jit(lambda x: x / x)
    with jitonce.reuse(pad=True):
        for n in (3, 4):
            function(ramp(n))
        with jax.debug_nans(True):
            assert [function(ramp(n)).tolist() for n in (4, 5)] == [[1] * 4, [1] * 5]
            with pytest.raises(FloatingPointError):
                function(ramp(6) - 1)


def test_an_error_in_shapes_is_jaxs_own():
    function = jax.jit(lambda x, y: x @ y)
    with jitonce.reuse(pad=True):
        for n in (3, 4, 5):
            function(ramp(n), ramp(n))
        with pytest.raises(TypeError, match=r"\(6,\) and \(7,\)"):
            function(ramp(6), ramp(7))


def test_python_sees_the_real_size(against_plain):
    function = jax.jit(lambda x: x[: len(x) // 2] * len(x) if len(x) % 2 else -x)
    against_plain(lambda n: function(ramp(n)), (0, 1, 2, 3, 4, 5, 6, 7, 1, 0))


def test_sizes_that_were_equal_by_chance_may_part(against_plain):
    function = jax.jit(lambda x, y: (x.mean() + y.mean(), jnp.concatenate([x, y])))
    against_plain(lambda pair: function(*map(ramp, pair)), [(3, 3), (4, 4), (5, 5), (5, 7), (6, 3)])


def test_strict_settings_do_not_reach_the_rules(against_plain, padded_calls):
    function = jax.jit(lambda x: jnp.flip(x.reshape(2, -1).T.ravel())[jnp.arange(len(x)) // 2])
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        against_plain(lambda n: function(ramp(2 * n)), (2, 3, 4))
    assert len(padded_calls) == 2


def test_threads_share_executables():
    function, found = jax.jit(lambda x: x.mean()), {}

    def work(sizes):
        found.update({n: float(function(ramp(n))) for n in sizes})

    with jitonce.reuse(pad=True):
        threads = [threading.Thread(target=work, args=[range(k, 40, 4)]) for k in range(2, 6)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert found == pytest.approx({n: (n + 1) / 2 for n in range(2, 40)})


def test_pivots_stay_in_the_matrix_when_it_holds_an_infinity(padded_calls):
    function = jax.jit(jax.lax.linalg.lu)
    with jitonce.reuse(pad=True):
        for n in (7, 12, 9):
            matrix = np.random.default_rng(2 * n).normal(size=(n, n)).astype(np.float32)
            matrix[0, -1] = np.inf
            _, pivots, rows = map(np.asarray, function(matrix))
            assert pivots.max() < n and sorted(rows) == list(range(n))
    assert len(padded_calls) == 2


@pytest.mark.parametrize("jit", [jax.jit, lambda f, **options: jitonce.jit(f, pad=True, **options)])
def test_odd_arguments_fare_as_in_plain_jax(jit):
    shaped = jit(lambda x, old: x + jnp.ones_like(old))
    added = jit(lambda x, y: x + y, donate_argnums=0)
    with jitonce.reuse(pad=True):
        for n in (3, 5, 7):
            old = jax.device_put(ramp(n))
            shaped(ramp(n), old)
            added(old, jax.device_put(ramp(n)))
            assert shaped(ramp(n), old).tolist() == (ramp(n) + 1).tolist()
            twice = jax.device_put(ramp(n))
            with pytest.raises(Exception, match="donate"):
                added(twice, twice).block_until_ready()

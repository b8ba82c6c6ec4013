"""JAX's features, each against plain JAX."""

import concurrent.futures
import sys

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import checkify, io_callback
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import jitonce

from helpers import array, compiles

X = array(1, 2, 3, 4)
new_ref = getattr(jax, "new_ref", None) or jax.array_ref
enable_x64 = (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64


def data(i, size=4):
    return np.arange(size, dtype=np.float32) + i


def twice(jitted, *args):
    return jitted(*args), jitted(*args)


def test_donation(against_plain):
    def step(i):
        update = jax.jit(lambda kept, given: given * i + kept + data(i), donate_argnums=1)
        kept, first = array(1, 2, 3, 4), array(4, 3, 2, 1)
        second = update(kept, first)
        return update(kept, second), kept.is_deleted(), first.is_deleted(), second.is_deleted()

    assert against_plain(step) == [1, 1, 0]


def test_donating_is_another_program(against_plain):
    def step(donated):
        x = array(1, 2)
        return jax.jit(lambda x: x + 1, donate_argnums=donated)(x), x.is_deleted()

    assert against_plain(step, [(), (0,), ()]) == [1, 1, 0]


def test_warnings_of_lowering_are_repeated(against_plain):
    def step(i):
        with pytest.warns(UserWarning, match="donated buffers were not usable") as caught:
            result = jax.jit(lambda x: x.sum() * i, donate_argnums=0)(array(1, 2))
        return result, len(caught)

    assert against_plain(step) == [1, 1, 0]


def mesh(kind=AxisType.Auto):
    return jax.make_mesh((2,), ("x",), axis_types=(kind,))


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize("size", [4, 1000])
def test_sharded_arguments_and_constants(against_plain, kind, size):
    rows = NamedSharding(mesh(kind), P("x"))

    def step(i):
        x, captured = jax.device_put((data(0, size), data(i, size)), rows)
        with jax.set_mesh(rows.mesh):
            return twice(jax.jit(lambda x: (x * captured + data(i, size), x.sum() * i)), x)

    assert against_plain(step)[0] == 1


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
def test_on_several_devices_numbers_become_arguments(against_plain, kind):
    rows = NamedSharding(mesh(kind), P("x"))

    def step(i):
        with jax.set_mesh(rows.mesh):
            x = jax.device_put(data(0.5), rows)
            return twice(jax.jit(lambda x: (x / i + data(1), x.sum() * i)), x)

    assert against_plain(step, (3, 5, 7)) == [1, 1, 0]


def test_stated_shardings_and_shard_map(against_plain):
    rows, whole = NamedSharding(mesh(), P("x")), NamedSharding(mesh(), P())

    def step(i):
        total = jax.shard_map(
            lambda x: jax.lax.psum(x * 2, "x"), mesh=rows.mesh, in_specs=P("x"), out_specs=P()
        )
        jitted = jax.jit(
            lambda x: (total(jnp.sin(x * i)), x + i), in_shardings=rows, out_shardings=whole
        )
        return twice(jitted, data(0))

    assert against_plain(step)[2] == 0


def test_results_lie_where_plain_jax_leaves_them(against_plain):
    x = jax.device_put(data(0), NamedSharding(mesh(), P("x")))
    against_plain(lambda i: twice(jax.jit(lambda x: (x + data(i), data(i), data(i) * x[0])), x))


@pytest.mark.parametrize("size", [4, 1000])
def test_each_device_has_its_own_program(against_plain, size):
    def step(case):
        how, number, i = case
        device, x, weights = jax.devices()[number], data(0, size), data(i, size)
        x = jax.device_put(x, device) if how == "argument" else x
        weights = jax.device_put(weights, device) if how == "constant" else weights
        with jax.default_device(device if how == "default" else None):
            return twice(jax.jit(lambda x: x * weights), x)

    hows = "argument", "constant", "default"
    against_plain(step, [(how, number, i) for how in hows for number in (0, 1) for i in (1, 2)])


def test_x64(against_plain):
    def step(case):
        is_on, i = case
        with enable_x64(is_on):
            return twice(
                jax.jit(lambda x: (x / 3 * x + np.arange(2.0) / i, x + 1e-12 * i)), np.ones(2)
            )

    cases = [(is_on, i) for i in (3, 7, 11) for is_on in (True, False)]
    assert against_plain(step, cases)[4:] == [0, 0]


def test_x64_inside_a_program(against_plain):
    def step(i):
        def precise(x):
            with enable_x64(True):
                return x.astype(np.float64) + np.full(4, 1e-12) * np.float64(i / 3)

        return twice(jax.jit(precise), X)

    assert against_plain(step)[2] == 0


@pytest.mark.parametrize("make", [jax.random.key, jax.random.PRNGKey])
def test_random_keys(against_plain, make):
    def step(i):
        key = make(i)
        return twice(jax.jit(lambda n: (jax.random.fold_in(key, n), jax.random.bits(key))), 1)

    assert against_plain(step)[2] == 0


def test_options_that_shape_random_numbers(against_plain):
    key = jax.random.key(0)

    def step(is_on):
        with jax.threefry_partitionable(is_on):
            return jax.jit(lambda key: jax.random.bits(key, (4,)))(key)

    assert against_plain(step, [True, False, True]) == [1, 1, 0]


def write(reference, value):
    reference[...] = value


def test_references_as_arguments(against_plain):
    def step(i):
        def add(x, total):
            total[...] += jnp.sin(x * data(i))
            jax.lax.fori_loop(0, 2, lambda _, __: write(total, total[...] * 2 + x), None)

        total = new_ref(array(1, 1, 1, 1))
        twice(jax.jit(add), X, total)
        return total[...]

    assert against_plain(step)[2] == 0


def test_each_captured_reference_is_the_one_that_changes(against_plain):
    def step(i):
        total = new_ref(jax.device_put(data(i)))
        twice(jax.jit(lambda x: write(total, total[...] + jnp.sin(x * i))), X)
        return total[...]

    assert against_plain(step)[1:] == [1, 0]


LOG = []


def test_ordered_effects(against_plain):
    def step(i):
        def run(x):
            jax.debug.callback(lambda v: LOG.append(float(v)), x[0] * i, ordered=True)
            io_callback(lambda v: LOG.append(-float(v)), None, x[1] + i, ordered=True)

        LOG.clear()
        twice(jax.jit(run), X)
        jax.effects_barrier()
        return list(LOG)

    assert against_plain(step) == [1, 1, 0]


def test_printing(against_plain, capsys):
    def step(case):
        jax.jit(lambda x: jax.debug.print(case[0], x[0] * case[1]))(X)
        jax.effects_barrier()
        return capsys.readouterr().out

    against_plain(step, [("a {}", 2), ("a {}", 3), ("b {}", 3), ("a {}", 4)])


class Adder:
    def __init__(self, amount):
        self.amount = amount

    def __call__(self, x):
        return x + self.amount

    def add(self, x):
        return x + self.amount


@pytest.mark.parametrize(
    "make",
    [lambda i: lambda x: x + i, lambda i: lambda x, i=i: x + i, Adder, lambda i: Adder(i).add],
)
@pytest.mark.parametrize("is_ahead_of_time", [False, True])
def test_a_callback_is_never_replaced_by_another(against_plain, make, is_ahead_of_time):
    def step(i):
        jitted = jax.jit(lambda x: jax.pure_callback(make(i), X, x))
        return (jitted.lower(X).compile() if is_ahead_of_time else jitted)(X)

    assert against_plain(step)[1:] == [1, 1]


def test_equinox_errors_are_shared_and_keep_their_message():
    def checked(limit, message):
        return eqx.filter_jit(lambda x: eqx.error_if(x, x[0] > limit, message))

    with jitonce.reuse():
        checked(7.0, "too large")(X)
        assert compiles(lambda i: checked(8.0 + i, "too large")(X)) == 0
        for message in ("too large", "much too large"):
            with pytest.raises(eqx.EquinoxRuntimeError, match=f"\n.*: {message}"):
                checked(0.5, message)(X)


def test_checkify(against_plain):
    def step(i):
        def run(x):
            checkify.check(x[2] < i, f"not below {i}")

        return str(jax.jit(checkify.checkify(run))(X)[0].get())

    against_plain(step)


def with_jvp(i):
    function = jax.custom_jvp(lambda x: x * data(1))
    function.defjvp(lambda primals, tangents: (function(*primals), tangents[0] * i))
    return function


def with_vjp(i):
    function = jax.custom_vjp(lambda x: x * data(i))
    function.defvjp(lambda x: (function(x), None), lambda _, g: (g * data(-i),))
    return function


@pytest.mark.parametrize("make", [with_jvp, with_vjp])
def test_custom_derivative_rules(against_plain, make):
    def step(i):
        jitted = jax.jit(lambda x: make(i)(x).sum())
        return jitted(X), jax.grad(jitted)(X), jax.jit(jax.grad(jitted))(X)

    assert against_plain(step)[2] == 0


def test_ahead_of_time(against_plain):
    def step(i):
        jitted = jax.jit(lambda x: x * data(i))
        called, lowered = jitted(X), jitted.lower(X)
        compiled = lowered.compile()
        return called, compiled(X), compiled(X), lowered.as_text(), len(compiled.input_shardings[0])

    against_plain(step)


def test_compiling_ahead_of_time_still_spares_the_call(against_plain):
    def step(i):
        jitted = jax.jit(lambda x: x * data(i))
        if i > 2:
            jitted.lower(X).compile()
        return jitted(X)

    assert against_plain(step) == [1, 1, 1]


@pytest.mark.parametrize("clear", [jax.clear_caches, jitonce.clear_cache])
def test_clearing_caches(against_plain, clear):
    def step(i):
        if i == 5:
            clear()
        return twice(jax.jit(lambda x: x * i), X)

    assert against_plain(step, (2, 3, 4, 5, 6, 7)) == [1, 1, 0, 1, 1, 0]


def test_threads():
    def step(i):
        return twice(jax.jit(lambda x: x * data(i) + i % 3), X)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with jitonce.reuse() as handle, concurrent.futures.ThreadPoolExecutor(4) as pool:
            results = list(pool.map(step, range(100)))
    finally:
        sys.setswitchinterval(interval)
    for i, result in enumerate(results):
        np.testing.assert_array_equal(result, [np.asarray(X) * data(i) + i % 3] * 2)
    assert handle.shared + handle.compiled == 100
    assert handle.shared > 70


def test_transfer_guard(against_plain):
    def step(i):
        captured = jax.device_put(data(i))
        with jax.transfer_guard("disallow"):
            return twice(jax.jit(lambda x: x * captured + i), X)

    assert against_plain(step)[2] == 0


def test_debug_nans():
    with jitonce.reuse(), jax.debug_nans(True):
        for i in (0.0, 0.5):
            jax.jit(lambda x, i=i: jnp.log(x - i))(X)
        with pytest.raises(FloatingPointError, match="log"):
            jax.jit(lambda x: jnp.log(x - 9.0))(X)


def test_errors_are_jaxs_own():
    first, second = (jax.device_put(X, device) for device in jax.devices())
    with jitonce.reuse():
        for i in (2, 3):
            with pytest.raises(ValueError, match=r"incompatible devices.*argument a .*argument b "):
                jax.jit(lambda a, b, i=i: a * b * i)(first, second)


def test_the_library_and_watch_work_on_top(against_plain):
    assert against_plain(lambda i: jitonce.jit(lambda x: x * int(i))(X))[2] == 0
    with jitonce.reuse(), jitonce.watch() as seen:
        for i in range(6):
            jax.jit(lambda x, i=i: x - i)(X)
    assert (seen.compiles, len(seen.recompiles)) == (2, 1)

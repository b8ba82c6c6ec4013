"""What a later process loads. Here that is one whose caches have all been cleared."""

import functools
import pickle
import types
import warnings
from unittest import mock

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax._src.interpreters import mlir as private_mlir
from jax._src.lax import lax as private_lax
from jax.experimental import serialize_executable
from jax.extend.core import Primitive
from jax.interpreters import mlir
from jaxlib.mlir.dialects import stablehlo

import jitonce
from jitonce._compat import modules

from helpers import JAX, Version, array

X = array(1, 2, 3)
loads_callbacks = pytest.mark.skipif(Version("0.8") > JAX, reason="it cannot load callbacks")


def data(seed, *shape):
    return np.random.default_rng(seed).uniform(1, 2, shape or 3).astype(np.float32)


@pytest.fixture
def processes(tmp_path, assert_as_plain):
    """Runs `step` on each value from empty caches. For each, what it has lowered and compiled."""

    def run(step, values=(2, 3, 5), **options):
        results, counts = [], []
        for value in values:
            jax.clear_caches()
            with jitonce.reuse(store=tmp_path, **options) as handle, modules.lowered() as lowered:
                results.append(jax.block_until_ready(step(value)))
            assert "Not all" not in str(handle)
            counts.append((sum(1 for one in lowered if is_users(one)), handle.compiled))
        assert_as_plain(results, lambda: [step(value) for value in values])
        return counts

    def is_users(lowered):
        return "proof.py" not in lowered.jaxpr.jaxpr.debug_info.func_src_info

    with jitonce.reuse():  # the self-tests
        for number in (2.0, 3.0):
            jax.jit(lambda x: x * number)(X)
    return run


def checked(seed):
    y = data(seed, 400)  # as NumPyro checks its observations
    return jax.jit(lambda x: jnp.where(jnp.all(jnp.asarray(y) == y), x[0] + y, 0))(X)


def looping(seed):
    w = data(seed, 20, 20)
    return jax.jit(lambda x: jax.lax.scan(lambda h, _: (jnp.tanh(w @ h), h), x, length=4))(w[0])


@pytest.mark.parametrize(
    "step",
    [
        lambda i: jax.jit(lambda x: x * float(i))(X),
        lambda i: jax.jit(lambda x: x + data(i))(X),
        lambda i: jax.jit(lambda: jax.random.split(jax.random.key(i)))(),
        lambda i: jax.jit(lambda k: jax.random.fold_in(k, i))(np.array([1, 2], np.uint32)),
        lambda i: jax.jit(lambda x: x * float(i))(jax.device_put(X, jax.devices()[-1])),
        checked,
        looping,
    ],
    ids=["number", "array", "key", "raw key", "second device", "checked", "loop"],
)
def test_the_third_process_neither_lowers_nor_compiles(processes, step):
    assert processes(step, (2, 3, 5, 2))[2:] == [(0, 0), (0, 0)]


def test_the_second_process_loads_eager_operations(processes):
    first, second = processes(lambda i: jnp.sin(jax.device_put(data(i))).sum() * i, (2, 3))
    assert (first[1] > 1, second) == (True, (0, 0))


@pytest.mark.parametrize("options", [{}, {"exact": True}])
def test_a_value_that_stays_compiled_in_has_an_executable_of_its_own(processes, options):
    counts = processes(lambda p: jax.jit(lambda x: x**p)(X), (1.5, 2.5, 3.5, 2.5, 1.5), **options)
    assert counts == [(1, 1)] * 3 + [(0, 0)] * 2


def test_conditions_that_come_out_otherwise_are_told_apart(processes):
    def step(pair):
        c = np.array(pair, np.float32)

        def f(x):
            first, second = jnp.unstack(jnp.asarray(c))
            return jnp.where(first > 0, x, 7), jnp.where(second > 0, x, 9)

        return jax.jit(f)(X)

    assert processes(step, [(2, -3), (4, -5), (-6, 7), (8, -9), (-3, 2)])[3:] == [(0, 0)] * 2


def test_a_widening_that_fails_leaves_the_earlier_ones_in_use(processes, monkeypatch):
    step = lambda pair: jax.jit(lambda x: (x * pair[0], x + pair[1]))(X)
    processes(step, [(2.0, 9.0), (3.0, 9.0)])
    with monkeypatch.context() as patch:
        patch.setattr("jitonce._compat.backend.results_of", lambda _: "sharded in another way")
        assert processes(step, [(4.0, 8.0)]) == [(2, 2)]
    assert processes(step, [(5.0, 7.0), (6.0, 9.0)]) == [(1, 1), (0, 0)]


def test_a_process_that_only_loads_writes_nothing(processes, tmp_path):
    processes(looping, (2, 3))
    files = {path: path.stat().st_ino for path in tmp_path.rglob("*")}
    processes(looping, (5,))
    assert files == {path: path.stat().st_ino for path in tmp_path.rglob("*")}


def test_an_option_of_jax_is_part_of_the_key(processes):
    def step(is_partitionable):
        with jax.threefry_partitionable(is_partitionable):
            return jax.jit(lambda k: jax.random.bits(k, (4,)))(np.array([1, 2], np.uint32))

    assert [compiled for _, compiled in processes(step, (True, False, True))] == [1, 1, 0]


@pytest.mark.parametrize("what", ["jaxlib", "processor", "cores", "flags"])
def test_an_entry_from_another_machine_is_a_miss(processes, monkeypatch, what):
    from jitonce._compat import serialisation
    from jitonce._reuse import store_client

    step = lambda _: jax.jit(lambda x: -x)(X)
    assert processes(step, (1, 1)) == [(1, 1), (0, 0)]
    monkeypatch.setattr(serialisation, "machine_of", serialisation.machine_of.__wrapped__)
    monkeypatch.setattr(store_client, "_machine", store_client._machine.__wrapped__)
    assert processes(step, (1,)) == [(0, 0)]
    {
        "jaxlib": lambda: monkeypatch.setattr("jaxlib.__version__", "0.0.1"),
        "processor": lambda: monkeypatch.setattr(
            serialisation, "_processor", lambda: ["flags: sse2"]
        ),
        "cores": lambda: monkeypatch.setattr("os.sched_getaffinity", lambda _: range(999)),
        "flags": lambda: monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_max_isa=AVX"),
    }[what]()
    assert processes(step, (1,)) == [(1, 1)]


@loads_callbacks
def test_equinoxs_errors_are_the_present_processs_own(processes, tmp_path):
    def program(limit, names):
        def f(x):
            x = eqx.error_if(x, x[0] > limit, f"{names[0]} is too large")
            return eqx.error_if(x, x[1] > 10, f"{names[1]} is too large")

        return eqx.filter_jit(f)

    assert processes(lambda limit: program(limit, "ab")(X), (4.0, 5.0, 6.0))[2] == (0, 0)
    for x, name in [(array(9, 0, 0), "c"), (array(0, 11, 0), "d")]:
        jax.clear_caches()
        with jitonce.reuse(store=tmp_path) as handle:
            with pytest.raises(eqx.EquinoxRuntimeError, match=f"{name} is too large"):
                program(7.0, "cd")(x)
            assert (handle.compiled, handle.from_store) == (0, 1)


@loads_callbacks
def test_a_users_callback_is_never_replaced(processes):
    heard = []

    def step(i):
        def f(x):
            jax.debug.callback(lambda _: heard.append(i), x)
            return jax.pure_callback(lambda v: np.asarray(v) + i, x, x)

        result = jax.jit(f)(X)
        jax.effects_barrier()
        return result

    assert processes(step) == [(1, 1), (1, 0), (1, 0)]
    assert heard == [2, 3, 5] * 2


@pytest.mark.parametrize("has_callback", [False, True])
def test_a_program_on_several_devices(processes, has_callback):
    mesh = jax.sharding.Mesh(jax.devices(), "d")
    x = jax.device_put(data(0, 4), jax.NamedSharding(mesh, jax.P("d")))

    def step(i):
        f = lambda x: (
            jax.pure_callback(lambda v: np.asarray(v) + i, x, x) if has_callback else x * i
        )
        return jax.jit(f)(x)

    assert processes(step, (2.0, 3.0, 5.0))[2] == (1, int(has_callback))


def test_a_rule_from_outside_jax_is_keyed_by_its_module(processes):
    def step(pair):
        primitive = Primitive("mine")
        primitive.def_abstract_eval(lambda x: x)
        rule = mlir.lower_fun(pair[0], multiple_results=False)
        mlir.register_lowering(primitive, lambda context, x: rule(context, x))
        return jax.jit(lambda x: (primitive.bind(x), x * pair[1]))(X)

    values = [(jnp.sin, 2.0), (jnp.sin, 3.0), (jnp.cos, 4.0), (jnp.cos, 5.0), (jnp.sin, 6.0)]
    assert processes(step, values) == [(1, 1)] * 3 + [(1, 0)] * 2


def replace_rule(patch, rule, primitive=jax.lax.exp_p):
    own = private_mlir._lowerings[primitive]
    patch.setitem(private_mlir._lowerings, primitive, type(own)(rule, own.inline))


def rule_of(number):
    return private_mlir._lowerings[[jax.lax.log1p_p, jax.lax.expm1_p][number]].rule


def wrapped(patch, number):
    own = private_mlir._lowerings[jax.lax.exp_p].rule
    replace_rule(patch, functools.wraps(own)(lambda *a, **k: rule_of(number)(*a, **k)))


def with_bound_function(patch, number):
    def operation(x, **_):
        return [stablehlo.add, stablehlo.multiply][number](x, x)

    replace_rule(patch, functools.partial(private_lax._nary_lower_hlo, operation))


def with_bound_number(patch, number):
    clip = functools.partial(jnp.clip, min=-1.5 - number)
    replace_rule(patch, mlir.lower_fun(clip, multiple_results=False), jax.lax.neg_p)


@pytest.mark.parametrize(
    "change",
    [
        lambda patch, number: replace_rule(patch, rule_of(number)),
        wrapped,
        with_bound_function,
        with_bound_number,
        lambda patch, number: patch.setattr(private_lax, "exp", lambda x: x * (number + 2)),
    ],
    ids=["JAX's own", "wrapped", "bound function", "bound number", "patched"],
)
def test_lowering_that_was_changed_before_reuse_began(tmp_path, monkeypatch, change):
    from jitonce._reuse import handle, shortcuts

    def forget():
        jax.clear_caches()
        shortcuts._basic_rules.cache_clear()

    program, results = lambda: jax.jit(jax.lax.logistic)(array(-3, 0.5)).tobytes(), set()
    for number in (None, 0, 1):
        with monkeypatch.context() as patch:
            patch.setattr(handle, "_switch", functools.cache(handle._switch.__wrapped__))
            if number is not None:
                change(patch, number)  # of what `logistic` is lowered through
            forget()
            with jitonce.reuse(store=tmp_path):
                results.add(result := program())
            forget()
            assert result == program()
    forget()
    assert len(results) == 3


def as_mock(function):
    return mock.Mock(side_effect=function)


def as_installed(function):
    return types.FunctionType(function.__code__, {"__name__": "plugin", "__file__": np.__file__})


@pytest.mark.parametrize(
    "wrap", [lambda f: f, as_installed, functools.partial, jax.jit, jax.checkpoint, as_mock]
)
def test_a_patch_after_the_first_compile_is_noticed(processes, monkeypatch, wrap):
    step = lambda _: jax.jit(jax.lax.logistic)(array(-3, 0.5))
    assert processes(step, (1, 1))[1] == (0, 0)
    with monkeypatch.context() as patch:
        patch.setattr(private_lax, "exp", wrap(lambda x: x * 2))
        assert processes(step, (1,)) == [(1, 1)]
    assert processes(step, (1,)) == [(0, 0)]


@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [
        (mlir.LoweringRuleContext, "replace", lambda self, **_: self),
        (stablehlo, "reverse", lambda x, _: x),
        (stablehlo, "ReverseOp", type("Reverse", (), {})),
        (private_lax, "exp", functools.cache(lambda x: x)),
    ],
    ids=["method", "in jaxlib", "class", "cached"],
)
def test_other_patches_are_noticed(monkeypatch, owner, name, value):
    from jitonce._compat import patches

    assert not patches.is_jax_patched()
    monkeypatch.setattr(owner, name, value)
    assert patches.is_jax_patched()


def test_a_patch_of_lowering_reaches_a_rebuilt_function_in_the_same_process(monkeypatch):
    program = lambda: jax.jit(lambda x: jax.lax.logistic(x))(array(-3, 0.5)).tobytes()
    with jitonce.reuse():
        before = program()
        monkeypatch.setattr(private_lax, "exp", lambda x: x * 2)
        patched = program()
    assert before != patched == program()


def test_a_swap_of_jaxs_own_functions_that_looks_shipped(processes, monkeypatch):
    from jitonce._compat import patches
    from jitonce._reuse import shortcuts

    step = lambda _: jax.jit(jax.lax.logistic)(array(-3, 0.5))
    assert processes(step, (1, 1))[1] == (0, 0)
    monkeypatch.setattr(private_lax, "exp", private_lax.sin)
    monkeypatch.setattr(patches, "in_jax", patches.PatchWatch(patches.is_jax_module).patches)
    monkeypatch.setattr(shortcuts, "_basic_rules", shortcuts._basic_rules.__wrapped__)
    assert not patches.is_jax_patched()
    assert processes(step, (1,)) == [(1, 1)]


def test_a_compile_costs_no_new_search_for_patches(processes, monkeypatch):
    from jitonce._compat.namespaces import Namespace

    step = lambda n: jax.jit(lambda x: -x)(data(0, n))
    processes(step, (2, 3))
    searched, search = [], Namespace.search
    monkeypatch.setattr(Namespace, "search", lambda *a: searched.append(a[0]) or search(*a))
    processes(step, (4,))
    assert len(searched) < 10  # those that `reuse` puts its hooks into


def test_an_edit_of_jaxs_source_changes_its_name(tmp_path, monkeypatch):
    from jitonce._compat import sources

    (tmp_path / "_src").mkdir()
    monkeypatch.setattr(jax, "__path__", [str(tmp_path)])
    names = set()
    for code in ("x + 1", "x - 1", "x + 1"):
        (tmp_path / "_src/rule.py").write_text(code)
        names.add(sources.name_of.__wrapped__("jax"))
    assert len(names) == 2


def test_a_mesh_in_another_order_has_a_history_of_its_own(processes):
    def step(pair):
        mesh = jax.sharding.Mesh(jax.devices()[:: pair[0]], "d")
        x = jax.device_put(data(0, 4), jax.NamedSharding(mesh, jax.P("d")))
        return jax.jit(lambda x: x * pair[1])(x)

    assert processes(step, [(1, 2.0), (-1, 3.0), (1, 4.0), (1, 5.0)])[3] == (1, 0)


def test_a_loaded_program_warns_as_its_lowering_did(processes):
    def step(_):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            jax.jit(lambda x: x[:2], donate_argnums=0)(array(1, 2, 3))
        return [str(warning.message) for warning in caught if "donated" in str(warning.message)]

    assert processes(step, (1, 1)) == [(1, 1), (0, 0)]
    assert step(1)


def test_what_is_compiled_ahead_of_time_can_still_be_serialised(processes):
    def step(_):
        saved = serialize_executable.serialize(jax.jit(jnp.sin).lower(X).compile())
        devices = jax.devices()[:1]
        loaded = serialize_executable.deserialize_and_load(*saved, execution_devices=devices)
        return np.array(loaded(X))

    assert processes(step, (1, 1)) == [(1, 1)] * 2


def test_sizes_as_arguments(tmp_path):
    counts = []
    for size in (20, 25, 27, 17, 20):
        jax.clear_caches()
        y = data(size, size)
        with jitonce.reuse(pad=True, store=tmp_path) as handle:
            result = jax.jit(lambda x: (x * y).sum())(2 * y)
        np.testing.assert_allclose(result, (2 * y * y).sum(), rtol=1e-5)
        counts.append((handle.compiled, handle.from_store))
    assert counts == [(1, 0)] * 2 + [(0, 1)] * 3


def test_the_call_writes_nothing_unless_it_is_given_a_store(folder):
    with jitonce.reuse():
        jax.jit(lambda x: -x)(X)
    assert not list(folder.iterdir())
    with pytest.raises(TypeError, match="store must be the path of a folder"):
        jitonce.reuse(store=True)


def test_a_handle_can_be_sent_to_another_process(tmp_path):
    with jitonce.reuse(store=tmp_path) as handle:
        jax.jit(lambda x: -x)(X)
        copy = pickle.loads(pickle.dumps(handle))
        assert (copy.is_on, handle.is_on, str(copy)) == (False, True, str(handle))

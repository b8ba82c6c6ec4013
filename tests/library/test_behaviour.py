"""Options, errors, warnings, limits, threads and memory."""

import concurrent.futures
import gc
import inspect
import pickle
import subprocess
import sys
import tracemalloc
import types
import warnings
import weakref

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from packaging.version import Version

import jitonce
from jitonce import _origin
from jitonce._jit import cache, reasons
from jitonce._programs.program import programs
from jitonce.observe.warning import RecompileWarner

from helpers import JAX, array, assert_same, compiles, counts_traces, needs_jax

X = array(1, 2, 3)


@jitonce.jit
def documented(x, scale=2):
    """Scales."""
    return scale * x


def test_importing_loads_nothing_heavy_and_starts_no_backend():
    code = (
        "import sys, jitonce; assert 'jax' not in sys.modules\n"
        "[getattr(jitonce, name) for name in jitonce.__all__]\n"
        "assert not {'asv', 'matplotlib', 'click', 'jinja2'} & sys.modules.keys()\n"
        "from jitonce._compat import backend; assert not backend.has_started()"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("wrapped", [documented, jitonce.stable(documented)])
def test_name_docstring_and_signature_are_kept(wrapped):
    assert (wrapped.__name__, wrapped.__doc__) == ("documented", "Scales.")
    assert str(inspect.signature(wrapped)) == "(x, scale=2)"


def test_pickling():
    assert pickle.loads(pickle.dumps(jitonce.jit(abs, static_argnums=0)))(-2) == 2


def test_cloudpickle_sends_a_scripts_function_to_a_process_without_that_script():
    pytest.importorskip("cloudpickle")
    send = (
        "import cloudpickle, pickle, sys, jitonce\n"
        "@jitonce.jit(static_argnums=1)\n"
        "def power(x, n): return x * power(x, n - 1) if n else 1\n"
        "assert pickle.loads(pickle.dumps(power)) is power\n"
        "sys.stdout.buffer.write(cloudpickle.dumps(power))"
    )
    sent = subprocess.run([sys.executable, "-c", send], stdout=subprocess.PIPE, check=True)
    assert pickle.loads(sent.stdout)(2, 3) == 8


@pytest.mark.parametrize(
    "options", [{"static_argnums": 1}, {"static_argnums": -1}, {"static_argnames": "n"}]
)
def test_static_arguments(options):
    head = jitonce.jit(lambda x, n: x[:n], **options)
    assert [head(X, 1).shape, head(X, n=2).shape] == [(1,), (2,)]


def test_static_marker_also_without_jit():
    head = jitonce.jit(lambda x, n: x[:n])
    assert head(X, jitonce.static(1)).shape == (1,)
    assert jitonce.partial(jnp.zeros, jitonce.static(2))().shape == (2,)
    with jax.disable_jit():
        assert head(X, jitonce.static(2)).shape == (2,)


@pytest.mark.skipif(Version("0.4.38") > JAX, reason="the CPU backend cannot donate")
def test_donation():
    kept, given = array(1), {"w": array(2)}
    result = jitonce.jit(lambda a, b: a + b["w"], donate_argnames="b")(kept, given)
    assert (result[0], kept.is_deleted(), given["w"].is_deleted()) == (3, False, True)


@pytest.mark.skipif(Version("0.4.13") > JAX, reason="jax.jit has no shardings")
def test_shardings():
    mesh = jax.sharding.Mesh(np.array(jax.devices()), ("d",))
    split, whole = (
        jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec(*axes)) for axes in ("d", "")
    )
    w, x = array(2), np.ones(4, np.float32)
    f = jitonce.jit(
        lambda a, n, b: (w * a, {"sum": b["x"] + n, "tag": "done"}),
        static_argnums=1,
        in_shardings=(whole, {"x": split}),
        out_shardings=(split, whole),
    )
    for _ in range(2):
        scaled, rest = f(x, 1, {"x": x})
        assert (scaled.sharding, rest["sum"].sharding, rest["tag"]) == (split, whole, "done")
        assert_same(scaled, 2 * x)


def test_lower():
    w = X
    f = jitonce.jit(lambda x, n: (w * x)[:n], static_argnums=1)
    lowered = f.lower(jax.ShapeDtypeStruct((3,), np.float32), 2)
    assert "multiply" in lowered.as_text()
    compiled = lowered.compile()
    w = 2 * X
    assert_same([compiled(X), compiled(X, 2)], [array(2, 8)] * 2)
    with pytest.raises(TypeError, match="lower"):
        compiled(X, 1)


def test_results_that_are_not_arrays_come_back_as_they_are():
    class Config:
        pass

    f = jitonce.jit(lambda x, config: (x, "label", config, None, 3))
    for config in (Config(), Config()):
        _, label, returned, nothing, number = f(X, config)
        assert (label, returned is config, nothing, number.dtype) == ("label", True, None, "int32")


def test_a_result_has_the_callers_own_tree_structure():
    gradient = jitonce.jit(jax.grad(lambda p: p(X).sum()))
    for _ in range(2):
        model = jax.tree_util.Partial(lambda w, x: w * x, X)
        assert_same(jax.tree_util.tree_map(jnp.add, model, gradient(model)).args[0], 2 * X)


def test_numbers_are_traced_when_passed_but_static_inside_a_module():
    class Repeat(eqx.Module):
        times: int

    f = jitonce.jit(lambda module, scale: scale * jnp.ones(module.times))
    assert compiles(lambda i: f(Repeat(2), float(i))) == 0
    assert f(Repeat(3), 1.0).shape == (3,)


def test_dynamic_keeps_weak_types_and_compiles_nothing():
    f = eqx.filter_jit(lambda x, options: x * options["rate"])
    half = X.astype(jnp.float16)
    assert compiles(lambda i: f(half, jitonce.dynamic({"rate": i / 2, "name": "a"}))) == 0
    assert f(half, jitonce.dynamic({"rate": 0.5})).dtype == jnp.float16


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda: jitonce.jit(lambda x, n: jnp.zeros(n) + x[0])(X, 3), "`n`"),
        (lambda: jitonce.jit(lambda c: 1 if c["on"] else 0)({"a": 1, "on": True}), "`c['on']`"),
    ],
)
@needs_jax("0.4.13")
def test_an_argument_that_is_needed_concretely_is_named(call, name):
    with pytest.raises(TypeError) as caught:
        call()
    assert f"{name} is traced" in str(caught.value)
    assert "jitonce.static" in str(caught.value)


def test_the_users_own_error_comes_through():
    w = X
    with pytest.raises(KeyError, match="absent"):
        jitonce.jit(lambda x: {"w": w}["absent"])(X)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jitonce.jit(3), "needs a callable"),
        (lambda: jitonce.stable(3), "needs a callable"),
        (lambda: jitonce.partial(3), "needs a callable"),
        (lambda: jitonce.jit(abs, static_arg=0), "no option 'static_arg'"),
        (lambda: jitonce.jit(abs, static_argnums="x"), "one int or several"),
    ],
)
def test_wrong_calls(call, message):
    with pytest.raises(TypeError, match=message):
        call()


@pytest.mark.parametrize(
    ("step", "blame", "remedy"),
    [
        (
            lambda rate: jitonce.jit(lambda x: x ** (rate + 0.5))(X),
            "`rate` changes",
            "jitonce.dynamic",
        ),
        (lambda n: documented(np.ones(n)), "`x` changes", "`pad=True`"),
    ],
)
def test_a_function_that_keeps_recompiling_warns_once(step, blame, remedy):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for i in range(12):
            step(i)
    (warning,) = caught
    assert (warning.category, warning.filename) == (jitonce.RecompileWarning, __file__)
    assert blame in str(warning.message)
    assert remedy in str(warning.message)


def test_the_warning_names_the_function_of_a_partial():
    def scale(factor, x):
        return x**factor

    with pytest.warns(jitonce.RecompileWarning, match="^scale keeps recompiling"):
        for i in range(9):
            jitonce.jit(jitonce.partial(scale, jitonce.static(i)))(X)


def nested(depth):
    value = (X,)
    for _ in range(depth):
        value = (value,)
    return value


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: list(range(10**6)), "`data` holds more than 50,000"),
        (lambda: [[i] * 2 + [X] for i in range(20_000)], "past 50,000 objects"),
        (lambda: np.zeros(2**24), "past 64 MiB"),
        (lambda: nested(200), "more than 100 deep"),
    ],
)
def test_a_capture_that_is_too_large_is_traced_but_is_no_stable(make, message):
    data = make()
    kept = jitonce.jit(lambda x: x * len(data))
    assert compiles(lambda i: assert_same(kept(X), X * len(data)), times=1) == 0
    data = data[:0]
    assert_same(kept(X), 0 * X)
    data = make()
    with pytest.raises(jitonce.CaptureError, match=message):
        jitonce.stable(lambda x: x * len(data))


def test_a_large_table_is_followed_and_is_no_part_of_the_program():
    table = np.ones(2**20, np.float32)
    look_up = jitonce.jit(lambda index: jnp.take(table, index))

    def step(i):
        table[:] = i
        assert look_up(5) == i

    assert compiles(step) == 0


@counts_traces
@pytest.mark.parametrize("make", [list, lambda xs: {f"k{i}": (x,) for i, x in enumerate(xs)}])
def test_many_passed_leaves(make):
    first = jitonce.jit(lambda tree: jax.tree_util.tree_leaves(tree)[0])
    for value, count in [(X, 300), (2 * X, 300), (X, 301), (X[:2], 300)]:
        assert_same(first(make([value] * count)), value)
    assert jitonce.cache_info()[:2] == (1, 3)


def test_cycles_and_long_chains():
    head = types.SimpleNamespace(w=X)
    head.next = head
    for _ in range(2000):
        head = types.SimpleNamespace(w=2.0, next=head)
    assert_same(jitonce.jit(lambda x: head.next.w * x)(X), 2 * X)


@counts_traces
def test_follow_and_trust(monkeypatch):
    monkeypatch.setattr(_origin, "overrides", {})
    namespace = {"__name__": "vendored.maths", "gain": 1.0}
    exec("def f(x): return gain * x", namespace)
    for rule, gain, expected in [(jitonce.trust, 2.0, 1), (jitonce.follow, 3.0, 3)]:
        rule("vendored")
        jitonce.jit(namespace["f"])(1.0)
        namespace["gain"] = gain
        assert jitonce.jit(namespace["f"])(1.0) == expected


def test_ignore_fields():
    class Tagged:
        def __init__(self, tag):
            self.tag = tag

    jitonce.ignore_fields(Tagged, "tag")
    f = jitonce.jit(lambda x, tagged: x * len(vars(tagged)))
    assert compiles(lambda i: f(X, Tagged(i))) == 0


def test_cache_info_and_clear_cache():
    for _ in range(3):
        documented(X)
    assert jitonce.cache_info() == (2, 1, 256, 1)
    jitonce.clear_cache()
    assert jitonce.cache_info() == (0, 0, 256, 0)
    documented(X)
    assert jitonce.cache_info().misses == 1


def test_a_thread_that_is_overtaken_while_it_words_a_warning(monkeypatch):
    def add(shift):
        return float(jitonce.jit(lambda x: x + jnp.ones(shift).sum())(1.0))

    def note_and_wait(self, jaxpr, note=RecompileWarner.note):
        note(self, jaxpr)
        monkeypatch.undo()
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            assert pool.submit(add, 100).result() == 101

    for shift in range(reasons.RECOMPILES_BEFORE_WARNING):
        add(shift)
    monkeypatch.setattr(RecompileWarner, "note", note_and_wait)
    with pytest.warns(jitonce.RecompileWarning) as warned:
        assert add(50) == 51
    assert len(warned) == 1


@pytest.mark.filterwarnings("ignore::jitonce.RecompileWarning")
def test_threads_get_their_own_results_while_programs_are_evicted(monkeypatch):
    monkeypatch.setattr(programs, "max_items", 3)
    monkeypatch.setattr(cache.entries, "max_items", 3)

    def work(seed):
        for i in range(12):
            w, shift = array(seed), (seed + i // 4) % 4
            assert jitonce.jit(lambda x: w * x + shift)(1.0) == seed + shift
        return seed

    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        assert list(pool.map(work, range(6))) == list(range(6))


@pytest.mark.parametrize(
    "call", [lambda f: jitonce.jit(f)(X), lambda f: jitonce.stable(f, frozen=False)(X)]
)
def test_traced_arrays_are_not_kept_alive(call):
    def run():
        w = array(4, 5, 6)
        call(lambda x: w * x)
        return weakref.ref(w)

    reference = run()
    gc.collect()
    assert reference() is None


@counts_traces
def test_memory_is_flat_over_100000_rebuilt_callables():
    def run(times):
        for _ in range(times):
            jitonce.jit(lambda x: w * x)(X).block_until_ready()
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    w = X
    run(10)
    tracemalloc.start()
    growth = -run(10) + run(100_000)
    tracemalloc.stop()
    assert growth < 100_000
    assert jitonce.cache_info().misses == 1


@pytest.mark.filterwarnings("ignore::jitonce.RecompileWarning")
@counts_traces
def test_ever_new_values_are_let_go_and_one_in_use_is_not(monkeypatch):
    for table in (programs, cache.snapshots):
        monkeypatch.setattr(table, "max_items", 4)
    traces, references = [], []
    steady = jitonce.jit(lambda x: traces.append(1) or x)
    for i in range(12):
        steady(X)
        jitonce.jit(lambda x: x**i)(X)
        references.append(weakref.ref(programs.items()[-1].run))
        jitonce.stable(lambda x: i * x)
    gc.collect()
    assert sum(reference() is not None for reference in references) <= 4
    assert (len(traces), jitonce.cache_info().currsize, len(cache.snapshots)) == (1, 4, 4)


def test_the_tables_are_bounded_in_bytes(monkeypatch):
    monkeypatch.setattr(programs, "max_bytes", 2**21)
    monkeypatch.setattr(cache.entries, "max_bytes", 2**21)
    for i in range(6):
        table = np.full(2**17, i, np.float32)
        assert jitonce.jit(lambda x: (x * table)[i])(1.0) == i
    assert 0 < programs.bytes <= 2**21
    assert 0 < cache.entries.bytes <= 2**21
    assert (len(programs), len(cache.entries)) == (3, 1)


@pytest.mark.parametrize("in_place", [True, False])
def test_an_update_inside_an_object_that_is_no_pytree_is_refused(in_place):
    def step(state):
        updated = state if in_place else types.SimpleNamespace()
        updated.w = state.w + 1
        return updated

    state = types.SimpleNamespace(w=X)
    with pytest.raises(TypeError, match="SimpleNamespace, which is not a pytree"):
        jitonce.jit(step)(state)
    assert state.w is X


def test_eval_shape():
    assert compiles(lambda i: documented.eval_shape(np.ones(i))) == 0
    assert documented.eval_shape(X).shape == (3,)


def test_a_function_under_nnx_jit_can_be_captured():
    doubled = pytest.importorskip("flax.nnx").jit(lambda x: 2 * x)
    assert_same(jitonce.jit(lambda x: doubled(x))(X), 2 * X)

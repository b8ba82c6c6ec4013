"""Where the time went that was no recompile. The line to blame carries the comment `# here`."""

import functools
import gc
import json
import linecache

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.compilation_cache import compilation_cache

import jitonce
from jitonce._compat import disk
from jitonce._compat.frames import CAN_EXPLAIN
from jitonce.observe.findings import many_small, memory, retraces, slow_compile

from helpers import array, script

pytestmark = pytest.mark.skipif(not CAN_EXPLAIN, reason="findings need JAX 0.4.38")

X = array(1, 2, 3)


def only_finding(program, kind):
    with jitonce.watch() as seen:
        program()
    (found,) = seen.findings
    assert (found.kind, found.file, seen.recompiles) == (kind, __file__, [])
    assert "# here" in linecache.getline(found.file, found.line)
    assert 0 < found.seconds <= seen.seconds * 1.001
    assert json.loads(seen.to_json())["findings"] == [vars(found)]
    return found


def advance(x):
    return jnp.sin(x) * x + x * x  # here


def unrolled(x):
    x = jnp.cos(x)
    for _ in range(200):
        x = advance(x)
    return x


@pytest.mark.parametrize(
    "around",
    [
        lambda f: f,
        lambda f: jax.grad(lambda x: f(x).sum()),
        lambda f: lambda x: jax.lax.scan(lambda c, _: (jax.jit(f)(c), None), x, None, 2),
    ],
)
def test_an_unrolled_loop_is_found_before_it_compiles(around):
    found = only_finding(lambda: jax.jit(around(unrolled)).lower(X), "large_program")
    assert "`for _ in range(200):`" in found.detail
    assert "instead" not in found.advice


def test_a_loop_of_numpyros_sites_needs_its_scan():
    numpyro = pytest.importorskip("numpyro")
    from numpyro.contrib.control_flow import scan
    from numpyro.distributions import Normal
    from numpyro.infer.util import log_density

    def observe(mean, y, name="y"):
        return 0.9 * mean + numpyro.sample(name, Normal(mean), obs=y), None  # here

    def looped(ys, mean=0.0):
        for t, y in enumerate(ys):
            mean, _ = observe(mean, y, f"y{t}")

    ys = np.linspace(0, 1, 100, dtype=np.float32)
    slow = jax.jit(lambda ys: log_density(looped, (ys,), {}, {})[0])
    assert "control_flow.scan" in only_finding(lambda: slow.lower(ys), "large_program").advice
    with jitonce.watch() as seen:
        rolled = lambda ys: scan(observe, 0.0, ys)
        result = jax.jit(lambda ys: log_density(rolled, (ys,), {}, {})[0])(ys)
    assert seen.findings == []
    np.testing.assert_allclose(result, slow(ys), rtol=1e-5)


def test_a_loop_of_flaxs_layers_needs_its_scan():
    nn = pytest.importorskip("flax.linen")

    class Layer(nn.Module):
        @nn.compact
        def __call__(self, x, _=None):
            return advance(x) * self.param("gain", nn.initializers.ones, ()), None

    class Stack(nn.Module):
        @nn.compact
        def __call__(self, x):
            for depth in range(120):
                x, _ = Layer(name=str(depth))(x)
            return x

    gains, x = np.linspace(0.4, 0.6, 120, dtype=np.float32), array(1.0)
    looped, each = jax.jit(Stack().apply), {str(i): {"gain": g} for i, g in enumerate(gains)}
    found = only_finding(lambda: looped.lower({"params": each}, x), "large_program")
    assert "nn.scan" in found.advice
    rolled = nn.scan(Layer, variable_axes={"params": 0}, split_rngs={"params": True})()
    with jitonce.watch() as seen:
        result, _ = jax.jit(rolled.apply)({"params": {"gain": gains}}, x, gains)
    assert seen.findings == []
    np.testing.assert_allclose(result, looped({"params": each}, x), rtol=1e-5)


@pytest.mark.parametrize(("layers", "findings"), [(2, 0), (3, 1)])
def test_a_few_large_layers(layers, findings):
    sines = script("f = lambda x: " + "+".join(f"jnp.sin({i} * x)" for i in range(60)))

    def model(x):
        for _ in range(layers):
            x = sines.f(x)  # here
        return x.sum()

    lower = lambda: jax.jit(jax.grad(model)).lower(X)
    if findings:
        assert "`for _ in range(layers):`" in only_finding(lower, "large_program").detail
    else:
        with jitonce.watch() as seen:
            lower()
        assert (seen.findings, seen.total.lower_s > 0) == ([], True)


def test_a_loop_over_a_pullback():
    def jacobian(x):
        _, pullback = jax.vjp(lambda x: advance(advance(x)), x)
        return [pullback(x * row) for row in range(50)]  # here

    found = only_finding(lambda: jax.jit(jacobian).lower(np.ones(50)), "large_program")
    assert "for row in" in found.detail


def test_a_switch_of_many_branches():
    branches = [lambda x, i=i: advance(advance(x + i)) for i in range(70)]
    choose = jax.jit(lambda i: jax.lax.switch(i, branches, X))  # here
    assert "Each branch" in only_finding(lambda: choose.lower(1), "large_program").advice


def windows(x):
    return jax.lax.reduce_window(x, 0.0, jax.lax.add, (3, 3), (1, 1), "SAME")  # here


@pytest.mark.parametrize("is_constant", [False, True])
def test_work_on_constants_is_estimated_and_found(is_constant, monkeypatch):
    monkeypatch.setattr(slow_compile, "FOLDING_S", 1e-3)
    monkeypatch.setattr(slow_compile, "ERROR", 1e9)
    average = jax.jit(lambda x: x / jax.jit(windows)(jnp.ones(x.shape) if is_constant else x))
    program = lambda: average(np.ones((40, 40), np.float32))
    if is_constant:
        assert "`reduce_window_sum` on [40,40]" in only_finding(program, "constant_folding").detail
    else:
        with jitonce.watch() as seen:
            program()
        assert (seen.findings, seen.compiles) == ([], 1)


def test_a_compile_that_takes_most_of_a_run_gets_one_finding(monkeypatch):
    monkeypatch.setattr(slow_compile, "SLOW_S", 1e-6)
    monkeypatch.setattr(jitonce.Watch, "run_seconds", 1e-3)
    with jitonce.watch() as seen:
        jax.jit(advance)(X)
    assert [found.kind for found in seen.findings] in (["disk_cache"], ["slow_compile"])
    monkeypatch.setattr(jitonce.Watch, "run_seconds", 1e3)
    assert seen.findings == []


def test_a_slow_trace_is_not_blamed_on_a_constant(monkeypatch):
    monkeypatch.setattr("jitonce.observe.tracker.Tracker._trace_seconds", lambda *_: 100.0)
    table = np.arange(300_000, dtype=np.float32)
    with jitonce.watch() as seen:
        jax.jit(lambda i: jnp.asarray(table)[i])(1)
    assert [found.kind for found in seen.findings] == ["slow_compile"]


@pytest.mark.parametrize("is_kept", [False, True])
def test_executables_that_pile_up(is_kept, monkeypatch):
    monkeypatch.setattr(memory, "MIN_EXECUTABLES", 4)
    kept = jax.jit(lambda x, n: x + n, static_argnums=1)
    gc.collect()
    with jitonce.watch() as seen:
        for n in range(6):
            kept(X, n) if is_kept else jax.jit(lambda x: x + n)(X)
    assert [found.kind for found in seen.findings] == ["memory"] * is_kept


def test_nested_derivatives_are_not_blamed_on_a_short_loop():
    from jax.experimental.jet import jet

    def network(x):
        for _ in range(3):
            x = jnp.sin(x) * x
        return x

    fifth = functools.reduce(lambda f, _: jax.grad(f), range(5), network)
    found = only_finding(lambda: jax.jit(fifth).lower(0.9), "large_program")  # here
    assert "nested 5 deep" in found.detail
    assert "jet" in found.advice
    mended = lambda x: jet(network, (x,), ([1.0, 0.0, 0.0, 0.0, 0.0],))[1][-1]
    assert len(jax.make_jaxpr(mended)(0.9).eqns) < len(jax.make_jaxpr(fifth)(0.9).eqns)
    with jitonce.watch() as seen:
        result = jax.jit(mended)(0.9)
    if jax.__version_info__ >= (0, 10):  # An older `jet` makes a large program itself.
        assert seen.findings == []
    np.testing.assert_allclose(result, fifth(0.9), rtol=1e-3)


def test_a_scan_that_unrolls_itself():
    def run(x, unroll):
        return jax.lax.scan(lambda c, _: (advance(c), None), x, None, 200, unroll=unroll)[0]  # here

    program = lambda: jax.jit(run, static_argnums=1).lower(X, True)
    assert "`unroll`" in only_finding(program, "large_program").advice
    with jitonce.watch() as seen:
        result = jax.jit(run, static_argnums=1)(jnp.cos(array(1.5)), 2)
    assert seen.findings == []
    np.testing.assert_allclose(result, unrolled(array(1.5)), atol=1e-6)


def test_a_long_list_of_numbers():
    last, batch = jax.jit(lambda batch: batch["rows"][-1][-1]), {"rows": [[1.0, 2.0]] * 300}
    found = only_finding(lambda: last(batch), "large_program")  # here
    assert "`batch['rows']` (600)" in found.detail
    with jitonce.watch() as seen:
        result = last({"rows": np.asarray(batch["rows"])})
    assert (seen.findings, result) == ([], last(batch))


def test_a_nest_of_loops_and_a_recursion_are_named():
    def nested(x):
        for _ in range(60):
            for _ in range(3):
                x = advance(x)
        return x

    def halves(x, depth=8):
        return halves(halves(x, depth - 1), depth - 1) if depth else advance(x)

    detail = only_finding(lambda: jax.jit(nested).lower(X), "large_program").detail
    assert 0 < detail.index("range(60)") < detail.index("range(3)")
    assert "`def halves" in only_finding(lambda: jax.jit(halves).lower(X), "large_program").detail


def test_a_rolled_loop_is_no_finding_and_gives_the_same():
    rolled = lambda x: jax.lax.fori_loop(0, 200, lambda _, x: advance(x), jnp.cos(x))
    with jitonce.watch() as seen:
        result = jax.jit(rolled)(array(1.5))
    assert seen.findings == []
    np.testing.assert_allclose(result, unrolled(array(1.5)), atol=1e-6)


@pytest.mark.parametrize("is_slow", [False, True])
def test_a_large_program_without_a_loop_is_a_finding_only_if_slow(is_slow, monkeypatch):
    monkeypatch.setattr(slow_compile, "SLOW_S", 1e-6 if is_slow else 1e6)
    monkeypatch.setattr(slow_compile, "VERY_SLOW_S", 1e-6)
    with jitonce.watch() as seen:
        for _ in range(1):  # a loop around the call is not unrolled
            jax.jit(lambda tree: jax.tree_util.tree_map(advance, tree)[0])([X] * 150)
    assert ["loop" in found.detail for found in seen.findings] == [False] * is_slow


def test_the_line_that_maps_a_function_over_rows(monkeypatch):
    monkeypatch.setattr(slow_compile, "SLOW_S", 1e-6)
    monkeypatch.setattr(slow_compile, "VERY_SLOW_S", 1e-6)
    row = script("def f(x):\n x = x * x + x\n return x * x - x").f

    @jax.jit
    def first(rows):
        return next(iter(list(map(row, rows))))  # here

    assert "many times" in only_finding(lambda: first([X] * 130), "large_program").detail


def test_stacked_inputs_make_a_small_program_and_give_the_same():
    leaves = [np.float32([i, 1, 2]) / 150 for i in range(150)]
    with jitonce.watch() as seen:
        results = jax.jit(jax.vmap(advance))(np.stack(leaves))
    assert seen.findings == []
    np.testing.assert_allclose(results, jax.tree_util.tree_map(advance, leaves), atol=1e-6)


@pytest.mark.parametrize("holder", ["table", "tables['big']"])
def test_a_large_constant_is_named(holder):
    table = np.arange(300_000, dtype=np.float32)
    look_up = script(f"f = lambda i: jnp.asarray({holder})[i]", table=table, tables={"big": table})
    with jitonce.watch() as seen:
        jax.jit(look_up.f)(1)
    is_hoisted = jax.__version_info__ >= (0, 12)  # so it is an argument already
    found = [(f.kind, f"`{holder}` (float32[300000], 1.2 MB)" in f.detail) for f in seen.findings]
    assert found == [("large_constant", True)] * (not is_hoisted)
    with jitonce.watch() as seen:
        jax.jit(lambda table, i: table[i])(table, 1)
    assert seen.findings == []


def test_many_eager_operations(monkeypatch):
    monkeypatch.setattr(many_small, "MIN_COMPILES", 4)
    monkeypatch.setattr(many_small, "MIN_SECONDS", 1e-9)
    prepare = lambda: jnp.sin(jnp.cos(jnp.tan(jnp.exp(X))))  # here
    assert "4 operations" in only_finding(prepare, "many_small").detail
    jax.clear_caches()
    with jitonce.watch() as seen:
        jax.jit(prepare)()
        for n in range(4, 10):  # recompiles are not counted again
            jnp.sin(np.ones(n))
    assert (seen.count, seen.findings) == (5, [])


def test_an_eager_operation_on_very_many_pieces():
    found = only_finding(lambda: jax.lax.concatenate([X] * 100, 0), "many_small")  # here
    assert "100 pieces" in found.detail
    with jitonce.watch() as seen:
        joined = np.concatenate([np.asarray(X)] * 100)
    assert seen.compiles == 0
    np.testing.assert_array_equal(joined, jax.lax.concatenate([X] * 100, 0))


def test_tracing_again_without_compiling(monkeypatch):
    monkeypatch.setattr(retraces, "MIN_SECONDS", 1e-9)

    def program(mended=False):
        kept = jitonce.jit(lambda x, noise: x * noise)
        for _ in range(4):
            if mended:
                kept(X, np.random.rand(3))
            else:
                jitonce.jit(lambda x: x * np.random.rand(3))(X)  # here

    assert "3 times" in only_finding(program, "retraces").detail
    with jitonce.watch() as seen:
        program(mended=True)
    assert seen.findings == []


def test_sites_add_up_by_stage():
    with jitonce.watch() as seen:
        jax.jit(advance)(X), jnp.tanh(X)
        jax.jit(lambda x: x + 1)(X)
    first, second = sorted(seen.sites, key=lambda site: site.line)
    assert (first.compiles, {*first.functions}, second["compiles"]) == (2, {"advance", "tanh"}, 1)
    assert min(first.trace_s, first.lower_s, first.compile_s) > 0
    assert first.trace_s + first.lower_s + first.compile_s == pytest.approx(first.seconds)
    assert first.seconds + second.seconds == pytest.approx(seen.seconds)
    assert seen.seconds < seen.run_seconds
    assert f"{seen.seconds / seen.run_seconds:.0%} of" in str(seen).splitlines()[0]


@pytest.fixture
def disk_cache(tmp_path):
    """Runs functions as a new process with these settings would, and gives the findings."""
    folder, prefix = "jax_compilation_cache_dir", "jax_persistent_cache_"
    options = [folder, f"{prefix}min_compile_time_secs", f"{prefix}min_entry_size_bytes"]
    earlier = [jax.config.values[name] for name in options]

    def run(*functions, seconds=0, size=-1, args=(X,)):
        jax.clear_caches()
        compilation_cache.reset_cache()
        for name, value in zip(options, (str(tmp_path), seconds, size)):
            jax.config.update(name, value)
        with jitonce.watch() as seen:
            run.results = [np.asarray(jax.jit(function)(*args)) for function in functions]
        assert {found.kind for found in seen.findings} <= {"disk_cache"}
        return seen, " ".join(found.detail for found in seen.findings)

    yield run
    for name, value in zip(options, earlier):
        jax.config.update(name, value)
    compilation_cache.reset_cache()


@pytest.mark.parametrize(
    ("setting", "name"), [({"seconds": 100}, "compile_time_secs=100"), ({"size": 10**9}, "bytes=1")]
)
def test_thresholds_that_keep_programs_out_of_the_disk_cache(disk_cache, setting, name):
    for _ in range(2):
        assert name in disk_cache(advance, **setting)[1]
    assert "no entry" in disk_cache(advance)[1]
    seen, found = disk_cache(advance)
    assert (seen.total.loads, found) == (1, "")
    assert "1 of them loaded from the disk cache" in str(seen)


def test_why_a_later_run_misses_the_disk_cache(disk_cache):
    def baked(x):
        return data * x

    def scaled(x):
        return rate * x

    def checked(x):
        return jax.debug.callback(lambda: None) or x

    for rate in (2, 3):
        data = np.full(3, rate, np.float32)
        seen, found = disk_cache(advance, baked, scaled, checked)
    assert seen.total.loads == 1 + disk.stores_callbacks()
    assert "had data compiled in: baked (with `data`)" in found
    assert "another version: scaled" in found
    assert ("host callback: checked" in found) != disk.stores_callbacks()
    for finding in (f for f in seen.findings if "host callback" in f.detail):
        assert "jax.debug.callback" in linecache.getline(finding.file, finding.line)

    def passed(x, data):
        return data * x

    def unchecked(x, data):
        return x

    expected = disk_cache.results[1:]
    for rate in (2, 3):
        seen, found = disk_cache(passed, unchecked, args=(X, np.full(3, rate, np.float32)))
    assert (seen.total.loads, found) == (2, "")
    np.testing.assert_array_equal(disk_cache.results, expected[1:])

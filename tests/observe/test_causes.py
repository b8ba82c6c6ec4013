"""Each cause, as a kind. The line to blame carries the comment `# here`."""

import collections
import dataclasses
import functools
import linecache
import threading
import time
import types
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jitonce
from jitonce._compat.frames import CAN_EXPLAIN

from helpers import array, script

pytestmark = pytest.mark.skipif(not CAN_EXPLAIN, reason="causes need JAX 0.4.38")

X = array(1, 2, 3)
PROGRAMS = []
INSTALLED = {"__file__": np.__file__}


def recompiles(cause, path=None, count=4, shows=()):
    def register(program):
        PROGRAMS.append(pytest.param(program, cause, path, count, shows, id=program.__name__))

    return register


def check(program, cause, path, count, shows):
    with jitonce.watch() as seen:
        program()
    (entry,) = seen.recompiles
    assert (entry.cause, entry.path) == (cause, path)
    assert count is None or entry.count == count
    assert Path(entry.file) == Path(__file__)
    assert "# here" in linecache.getline(entry.file, entry.line)
    assert entry.seconds > 0
    for text, side in zip(shows, (entry.before, entry.after)):
        assert text in side


def twice(x):
    return 2 * x


def library(source):
    """A function of an installed package."""
    names = {"__name__": "somepackage", "__file__": np.__file__, "jax": jax, "jnp": jnp, "np": np}
    return eval(source, names)


@recompiles("new_function")
def lambda_in_a_loop():
    for _ in range(5):
        jax.jit(lambda x: twice(x))(X)  # here


@recompiles("new_function")
def fresh_grad_in_a_helper():
    def force(x):
        return jax.jit(jax.grad(jnp.linalg.norm))(x)  # here

    force(X)
    for _ in range(4):
        force(X)


@recompiles("new_function")
def equal_callable_that_was_freed():
    @dataclasses.dataclass(frozen=True)
    class Gain:
        factor: float

        def __call__(self, x):
            return self.factor * x

    for _ in range(5):
        jax.jit(Gain(2.0))(X)  # here


@recompiles("new_function", shows=("-0.1", "-0.2"))
def sweep_over_a_captured_rate():
    for i in range(1, 6):
        rule = optax.sgd(0.1 * i)
        jax.jit(rule.update)(X, rule.init(X))  # here


@recompiles("new_function")
def equal_functions_that_are_all_kept():
    kept = [jax.jit(lambda x: x + 1) for _ in range(5)]
    for function in kept:
        function(X)  # here


@recompiles("new_function")
def filter_jit_in_a_loop():
    for _ in range(5):
        eqx.filter_jit(lambda x: x + 1)(X)  # here


@recompiles("new_function")
def local_scan_body():
    for _ in range(5):
        jax.lax.scan(lambda c, x: (c + x, c), X[0], X)  # here


@recompiles("new_function")
def local_switch_branches():
    for _ in range(5):
        jax.lax.switch(1, [lambda x: x, lambda x: -x], X)  # here


@recompiles("new_function")
def compiled_ahead_of_time():
    for _ in range(5):
        jax.jit(lambda x: x + 1).lower(X).compile()  # here


@recompiles("shape", "x", shows=("[1]", "[2]"))
def ahead_of_time_on_new_shapes():
    jitted = jax.jit(twice)
    for n in range(1, 6):
        jitted.lower(jax.ShapeDtypeStruct((n,), np.float32)).compile()  # here


@recompiles("static_value", "config.depth", shows=("0", "1"))
def field_of_a_static_argument():
    @dataclasses.dataclass(frozen=True)
    class Config:
        name: str
        depth: int

    f = jax.jit(lambda x, config: x * config.depth, static_argnames="config")
    for depth in range(5):
        f(X, config=Config("a", depth))  # here


@recompiles("static_value", "fill", count=2, shows=("1", "1.0"))
def equal_scalars_of_other_types():
    f = jax.jit(lambda fill: jnp.full(2, fill), static_argnums=0)
    for fill in (1, 1.0, True):
        f(fill)  # here


@recompiles("static_value", "box.width", shows=("0", "1"))
def objects_that_print_alike():
    class Box:
        def __init__(self, width):
            self.height, self.width = 1, width

        def __repr__(self):
            return "Box"

    f = jax.jit(lambda x, box: x * box.width, static_argnums=1)
    for width in range(5):
        f(X, Box(width))  # here


@recompiles("static_value", "now")
def float_through_filter_jit():
    f = eqx.filter_jit(lambda y, now: y * now)
    for i in range(5):
        f(X, float(i))  # here


@recompiles("static_value", "model.layers[0].rate")
def static_field_deep_in_a_module():
    class Layer(eqx.Module):
        weights: jax.Array
        rate: int = eqx.field(static=True)

    class Model(eqx.Module):
        layers: list

    f = jax.jit(lambda model: model.layers[0].weights * 2)
    for rate in range(5):
        f(Model([Layer(X, rate)]))  # here


@recompiles("static_value", "function.<scale>")
def number_captured_under_jitonce():
    for scale in range(5):
        jitonce.jit(lambda x: x ** (scale + 0.5))(X)  # here


@recompiles("static_identity", "settings", shows=("Settings", "equal-looking"))
def config_that_compares_by_identity():
    @dataclasses.dataclass(frozen=True, eq=False)
    class Settings:
        damping: float = 0.5

    f = jax.jit(lambda x, settings: x * settings.damping, static_argnames="settings")
    for _ in range(5):
        f(X, settings=Settings())  # here


@recompiles("static_identity", "rule")
def rebuilt_optimiser():
    f = jax.jit(lambda w, rule: rule.update(w, rule.init(w))[0], static_argnums=1)
    for _ in range(5):
        f(X, optax.adam(0.01))  # here


@recompiles("shape", "batch['x']", count=1, shows=("float32[8]", "float32[4]"))
def short_last_batch():
    f = jax.jit(lambda batch: batch["x"].sum())
    for n in (8, 8, 8, 4):
        f({"x": np.ones(n, np.float32)})  # here


@recompiles("shape", None, count=None)
def eager_operations_on_new_shapes():
    picks = np.array([0, 2])
    for n in range(3, 9):
        document = jax.device_put(np.ones((n, 4), np.float32))
        document[picks].sum() + document.sum()  # here


@recompiles("shape", "x", count=2)
def differentiated_call_on_new_shapes():
    f = jax.grad(jax.jit(lambda x: jnp.sin(x).sum()))
    for n in (1, 2, 3):
        f(np.ones(n, np.float32))  # here


@recompiles("shape", "xs", count=1)
def named_scan_body_on_new_shapes():
    body = lambda c, x: (c + x, c)
    for n in (1, 2):
        jax.lax.scan(body, np.float32(0), np.ones(n, np.float32))  # here


@recompiles("shape", "x", count=1)
def call_made_inside_a_library():
    jitted = jax.jit(twice)
    for n in (1, 2):
        jax.tree_util.tree_map(jitted, [np.ones(n)])  # here


@recompiles("shape", "x", count=1)
def method_under_filter_jit():
    class Model(eqx.Module):
        weights: jax.Array

        @eqx.filter_jit
        def __call__(self, x):
            return self.weights.sum() * x

    for n in (1, 1, 2):
        Model(X)(np.ones(n))  # here


@recompiles("shape", "x", count=1)
def static_self_with_a_counter():
    class Trainer:
        steps = 0

        @functools.partial(jax.jit, static_argnums=0)
        def step(self, x):
            return x * 2

    trainer = Trainer()
    for n in (3, 3, 4):
        trainer.steps += 1
        trainer.step(np.ones(n))  # here


@recompiles("shape", "x", count=2, shows=("[2,3]", "[3,3]"))
def batch_size_under_vmap():
    f = jax.jit(twice)
    for n in (2, 3, 4):
        jax.vmap(f)(np.ones((n, 3)))  # here


@recompiles("shape", "x", count=2)
def loop_inside_a_library():
    gradients = eval(
        "lambda f, xs: [jax.grad(f)(x) for x in xs]", {"__name__": "optax.x", "jax": jax}
    )
    gradients(jax.jit(lambda x: jnp.sin(x).sum()), [np.ones(n) for n in (1, 2, 3)])  # here


@recompiles("shape", "x", count=1, shows=("[5]", "[6]"))
def lowerings_that_are_never_compiled():
    f = jax.jit(twice)
    f.lower(np.ones(2)).as_text()
    for n in (5, 6):
        f.lower(np.ones(n)).compile()  # here


@recompiles("dtype", "x", count=1, shows=("int32", "float32"))
def another_dtype():
    f = jax.jit(twice)
    for dtype in (np.int32, np.float32):
        f(np.ones(2, dtype))  # here


@recompiles("weak_type", "world['clock']", count=1)
def weak_type_that_flips():
    f, world = jax.jit(lambda world: {"clock": world["clock"] + X[0]}), {"clock": jnp.asarray(0.0)}
    for _ in range(3):
        world = f(world)  # here


@recompiles("structure", "state['memory']", count=1, shows=("None", "array"))
def state_that_starts_as_none():
    f, state = jax.jit(lambda state, x: {"memory": x}), {"memory": None}
    for _ in range(3):
        state = f(state, X)  # here


@recompiles("structure", "right", count=1)
def keyword_or_positional():
    f = jax.jit(lambda left, right: left @ right)
    f(X, X)
    f(X, right=X)  # here


@recompiles("placement", "w", count=1, shows=("not committed", "committed to"))
def committed_after_a_restore():
    f = jax.jit(lambda w: w * 2)
    f(X)
    f(jax.device_put(X, jax.devices()[0]))  # here


@recompiles("context", count=1, shows=("jax_default_device=None", "jax_default_device="))
def default_device():
    f, x = jax.jit(twice), jax.device_put(X, jax.devices()[0])
    f(x)
    with jax.default_device(jax.devices()[0]):
        f(x)  # here


@recompiles("context", count=1, shows=("precision=None", "precision=highest"))
def matmul_precision():
    f = jax.jit(lambda x: x @ x)
    f(X)
    with jax.default_matmul_precision("highest"):
        f(X)  # here


@recompiles("caches_cleared", count=2)
def cleared_caches():
    f = jax.jit(twice)
    for _ in range(2):
        jax.clear_caches()  # here
        f(X), jnp.sin(X)


@recompiles("caches_cleared", count=1)
def one_functions_cache_cleared():
    """A docstring that speaks of f.clear_cache() is not the line."""
    f = jax.jit(lambda x: x + 1)
    for _ in range(2):
        f.clear_cache()  # here
        f(X)


@recompiles("new_function", "rate", count=2, shows=("0.25", "0.5"))
def rate_that_an_optimiser_has_negated():
    for rate in (0.25, 0.5, 0.75):
        rule = optax.sgd(rate)
        jax.jit(rule.update)(X, rule.init(X))  # here


def test_a_number_that_a_library_holds_twice_is_named_once():
    with jitonce.watch() as seen:
        for decay in (0.25, 0.5):
            rule = optax.adamw(0.1, weight_decay=decay)
            jitonce.jit(lambda x: rule.update(x, rule.init(x), x)[0])(X)
    assert [found.path for found in seen.recompiles[-1].differences] == ["decay"]


@recompiles("new_function", "held_out")
def five_folds_that_are_all_kept():
    def scorer(held_out):
        return jax.jit(lambda w: (w * held_out).sum())

    for score in [scorer(np.full(3, fold, np.float32)) for fold in range(5)]:
        score(X)  # here


@recompiles("new_function", "config.rate", count=2, shows=("1.5", "2.5"))
def object_that_is_changed_in_place():
    config = types.SimpleNamespace(rate=0.5, steps=0, log=[])
    for _ in range(3):
        config.rate, config.steps = config.rate + 1, config.steps + 7
        config.log.append(jax.jit(lambda x: x * config.rate)(X))  # here


@recompiles("new_function", "table", count=1)
def one_element_of_a_large_table():
    for value in (1, 2):
        table = np.zeros(300_000, np.float32)
        table[12_345] = value
        jax.jit(lambda i: jnp.asarray(table)[i])(1)  # here


@recompiles("new_function", count=2)
def lambda_under_pmap():
    for _ in range(3):
        jax.pmap(lambda x: x + 1)(np.ones((2, 3)))  # here


@recompiles("static_value", "f.<k>", count=2, shows=("1.0", "2.0"))
def stable_that_reads_a_changing_variable():
    solve, results = eqx.filter_jit(lambda f, y: f(y)), []
    for k in (1.0, 2.0, 3.0):
        results.append(solve(jitonce.stable(lambda y: k * y), X))  # here


@recompiles("shape", None, count=10, shows=("[2]", "[3]"))
def eager_operations_inside_a_library():
    density = library("lambda x: jnp.exp(x) * jnp.exp(np.float32(1))")
    for n in range(2, 8):
        density(np.ones(n, np.float32))  # here


@recompiles("new_function", "observed", count=2)
def data_that_a_library_hides_in_a_closure():
    fit = library("lambda y: (lambda _y: jax.jit(lambda w: w * _y))(y.astype('f'))(np.ones(3))")
    for seed in range(3):
        observed = np.random.default_rng(seed).normal(size=3)
        fit(observed)  # here


@recompiles("structure", "point", count=2, shows=("class Point", "another class Point"))
def named_tuple_that_is_defined_anew():
    f = jax.jit(lambda point: point.x + 1)
    for _ in range(3):
        f(collections.namedtuple("Point", "x")(X))  # here


@recompiles("new_function", count=2, shows=("<lambda>", "equal-looking"))
def growing_list_that_is_never_read():
    log = []
    for _ in range(3):
        jax.jit(lambda x: log.append(1) or x + 1)(X)  # here


@recompiles("shape", count=1)
def variable_that_only_happens_to_have_the_shape():
    fit = script(
        "step = jax.jit(lambda x: x + 1)\nfit = lambda n: step(np.ones(n))", "p", **INSTALLED
    )
    for n in (3, 4):
        unrelated = np.zeros(n)
        fit.fit(n)  # here
    return unrelated


@recompiles("shape", count=1, shows=("[211]", "[223]"))
def static_size_of_an_operation():
    for n in (211, 223):
        jax.lax.iota(np.float32, n).delete()  # here


@pytest.mark.parametrize(("program", "cause", "path", "count", "shows"), PROGRAMS)
def test_cause_line_and_path(program, cause, path, count, shows):
    check(program, cause, path, count, shows)


def test_through_nnx_jit():
    nnx = pytest.importorskip("flax.nnx")

    @nnx.jit
    def learn(critic, opt, x):
        opt.update(critic, nnx.grad(lambda c: c(x).sum())(critic))

    def program():
        for i in range(3):
            critic = nnx.Linear(3, 1, rngs=nnx.Rngs(i))
            learn(critic, nnx.Optimizer(critic, optax.sgd(0.1), wrt=nnx.Param), X)  # here

    check(program, "static_identity", "opt.tx", 2, ())


def test_a_function_that_was_compiled_before_watching_began():
    f = jax.jit(functools.partial(twice))
    f(X)
    check(lambda: f(array(1)), "shape", "x", 1, ("float32[3]", "float32[1]"))  # here


def test_a_cache_that_is_cleared_out_of_sight_has_no_known_cause():
    f = jax.jit(lambda x: x + 1)
    program = script("def run(f, x):\n    f(x), f.clear_cache(), f(x)", "unseen").run
    with jitonce.watch() as seen:
        thread = threading.Thread(target=program, args=(f, X))
        thread.start()
        thread.join()
    assert [entry.cause for entry in seen.recompiles] == ["unknown"]


def test_a_flax_model_applied_eagerly_to_longer_inputs():
    nn = pytest.importorskip("flax.linen")

    class Model(nn.Module):
        @nn.compact
        def __call__(self, x):
            return nn.Dense(3)(x)

    with jitonce.watch() as seen:
        weights = Model().init(jax.random.PRNGKey(0), np.ones((40, 7), np.float32))
        for length in range(41, 47):
            Model().apply(weights, np.ones((length, 7), np.float32))
    assert [entry.cause for entry in seen.recompiles] == ["shape"]


@pytest.mark.parametrize(
    ("odd", "cause", "path"),
    [
        ({"shape": 3}, "static_value", "layers[70].shape"),
        ({"shape": 2, "dtype": jnp.float16}, "dtype", "layers[70].weight"),
    ],
)
def test_one_odd_layer_among_many_equal_ones(odd, cause, path):
    layers, first = (
        [eqx.nn.LayerNorm(2) for _ in range(100)],
        jax.jit(lambda layers: layers[0].bias),
    )
    changed = [*layers[:70], eqx.nn.LayerNorm(**odd), *layers[71:]]
    with jitonce.watch() as seen:
        first(layers), first(changed)
    (entry,) = seen.recompiles
    assert (entry.cause, entry.path.startswith(path)) == (cause, True)


def test_two_stacks_of_flaxs_layers_are_two_models():
    nn = pytest.importorskip("flax.linen")
    models = [nn.Sequential([nn.Dense(2)]), nn.Sequential([nn.Dense(4), nn.relu, nn.Dense(1)])]
    with jitonce.watch() as seen:
        for model in models:
            jax.jit(model.init)(np.zeros(2, np.uint32), X)
    assert (seen.compiles, seen.recompiles) == (2, [])


def test_a_size_that_was_warmed_up_is_not_blamed():
    sample = jax.jit(lambda logits, temperature: logits / temperature)
    with jitonce.watch() as seen:
        for temperature in (np.float32(1), 0.7):
            for size in (8, 16):
                sample(np.ones(size, np.float32), temperature)
            if temperature == 1:
                jitonce.end_warmup()
    assert [(r.cause, r.path, r.count) for r in seen.recompiles] == [
        ("weak_type", "temperature", 2)
    ]


def test_every_argument_that_differs_is_named_against_the_earlier_line():
    f = jax.jit(lambda table, rows: table[rows])
    with jitonce.watch() as seen:
        f.lower(*(jax.ShapeDtypeStruct((3,), t) for t in (np.float32, np.int32))).compile()
        f(np.ones(3, np.float16), np.ones(3, np.uint8))
    (entry,) = seen.recompiles
    assert [(d.path, d.after) for d in entry.differences] == [
        ("table", "float16"),
        ("rows", "uint8"),
    ]
    assert (entry.earlier_file, entry.earlier_line) == (__file__, entry.line - 1)
    assert "rows: int32 -> uint8" in str(entry)


@pytest.mark.parametrize(
    ("make", "program"),
    [
        (lambda i: lambda x: x + 1, "same"),
        (lambda i: lambda x: x + i, "data"),
        (lambda i: lambda x: jax.lax.fori_loop(0, 2, lambda _, c: c * np.full(3, i), x), "data"),
        (lambda i: lambda x: x**-i, "other"),
        (lambda i: lambda x: x[:i], "other"),
        (lambda i: lambda x: jax.debug.callback(lambda: i) or x, None),
    ],
)
def test_programs_are_compared_also_after_jax_has_forgotten_the_first(make, program):
    with jitonce.watch() as seen:
        for i in (1, 2):
            jax.jit(make(i))(X)
            jax.clear_caches()
    (entry,) = seen.recompiles
    assert (entry.cause, entry.program) == ("new_function", program)
    assert ("equal" in entry.after + entry.advice) == (program == "same")


def test_a_value_that_sometimes_repeats_is_never_said_to_be_safe_to_freeze():
    solve = eqx.filter_jit(lambda f, y: f(y))
    with jitonce.watch() as seen:
        for k in (1.0, 1.0, 2.0, 1.0, 1.0, 1.0):
            solve(lambda y: k * y, X)
    (entry,) = seen.recompiles
    assert (entry.count, entry.program, entry.path) == (5, "data", "f.<k>")


def test_the_time_of_an_eager_loop_includes_tracing_its_body(monkeypatch):
    late = [0.0]
    clock = types.SimpleNamespace(perf_counter=lambda: time.perf_counter() + late[0])
    monkeypatch.setattr("jitonce._compat.trace_hooks.time", clock)
    monkeypatch.setattr("jitonce._compat.events.time", clock)
    with jitonce.watch() as seen:
        for _ in range(3):

            def body(carry, _):
                late[0] += 100
                return carry, None

            jax.lax.scan(body, X, None, length=2)
    assert round(seen.recompiles[0].seconds, -2) == 200
    assert round(seen.sites[0].trace_s, -2) == 300


@pytest.mark.parametrize("is_rebuilt", [False, True])
@pytest.mark.parametrize("option", ["compiler_options", "donate_argnums", "out_shardings"])
def test_options_are_named_and_make_another_program(option, is_rebuilt):
    second = jax.sharding.Mesh(np.array(jax.devices()), "d")
    value = {
        "compiler_options": {"xla_cpu_enable_fast_math": True},
        "donate_argnums": 0,
        "out_shardings": jax.sharding.NamedSharding(second, jax.sharding.PartitionSpec("d")),
    }[option]
    make = lambda: lambda x: x + 1
    kept = make()
    with jitonce.watch() as seen:
        for options in ({}, {option: value}):
            jax.jit(make() if is_rebuilt else kept, **options)(array(1, 2))
    (entry,) = seen.recompiles
    assert ("options", option) in [(found.cause, found.path) for found in entry.differences]
    assert (entry.program, "reuse" in entry.advice) == ("other", False)


def test_a_layout_is_a_cause():
    layout = pytest.importorskip("jax.experimental.layout")
    if not hasattr(layout, "Format"):
        pytest.skip("needs a JAX that lays out arrays on the CPU")
    x, f = jax.device_put(np.ones((2, 2), np.float32)), jax.jit(lambda v: v + 4)
    formats = [layout.Format(layout.Layout(order), x.sharding) for order in ((0, 1), (1, 0))]
    with jitonce.watch() as seen:
        for v in [jax.device_put(x, found) for found in formats]:
            f(v)
    assert [(r.cause, r.path, r.program) for r in seen.recompiles] == [("layout", "v", "other")]


def test_a_static_value_that_shapes_the_program_is_told_to_stay():
    f = jax.jit(lambda steps, gain: gain * jnp.arange(steps), static_argnums=(0, 1))
    with jitonce.watch() as seen:
        for settings in [(2, 1.5), (2, 2.5), (3, 2.5), (4, 3.5)]:
            f(*settings)
    (entry,) = seen.recompiles
    assert "Take `gain` out" in entry.advice
    assert "Keep `steps` static" in entry.advice


def test_a_package_in_a_target_folder_is_not_the_users(tmp_path, monkeypatch):
    source = "import jax\nstep = jax.jit(lambda x: x + 1)\ndef run(x): return step(x)\n"
    for name in ("targeted", "beside_it"):
        (tmp_path / f"{name}.py").write_text(source)
    (record := tmp_path / "targeted-1.dist-info" / "RECORD").parent.mkdir()
    record.write_text("targeted.py,,\n")
    monkeypatch.syspath_prepend(tmp_path)
    for name, file in (("targeted", __file__), ("beside_it", tmp_path / "beside_it.py")):
        with jitonce.watch() as seen:
            for n in (1, 2):
                __import__(name).run(np.ones(n))
        assert [entry.file for entry in seen.recompiles] == [str(file)]

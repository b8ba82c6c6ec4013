"""A function counts as kept only where JAX's own cache would hit, and as pure if it is listed."""

import dataclasses
import os
import types

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.interpreters import mlir

import jitonce
from jitonce._capture import purity

from helpers import array, assert_same, compiles, counts_traces, needs_jax, script

X = array(1, 2, 3)


class Walk:
    def __init__(self):
        self.generator = np.random.default_rng(0)

    def step(self, *args):
        return args[-1] + self.generator.normal()

    def turn(self, x, _):
        return self.step(x), None


WITH_METHODS = {
    "jit": lambda lax, walk: getattr(lax, "jit", jax.jit)(walk.step)(0.0),
    "scan": lambda lax, walk: lax.scan(walk.turn, 0.0, None, length=2)[0],
    "fori_loop": lambda lax, walk: lax.fori_loop(0, 2, walk.step, 0.0),
    "cond": lambda lax, walk: lax.cond(True, walk.step, abs, 0.0),
    "switch": lambda lax, walk: lax.switch(1, [abs, walk.step], 0.0),
}


@needs_jax("0.4.38")  # before which `lax.cond` holds on to its branches
@counts_traces
@pytest.mark.parametrize("run", WITH_METHODS.values(), ids=WITH_METHODS)
def test_a_bound_method_is_rebuilt_each_time(run):
    walk = Walk()
    assert len({float(run(jitonce, walk)) for _ in range(4)}) == 4


def test_an_equal_callable_is_rebuilt(tmp_path):
    @dataclasses.dataclass(frozen=True)
    class Lookup:
        path: str

        def __call__(self, x):
            return x * np.load(self.path)

    for gain in (1.0, 2.0, 3.0):
        np.save(tmp_path / "gain.npy", gain)
        assert jitonce.jit(Lookup(str(tmp_path / "gain.npy")))(1.0) == gain


@counts_traces
@pytest.mark.parametrize(
    ("expression", "traces"),
    [
        ("jnp.tanh(np.sqrt(2.0)) * math.pi", 1),
        ("jax.grad(jnp.sin)(1.0) + jax.nn.gelu(x)", 1),
        ("optax.cosine_decay_schedule(0.1, 5)(2)", 1),
        ("jax.random.normal(jax.random.PRNGKey(0))", 1),
        ("np.empty(2).size", 3),
        ("len(np.get_printoptions())", 3),
        ("len(np.array2string(np.ones(1)))", 3),
        ("0 * np.random.power(1.0)", 3),
        ("0 * len(jax.live_arrays())", 3),
        ("getattr(np, 'sqrt'[:: int(True)])(4.0)", 3),
    ],
)
def test_only_what_is_listed_skips_a_trace_and_the_rest_still_compiles_once(expression, traces):
    module = script(f"import math, optax\ndef build(): return lambda x: x * ({expression})")
    assert compiles(lambda i: jitonce.jit(module.build())(X), times=2) == 0
    assert jitonce.cache_info().misses == traces


def test_nothing_on_the_list_is_a_module_or_reads_a_file():
    listed = purity._listed()
    assert not {"load", "save", "open", "print", "random", "seed", "time", "config"} & {
        name for name, modules in listed.items() if modules != ["jax.debug"]
    }


SWITCHES = {
    "NumPy's errors": (lambda x: x * np.log(np.zeros(())), lambda: np.errstate(divide="raise")),
    "old keys": (
        lambda x: jax.random.split(np.zeros(2, np.uint32)),
        lambda: jax.legacy_prng_key("error"),
    ),
}


@needs_jax("0.4.38")
@pytest.mark.filterwarnings("ignore:divide by zero")
@pytest.mark.parametrize(("function", "switch"), SWITCHES.values(), ids=SWITCHES)
def test_a_frameworks_switch_counts(function, switch):
    run = lambda: jitonce.jit(lambda x: function(x))(X)
    run()
    with switch(), pytest.raises((FloatingPointError, ValueError)):
        run()


def test_the_layout_of_a_numpy_array_counts():
    grid = np.arange(6.0).reshape(2, 3)
    for table in (grid, np.asfortranarray(grid)):
        read = lambda x: x * table.ravel("K")
        assert jitonce.jit(read)(1.0).tolist() == table.ravel("K").tolist()


def test_a_list_finds_an_array_by_its_identity():
    def build(w, frozen):
        def gain():
            with jax.ensure_compile_time_eval():
                return 0 if w in frozen else 1

        return gain

    first, second = array(1), array(2)
    assert [jitonce.jit(build(w, [first]))() for w in (first, second)] == [0, 1]


@needs_jax("0.4.38")
def test_a_primitive_of_the_users_is_lowered_again():
    from jax.extend.core import Primitive

    settings, primitive = {}, Primitive("amplify")
    primitive.def_abstract_eval(lambda x: x)
    mlir.register_lowering(primitive, mlir.lower_fun(lambda x: settings["gain"] * x, False))
    for settings["gain"] in (1.0, 2.0):
        assert jitonce.jit(lambda x: primitive.bind(x))(1.0) == settings["gain"]


@counts_traces
@pytest.mark.parametrize("folder", ["site-packages", "checkout"])
def test_where_a_library_lies_makes_no_difference(install, folder):
    source = """
        import jitonce
        GAIN = 2.0
        class Amplifier:
            def __call__(self, x): return GAIN * x
        def scaled(w, x): return jitonce.jit(lambda x: w * Amplifier()(x))(x)
    """
    library = install("amplifiers", source, folder)
    assert [library.scaled(array(i), 1.0)[0] for i in range(4)] == [0, 2, 4, 6]
    assert jitonce.cache_info()[:2] == (3, 1)
    library.GAIN = 3.0
    assert library.scaled(array(1), 1.0)[0] == 3


@counts_traces
def test_a_module_of_the_users_may_have_the_name_of_a_standard_one():
    module = types.ModuleType("statistics")
    module.__file__, module.gain = os.path.join(os.sep, "project", "statistics.py"), 1.0
    for module.gain in (1.0, 1.0, 2.0):
        assert jitonce.jit(lambda x: x * module.gain)(1.0) == module.gain
    assert jitonce.cache_info().hits == 1


# Name -> an expression that depends on `config.unnamed`, which no code names.
WHOLESALE = {
    "equality": "config == Config()",
    "a key": "{Config(): 1}.get(config, 0)",
    "text": "len(f'{config}')",
    "a template": "len('{0.unnamed}'.format(config))",
    "percent": "len('%s' % config)",
    "asdict": "sum(dataclasses.asdict(config).values())",
    "astuple": "dataclasses.astuple(config)[0]",
    "a computed name": "getattr(config, 'UNNAMED'.lower())",
    "a literal name": "getattr(config, 'unnamed', None)",
    "a pattern": "match(config)",
}
CONFIG = """
import dataclasses
@dataclasses.dataclass(frozen=True)
class Config: unnamed: int = 1
def match(config):
    match config:
        case Config(1): return 1
    return 0
"""


@pytest.mark.parametrize("expression", WHOLESALE.values(), ids=WHOLESALE)
def test_an_attribute_counts_that_is_read_without_being_named(expression):
    module = script(f"{CONFIG}def build(config): return lambda x: x + ({expression})")
    for value in (1, 22):
        function = module.build(module.Config(value))
        assert jitonce.jit(function)(0) == function(0)


@counts_traces
def test_a_literal_getattr_and_the_text_of_an_error_leave_a_history_free():
    @dataclasses.dataclass
    class Trainer:
        history: list

        def loss(self, x):
            if x.ndim != 1:
                raise ValueError(f"{self} needs a vector")
            return x * getattr(self, "gain", 2.0)

    trainer = Trainer([])
    for step in range(3):
        trainer.history.append(step)
        assert_same(jitonce.jit(trainer.loss)(X), 2 * X)
    assert jitonce.cache_info().misses == 1


@counts_traces
def test_two_kept_functions_may_share_a_counter_and_a_log():
    module = script("""
        n, log = 0, []
        def note(x):
            global n
            n += 1
            log.append(x)
            return x
        f, g = jitonce.jit(lambda x: note(x) + 1), jitonce.jit(lambda x: note(x) + 2)
    """)
    assert [(module.f(0), module.g(0)) for _ in range(3)] == [(1, 2)] * 3
    assert (module.n, len(module.log)) == (2, 2)


@counts_traces
def test_a_rebuilt_equinox_model_is_understood():
    for seed in range(3):
        model = eqx.nn.MLP(3, 1, 4, 1, key=jax.random.PRNGKey(seed))
        assert_same(jitonce.jit(lambda x: jnp.tanh(model(x)))(X), jnp.tanh(model(X)))
    assert jitonce.cache_info().misses == 1


TRAINER = """
import dataclasses
@dataclasses.dataclass
class Config: act: str = "relu"; gain: float = 2.0
class Trainer:
    def __init__(self): self.config, self.history = Config(), []
    def loss(self, x): return {}
    def fit(self): self.history.append(len(vars(self)))
"""


@counts_traces
@pytest.mark.parametrize(
    "expression",
    [
        "getattr(jax.nn, self.config.act)(x) * self.config.gain",
        "x * dataclasses.asdict(self.config)['gain']",
        "x * (lambda c: getattr(c, 'GAIN'.lower()))(self.config)",
    ],
)
def test_a_computed_name_concerns_only_the_objects_that_are_handed_on(expression):
    trainer = script(TRAINER.format(expression)).Trainer()
    for trainer.config.gain in (2.0, 2.0, 2.0, 3.0):
        trainer.fit()
        assert jitonce.jit(trainer.loss)(1.0) == trainer.config.gain
    assert jitonce.cache_info().misses == 2


@pytest.mark.parametrize(
    "source",
    [
        "class A:\n def f(s, x): return x * s.g()\n def g(s): return get(s)",
        "class A:\n def f(s, x): return x * s.p\n @property\n def p(s): return get(s)",
        "class A:\n def f(s, x): return x * s[0]\n def __getitem__(s, _): return get(s)",
        "class A:\n def f(s, x): return x * (lambda: get(s))()",
        "class A:\n def f(s, x): t = s.me; return x * get(t)",
        "class A:\n def f(s, x): return x * get(locals()['s'])",
        "class A:\n def f(s, x): return x * s.g()\n g = lambda *all: get(all[0])",
        "class B:\n def g(s): return get(s)\nclass A(B):\n def f(s, x): return x * super().g()",
        "class A:\n def f(s, x): return x * getattr(s, 'G'.lower())()\n def g(s): return s.gain",
    ],
)
def test_every_way_of_handing_an_object_on_is_found(source):
    module = script(f"def get(o): return getattr(o, 'GAIN'.lower())\n{source}")
    for gain in (1.0, 2.0):
        instance = module.A()
        instance.me, instance.gain = instance, gain
        assert jitonce.jit(instance.f)(1.0) == gain


@counts_traces
@pytest.mark.parametrize(
    "callback",
    [
        "lambda v: record(log, v)",
        "lambda v, to=log: to.append(v)",
        "lambda v: record(series['loss'], v)",
        "lambda v: store(table, v)",
        "trainer.note",
    ],
)
def test_a_callback_may_reach_its_log_under_any_name(callback):
    module = script(f"""
        log, series, table = [], {{"loss": []}}, {{}}
        def record(to, v): to.append(v)
        def store(to, v): to[len(to)] = v
        class Trainer:
            def note(self, v): self.keep(v)
            def keep(self, v): record(self.seen, v)
        trainer = Trainer(); trainer.seen, trainer.gains = [], [2.0]
        def f(x): jax.debug.callback({callback}, x); return x * trainer.gains[0]
    """)
    kept = jitonce.jit(module.f)
    for module.trainer.gains[0] in (2.0, 2.0, 2.0, 2.0, 3.0):
        assert kept(1.0) == module.trainer.gains[0]
        jax.effects_barrier()
    assert jitonce.cache_info().misses == 2


@counts_traces
def test_a_derivative_rule_may_count_its_calls():
    calls = 0

    def backward(_, g):
        nonlocal calls
        calls += 1
        return (3 * g,)

    f = jax.custom_vjp(lambda x: x)
    f.defvjp(lambda x: (x, None), backward)
    jitted = jitonce.jit(f)
    assert [jax.grad(jitted)(1.0) for _ in range(3)] == [3] * 3
    assert jitonce.cache_info().misses == 1


def test_a_protocol_looks_at_attributes_that_no_code_names():
    module = script("""
        import types, typing
        @typing.runtime_checkable
        class HasBias(typing.Protocol):
            bias: float
        def build(layer): return lambda x: x + isinstance(layer, HasBias)
        layers = [types.SimpleNamespace(), types.SimpleNamespace(bias=1)]
    """)
    assert [jitonce.jit(module.build(layer))(0) for layer in module.layers] == [0, 1]


def test_numpy_calls_a_method_by_another_name():
    module = script("""
        class Bound:
            def __init__(self, top): self.top = top
            def max(self, **options): return self.top
        def build(bound): return lambda x: x + np.amax(bound)
    """)
    assert [jitonce.jit(module.build(module.Bound(top)))(0) for top in (1, 2)] == [1, 2]

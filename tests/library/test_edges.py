"""One test for each trap that broke a trial implementation."""

import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jitonce

from helpers import array, assert_same, compiles, counts_traces, script

X = array(1, 2, 3)
APPLY = jax.jit(lambda f, x: f(x))


def penalty(trainer, x):
    return trainer.decay * x


class Trainer:
    def __init__(self):
        self.w, self.decay, self.steps = X, 0.5, 0
        self.history, self.data, self.lock = [], list(range(10**6)), threading.Lock()

    def loss(self, x):
        return self.w * x + penalty(self, x)

    @jitonce.jit
    def decorated(self, x):
        return self.loss(x)

    def report(self):
        return self.history[-1], self.steps


@pytest.mark.parametrize("call", [lambda t: jitonce.jit(t.loss)(X), lambda t: t.decorated(X)])
def test_attributes_that_no_reachable_code_names_do_not_count(call):
    trainer = Trainer()

    def step(i):
        trainer.history.append(i)
        trainer.steps += 1
        trainer.w = array(i, i, i)
        np.testing.assert_allclose(call(trainer), (i + 0.5) * np.asarray(X))

    assert compiles(step) == 0


@pytest.mark.parametrize(
    "read",
    ["getattr(self, 'ga' + 'in')", "vars(self)['gain']", "self.__dict__['gain']", "get(self)"],
)
def test_every_attribute_counts_under_reflection_or_installed_code(read):
    import operator

    source = f"class A:\n def f(self, x): return x * {read}"
    instance = script(source, get=operator.attrgetter("gain")).A()
    for gain in (1.0, 2.0):
        instance.gain = gain
        assert jitonce.jit(instance.f)(1.0) == gain


INNER = """
gain = 1.0
def body(c, x): return c + gain * x, None
inner = jax.jit(lambda x: gain * x.sum())
def by_scan(x): return jax.lax.scan(body, 0.0, x)[0]
def by_jit(x): return inner(x)
class Model:
    def __call__(self, x): return by_scan(x) / 2 + inner(x) / 2
by_class = lambda x: Model()(x)
by_instance = Model()
"""


@pytest.mark.parametrize("name", ["by_scan", "by_jit", "by_class", "by_instance"])
@pytest.mark.parametrize(
    "wrap", [jitonce.jit, lambda f: lambda x: APPLY(jitonce.stable(f, frozen=False), x)]
)
def test_jax_own_caches_do_not_serve_an_old_trace(name, wrap):
    module = script(INNER)
    function = getattr(module, name)
    jax.jit(function)(X)
    for gain in (2.0, 3.0, array(4)[0], array(5)[0], 2.0):
        module.gain = gain
        assert wrap(function)(X) == 6 * gain


@pytest.mark.parametrize(
    ("use", "values"),
    [
        (lambda n, x: x[: int(n)], [1, 2]),
        (lambda n, x: jnp.zeros(n) + x[0], [1, 2]),
        (lambda flag, x: x if flag else -x, [True, False]),
        (lambda mask, x: x[mask], [[True, False, True], [False, False, True]]),
        (lambda table, x: x * np.asarray(table).max(), [[1, 2], [3, 4]]),
    ],
)
def test_a_captured_array_that_is_needed_concretely_is_static_and_no_other(use, values):
    def build(needed, w):
        return lambda x: use(needed, w * x)

    for value in values:
        function = build(jnp.asarray(value), X)
        assert_same(jitonce.jit(function)(X), jax.jit(function)(X))
    assert compiles(lambda i: jitonce.jit(build(jnp.asarray(value), array(i, 1, 1)))(X)) == 0


def test_pullbacks_compare_by_structure():
    apply = jitonce.jit(lambda pullback, g: pullback(g))
    assert compiles(lambda i: apply(jax.vjp(jnp.sin, array(i, 1, 2))[1], X)) == 0
    for function in (jnp.sin, jnp.exp, lambda x: 2 * x, lambda x: 3 * x):
        pullback = jax.vjp(function, X)[1]
        assert_same(apply(pullback, X), pullback(X))


COUNTERS = {
    "global": ("n = 0\ndef f(x):\n global n\n n += 1\n return x", "n"),
    "append": ("n = []\ndef f(x):\n n.append(1)\n return x", "len(n)"),
    "item": ("n = {'a': 0}\ndef f(x):\n n['a'] += 1\n return x", "n['a']"),
    "attribute": ("def f(x):\n f.n += 1\n return x\nf.n = 0", "f.n"),
    "self": ("class A:\n def f(s, x):\n  s.n += 1\n  return x\na = A(); a.n = 0; f = a.f", "a.n"),
    "class": ("class A:\n n = 0\n def f(s, x):\n  A.n += 1\n  return x\nf = A().f", "A.n"),
    "nonlocal": (
        "def g():\n n = 0\n def f(x):\n  nonlocal n\n  n += 1\n  return x\n return f, lambda: n\n"
        "f, get = g()",
        "get()",
    ),
    "read too": ("n = 0\ndef f(x):\n global n\n n = n + 1\n str(n)\n return x", "n"),
}


@pytest.mark.parametrize("name", COUNTERS)
@counts_traces
def test_a_function_may_count_its_own_traces(name):
    source, count = COUNTERS[name]
    module = script(source)
    for x in (X, X, array(1), X, array(1)):
        jitonce.jit(module.f)(x)
    assert eval(count, vars(module)) == 2


@pytest.mark.parametrize("name", ["global", "append", "item", "self", "nonlocal"])
def test_a_stable_may_count_its_own_traces(name):
    source, count = COUNTERS[name]
    module, apply = script(source), jax.jit(lambda f, x: f(x))
    for x in (X, X, array(1), X):
        apply(jitonce.stable(module.f), x)
    assert eval(count, vars(module)) == 2


class Logger:
    def __init__(self):
        self.seen, self.count = [], 0

    def log(self, value):
        self.seen.append(value)
        self.count += 1


@pytest.mark.parametrize("wrap", [jitonce.jit, lambda f: lambda x: APPLY(jitonce.stable(f), x)])
def test_each_run_logs_to_its_own_objects(wrap):
    def run():
        direct, indirect, logger, total = [], [], Logger(), 0

        def add(value):
            nonlocal total
            total += 1

        def f(x):
            jax.debug.callback(direct.append, x)
            jax.debug.callback(lambda value: indirect.append(value), x)
            jax.debug.callback(logger.log, x)
            jax.debug.callback(add, x)
            return x

        assert compiles(lambda i: wrap(f)(X), times=2) == 0
        jax.effects_barrier()
        return len(direct), len(indirect), len(logger.seen), logger.count, total

    assert [run() for _ in range(3)] == [(3, 3, 3, 3, 3)] * 3


def test_a_callback_leaves_other_arrays_traced():
    seen = []

    def step(i):
        w = array(i, i, i)
        jitonce.jit(lambda x: jax.debug.callback(lambda v: seen.append(v[0]), w * x))(X)

    assert compiles(step) == 0
    jax.effects_barrier()
    assert seen == [0, 1, 2, 3, 4]


def test_a_callback_can_use_a_captured_array():
    for w in (X, 2 * X):
        f = lambda x: jax.pure_callback(lambda v: v * np.asarray(w), x, x)
        assert_same(jitonce.jit(f)(X), w * X)


@pytest.mark.parametrize("outer", [lambda f: f, jax.jit])
@pytest.mark.parametrize("rule", ["jvp", "vjp", "inner"])
def test_a_derivative_rule_can_use_a_captured_array(rule, outer):
    def build(w):
        def with_vjp():
            f = jax.custom_vjp(lambda x: x.sum())
            f.defvjp(lambda x: (x.sum(), None), lambda _, g: (g * w,))
            return f

        if rule == "jvp":
            f = jax.custom_jvp(lambda x: x.sum())
            f.defjvp(lambda primals, tangents: (primals[0].sum(), tangents[0] @ w))
            return f
        return with_vjp() if rule == "vjp" else lambda x: with_vjp()(x)

    for w in (X, 2 * X):
        assert jitonce.jit(build(w))(X) == 6
        assert_same(jax.grad(outer(jitonce.jit(build(w))))(X), w)


@pytest.mark.filterwarnings("ignore:.*onat")
def test_a_captured_array_can_also_be_donated():
    for _ in range(2):
        w = array(1, 2, 3)
        assert_same(jitonce.jit(lambda x: x + w, donate_argnums=0)(w), 2 * X)


def test_a_captured_array_can_lie_on_another_device():
    first, second = jax.devices()
    x = jax.device_put(X, first)
    for device in (first, second):
        w = jax.device_put(X, device)
        assert_same(jitonce.jit(lambda x: x + w)(x), 2 * X)


def test_rebuilt_flax_modules_are_equal():
    linen = pytest.importorskip("flax.linen")

    class Net(linen.Module):
        width: int

        @linen.compact
        def __call__(self, x):
            return linen.Dense(self.width)(x)

    params = Net(2).init(jax.random.PRNGKey(0), X)
    assert compiles(lambda i: jitonce.jit(Net(2).apply)(params, X)) == 0
    assert_same(jitonce.jit(Net(2).apply)(params, X), Net(2).apply(params, X))


def test_flax_nnx_modules_share_programs():
    nnx = pytest.importorskip("flax.nnx")
    for i in range(3):
        layer = nnx.Linear(3, 2, rngs=nnx.Rngs(i))
        assert_same(jitonce.jit(layer)(X), layer(X))
        assert_same(jitonce.jit(lambda m, x: m(x))(layer, X), layer(X))
    assert jitonce.cache_info().currsize == 2

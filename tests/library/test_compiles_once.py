"""Callables rebuilt on every step, around new arrays, compile once and give the right result."""

import collections
import dataclasses
import functools
import types

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.flatten_util import ravel_pytree

import jitonce
from jitonce._jit import cache_miss
from jitonce.observe.recorder import Recorder

from helpers import array, assert_same, compiles, counts_traces

X = array(1, 2, 3)
BUILDERS = []


def builder(build):
    BUILDERS.append(build)
    return build


def scaled(w, x):
    return jnp.sin(w * x)


class Plain:
    def __init__(self, w):
        self.w = w

    def apply(self, x):
        return scaled(self.w, x)

    def __call__(self, x):
        return self.apply(x) + 1


class Child(Plain):
    def apply(self, x):
        return 2 * super().apply(x)


class Slotted:
    __slots__ = ("unset", "w")

    def __init__(self, w):
        self.w = w

    @property
    def double(self):
        return 2 * self.w

    def __call__(self, x):
        return self.double * x


@dataclasses.dataclass(frozen=True)
class Frozen:
    w: jax.Array
    power: int = 2

    def __call__(self, x):
        return (self.w * x) ** self.power


class Layer(eqx.Module):
    w: jax.Array
    act: object

    def __call__(self, x):
        return self.act(self.w * x)


Pair = collections.namedtuple("Pair", "w name")


@builder
def closure(w):
    return lambda x: w * x


@builder
def nested_closure(w):
    inner = lambda x: w * x
    return lambda x: inner(inner(x))


@builder
def recursive_closure(w):
    def power(x, n=3):
        return x if n == 0 else w * power(x, n - 1)

    return power


@builder
def default_argument(w):
    return lambda x, a=w, *, b=w: a * x + b


@builder
def notebook_cell(w):
    namespace = {"__name__": "__main__", "w": w}
    exec("def helper(x): return w * x\ndef f(x): return helper(x) + 1", namespace)
    return namespace["f"]


_SCRIPT = {"__name__": "__main__"}
exec("class Model:\n def __call__(self, x): return TABLE * x", _SCRIPT)


@builder
def method_reading_a_global(w):
    _SCRIPT["TABLE"] = w
    return _SCRIPT["Model"]()


@builder
def containers(w):
    held = [{"w": w}, Pair(w, "a"), types.SimpleNamespace(w=w), collections.OrderedDict(w=w)]
    more = collections.deque([w]), collections.defaultdict(list, w=w), {1, 2}, frozenset("ab")
    return lambda x: sum([held[0]["w"], held[1].w, held[2].w, held[3]["w"], more[0][0]]) * x


@builder
def optimiser(w):
    rule = optax.chain(optax.clip(1.0), optax.adam(optax.cosine_decay_schedule(0.1, 10)))
    return lambda x: rule.update(w * x, rule.init(x), x)[0]


@builder
def unravel(w):
    restore = ravel_pytree({"a": np.ones(2, np.float32), "b": np.ones(1, np.float32)})[1]
    return lambda x: restore(w * x)["a"]


@builder
def custom_jvp(w):
    f = jax.custom_jvp(lambda x: w * x)
    f.defjvp(lambda primals, tangents: (w * primals[0], 2 * w * tangents[0]))
    return jax.grad(lambda x: f(x).sum())


@builder
def custom_vjp(w):
    f = jax.custom_vjp(lambda x: w * x)
    f.defvjp(lambda x: (w * x, None), lambda _, g: (3 * w * g,))
    return jax.grad(lambda x: f(x).sum())


ONE_LINERS = {
    "method": lambda w: Plain(w).apply,
    "object": Plain,
    "subclass": Child,
    "slots": Slotted,
    "dataclass": Frozen,
    "functools.partial": lambda w: functools.partial(scaled, w),
    "jax Partial": lambda w: jax.tree_util.Partial(scaled, w),
    "eqx.Partial": lambda w: eqx.Partial(scaled, w) if hasattr(eqx, "Partial") else closure(w),
    "jitonce.partial": lambda w: jitonce.partial(scaled, w),
    "stable": lambda w: jitonce.stable(closure(w), frozen=False),
    "module": lambda w: Layer(w, lambda y: jax.nn.relu(y)),
    "module method": lambda w: Layer(w, jnp.tanh).__call__,
    "jax.jit": lambda w: jax.jit(closure(w)),
    "jitonce.jit": lambda w: jitonce.jit(closure(w)),
    "filter_jit": lambda w: eqx.filter_jit(closure(w)),
    "filter_grad": lambda w: eqx.filter_grad(lambda x: scaled(w, x).sum()),
    "jacobian": lambda w: jax.jacfwd(closure(w)),
    "pullback": lambda w: jax.vjp(lambda x: jnp.tanh(w * x), X)[1],
    "stack": lambda w: jax.jit(
        jax.vmap(jax.grad(jax.checkpoint(jax.jit(lambda x: scaled(w, x).sum()))))
    ),
}
CASES = {**{build.__name__: build for build in BUILDERS}, **ONE_LINERS}
APPLY = jax.jit(lambda f, x: f(x))


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize(
    "call",
    [lambda f: jitonce.jit(f)(X), lambda f: APPLY(jitonce.stable(f, frozen=False), X)],
    ids=["jit", "stable"],
)
def test_rebuilt_callable(name, call):
    for i in range(3):
        function = CASES[name](array(i + 1, 0.5, -i))
        with Recorder() as recorder:
            result = call(function)
        assert i == 0 or recorder.take().compiles == 0
        assert_same(result, function(X))


CONTROL = {
    "scan": lambda lax, w, x: lax.scan(lambda c, y: (c * w.sum() + y, c), 0.0, x, reverse=True)[0],
    "fori_loop": lambda lax, w, x: lax.fori_loop(0, 3, lambda i, c: c * w + i, x).sum(),
    "cond": lambda lax, w, x: lax.cond(x[0] > 0, lambda y: y @ w, lambda y: -y.sum(), x),
    "switch": lambda lax, w, x: lax.switch(1, [lambda y: y.sum(), lambda y: y @ w], x),
    "while_loop": lambda lax, w, x: lax.while_loop(lambda c: c[0] < 9, lambda c: c + w, x).sum(),
}


@pytest.mark.parametrize("name", CONTROL)
def test_control_flow_compiles_once(name):
    assert compiles(lambda i: CONTROL[name](jitonce, array(i + 1, 2, 3), X)) == 0


@pytest.mark.parametrize("name", CONTROL)
@pytest.mark.parametrize("transform", ["none", "jit", "vmap", "grad"])
def test_control_flow_composes_as_lax_does(name, transform):
    differentiate = jax.jacfwd if name == "while_loop" else jax.grad
    apply = {
        "none": lambda f: f(X),
        "jit": lambda f: jax.jit(f)(X),
        "vmap": lambda f: jax.vmap(f)(jnp.stack([X, 2 * X])),
        "grad": lambda f: differentiate(f)(X),
    }[transform]
    ours, theirs = (apply(lambda w: CONTROL[name](lax, w, X)) for lax in (jitonce, jax.lax))
    assert_same(ours, theirs)


def test_a_leafless_stable_serves_plain_jax():
    static = jax.jit(lambda f, x: f(x), static_argnums=0)
    assert compiles(lambda i: static(jitonce.stable(lambda x: 2 * x), X)) == 0
    assert compiles(lambda i: jax.lax.scan(jitonce.stable(lambda c, x: (x, c)), X[0], X)) == 0
    assert compiles(lambda i: jax.jit(jitonce.stable(lambda x: 3 * x))(X)) == 0


def test_an_eager_stable_does_not_compile_its_inner_jit_again():
    build = lambda i: jitonce.stable(jax.jit(closure(array(i, 1, 1))), frozen=False)
    assert compiles(lambda i: build(i)(X)) == 0


def test_bound_numbers_are_traced():
    assert compiles(lambda i: APPLY(jitonce.partial(scaled, float(i)), X)) == 0
    assert compiles(lambda i: jitonce.jit(jitonce.partial(scaled, float(i)))(X)) == 0


def test_keyword_and_positional_calls_share_a_program():
    f = jitonce.jit(scaled)
    assert compiles(lambda i: f(X, X) if i % 2 else f(x=X, w=X)) == 0


def test_nan_equals_nan():
    assert compiles(lambda i: jitonce.jit(closure(float("nan")))(X)) == 0


def test_training_a_rebuilt_model_with_a_rebuilt_optimiser():
    @jitonce.jit
    def update(model, state, rule):
        grads = eqx.filter_grad(lambda m: m(X).sum())(model)
        updates, state = rule.update(grads, state)
        return eqx.apply_updates(model, updates), state

    def train(i):
        model = eqx.nn.MLP(3, 1, 4, 1, lambda y: jnp.tanh(y), key=jax.random.PRNGKey(i))
        rule = optax.adam(0.1)
        trained, state = update(model, rule.init(eqx.filter(model, eqx.is_array)), rule)
        assert update(trained, state, rule)[0].activation is model.activation

    assert compiles(train) == 0


@counts_traces
def test_a_first_call_with_an_effect_does_not_slow_the_other_shapes(monkeypatch):
    settings = {}
    jitted = jitonce.jit(lambda x: x * settings.setdefault("scale", 2.0))
    inputs = [np.ones(length, np.float32) for length in (2, 3, 4)]
    for x in inputs * 2:
        jitted(x)
    misses = []
    monkeypatch.setattr(cache_miss, "is_worth_retrying", lambda error: not misses.append(error))
    assert [jitted(x).sum() for x in inputs[1:]] == [6, 8]
    assert misses == []

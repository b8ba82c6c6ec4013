"""The contract of the jaxpr key: programs that differ in anything never share."""

import collections
import functools
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jitonce
from jitonce._programs.bounded_cache import BoundedCache, CacheItem
from jitonce._programs.key import lift_arrays

from helpers import JAX, array, assert_same, compiles, counts_traces, needs_jax

X = array(1, 2, 3, 4)


def sharding(*axes):
    mesh = jax.sharding.Mesh(np.array(jax.devices()), ("d",))
    return jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec(*axes))


def with_rule(function):
    f = jax.custom_jvp(function)
    f.defjvp(lambda primals, tangents: (function(*primals), *tangents))
    return f


def with_precision(name):
    def f(x):
        with jax.default_matmul_precision(name):
            return x @ x

    return f


# Name -> (a function of a choice and an array, the choices)
FAMILIES = {
    "literal": (lambda v, x: x * v, [1.0, 2.0, 0.0, -0.0, float("nan"), float("inf"), 1 + 1e-6]),
    "typed literal": (lambda v, x: v, [1, 1.0, True, 1j, np.float16(1), np.int8(1), np.float32(1)]),
    "primitive": (lambda f, x: f(x), [lax.sin, lax.cos, lax.neg]),
    "wiring": (
        lambda f, x: f(lax.exp(x), x),
        [lambda a, b: a - b, lambda a, b: b - a, lambda a, b: a - a],
    ),
    "outputs": (
        lambda f, x: f(lax.log(x), x),
        [lambda a, b: (a, b), lambda a, b: (b, a), lambda a, b: a],
    ),
    "integer parameter": (lambda n, x: lax.integer_pow(x, n), [2, 3, -2]),
    "tuple parameter": (lambda s, x: x.reshape(s), [(2, 2), (4, 1), (1, 4)]),
    "dtype": (lambda t, x: x.astype(t), [jnp.float16, jnp.bfloat16, jnp.int32, jnp.uint32]),
    "flag": (lambda r, x: lax.cumsum(x, reverse=r), [False, True]),
    "enum": (lambda p, x: with_precision(p)(x), ["float32", "bfloat16"]),
    "mode": (lambda m, x: x.at[jnp.argmax(x) + 9].get(mode=m), ["clip", "fill"]),
    "fill": (lambda v, x: x.at[jnp.argmax(x)].get(mode="fill", fill_value=v), [5, 6]),
    "loop": (
        lambda o, x: lax.scan(lambda c, y: (c + y, c), 0.0, x, **o),
        [{}, {"reverse": True}, {"unroll": 2}],
    ),
    "in a loop": (lambda v, x: lax.while_loop(lambda c: c[0] < v, lambda c: c + 1, x), [3.0, 4.0]),
    "in a branch": (lambda v, x: lax.cond(x[0] > 0, lambda: x, lambda: x * v), [3.0, 4.0]),
    "in a jit": (lambda v, x: jax.jit(lambda y: y + v)(x), [3.0, 4.0]),
    "in a rule's primal": (lambda v, x: with_rule(lambda y: y / v)(x), [3.0, 4.0]),
    "in a checkpoint": (lambda v, x: jax.checkpoint(lambda y: y - v)(x), [3.0, 4.0]),
    "constant's shape": (lambda s, x: x.sum() * np.ones(s, np.float32), [2, 3]),
    "effect": (lambda o, x: jax.debug.callback(print, x, ordered=o), [False, True]),
}
if JAX.release >= (0, 4, 13):
    FAMILIES["sharding"] = lambda a, x: lax.with_sharding_constraint(x, sharding(*a)), ["", "d"]
    FAMILIES["inner sharding"] = lambda a, x: jax.jit(abs, out_shardings=sharding(*a))(x), ["", "d"]


def key_of(function):
    return lift_arrays(jax.make_jaxpr(function)(X), keep_rules=False).fingerprint.key


def test_keys_are_equal_for_equal_programs_alone():
    groups = collections.defaultdict(list)
    for name, (function, choices) in FAMILIES.items():
        for position, choice in [*enumerate(choices)] * 2:
            groups[key_of(lambda x: function(choice, x))].append((name, position))
    assert [group for group in groups.values() if group != group[:1] * 2] == []


@pytest.mark.parametrize(
    "nest",
    [
        lambda f: f,
        jax.jit,
        jax.checkpoint,
        with_rule,
        lambda f: lambda x: lax.scan(lambda c, _: (jax.jit(f)(c), None), x, None, length=2)[0],
        lambda f: lambda x: lax.cond(x[0] > 0, jax.jit(f), lambda y: jax.jit(f)(-y), x),
        lambda f: lambda x: lax.while_loop(lambda c: jax.jit(f)(c)[0] < 9, jax.jit(f), x),
    ],
)
def test_constants_at_any_depth_are_inputs(nest):
    def build(i):
        table, w = np.arange(4, dtype=np.float32) + i + 1, array(i, 1, 1, 1)
        return nest(lambda x: x + table + w)

    expected = [jax.jit(build(i))(X) for i in range(3)]
    assert compiles(lambda i: assert_same(jitonce.jit(build(i))(X), expected[i]), times=2) == 0


@pytest.mark.parametrize("name", ["pmap", "cg"])
def test_an_array_that_cannot_become_an_input_is_followed_all_the_same(name):
    def build(w):
        scale = lambda y: jax.jit(lambda z: w * z)(y)
        if name == "pmap":
            return lambda x: jax.pmap(scale)(x[None])[0]
        return lambda x: jax.scipy.sparse.linalg.cg(scale, x)[0]

    for w in (array(1, 1, 1, 1), array(2, 2, 2, 2)):
        assert_same(jitonce.jit(build(w))(X), jax.jit(build(w))(X))


def test_arrays_that_jax_writes_into_equations_are_inputs():
    if "jax_use_simplified_jaxpr_constants" not in jax.config.values:
        pytest.skip("this JAX has no such setting")
    code = (
        "import jitonce, jax.numpy as jnp\n"
        "print([int(jitonce.jit(lambda x: w * x)(1)[0]) for w in jnp.eye(3) + 1])\n"
        "print(jitonce.cache_info().currsize)"
    )
    variables = {**os.environ, "JAX_USE_SIMPLIFIED_JAXPR_CONSTANTS": "1"}
    output = subprocess.check_output([sys.executable, "-c", code], env=variables, text=True)
    assert output.splitlines() == ["[2, 1, 1]", "1"]


@pytest.mark.parametrize("activation", [jnp.tanh, jax.nn.relu])
@pytest.mark.parametrize("is_in_doubt", [False, True])
def test_a_loop_under_an_eager_gradient_compiles_once(activation, is_in_doubt):
    gain = (lambda: len(os.getcwd()[:1])) if is_in_doubt else (lambda: 1)

    def loss(w, flow):
        return flow.scan(lambda c, x: (activation(gain() * w * c + x), None), 0.0, X)[0]

    expected = jax.grad(loss)(0.5, lax)
    assert compiles(lambda i: assert_same(jax.grad(loss)(0.5, jitonce), expected)) == 0


def test_a_rebuilt_function_around_a_kept_rule_compiles_once_under_a_gradient():
    f = with_rule(lambda x: 2 * x)
    assert compiles(lambda i: jax.grad(jitonce.jit(lambda x: f(x)))(1.0)) == 0


def test_a_kept_function_calls_back_to_the_list_that_it_now_has():
    f = jitonce.jit(lambda x: jax.debug.callback(functools.partial(list.append, log), x))
    for _ in range(2):
        log = []
        f(X)
        jax.effects_barrier()
        assert len(log) == 1


@counts_traces
def test_a_kept_function_whose_callback_holds_a_container_is_traced_once():
    recent = collections.deque([0], maxlen=1)
    f = jitonce.jit(lambda x: jax.debug.callback(lambda: recent[0]))
    for _ in range(3):
        f(X)
    assert jitonce.cache_info()[:2] == (2, 1)


def test_a_function_that_asks_where_an_array_lies_follows_it():
    for device in jax.devices():
        w = jax.device_put(X, device)
        assert jitonce.jit(lambda: next(iter(w.sharding.device_set)).id)() == device.id


def test_callbacks_are_never_exchanged():
    logs = [[], []]
    for log in logs * 2:
        jitonce.jit(lambda x, log=log: jax.debug.callback(lambda _: log.append(1), x))(X)
    for text in "ab":
        jitonce.jit(lambda x: jax.debug.callback(lambda _, t=text: logs.append(t), x))(X)
        jax.effects_barrier()
    assert logs == [[1, 1], [1, 1], "a", "b"]


def test_a_program_without_rules_is_not_differentiated():
    def build(slope):
        f = jax.custom_jvp(lambda x: x)
        f.defjvp(lambda primals, tangents: (primals[0], slope * tangents[0]))
        return jitonce.jit(f)

    for slope in (2.0, 3.0):
        f = build(slope)
        assert (f(1.0), jax.grad(f)(1.0), f(1.0)) == (1, slope, 1)


@needs_jax("0.4.38")
def test_options_are_part_of_a_program():
    for options in [{}, {"donate_argnums": 0}, {"out_shardings": sharding("d")}, {}]:
        given = 1 * X
        result = jitonce.jit(lambda x: x + 1, **options)(given)
        assert given.is_deleted() == ("donate_argnums" in options)
        assert (result.sharding == sharding("d")) == ("out_shardings" in options)


def test_a_table_drops_what_is_idle_and_keeps_to_its_bytes():
    table, items = BoundedCache(max_items=3, max_bytes=10), [CacheItem() for _ in range(5)]
    for key, (item, size) in enumerate(zip(items, [1, 1, 1, 1, 20])):
        items[0].calls += 2
        item.size = size
        table.put(key, item)
        if key == 3:
            assert [item.is_retired for item in items[:4]] == [False, True, False, False]
    assert (table.items(), table.bytes) == ([items[4]], 20)

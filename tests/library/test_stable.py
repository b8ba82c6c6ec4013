"""`stable` as a value: its leaves, what it keeps, and how it is stored."""

import copy
import functools
import pickle
import types

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jitonce

from helpers import array, assert_same, needs_jax, script

X = array(1, 2, 3)
APPLY = jax.jit(lambda f, x: f(x))


def test_a_stable_keeps_the_class_attribute_that_it_read():
    module = script("class A:\n gain = 2.0\n def __call__(self, x): return self.gain * x")
    old = jitonce.stable(module.A())
    module.A.gain = 3.0
    assert APPLY(old, 1.0) == old(1.0) == 2
    assert APPLY(jitonce.stable(module.A()), 1.0) == 3
    module.A.gain = 2.0
    assert APPLY(jitonce.stable(module.A()), 1.0) == 2


def test_a_stable_refuses_to_trace_a_class_that_it_cannot_restore():
    module = script("class A:\n gain = 2.0\ndef f(x): return A.gain * x")
    old = jitonce.stable(module.f)
    module.A.gain = 3.0
    with pytest.raises(jitonce.CaptureError, match="class A"):
        APPLY(old, 1.0)
    module.A.gain = 2.0
    assert APPLY(jitonce.stable(module.f), 1.0) == 2


def test_a_stable_in_a_model_is_trainable_unless_frozen():
    table = array(1, 2, 3)
    lookup = lambda x: (table * x).sum()
    gradient = eqx.filter_grad(lambda f: f(X))
    assert_same(jax.tree_util.tree_leaves(gradient(jitonce.stable(lookup, frozen=False))), [X])
    frozen = jitonce.stable(lookup, frozen=True)
    assert jax.tree_util.tree_leaves(frozen) == []
    assert frozen(X) == 14
    table = array(1, 2, 4)
    assert frozen != jitonce.stable(lookup, frozen=True)


def test_a_stable_has_one_leaf_per_position_and_survives_deepcopy():
    build = lambda a, b: jitonce.stable(lambda x: a * x + b, frozen=False)
    shared, apart = build(X, X), build(X, 2 * X)
    assert jax.tree_util.tree_structure(shared) == jax.tree_util.tree_structure(apart)
    assert len(jax.tree_util.tree_leaves(shared)) == 2
    assert copy.deepcopy(apart) == apart != shared


ORDER = """
import functools, types
G = leaf(5)
class Layer:
    def __init__(self): self.z, self.a, self.unread = leaf(8), leaf(7), leaf(0)
    def __call__(self, x): return self.z * x + self.a + G
class Named: table = leaf(0)
def build():
    b, a, layer = leaf(2), {"y": leaf(0.5), "x": [leaf(1), np.ones(2)]}, Layer()
    def f(x, d=leaf(9), *, k=leaf(10)): return layer(b * x) + a["x"][0] + d + k + Named.table
    return jax.tree_util.Partial(lambda p, g, n: g(p["b"]) * n, {"b": leaf(12), "a": 11}, f, n=13.0)
"""


def test_the_order_of_leaves_is_the_released_one():
    """Checkpoints hold the leaves by position. These are the positions of release 0.1.0."""
    function = script(ORDER, leaf=jnp.float32).build()
    leaves = jax.tree_util.tree_leaves(jitonce.stable(function, frozen=False))
    assert list(map(float, leaves)) == [11, 12, 0.5, 1, 2, 7, 8, 5, 9, 10, 13]


def test_what_leads_to_no_leaf_stays_the_object_it_was():
    options = types.SimpleNamespace(tags=[1])
    w = X
    assert jitonce.stable(lambda: (w, options), frozen=False)()[1] is options


def test_a_stable_writes_to_no_object_of_another_that_is_equal():
    class Probe:
        def __call__(self, x):
            self.last = x
            return x

    probes = [Probe(), Probe()]
    first, second = map(jitonce.stable, probes)
    with pytest.raises(jitonce.CaptureError, match=r"changes `function\.last`"):
        APPLY(second, 1.0)
    assert (first == second, vars(probes[0])) == (True, {})


def test_a_stable_that_reaches_hidden_state_equals_no_other():
    build = lambda: jitonce.stable(lambda x: x * np.random.rand())
    results = []
    for seed in (0, 1):
        np.random.seed(seed)
        results.append(APPLY(build(), 1.0))
    assert results[0] != results[1]


@needs_jax("0.4.38")
@pytest.mark.parametrize("w", [2.0, X])
def test_a_stable_of_a_jit_donates(w):
    given = array(1, 1, 1)
    result = jitonce.stable(jax.jit(lambda x: w * x, donate_argnums=0), frozen=False)(given)
    assert (result[0], given.is_deleted()) == (2 if type(w) is float else 1, True)


def head(w, n, x):
    return (w * x)[:n]


def shifted(x):
    return x + X


@pytest.mark.parametrize(
    "make",
    [
        lambda: jitonce.stable(abs),
        lambda: jitonce.stable(shifted, frozen=False),
        lambda: jitonce.stable(functools.partial(head, X, 2), frozen=False),
        lambda: jitonce.stable(functools.partial(head, X, 2), frozen=True),
        lambda: jitonce.partial(head, 2.0, jitonce.static(1)),
    ],
)
def test_pickle(make):
    stable = jax.tree_util.tree_map(lambda leaf: 3 * leaf, make())
    loaded = pickle.loads(pickle.dumps(stable))
    assert loaded == stable
    assert_same(loaded(X), stable(X))


def test_a_pickle_finds_its_globals_in_whatever_order_the_code_names_them(install):
    source = """
        import jax.numpy as jnp
        A, B, C = jnp.float32(1), jnp.float32(2), jnp.float32(3)
        def f(): return 100 * A + 10 * B + C
        def reordered(): return 10 * B + C + 100 * A
    """
    module = install("weights", source, folder="project")
    trained = jax.tree_util.tree_map(lambda leaf: leaf + 3, jitonce.stable(module.f, frozen=False))
    stored = pickle.dumps(trained)
    module.f.__code__ = module.reordered.__code__
    assert pickle.loads(stored)() == 456


def test_cloudpickle():
    cloudpickle = pytest.importorskip("cloudpickle")
    w, slope = X, 0.5
    stable = jitonce.stable(lambda x: jax.nn.leaky_relu(w * x, slope), frozen=False)
    with pytest.raises((pickle.PicklingError, AttributeError), match="lambda"):
        pickle.dumps(stable)
    loaded = pickle.loads(cloudpickle.dumps(stable))
    assert_same(jax.tree_util.tree_leaves(loaded), [X])
    assert_same(APPLY(loaded, -X), stable(-X))

"""`stable` and `partial` give what the bare callable gives, or a `CaptureError` that says why."""

import collections
import copy
import datetime
import enum
import functools
import pickle

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial, tree_leaves

import jitonce
from jitonce import CaptureError

from helpers import array, assert_same, compiles, script

X = array(1, 2, 3)
APPLY = jax.jit(lambda f, x: f(x))


def centred(scale, x):
    return scale * (x - X)


def test_captured_floats_need_a_choice():
    mean = X
    with pytest.raises(CaptureError, match=r"`mean`.*frozen=True.*frozen=False"):
        jitonce.stable(lambda x: x - mean)


def test_the_choice_is_asked_for_even_where_integers_needed_none():
    build = lambda table: jitonce.stable(lambda i: table[i])
    assert len(tree_leaves(build(jnp.arange(3)))) == 1
    with pytest.raises(CaptureError, match="`table`"):
        build(X)


def test_a_number_in_a_captured_partial_needs_a_choice_too():
    scaled = Partial(lambda bits, x: x * 2**-bits, 2)
    with pytest.raises(CaptureError, match=r"`scaled.args\[0\]`"):
        jitonce.stable(lambda x: scaled(x))
    assert APPLY(jitonce.stable(lambda x: scaled(x), frozen=True), 1.0) == 0.25


@pytest.mark.parametrize("bind", [jitonce.partial, lambda *parts: jitonce.stable(Partial(*parts))])
def test_what_is_bound_is_a_leaf_as_in_jaxs_partial(bind):
    assert_same(tree_leaves(bind(lambda p, x: p["w"] * x, {"w": X})), [X])


@pytest.mark.parametrize(
    "store", [lambda p: p, copy.deepcopy, lambda p: pickle.loads(pickle.dumps(p))]
)
def test_a_partial_whose_function_captures_floats_is_no_pytree(store):
    bound = store(jitonce.partial(centred, 2.0))
    for result in (bound(2 * X), jitonce.jit(bound)(2 * X), jitonce.jit(lambda f: f(2 * X))(bound)):
        assert_same(result, 2 * X)
    with pytest.raises(CaptureError, match="captures `X`"):
        tree_leaves(bound)


def test_both_ways_out_that_the_error_names():
    assert tree_leaves(jitonce.partial(jitonce.stable(centred, frozen=True), 2.0)) == [2.0]
    trained = jitonce.stable(jitonce.partial(centred, 2.0), frozen=False)
    assert [np.shape(leaf) for leaf in tree_leaves(trained)] == [(3,), ()]


@pytest.mark.skipif(not hasattr(eqx.nn, "inference_mode"), reason="this Equinox has none")
@pytest.mark.parametrize(
    "wrap",
    [
        jitonce.stable,
        lambda layer: jitonce.stable(eqx.nn.Sequential([layer])),
        lambda layer: jitonce.partial(lambda layers, x: x, {"a": [layer]}),
        lambda layer: jitonce.partial(lambda inner, x: x, jitonce.stable(layer)),
    ],
)
def test_a_switch_that_inference_mode_cannot_reach_is_refused(wrap):
    with pytest.raises(CaptureError, match="`inference` switch"):
        eqx.nn.inference_mode([wrap(eqx.nn.Dropout(0.5))])
    assert eqx.nn.inference_mode([wrap(eqx.nn.Identity())])


# Name -> (what defines `f`, the path that is named)
UPDATES = {
    "an attribute": (
        "class A:\n def f(s): s.mean = s.mean / 2 + 1; return s.mean\na = A(); a.mean = 0; f = a.f",
        "self.mean",
    ),
    "a new attribute": (
        "class A:\n def f(s): s.first = getattr(s, 'first', 1); return s.first\nf = A().f",
        "self.first",
    ),
    "a random key": (
        "class A:\n def f(s): s.key, key = jax.random.split(s.key); return key\n"
        "a = A(); a.key = jax.random.PRNGKey(0); f = a.f",
        "self.key",
    ),
    "a counter that is read": ("n = 0\ndef f():\n global n\n n += 1\n return n", "function.n"),
    "a cell": (
        "def make(n):\n def f():\n  nonlocal n\n  n = 2 * n\n  return n\n return f\nf = make(1)",
        "n",
    ),
    "a list": ("rates = [1, 2]\ndef f(): return rates.pop()", "rates"),
    "a dict": ("d = {'n': 1}\ndef f(): d['n'] *= 2; return d['n']", "d"),
    "a deque": ("q = collections.deque([1, 2])\ndef f(): q.rotate(); return q[0]", "q"),
    "a NumPy array": ("a = np.ones(2)\ndef f(): a[0] *= 2; return a[0]", "a"),
    "a class": ("class A:\n n = 1\n def f(s): A.n *= 2; return A.n\nf = A().f", None),
}


@pytest.mark.parametrize(("source", "path"), UPDATES.values(), ids=UPDATES)
def test_a_call_that_changes_what_it_captures_is_refused(source, path):
    stable = jitonce.stable(script(source, collections=collections).f)
    with pytest.raises(CaptureError, match=f"changes `{path}`" if path else "has changed"):
        stable(), stable()


def test_a_cached_property_is_no_change():
    module = script("""
        import functools
        class A:
            @functools.cached_property
            def gain(self): return 2.0
            def f(self, x):
                self.calls += 1
                return self.gain * x
        a = A(); a.calls = 0
    """)
    stable = jitonce.stable(module.a.f)
    assert (stable(1.0), stable(2.0), module.a.calls) == (2, 4, 2)


@pytest.mark.parametrize(
    "expression",
    [
        "datetime.datetime.now().microsecond",
        "next(counter)",
        "scipy.stats.norm.rvs()",
        "library.noise()",
        "generator.normal()",
    ],
)
def test_what_is_not_understood_equals_only_itself(expression, install):
    library = install("noisy", "import random\ndef noise(): return random.random()")
    variables = {"datetime": datetime, "counter": iter(range(9)), "library": library}
    source = f"import scipy.stats\ndef build(): return lambda x: x + {expression}"
    module = script(source, generator=np.random.default_rng(0), **variables)
    kept = module.build()
    assert jitonce.stable(kept) == jitonce.stable(kept) != jitonce.stable(module.build())


def test_a_partial_of_a_kept_function_that_is_not_understood_compiles_once():
    function = lambda scale, x: scale * x + 0 * datetime.date.today().year
    assert compiles(lambda i: APPLY(jitonce.partial(function, float(i)), X)) == 0


@pytest.mark.parametrize(
    "source",
    [
        "class E(enum.Enum):\n A = 1\n def __mul__(s, x): return gains[0] * x\n"
        "f = lambda x: E.A * x",
        "class A:\n def __len__(s): return gains[0]\n def f(s, x): return x * s.__len__()\n"
        "f = A().f",
        "library.gains = gains; f = lambda x: library.amplified(x)",
    ],
)
def test_what_holds_no_leaf_is_still_part_of_the_value(source, install):
    library = install("gained", "def amplified(x): return gains[0] * x")
    module = script(source, enum=enum, gains=[0], library=library)
    for module.gains[0] in (1, 2):
        assert APPLY(jitonce.stable(module.f), 1.0) == module.gains[0]


def test_a_leaf_that_installed_code_reads_too_is_part_of_the_value(install):
    library = install("shared", "def first(): return tables[0]")
    for gain in (1, 2):
        tables = library.tables = [array(gain)]
        stable = jitonce.stable(lambda x: tables[0] * library.first() * x, frozen=False)
        assert APPLY(stable, 1.0)[0] == gain**2


def test_arrays_that_are_told_apart_by_identity_cannot_be_traced_leaves():
    bias = array(1)
    layers = [array(2), bias]
    total = lambda x: x * sum(w.sum() for w in layers if w is not bias)
    assert (
        jitonce.stable(total, frozen=False)(1.0)
        == APPLY(jitonce.stable(total, frozen=True), 1.0)
        == 2
    )
    with pytest.raises(CaptureError, match="`is`"):
        APPLY(jitonce.stable(total, frozen=False), 1.0)


def test_each_object_gets_its_own_counts():
    module = script("class A:\n def __init__(s): s.calls = 0\n def f(s): s.calls += 1")
    objects = [module.A(), module.A()]
    for index in (0, 1, 1):
        jitonce.stable(objects[index].f)()
    assert [each.calls for each in objects] == [1, 2]


@jax.tree_util.register_pytree_node_class
class Doubling:
    def __init__(self, n):
        self.n = n

    def double(self):
        self.n *= 2

    def tree_flatten(self):
        return [self.n], None

    @classmethod
    def tree_unflatten(cls, _, children):
        return cls(*children)


@pytest.mark.parametrize(
    ("change", "make"),
    [
        (lambda log: log.append(1), list),
        (lambda seen: seen.update(n=2), lambda: {"n": 1}),
        (lambda seen: seen.pop(0), lambda: {0: 1}),
        (lambda buffer: buffer.fill(3), lambda: np.zeros(2)),
        (lambda state: state.double(), lambda: Doubling(1)),
    ],
)
def test_a_call_that_changes_what_it_binds_is_refused(change, make):
    with pytest.raises(CaptureError, match=r"changes `function.args\[0\]"):
        jitonce.partial(change, make())()


@pytest.mark.parametrize(
    "make", [dict, collections.OrderedDict, lambda items: collections.defaultdict(int, items)]
)
@pytest.mark.parametrize("keys", ["ab", (1, 2)])
def test_a_bound_dict_keeps_its_order_and_its_leaves_stay_sorted(make, keys):
    horner = lambda digits, x: functools.reduce(lambda a, b: 10 * a + b, digits.values(), x)
    for order in (1, -1):
        digits = make([*zip(keys, (1, 2))][::order])
        bound = jitonce.partial(horner, digits)
        assert bound(0) == jitonce.jit(bound)(0) == APPLY(bound, 0) == horner(digits, 0)
        assert tree_leaves(bound) == tree_leaves(digits)


@pytest.mark.parametrize("jit", [jax.jit, jitonce.jit])
def test_a_new_partial_of_what_is_not_understood_is_traced_again(jit, tmp_path):
    read, path = (lambda path, x: x * np.load(path)), str(tmp_path / "gain.npy")
    kept = []
    for gain in (1.0, 2.0):
        np.save(path, gain)
        kept.append(jitonce.partial(read, path))
        assert jit(kept[-1])(1.0) == gain


def test_a_frozen_numpy_array_counts_by_its_content():
    gains = np.ones(1, np.float32)
    for gains[0] in (1, 2):
        assert APPLY(jitonce.stable(Partial(jnp.multiply, gains), frozen=True), 1.0) == gains


def test_a_numpy_array_in_a_captured_partial_needs_a_choice():
    bound = Partial(lambda counts: counts[counts > 0], np.arange(3))
    with pytest.raises(CaptureError, match=r"`bound.args\[0\]`"):
        jitonce.stable(lambda: bound())


def test_the_state_of_flax_nnx_is_not_lost():
    nnx = pytest.importorskip("flax.nnx")
    rngs, norm = nnx.Rngs(0), nnx.BatchNorm(3, rngs=nnx.Rngs(0))
    with pytest.raises(CaptureError, match="changes `rngs"):
        jitonce.stable(lambda: rngs())()
    with pytest.raises(CaptureError, match="changes `function"):
        jitonce.partial(lambda layer: layer(X[None]), norm)()


def test_a_layer_of_flax_nnx_must_be_switched_first():
    layer = pytest.importorskip("flax.nnx").Dropout(0.5)
    with pytest.raises(CaptureError, match=r"`layer`.*`eval\(\)`"):
        jitonce.stable(lambda x: layer(x))
    layer.eval()
    assert_same(jitonce.stable(lambda x: layer(x))(X), X)


def test_a_pure_function_is_known_under_another_frameworks_name():
    nnx = pytest.importorskip("flax.nnx")
    build = lambda: jitonce.stable(lambda x: nnx.gelu(x))
    assert build() == build()

"""A rebuilt function follows a patch of a framework, or a late registration, as under plain JAX."""

import abc
import collections.abc
import contextlib
import inspect
import subprocess
import sys
import types
from unittest import mock

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.core import ShapedArray
from jax.interpreters import ad, mlir

import jitonce
from jitonce import _origin
from jitonce._capture import purity
from jitonce._compat import namespaces, patches

from helpers import assert_same, compiles, counts_traces

pytestmark = pytest.mark.filterwarnings("ignore::jitonce.RecompileWarning")

X = np.array([1, 2], np.float32)
MLIR = sys.modules[mlir.lower_fun.__module__]
run_stable = jax.jit(lambda function, x: function(x))
run_passed = jitonce.jit(lambda function, x: function(x))

WAYS = {
    "jit": lambda function: jitonce.jit(function)(X),
    "passed": lambda function: run_passed(function, X),
    "scan": lambda function: jitonce.scan(lambda c, x: (c, function(x)), 0, X[None])[1][0],
    "stable": lambda function: run_stable(jitonce.stable(function), X),
}
in_each_way = pytest.mark.parametrize("run", WAYS.values(), ids=WAYS)


def assert_as_plain(run, build):
    expected = jax.jit(build())(X)
    assert_same(run(build()), expected)
    return expected.tobytes()


def distance():
    return lambda x: optax.cosine_distance(x, x[::-1])


def similarity(*args, **kwargs):
    home = sys.modules[optax.cosine_distance.__module__]
    return mock.patch.object(home, "cosine_similarity", *args, **kwargs)


def sine():
    return lambda x: jax.lax.sin(x)


@contextlib.contextmanager
def lowered_as(function, platform=None):
    tables = MLIR._lowerings, MLIR._platform_specific_lowerings["cpu"]
    with mock.patch.dict(tables[0]), mock.patch.dict(tables[1]):
        rule = mlir.lower_fun(lambda x, **_: function(x), multiple_results=False)
        mlir.register_lowering(jax.lax.sin_p, rule, platform=platform)
        yield


@contextlib.contextmanager
def set_in(function, name, value):
    shipped = getattr(function, name)
    setattr(function, name, value)
    try:
        yield
    finally:
        setattr(function, name, shipped)


def thrice(primals, tangents, **_):
    return primals[0], 3 * tangents[0]


BINDS = lambda x, **_: x, lambda x, **_: -x

# What builds a function, and a patch that leaves all that it names in place.
CASES = {
    "function": (distance, lambda: similarity(lambda *_, **__: jnp.float32(5))),
    "mock": (distance, lambda: similarity(return_value=jnp.float32(5))),
    "operator": (
        lambda: lambda x: x * x,
        lambda: mock.patch.object(ShapedArray, "_mul", ShapedArray.__dict__["_sub"]),
    ),
    "default": (
        lambda: lambda x: jax.nn.gelu(x),
        lambda: set_in(jax.nn.gelu, "__defaults__", (False,)),
    ),
    "a constructor's default": (
        lambda: lambda x: x * eqx.nn.Dropout().p,
        lambda: set_in(inspect.unwrap(eqx.nn.Dropout.__init__), "__defaults__", (0.25, False)),
    ),
    "code": (sine, lambda: set_in(jax.lax.sin, "__code__", jax.lax.cos.__code__)),
    "primitive": (sine, lambda: mock.patch.object(jax.lax.sin_p, "bind", jax.lax.cos_p.bind)),
    "lowering": (sine, lambda: lowered_as(jax.lax.neg)),
    "lowering for a platform": (sine, lambda: lowered_as(jax.lax.neg, "cpu")),
    "derivative": (
        lambda: jax.grad(lambda x: jax.lax.tanh(x).sum()),
        lambda: mock.patch.dict(ad.primitive_jvps, {jax.lax.tanh_p: thrice}),
    ),
}


@in_each_way
@pytest.mark.parametrize(("build", "patch"), CASES.values(), ids=CASES)
def test_a_patch_is_followed_and_so_is_its_end(run, build, patch):
    before = assert_as_plain(run, build)
    assert_as_plain(run, build)
    with patch():
        assert assert_as_plain(run, build) != before
    misses = jitonce.cache_info().misses
    assert assert_as_plain(run, build) == before
    assert jitonce.cache_info().misses == misses


@in_each_way
@pytest.mark.parametrize("is_rule", [False, True])
def test_a_patch_that_has_state(run, is_rule):
    gain = [1.0]
    patch = similarity(lambda x, *_, **__: gain[0] * x[0])
    with lowered_as(lambda x: gain[0] * x) if is_rule else patch:
        results = {assert_as_plain(run, sine if is_rule else distance) for gain[0] in (1, 2, 3.0)}
    assert len(results) == 3


@in_each_way
def test_a_stand_in_that_has_state(run):
    stand_in = types.SimpleNamespace()
    with mock.patch.object(sys.modules["jax._src.lax.lax"], "sin_p", stand_in):
        results = {assert_as_plain(run, sine) for stand_in.bind in BINDS}
    assert len(results) == 2


@counts_traces
def test_a_kept_function_stays_as_it_was_traced_until_jax_would_trace_it():
    ours, plain = jitonce.jit(distance()), jax.jit(distance())
    jitonce.jit(distance())(np.tile(X, 2))
    for _ in range(2):
        assert_same(ours(X), plain(X))
    with similarity(return_value=jnp.float32(5)):
        assert_same(ours(X), plain(X))
        assert ours(np.tile(X, 2)) == plain(np.tile(X, 2)) == -4


def test_a_patch_is_named_and_can_be_trusted(install, monkeypatch):
    monkeypatch.setattr(_origin, "overrides", {})
    plugin = install("plugin", "def similarity(x, *_, **__): return x[0]")
    with similarity(plugin.similarity):
        assert compiles(lambda _: WAYS["jit"](distance())) == 0
        found = jitonce.trace_reasons()[0]
        assert "cosine_similarity from plugin" in found.reason
        assert (found.traces, "jitonce.trust" in found.remedy) == (4, True)
        jitonce.trust("plugin")
        jitonce.clear_cache()
        assert compiles(lambda _: WAYS["jit"](distance())) == 0
        assert jitonce.cache_info().misses == 1


def test_checking_agrees_across_a_patch(monkeypatch):
    monkeypatch.setattr("jitonce._jit.checking.IS_ON", True)
    test_a_patch_is_followed_and_so_is_its_end(WAYS["jit"], *CASES["function"])


@in_each_way
def test_a_class_that_is_registered_as_a_pytree_later(run):
    class Pair:
        pass

    pair = Pair()

    def build():
        return lambda x: x * len(jax.tree_util.tree_leaves(pair))

    before = [assert_as_plain(run, build) for _ in range(2)]
    jax.tree_util.register_pytree_node(Pair, lambda _: ((1, 2), None), lambda *_: Pair())
    assert assert_as_plain(run, build) not in before


@in_each_way
@pytest.mark.parametrize("is_own", [False, True])
def test_a_class_that_is_registered_with_an_abc_later(run, is_own):
    class Base(abc.ABC):  # noqa: B024
        pass

    class Plain:
        pass

    base, value = (Base, 1.5) if is_own else (collections.abc.Sequence, Plain())

    def build():
        return lambda x: x * (1 + isinstance(value, base))

    before = [assert_as_plain(run, build) for _ in range(2)]
    base.register(type(value))
    assert assert_as_plain(run, build) not in before


def test_other_registrations_and_our_own_hooks_change_nothing():
    options = types.SimpleNamespace(gain=2)

    def build():
        return lambda x: options.gain * x

    earlier = jitonce.stable(build())
    WAYS["jit"](build())
    collections.abc.Sequence.register(cls := type("Other", (), {}))
    jax.tree_util.register_pytree_node(cls, lambda _: ((), None), lambda *_: cls())
    with jitonce.watch():
        WAYS["jit"](build())
        assert jitonce.stable(build()) == earlier
    assert jitonce.cache_info().misses == 1


def test_another_packages_data_in_a_framework_are_no_patch(install, monkeypatch):
    backport = install("backport", "class Distribution:\n def files(self): pass")
    before = patches.in_frameworks()
    monkeypatch.setattr(jax.nn, "found", backport.Distribution(), raising=False)
    assert patches.in_frameworks() == before


def test_subclasses_of_flaxs_layers_are_no_patches():
    nn = pytest.importorskip("flax.linen")
    before = patches.in_frameworks()
    for layer in (nn.remat(nn.Dense), nn.vmap(nn.Dense), type("Own", (nn.Conv,), {})):
        assert issubclass(layer, nn.Module)
    assert patches.in_frameworks() == before


def test_in_a_new_process_imports_are_no_patches_but_early_and_late_ones_are():
    source = """if True:
        import atexit, importlib, importlib.util, jax, jitonce
        from jitonce._compat import namespaces, patches

        @atexit.register
        def report():
            import jax.experimental.jet
            jax.nn.late = lambda: None
            found = [p.place.rpartition(".")[2] for p in patches.in_frameworks() if p.author]
            print(*sorted(found))

        jax.nn.early = lambda: None
        patches.in_frameworks()
        for name in (*namespaces.LISTED_PACKAGES, "flax.linen", "jax.scipy.stats", "pytest"):
            if importlib.util.find_spec(name.partition(".")[0]):
                importlib.import_module(name)
    """
    done = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "early late\n"), done.stderr


def test_every_listed_package_is_watched():
    roots = {module.partition(".")[0] for found in purity._listed().values() for module in found}
    others = roots - namespaces.LISTED_PACKAGES - sys.stdlib_module_names
    assert others == {"jitonce", "typing_extensions"}


def test_a_look_goes_only_through_what_was_written_to(monkeypatch):
    searched, search = [], namespaces.Namespace.search
    monkeypatch.setattr(
        namespaces.Namespace, "search", lambda *a: searched.append(a[0].place) or search(*a)
    )
    patches.in_frameworks()
    searched.clear()
    monkeypatch.setattr(jax.nn, "relu", jax.nn.elu)
    assert "jax.nn.relu" in {patch.place for patch in patches.in_frameworks()}
    patches.in_frameworks()
    assert searched == ["jax.nn"]

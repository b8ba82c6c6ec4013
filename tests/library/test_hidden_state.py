"""State that cannot be read costs a trace, and neither a compile nor a wrong result."""

import os
import sys

import equinox as eqx
import jax
import numpy as np
import pytest

import jitonce
from jitonce._capture import names
from jitonce._compat import core

from helpers import array, assert_same, compiles, counts_traces, needs_jax, script

X = array(1, 2, 3)
LIBRARY = """
import numpy as np
SETTINGS = {"gain": 1.0}
GAIN = 1.0
def gain(): return GAIN * SETTINGS["gain"]
class Amplifier:
    gain = 1.0
    def level(self): return self.gain
class Frame:
    def __init__(self): self.values, self.labels = np.array([1.0, 2.0]), ["a", "b"]
    def __array__(self, *_, **__): return self.values
    def __getitem__(self, label): return self.values[self.labels.index(label)]
"""
IMPORTS = """
import collections, dataclasses, enum, functools, os, pathlib, typing, weakref
import equinox as eqx
"""

# Name -> (what there is, an expression that is 1, and a statement after which it is 2)
NOTICED = {
    "installed global": ("", "lib.gain()", "lib.GAIN = 2.0"),
    "installed dict": ("", "lib.gain()", "lib.SETTINGS['gain'] = 2.0"),
    "installed member": ("", "lib.GAIN", "lib.GAIN = 2.0"),
    "installed class": ("a = lib.Amplifier()", "a.level()", "lib.Amplifier.gain = 2.0"),
    "relabelled frame": ("d = lib.Frame()", "d['a']", "d.labels = ['b', 'a']"),
    "patched library": ("", "np.cos(0.0)", "patch(np, 'cos', lambda _: 2.0)"),
    "cleared cache": (
        "k = 1.0; get = functools.cache(lambda: k)",
        "get()",
        "k = 2.0; get.cache_clear()",
    ),
    "weak proxy": ("class A: k = 1.0\na = A(); p = weakref.proxy(a)", "p.k", "a.k = 2.0"),
    "array subclass": (
        "class Q(np.ndarray): pass\nq = np.ones(1).view(Q); q.unit = 1.0",
        "q.unit",
        "q.unit = 2.0",
    ),
    "NumPy global behind a method": (
        "W = np.ones(2)\nclass A:\n def k(self): return jnp.asarray(W)[0]\na = A()",
        "a.k()",
        "W[0] = 2",
    ),
    "generator expression": (
        "class S:\n n = 1\n def __iter__(self): return iter(range(self.n))\ns = S(); s.n = 1",
        "sum(1.0 for _ in s)",
        "s.n = 2",
    ),
    "converter": (
        "K = 1.0\nclass M(eqx.Module):\n v: float = eqx.field(converter=lambda v: v * K)",
        "M(1.0).v",
        "K = 2.0",
    ),
    "unflattening": (
        "K = 1.0\nclass P:\n def __init__(self, k): self.k = k\n"
        "jax.tree_util.register_pytree_node(P, lambda p: ((), 0), lambda *_: P(K)); p = P(0)",
        "jax.tree_util.tree_map(abs, p).k",
        "K = 2.0",
    ),
    "named tuple's default": (
        "D = {'k': 1.0}\nclass T(typing.NamedTuple): d: dict = D",
        "T().d['k']",
        "D['k'] = 2.0",
    ),
    "default of a slot": (
        "D = lambda: 1.0\n@dataclasses.dataclass(slots=True)\nclass C: f: object = lambda: D()",
        "C().f()",
        "D = lambda: 2.0",
    ),
    "constructor of a dataclass": (
        "K = 1.0\n@dataclasses.dataclass\nclass C:\n def __init__(self): self.k = K",
        "C().k",
        "K = 2.0",
    ),
    "constructor behind an installed base": (
        "K = 1.0\nclass L(collections.UserList):\n"
        " def __init__(self, items): self.data = [K]\nl = L([])",
        "l[:1][0]",
        "K = 2.0",
    ),
    "class behind a tree structure": (
        "K = 1.0\nclass M(eqx.Module):\n def k(self): return K\n"
        "t = jax.tree_util.tree_structure(M())",
        "t.unflatten([]).k()",
        "K = 2.0",
    ),
    "enum's value": ("class E(enum.Enum): A = [1.0]", "E['A'].value[0]", "E.A.value[0] = 2.0"),
    "class's dict": ("class C: k = 1.0", "C.__dict__['k']", "C.k = 2.0"),
    "metaclass": (
        "class M(type):\n def get(c, n): return getattr(c, n)\nclass C(metaclass=M): k = 1.0",
        "C.get('k')",
        "C.k = 2.0",
    ),
    "sparse matrix": (
        "from jax.experimental import sparse; m = sparse.BCOO.fromdense(jnp.ones(1))",
        "m.data[0]",
        "m.data = 2 * m.data",
    ),
    "patched layer": (
        "m = eqx.nn.Identity()",
        "m(1.0)",
        "patch(eqx.nn.Identity, '__call__', lambda *_: 2.0)",
    ),
    "attribute of a jit": ("g = jax.jit(lambda x: x); g.k = 1.0", "g.k", "g.k = 2.0"),
    "function's name": ("def a(): pass", "float(len(a.__name__))", "a.__name__ = 'ab'"),
    "identity of a tuple": (
        "a = b = (1, [2])",
        "(1.0 if a is b else 2.0)",
        "b = (1, a[1])",
    ),
    "tied arrays": ("a = b = jnp.ones(1)", "(1.0 if a is b else 2.0)", "b = a + 0"),
    "array read as a number": ("n = jnp.int32(1)", "(n * 0 + int(n))", "n = n + 1"),
    "array read ahead of time": (
        "n = jnp.ones(1)\ndef get():\n with jax.ensure_compile_time_eval(): return n.sum()",
        "get()",
        "n = n + 1",
    ),
    "shape of an unused array": ("n = jnp.ones(1)", "float(len(n))", "n = jnp.ones(2)"),
    "import and getattr": (
        "own = install('own', 'K = 1.0', 'project')\n"
        "def get():\n import own\n return getattr(own, 'k'.upper())",
        "get()",
        "own.K = 2.0",
    ),
}
# Only a new trace shows these, which plain JAX makes for a rebuilt function alone.
UNNOTICED = {
    "environment": (
        "os.environ['GAIN'] = '1'",
        "float(os.environ['GAIN'])",
        "os.environ['GAIN'] = '2'",
    ),
    "cached settings": (
        "get = functools.cache(lambda: {'k': 1.0})",
        "get()['k']",
        "get()['k'] = 2.0",
    ),
    "NumPy's seed": (
        "np.random.seed(1)",
        "float(np.random.get_state()[1][0])",
        "np.random.seed(2)",
    ),
    "file": ("np.save(PATH, 1.0)", "float(np.load(PATH))", "np.save(PATH, 2.0)"),
    "path": (
        "p = pathlib.Path(PATH); p.write_text('1')",
        "float(p.read_text())",
        "p.write_text('2')",
    ),
    "iterator": ("i = iter([1.0] * 9)", "next(i)", "i = iter([2.0] * 9)"),
    "annotations": (
        "def a(k: 1.0): pass",
        "a.__annotations__['k']",
        "a.__annotations__['k'] = 2.0",
    ),
    "subclasses": (
        "class A: pass\nclass B(A): pass",
        "float(len(A.__subclasses__()))",
        "class C(A): pass",
    ),
}


@pytest.fixture
def play(install, monkeypatch, tmp_path):
    def run(setup, read, change, call):
        if "eqx.field" in setup and not hasattr(eqx, "field"):
            pytest.skip("this Equinox has no converters")
        monkeypatch.setenv("GAIN", "0")
        variables = {
            "lib": install("lib", LIBRARY),
            "install": install,
            "patch": monkeypatch.setattr,
        }
        source = f"{IMPORTS}{setup}\ndef build(): return lambda x: x * {read}\n"
        source += "kept = jitonce.jit(build())"
        module = script(source, PATH=str(tmp_path / "k.npy"), **variables)
        for expected in (1, 2):
            assert compiles(lambda i: assert_same(call(module), expected * X), times=1) == 0
            exec(change, vars(module))

    return run


@pytest.mark.parametrize("name", [*NOTICED, *UNNOTICED])
def test_a_rebuilt_function_follows(name, play):
    play(*{**NOTICED, **UNNOTICED}[name], lambda module: jitonce.jit(module.build())(X))


@pytest.mark.parametrize("name", NOTICED)
def test_a_kept_function_follows(name, play):
    if name == "unflattening" and not core.KEEPS_PYTREE_RULES:
        pytest.skip("this JAX hides the functions that a pytree was registered with")
    play(*NOTICED[name], lambda module: module.kept(X))


@pytest.mark.skipif(sys.version_info < (3, 15), reason="needs Python 3.15")
@pytest.mark.parametrize("call", [lambda m: m.kept(X), lambda m: jitonce.jit(m.build())(X)])
@pytest.mark.parametrize(
    "case",
    [
        ("box = [1.0]; d = frozendict(a=box)", "d['a'][0]", "box[0] = 2.0"),
        (
            "own = install('own', 'K = 1.0', 'project')\n"
            "user = install('user', 'lazy import own\\ndef get(): return own.K', 'project')",
            "user.get()",
            "own.K = 2.0",
        ),
    ],
)
def test_what_python_3_15_adds(case, call, play):
    play(*case, call)


def test_a_framework_with_a_stack_of_parameters_gets_its_gradients(install):
    """As Haiku does, it hands parameters to the body of a loop by no argument or capture."""
    source = "STACK = []\ndef get(): return STACK[-1]\ndef apply(w, f):\n STACK.append(w)\n"
    framework = install("framework", source + " try: return f()\n finally: STACK.pop()")
    forward = lambda: jitonce.scan(lambda c, _: (c * framework.get(), None), 1.0, length=2)[0]
    assert framework.apply(array(3)[0], forward) == 9
    assert [jax.grad(framework.apply)(w, forward) for w in (3.0, 4.0)] == [6, 8]


def test_an_array_that_is_both_captured_and_hidden_is_not_swapped_in_both_places(install):
    store = install("store", "held = lambda: None")
    w = X
    store.held = iter([w] * 9).__next__
    kept = jitonce.jit(lambda: w - store.held())
    assert_same(kept(), 0 * X)
    w = 2 * X
    assert_same(kept(), X)


@counts_traces
def test_a_kept_function_in_doubt_is_traced_once_although_its_arrays_change():
    w = X
    kept = jitonce.jit(lambda x: w * x * len(os.getcwd()[:1]))
    for i in range(5):
        w = array(i, i, i)
        assert_same(kept(X), i * X)
    assert jitonce.cache_info()[:2] == (4, 1)


@needs_jax("0.4.38")
def test_the_default_generator_counts():
    for name in ("threefry2x32", "rbg"):
        with jax.default_prng_impl(name):
            assert len(jitonce.jit(lambda: jax.random.PRNGKey(0))()) == len(jax.random.PRNGKey(0))


@counts_traces
def test_a_linen_module_and_a_path_are_understood(tmp_path):
    linen = pytest.importorskip("flax.linen")

    class Net(linen.Module):
        def setup(self):
            self.dense = linen.Dense(2)

        def __call__(self, x):
            return self.dense(x)

    params, config = Net().init(jax.random.PRNGKey(0), X), {"folder": tmp_path}
    for _ in range(3):
        jitonce.jit(lambda x: Net().apply(params, x) * len(config))(X)
    assert jitonce.cache_info().misses == 1


def test_random_numbers_drawn_while_tracing_compile_once():
    def step(seed):
        np.random.seed(seed)
        noise = np.random.rand(3).astype(np.float32)
        np.random.seed(seed)
        assert_same(jitonce.jit(lambda x: x + np.random.rand(3))(X), X + noise)

    assert compiles(step) == 0


@counts_traces
@pytest.mark.parametrize("unknown", ["Python", "instruction"])
def test_what_is_unknown_takes_the_slow_way(unknown, monkeypatch):
    if unknown == "Python":
        monkeypatch.setattr(names, "IS_KNOWN_PYTHON", False)
    else:
        kind = names._kind
        monkeypatch.setattr(names, "_kind", lambda n: "?" if n == "LOAD_GLOBAL" else kind(n))
    module = script(f"def build(): return lambda x: x * GAIN * len({unknown!r}[:1])")
    kept = jitonce.jit(module.build())
    for module.GAIN in (1.0, 1.0, 2.0):
        assert jitonce.jit(module.build())(1.0) == kept(1.0) == module.GAIN
    assert jitonce.cache_info()[:2] == (1, 5)


def test_a_call_that_keeps_tracing_says_why():
    for rate in range(3):
        jitonce.jit(lambda x: x * len(os.getcwd()))(X)
        jitonce.jit(lambda x: x**rate)(X)
    found = {(r.reason, r.traces, r.compiles) for r in jitonce.trace_reasons()}
    assert found == {
        ("it is rebuilt and reaches os, which keeps hidden state", 2, 0),
        ("`rate` changes", 2, 2),
    }


def test_checking_catches_what_a_shortcut_misses(monkeypatch, tmp_path):
    monkeypatch.setattr("jitonce._jit.checking.IS_ON", True)
    path = tmp_path / "k.npy"
    for before, after, message in [(1.0, 2.0, "another program"), (X, 2 * X, "other constants")]:
        kept = jitonce.jit(lambda x: x * np.load(path))
        np.save(path, before)
        assert_same(kept(X), kept(X))
        np.save(path, after)
        with pytest.raises(jitonce.CaptureError, match=f"JITONCE_CHECK.*{message}"):
            kept(X)

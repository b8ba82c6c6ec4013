"""Whatever a function reads may change, and the result follows."""

import collections
import enum
import functools
import sys
import types

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jitonce

from helpers import array, assert_same

pytestmark = pytest.mark.filterwarnings("ignore::jitonce.RecompileWarning")

X = np.array([1, 2], np.int32)

# Where a value can live: (source that defines `read()` and `write(v)`), starting with `V`.
PLACES = {
    "global": "g = V\ndef read(): return g\ndef write(v):\n global g\n g = v",
    "cell": (
        "def make(c):\n def write(v):\n  nonlocal c\n  c = v\n return (lambda: c), write\n"
        "read, write = make(V)"
    ),
    "default": "def read(d=V): return d\ndef write(v): read.__defaults__ = (v,)",
    "keyword default": "def read(*, d=V): return d\ndef write(v): read.__kwdefaults__['d'] = v",
    "function attribute": "def read(): return read.a\ndef write(v): read.a = v\nwrite(V)",
    "list": "box = [0, V]\ndef read(): return box[-1]\ndef write(v): box.append(v)",
    "dict": "box = {'k': [V]}\ndef read(): return box['k'][0]\ndef write(v): box['k'][0] = v",
    "attribute": (
        "class A:\n def read(self): return self.v\n def write(self, v): self.v = v\n"
        "a = A(); a.write(V); read, write = a.read, a.write"
    ),
    "attribute through a helper": (
        "class A: pass\na = A(); a.v = V\ndef get(o):\n p = o\n return p.v\n"
        "def read(): return get(a)\ndef write(v): a.v = v"
    ),
    "reflected attribute": (
        "class A: pass\na = A(); a.v = V\n"
        "def read(): return getattr(a, 'V'.lower())\ndef write(v): a.v = v"
    ),
    "slot behind a property": (
        "class A:\n __slots__ = ['s']\n @property\n def p(self): return self.s\n"
        "a = A(); a.s = V\ndef read(): return a.p\ndef write(v): a.s = v"
    ),
    "class attribute": (
        "class A: v = V\nclass B(A):\n def __call__(self): return self.v\n"
        "read = B()\ndef write(v): A.v = v"
    ),
    "shadowed class attribute": (
        "class A:\n v = V\n def read(self): return self.v\n"
        "a = A(); read = a.read\ndef write(v): a.v = v"
    ),
    "named class": "class A: v = V\ndef read(): return A.v\ndef write(v): A.v = v",
    "global behind super": (
        "g = V\nclass A:\n def f(self): return g\nclass B(A):\n def f(self): return super().f()\n"
        "read = B().f\ndef write(v):\n global g\n g = v"
    ),
    "global behind a module's method": (
        "g = V\nclass M(eqx.Module):\n def __call__(self): return g\n"
        "read = M()\ndef write(v):\n global g\n g = v"
    ),
    "module": (
        "m = types.ModuleType('settings'); m.v = V\ndef read(): return m.v\ndef write(v): m.v = v"
    ),
    "namespace": ("n = types.SimpleNamespace(v=V)\ndef read(): return n.v\ndef write(v): n.v = v"),
    "partial": (
        "import functools\nread = functools.partial(lambda v: v, v=V)\n"
        "def write(v): read.keywords['v'] = v"
    ),
    "rebound helper": (
        "helper = lambda: V\ndef read(): return helper()\n"
        "def write(v):\n global helper\n helper = lambda: v"
    ),
    "globals()": "g = V\ndef read(): return globals()['g']\ndef write(v): globals()['g'] = v",
}
# How the function gets at it. `f` is the function so far.
WRAPPERS = {
    "helper": "(lambda f: lambda x: f(x))(f)",
    "jit": "jax.jit(f)",
    "jitonce": "jit(f)",
    "vmap": "(lambda g: lambda x: first(g(x[None])))(jax.vmap(f))",
    "checkpoint": "jax.checkpoint(f)",
    "scan": "(lambda b: lambda x: first(jax.lax.scan(b, 0, x[None])[1]))(lambda c, y: (c, f(y)))",
    "cond": "(lambda f: lambda x: jax.lax.cond(True, f, f, x))(f)",
    "method": "type('W', (), {'f': staticmethod(f), 'g': lambda s, x: s.f(x)})().g",
}
VALUES = [
    *(1, 1.0, True, 2, 0.0, -0.0, float("nan"), np.float16(1), np.int8(1)),
    *(np.array([1, 2]), np.array([1.0, 3.0]), np.array([[1], [2]])),
    *(array(1, 2), array(3, 4), array(5), jnp.asarray(1.0), jnp.array([1, 2])),
]
BODY = """
def f(x): v = read(); return x * v, jnp.signbit(jnp.asarray(v, float))
def first(pair): return pair[0][0], pair[1][0]
"""


def program(place, wrappers, value, jit):
    namespace = {"__name__": "__main__", "V": value, "jit": jit}
    namespace.update(jax=jax, jnp=jnp, eqx=eqx, types=types)
    exec(f"{PLACES[place]}\n{BODY}", namespace)
    function = namespace["f"]
    for name in wrappers:
        function = eval(WRAPPERS[name], {**namespace, "f": function})
    return function, namespace["write"]


@functools.cache
def reference(choice):
    """`jax.jit` on a function that it has never seen. No place or wrapper changes the result."""
    return jax.jit(program("global", (), VALUES[choice], jax.jit)[0])(X)


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(
    place=st.sampled_from(list(PLACES)),
    wrappers=st.lists(st.sampled_from(list(WRAPPERS)), max_size=2),
    choices=st.lists(st.sampled_from(range(len(VALUES))), min_size=2, max_size=2, unique=True),
    keep=st.booleans(),
)
def test_equals_jax_jit_on_empty_caches(place, wrappers, choices, keep):
    """The examples share one cache, so each may be served a wrong program by any before it."""
    function, write = program(place, wrappers, VALUES[choices[0]], jitonce.jit)
    kept = jitonce.jit(function)
    for step, choice in enumerate([*choices, choices[0]]):
        if step:
            write(VALUES[choice])
        assert_same((kept if keep else jitonce.jit(function))(X), reference(choice))


@pytest.mark.parametrize(
    ("make", "change"),
    [
        (lambda: np.ones(2), lambda box: box.fill(5)),
        (lambda: [1, 1], lambda box: box.__setitem__(0, 1.5)),
        (lambda: {1}, lambda box: box.add(4)),
        (lambda: {1: "a"}, lambda box: box.update({4: "b"})),
        (lambda: collections.deque([1]), lambda box: box.append(4)),
        (lambda: collections.OrderedDict({1: 0}), lambda box: box.update({4: 0})),
        (lambda: bytearray(b"a"), lambda box: box.append(4)),
        (lambda: np.array([1, 2], object), lambda box: box.fill(5)),
    ],
)
def test_changes_in_place(make, change):
    box = make()
    f = jitonce.jit(lambda x: x * sum(box))
    before = f(1.0)
    change(box)
    assert f(1.0) == sum(box) != before


def test_static_values_compare_by_type_all_the_way_down():
    blank = jitonce.jit(lambda fill: jnp.full(2, jnp.asarray(fill)), static_argnums=0)
    for fill in [1, 1.0, True, (1,), (1.0,), (True,)] * 2:
        assert blank(fill).dtype.kind == np.asarray(fill).dtype.kind


def test_a_static_self_is_read_anew():
    class Amplifier:
        gain = 1.0

        @jitonce.jit(static_argnums=0)
        def apply(self, x):
            return self.gain * x

    amplifier = Amplifier()
    assert amplifier.apply(1.0) == 1
    for gain in (2.0, 3.0):
        amplifier.gain = gain
        assert amplifier.apply(1.0) == gain


def test_an_array_in_a_pytrees_metadata():
    @jax.tree_util.register_pytree_node_class
    class Grid:
        def __init__(self, heights, edges):
            self.heights, self.edges = heights, edges

        def tree_flatten(self):
            return (self.heights,), self.edges

        @classmethod
        def tree_unflatten(cls, edges, children):
            return cls(*children, edges)

    area = jitonce.jit(lambda grid: grid.heights @ np.diff(grid.edges))
    assert [area(Grid(array(1, 1), step * np.arange(3.0))) for step in (1, 1, 2)] == [2, 2, 4]
    assert jitonce.cache_info().misses == 2


def test_a_module_that_is_imported_inside_the_function(monkeypatch):
    module = types.ModuleType("late_settings")
    monkeypatch.setitem(sys.modules, "late_settings", module)

    @jitonce.jit
    def f(x):
        from late_settings import gain

        return gain * x

    for module.gain in (1.0, 2.0):
        assert f(1.0) == module.gain


def test_replaced_code_and_shadowed_builtins():
    namespace = {"__name__": "__main__"}
    exec("def f(x): return abs(x)", namespace)
    jitted = jitonce.jit(namespace["f"])
    assert jitted(-1) == 1
    namespace["abs"] = lambda x: 5 * x
    assert jitted(-1) == -5
    namespace["f"].__code__ = (lambda x: x - 1).__code__
    assert jitted(-1) == -2


def test_identity_survives_tracing():
    class Mode(enum.Enum):
        FAST = 1
        SLOW = 2

    class Marker:
        pass

    default = Marker()
    f = jitonce.jit(lambda mode, marker: 2 * (mode is Mode.FAST) + (marker is default))
    calls = [(Mode.FAST, Marker()), (Mode.FAST, default), (Mode.SLOW, Marker())]
    assert [f(*call) for call in calls] == [2, 3, 0]


def test_a_stable_reads_once():
    box = {"gain": np.array(2.0)}
    old = jitonce.stable(lambda x: box["gain"] * x)
    box["gain"][...] = 3
    assert old(1.0) == jax.jit(old)(1.0) == 2
    assert jitonce.stable(lambda x: box["gain"] * x)(1.0) == 3


def test_a_write_while_tracing_does_not_serve_another_objects_value():
    class Stepper:
        def __init__(self, n):
            self.n = n

        def __call__(self, x):
            self.n += 1
            return x * self.n

    assert [jitonce.jit(Stepper(n))(1) for n in range(4)] == [1, 2, 3, 4]


@pytest.mark.parametrize("decay", [2.0, array(2)[0]])
def test_a_helper_that_is_built_while_tracing_follows_its_object(decay):
    class Model:
        is_built = False

        def loss(self, x):
            return self.decay * x * x

        def step(self, x):
            if not self.is_built:
                self.gradient, self.is_built = jax.grad(self.loss), True
            return self.gradient(x)

    model = Model()
    model.decay = decay
    assert jitonce.jit(model.step)(1.0) == 4
    model.decay = 3.0
    assert jitonce.jit(model.step)(1.0) == model.step(1.0) == 6


@pytest.mark.parametrize(
    ("setup", "read", "change"),
    [
        ("f = jax.pmap(lambda x: x * g)", "f(x[None])[0]", "g = 2.0"),
        ("import threading as t; box = t.local(); box.v = g", "box.v", "box.v = 2.0"),
        ("import contextvars as c; v = c.ContextVar('v', default=g)", "v.get()", "v.set(2.0)"),
        ("d = {0: g}; view = d.values()", "sum(view)", "d[0] = 2.0"),
        ("import collections as c; d = c.Counter(a=g); get = d.get", "get('a')", "d['a'] = 2.0"),
        (
            "import dataclasses as d\n@d.dataclass\nclass C:\n"
            " v: float = d.field(default_factory=lambda: g)",
            "C().v",
            "g = 2.0",
        ),
    ],
)
def test_less_usual_places(setup, read, change):
    namespace = {"__name__": "__main__", "jax": jax, "g": 1.0}
    exec(f"{setup}\ndef function(x): return x * {read}", namespace)
    jitted = jitonce.jit(namespace["function"])
    assert jitted(1.0) == 1
    exec(change, namespace)
    assert jitted(1.0) == 2

"""Callables whose leaves were recorded with release 116cf77, in `layouts.json` beside this file.

Each source defines `f`. Every array and number in it has another value, so the values of the leaves
spell out their order.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np

PRELUDE = """
import collections, dataclasses, enum, functools, operator, types, typing, weakref
import equinox as eqx
from jax.tree_util import Partial
from lib import Scale, Settings, gained, scaled
a = lambda value: jax.device_put(np.float32(value))
"""
LIBRARY = """
import jax, numpy as np
GAIN = jax.device_put(np.float32(90))
def gained(x): return GAIN * x
def scaled(w): return lambda x: GAIN * w * x
class Scale:
    shift = jax.device_put(np.float32(91))
    def __init__(self, z, b): self.z, self.b = z, b
    def __call__(self, x): return self.z * x + self.shift
class Settings:
    def __init__(self, w): self.w = w
    def __array__(self, *_, **__): return np.ones(1)
"""
SOURCES = {
    "cells": "def make(z, b, m): return lambda x: z * m + b\nf = make(a(1), a(2), a(3))",
    "globals": "Z, B, U = a(1), a(2), a(3)\ndef f(x): return Z * x + B + Z",
    "a global in two functions": (
        "Z, B = a(1), a(2)\ndef g(): return B * Z\ndef f(): return Z * g()"
    ),
    "one array in two places": "w = a(1); v = w; l = [w, a(2), w]\ndef f(): return v, l, w",
    "comprehension": "Z, B, M = a(1), a(2), a(3)\ndef f(xs): return [Z * x for x in xs if B], M",
    "generator": "Z, B = a(1), a(2)\ndef f(xs): return sum(Z * x for x in xs) + B",
    "inner function": "Z, B = a(1), a(2)\ndef f():\n def g(): return Z\n return g() + B",
    "branches": "Z, B, M = a(1), a(2), a(3)\ndef f(c): return (Z if c else B) + M",
    "try": "Z, B, M = a(1), a(2), a(3)\ndef f():\n try: Z\n except KeyError: B\n return M",
    "loop": "Z, B, M = a(1), a(2), a(3)\ndef f(n):\n while n < Z: n += B\n return M",
    "defaults": "G = a(4)\ndef f(x, d=a(1), *, k=a(2)): return G\nf.extra = a(3)",
    "containers": (
        "c = {'z': a(1), 'b': (a(2), [a(3)]), 3: collections.OrderedDict(z=a(4), b=a(5))}\n"
        "d = collections.deque([a(6)]); e = collections.defaultdict(list, k=[a(7)])\n"
        "def f(): return c['z'], d[0], e['k']"
    ),
    "named tuple": (
        "G = a(3)\nclass T(typing.NamedTuple):\n z: object\n b: object\n def g(self): return G\n"
        "t = T(a(1), a(2))\ndef f(): return t.z"
    ),
    "named attributes": (
        "class A:\n def __init__(s): s.z, s.b, s.u = a(1), a(2), a(3)\n"
        " def g(s): return s.z + s.b\n def other(s): return s.u\nf = A().g"
    ),
    "an object that is handed on": (
        "G = a(4)\nclass A:\n k = a(5)\n def __init__(s): s.z, s.b, s.u = a(1), a(2), a(3)\n"
        " def other(s): return G\no = A()\ndef f(): return [o][0].b"
    ),
    "an object in a helper": (
        "o = types.SimpleNamespace(z=a(1), b=a(2), u=a(3))\n"
        "def g(p):\n q = p\n return q.z\ndef f(): return g(o) + o.b"
    ),
    "an object by keyword": (
        "o = types.SimpleNamespace(z=a(1), b=a(2))\ndef g(p): return p.b\ndef f(): return g(p=o)"
    ),
    "an object in a list": "l = [types.SimpleNamespace(z=a(1), b=a(2))]\ndef f(): return l[0].b",
    "nested objects": (
        "N = types.SimpleNamespace\no = N(z=N(z=a(1), b=a(2), u=a(3)), b=a(4), u=a(5))\n"
        "def f(): return o.z.b + o.b"
    ),
    "getattr": "o = types.SimpleNamespace(z=a(1), b=a(2))\ndef f(): return getattr(o, 'b')",
    "getattr on another object": (
        "o, p = (types.SimpleNamespace(z=a(i), b=a(i + 1)) for i in (1, 3))\n"
        "def f(n): return getattr(o, n) + p.b"
    ),
    "__dict__": "o = types.SimpleNamespace(z=a(1), b=a(2))\ndef f(): return o.__dict__['b']",
    "callable object": (
        "G = a(4)\nclass A:\n k = a(5)\n u = a(6)\n def __init__(s): s.z, s.b = a(1), a(2)\n"
        " def __call__(s): return s.z * s.k * G\nf = A()"
    ),
    "special methods": (
        "G = a(3)\nclass A:\n def __init__(s): s.z, s.b = a(1), a(2)\n"
        " def __len__(s): return int(s.z * G)\n def g(s): return s.b\nf = A().g"
    ),
    "property and super": (
        "class A:\n @property\n def p(s): return s.z\nclass B(A):\n"
        " def g(s): return super().p + s.b\no = B(); o.z, o.b, o.u = a(1), a(2), a(3); f = o.g"
    ),
    "slots": (
        "class A:\n __slots__ = 'z', 'b', 'u'\n def g(s): return s.z + s.b\n"
        "o = A(); o.z, o.b, o.u = a(1), a(2), a(3); f = o.g"
    ),
    "dataclass": (
        "@dataclasses.dataclass(frozen=True)\nclass A:\n z: object\n b: object\n u: object\n"
        "o = A(a(1), a(2), a(3))\ndef f(): return o.z + o.b"
    ),
    "named class": "G = a(2)\nclass A:\n k = a(1)\nw = a(3)\ndef f(): return A.k + G + w",
    "constructor": (
        "G, H = a(1), a(2)\nclass A:\n def __init__(s): s.z = G\ndef f(): return A().z + G + H"
    ),
    "type of an object": (
        "G = a(2)\nclass A:\n def __init__(s): s.z = G\no = A(); o.z = a(1)\n"
        "def f(): return type(o)().z"
    ),
    "__del__": (
        "class A:\n def __del__(s): pass\no = A(); o.z = l = [a(1)]; w = a(2)\n"
        "def f(): return o.z, l, w"
    ),
    "enum": "l = [a(1)]; w = a(2)\nclass E(enum.Enum): A = l\ne = E.A\ndef f(): return e, l, w",
    "module": (
        "m = types.ModuleType('m'); m.z, m.b, m.u = a(1), a(2), a(3)\ndef f(): return m.z + m.b"
    ),
    "whole module": "m = types.ModuleType('m'); m.z, m.b = a(1), a(2)\ndef f(): return [m]",
    "import": "w = a(1)\ndef f():\n import lib\n return lib.GAIN * w",
    "globals()": "Z, B = a(1), a(2)\ndef f(): return globals()['B']",
    "log": "log, w = [a(1)], a(2)\ndef f(): log.append(w)",
    "log that is read": (
        "log, w = [a(1)], a(2)\ndef g(): return log[0]\ndef f(): log.append(w); g()"
    ),
    "log on an object": (
        "class A:\n def g(s):\n  s.n += 1\n  s.log.append(1)\n  return s.w\n"
        "o = A(); o.n, o.log, o.w = 0, [a(1)], a(2); f = o.g"
    ),
    "callback": "l, t, w = [a(1)], (a(2),), a(3)\ndef f(): jax.debug.callback(print, l, t, w)",
    "Equinox module": (
        "G = a(3)\nclass M(eqx.Module):\n z: object\n b: object\n n: float\n"
        " def __call__(s): return G\nf = M(a(1), a(2), 4.0)"
    ),
    "pytree": (
        "@jax.tree_util.register_pytree_node_class\nclass T:\n"
        " def __init__(s, z, b): s.z, s.b = z, b\n def tree_flatten(s): return (s.b,), s.z\n"
        " tree_unflatten = classmethod(lambda c, z, b: c(z, *b))\n"
        "t = T(a(1), a(2)); f = Partial(lambda p: t.b, T(3.0, a(4)))"
    ),
    "functools.partial": "f = functools.partial(lambda *_, **k: 0, a(1), 2.0, z=a(3), b=a(4))",
    "Partial": (
        "G = a(9)\n"
        "f = Partial(lambda *_, **k: G, {'z': 1.0, 'b': [a(2), np.float32(3)]},"
        " z=4, b=np.full((), 5))"
    ),
    "captured Partial": "p = Partial(lambda *_: 0, 1.0, a(2)); w = a(3)\ndef f(): return p(w)",
    "bound module": (
        "class M(eqx.Module):\n z: object\n n: float\n h: object\n"
        "f = Partial(lambda m: 0, M(a(1), 2.0, np.full((), 3.0)), jitonce.static(a(4)))"
    ),
    "bound object": (
        "f = Partial(lambda o, p: o.z,"
        " *(types.SimpleNamespace(z=a(i), b=a(i + 1)) for i in (1, 3)))"
    ),
    "stable in a stable": (
        "w, v = a(1), a(2); s = stable(Partial(lambda n: w, 3.0))\ndef f(): return v * s()"
    ),
    "transformations": (
        "w, v = a(1), a(2); g = jax.jit(lambda x: w * x); g.extra = a(3)\n"
        "f = jax.vmap(jax.grad(lambda x: v * g(x)))"
    ),
    "jitonce.jit": (
        "o = types.SimpleNamespace(z=a(1), b=a(2)); g = jitonce.jit(lambda p: p.b)\n"
        "def f(): return g(o)"
    ),
    "cached helper": (
        "Z, B = a(1), a(2); l = [a(3)]; g = functools.cache(lambda: (Z, l))\n"
        "def f(): return g(), B, l"
    ),
    "tree structure": (
        "G = a(1)\nclass M(eqx.Module):\n def g(s): return G\n"
        "t = jax.tree_util.tree_structure(M())\ndef f(): return t, G"
    ),
    "weak references": (
        "class A: pass\no, p = A(), A(); o.z, p.z = a(1), a(2)\n"
        "r, q = weakref.ref(o), weakref.proxy(p)\ndef f(): return r().z, q.z, o.z, p.z"
    ),
    "installed function": "w = a(1)\ndef f(x): return gained(w)",
    "installed closure": "f = scaled(a(1))",
    "installed object": "s = Scale(a(1), a(2)); o = Settings(a(3))\ndef f(x): return s(x), o.w",
    "subclass of an installed class": (
        "G = a(3)\nclass A(Scale):\n def other(s): return G\nf = A(a(1), a(2)).__call__"
    ),
}


def build(name, stable):
    """The callable. `lib` must be importable from a folder of installed packages."""
    import jitonce

    names = {"__name__": "script", "jax": jax, "np": np, "jitonce": jitonce, "stable": stable}
    exec(PRELUDE + SOURCES[name], names)
    return names["f"]


def layout(stable):
    return [float(leaf) for leaf in jax.tree_util.tree_leaves(stable)]


def blend(first, second, x, *, count):
    return jnp.stack([first * x, second * x, SHIFT + x])[:count]


SHIFT = jax.device_put(np.float32(7))


def pickled():
    """What `stables.pickle` holds, but with other values for the leaves."""
    import jitonce

    first, second = jnp.float32(1), jnp.float32(2)
    stables = [
        jitonce.stable(functools.partial(blend, first, second, count=3)),
        jitonce.stable(functools.partial(blend, first, second, count=3), frozen=True),
        jitonce.partial(blend, 3.0, second, count=jitonce.static(3)),
    ]
    return jax.tree_util.tree_map(lambda leaf: 10 * leaf, stables)

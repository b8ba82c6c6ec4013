"""The contract of every kind of node: if its guard passes, a fresh reading gives the same key."""

import itertools

import pytest

import jitonce
from jitonce._capture.facts import ReadOptions
from jitonce._capture.guard import compile_guard
from jitonce._capture.node import Node
from jitonce._jit.call import PARAMETERS, Call, read_call
from jitonce._jit.options import NO_OPTIONS

from helpers import array, script

PRELUDE = """
import collections, contextvars, dataclasses, enum, functools, operator, types, weakref
import equinox as eqx
from jax.flatten_util import ravel_pytree
from jax.tree_util import Partial

STATIC = functools.partial(eqx.field, static=True) if hasattr(eqx, "field") else eqx.static_field
Pair = collections.namedtuple("Pair", "a b")
class Plain:
    def __init__(self, **attributes): vars(self).update(attributes)
    def method(self): return self.a
class Slotted:
    __slots__ = ("a", "b")
    def __init__(self, a): self.a = a
class Items(dict): pass
class Colour(enum.Enum):
    RED, BLUE = 1, 2
class Layer(eqx.Module):
    a: object
    b: object = STATIC(default=0)
@jax.tree_util.register_pytree_node_class
class Tree:
    def __init__(self, a, b): self.a, self.b = a, b
    def tree_flatten(self): return (self.a,), self.b
    @classmethod
    def tree_unflatten(cls, b, children): return cls(*children, b)

def closure(a): return lambda: a
def unset():
    return lambda: a
    a = 0
def with_attribute(a):
    f = closure(0); f.a = a; return f
def reading(**variables):
    return types.FunctionType((lambda: G).__code__, {"__name__": "__main__", **variables})
def importing():
    import math
    return math.pi
def module(a):
    made = types.ModuleType("settings"); made.a = a; return made
def twice(a): return [a, a]
def logging_to(log): return lambda: log.append(1)
OWN, BIG, LONG, KEPT = module(1), np.zeros(2**18), list(range(20_000)), Plain(a=1)
"""
# Each is evaluated anew for every use. Neighbours differ in as little as they can.
OBJECTS = """
None; True; 1; 1.0; 2; 0.0; -0.0; float("nan"); 1j; "a"; b"a"; np.float32(1); np.int32(1); ...
X; 2 * X; X[:1]; np.ones(2); np.ones(2, int); np.ones((2, 1)); np.zeros(2); BIG; BIG.copy(); LONG
(); (1,); (1.0,); (True,); [1]; [1.0]; []; (X,); [X]; (X, X); (X, 2 * X); ((1,), 2); ((1.0,), 2)
(np.dtype("f4"),); (np.dtype("i4"),); [X] * 200; [X] * 201; (X,) * 200; [X] * 199 + ["a"]
{"k": [X] * 200}; {"j": [X] * 200}; Pair([X] * 200, X); Pair(1, 2); Pair(1, X); Pair(1.0, 2)
{}; {"a": 1}; {"b": 1}; {"a": 1, "b": 2}; {"b": 2, "a": 1}; {1: X}; {1.0: X}; Items(a=1); Items(a=2)
{1}; {2}; frozenset([1]); frozenset([2]); slice(1); slice(2); range(1); range(2); bytearray(b"a")
collections.deque([1]); collections.deque([1], 2); collections.OrderedDict(a=1)
collections.defaultdict(list); collections.defaultdict(dict); types.SimpleNamespace(a=1)
twice([1]); [[1], [1]]; twice(Plain()); [Plain(), Plain()]; twice((1, [])); [(1, []), (1, [])]
Plain(a=1); Plain(a=2); Plain(a=1, b=1); Plain(b=1, a=1); Plain(a=X); Slotted(1); Slotted(2)
Plain(a=1).method; Plain(a=2).method; Plain; Slotted; int; float; Colour.RED; Colour.BLUE
Layer(X); Layer(1); Layer(2); Layer(X, 1); Tree(X, 1); Tree(X, 1.0); Tree(1, 1); Tree((X,), 1)
closure(1); closure(2); closure(X); unset(); with_attribute(1); with_attribute(2); importing
lambda a=1: a; lambda a=2: a; lambda *, a=1: a; lambda a: a; reading(G=1); reading(G=2); reading()
logging_to([]); logging_to([1]); logging_to(Plain()); OWN; module(2); np; jnp; jnp.sin; jnp.cos
functools.partial(abs, 1); functools.partial(abs, 2); functools.partial(abs, a=1); Partial(abs, 1)
Partial(abs, 2); Partial(abs, X); operator.itemgetter(1); operator.itemgetter(2); "a".upper
jax.jit(closure(1)); jax.jit(closure(2)); jax.jit(lambda a: a, static_argnums=0)
jax.jit(lambda a: a)
jitonce.jit(closure(1)); jitonce.jit(closure(1), inline=True); jitonce.static(1); jitonce.static(2)
jitonce.stable(closure(1)); jitonce.stable(closure(2)); jitonce.stable(closure(X), frozen=False)
jitonce.partial(closure(X)); jitonce.partial(abs, 1); jitonce.partial(abs, 2)
np.ones((2, 2)); np.ones((2, 2)).T
jax.grad(closure(1)); jax.grad(closure(1), has_aux=True); weakref.ref(Plain()); weakref.ref(KEPT)
jax.tree_util.tree_structure({"a": 1}); jax.tree_util.tree_structure({"b": 1})
ravel_pytree({"a": X})[1]; ravel_pytree({"b": X})[1]; jax.tree_util.tree_structure(Tree(1, 2))
"""
# How a function may stand to an object `v`: (the function, its arguments)
ROLES = {
    "passed": "lambda v: ((lambda a: [a]), (v,))",
    "captured": "lambda v: ((lambda: [v]), ())",
    "one attribute": "lambda v: ((lambda: v.a), ())",
    "told by identity": "lambda v: ((lambda: v[0] is v[1]), ())",
}
MODULE = script(PRELUDE, X=array(1, 2))
SOURCES = [source.strip() for line in OBJECTS.strip().splitlines() for source in line.split(";")]


def read_all(role):
    make = eval(ROLES[role], vars(MODULE))
    calls = [Call(*make(eval(source, vars(MODULE))), {}, NO_OPTIONS) for source in SOURCES]
    return [(source, call, read_call(call, ReadOptions())) for source, call in zip(SOURCES, calls)]


@pytest.mark.parametrize("role", ROLES)
def test_a_guard_passes_only_for_an_equal_key(role):
    others = read_all(role)
    for source, call, graph in read_all(role):
        guard = compile_guard(graph, PARAMETERS, graph.captured + graph.passed, {})
        assert guard(*call[:3]) is not None, source
        for other_source, other_call, other in others:
            if (found := guard(*other_call[:3])) is not None:
                assert other.key == graph.key, (source, other_source)
                expected = (
                    other.at(other.captured) + other.passed_leaves() + other.at(other.returnable)
                )
                assert list(map(id, itertools.chain(*found))) == list(map(id, expected))


def test_every_kind_of_node_is_held_to_it():
    def kinds(cls):
        return {cls, *itertools.chain(*map(kinds, cls.__subclasses__()))}

    jitonce.stable(abs)  # so that all are defined
    met = {type(node) for role in ROLES for _, _, graph in read_all(role) for node in graph.nodes}
    # One checks nothing, and the other is the root of a `stable`.
    assert {cls.__name__ for cls in kinds(Node) - met} == {"Node", "Skipped", "_CallableRoot"}

"""Each private name of JAX that the project leans on. A failure here says that one has moved."""

import collections

import equinox as eqx
import jax
import numpy as np
import pytest

import jitonce
from jitonce._compat import array_reads, backend, core, frames, jaxprs, libraries, modules
from jitonce._compat.events import Event, Stage
from jitonce._programs.key import lift_arrays
from jitonce._programs.parameters import FunctionRole
from jitonce.observe.recorder import Recorder, total

from helpers import array, counts_traces

X = array(1, 2)


def test_events_for_each_stage():
    with Recorder() as recorder:
        jax.jit(lambda x: x + 1)(X)
    lowering = {Stage.LOWER} if jax.__version_info__ >= (0, 4, 13) else set()  # else unreported
    assert {event.stage for event in recorder.log} == {Stage.TRACE, Stage.COMPILE, *lowering}
    assert backend.has_started()


def test_nested_events_are_not_counted_twice():
    log = [Event(Stage.TRACE, 1, 2), Event(Stage.COMPILE, 2, 5), Event(Stage.TRACE, 6, 6)]
    totals = total([*log, Event(Stage.LOAD, 1, 7)])
    assert (totals.trace_s, totals.compile_s, totals.traces, totals.compiles) == (4, 3, 2, 1)


def test_pytree_registry_and_metadata():
    flatten, unflatten = core.pytree_rule(jax.tree_util.Partial)
    children, metadata = flatten(jax.tree_util.Partial(abs, -1))
    assert unflatten(metadata, children)() == 1
    assert core.treedef_metadata(jax.tree_util.tree_structure({"a": 1})) == [["a"]]


def test_a_named_tuple_has_a_rule_only_once_it_is_registered():
    Pair = collections.namedtuple("Pair", "a b")
    assert core.pytree_rule(Pair) is None
    jax.tree_util.register_pytree_node(Pair, lambda p: ((p.a,), p.b), lambda b, c: Pair(*c, b))
    flatten, unflatten = core.pytree_rule(Pair)
    children, metadata = flatten(Pair([1], None))
    assert (list(children), unflatten(metadata, children)) == ([[1]], Pair([1], None))


def test_tracing_state_and_private_caches():
    traces = []
    inner = jax.jit(lambda x: traces.append(core.is_tracing()) or x)

    def outer(x):
        for name in "aab":
            with core.private_trace_caches(name):
                x = inner(x)
        return inner(x)

    jax.jit(outer)(X)
    assert len(traces) >= 3
    assert all(traces)
    assert not core.is_tracing()


def test_staging_is_told_from_an_eager_transformation():
    found = []
    f = lambda x: found.append(core.is_staging()) or x.sum()
    for transform in (lambda f: f, jax.grad, jax.vmap, jax.jit, lambda f: jax.jit(jax.vmap(f))):
        transform(f)(X)
    assert found == [False, False, False, True, True]


def test_the_options_of_a_jit():
    f = lambda x, n: x
    assert core.jit_function(jax.jit(f)) is f
    assert core.jit_options(jax.jit(f, static_argnums=1)) == (
        {"static_argnums": (1,), "static_argnames": ("n",)},
        (),
    )
    assert core.jit_options(jax.jit(f, donate_argnums=0))[0]["donate_argnums"] == (0,)
    if jax.__version_info__ >= (0, 4, 13):
        assert core.jit_options(jax.jit(f, out_shardings=X.sharding))[1]


def test_equinox_fields():
    fields = libraries.equinox_fields(eqx.nn.Linear)
    assert (fields["weight"], fields["in_features"]) == (False, True)


def test_callbacks_in_a_jaxpr():
    jaxpr = jax.make_jaxpr(jax.jit(lambda x: jax.debug.callback(print, x)))(X)
    deferred = lift_arrays(jaxpr, keep_rules=False).fingerprint.deferred
    assert [found.role for found in deferred] == [FunctionRole.CALLBACK]


def test_reads_of_an_array_are_noticed_and_the_hooks_taken_off():
    members = dict(vars(core.ArrayImpl))
    assert array_reads.can_watch()
    with array_reads.watch() as reads:
        _ = X.shape, X.dtype
        assert not reads
        np.asarray(X)
    assert reads[0] is X
    assert dict(vars(core.ArrayImpl)) == members


def test_the_stack_of_linen_modules():
    linen = pytest.importorskip("flax.linen")

    class Probe(linen.Module):
        def __call__(self):
            return libraries.linen_is_at_rest()

    assert (libraries.linen_is_at_rest(), Probe().apply({})) == (True, False)


@pytest.mark.skipif(not frames.CAN_EXPLAIN, reason="causes need JAX 0.4.38")
def test_what_the_watch_reads():
    f = lambda x: x
    jitted = jax.jit(f)
    jitted(X)
    assert id(f) in frames.compiled_functions()
    assert [[aval.shape for aval in avals] for avals in frames.earlier_types(f)] == [[(2,)]]
    with jax.default_matmul_precision("highest"):
        inside = frames.settings()
    assert inside[0] != frames.settings()[0]


def test_the_size_of_lowered_programs():
    inner = jax.jit(lambda x: jax.lax.sin(jax.lax.cos(x)))
    with modules.lowered() as programs:
        jax.jit(lambda x: inner(x))(np.float32(1))
    (program,) = programs
    assert (jaxprs.size(program.jaxpr), modules.size(program.module)) == (3, 8)
    stacks = dict(modules.operations(program.module))
    assert stacks.keys() == {"func", "call", "sine", "cosine", "return"}
    assert stacks["sine"][0] == (__file__, inner.__wrapped__.__code__.co_firstlineno)


@counts_traces
def test_a_listed_function_is_understood_through_all_its_wrappers():
    """Some releases wrap `lax.cond` twice."""
    for _ in range(3):
        jitonce.cond(True, lambda x: x + 1, lambda x: x, X)
    assert jitonce.cache_info().misses == 1

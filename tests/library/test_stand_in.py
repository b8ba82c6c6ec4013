"""Each test runs with JAX's own function too, so what it expects is what JAX does."""

import enum
import functools
import gc
import sys
import traceback
import types
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jitonce

from helpers import array, assert_same, compiles, counts_traces, needs_jax, script

X = array(1, 2, 3)


@pytest.fixture(params=["jax", "jitonce"])
def jit(request):
    return {"jax": jax.jit, "jitonce": jitonce.jit}[request.param]


@pytest.fixture(params=[jax.lax, jitonce], ids=["jax", "jitonce"])
def lax(request):
    return request.param


def test_the_function_meets_the_users_own_objects(jit):
    met = []

    class Net:
        def __call__(self, x):
            met.extend([self, type(self), self.w, sys._getframe().f_globals])
            return self.w * x * X

    net = Net()
    net.w = X
    jit(net)(X)
    assert list(map(id, met)) == list(map(id, [net, Net, X, globals()]))
    assert Net.__subclasses__() == []


def test_a_sentinel_in_a_passed_pytree_keeps_its_identity(jit, install):
    tags = install("tags", "class Tag: pass\nLOWER, UPPER = Tag(), Tag()")

    @jax.tree_util.register_pytree_node_class
    class Operator:
        def __init__(self, tag):
            self.tag = tag

        tree_flatten = lambda self: ((), self.tag)
        tree_unflatten = classmethod(lambda cls, tag, _: cls(tag))

    f = jit(lambda operator: 1 * (operator.tag is tags.LOWER))
    assert [f(Operator(tag)) for tag in (tags.LOWER, tags.UPPER, tags.Tag())] == [1, 0, 0]


def test_a_global_that_is_set_while_tracing_is_seen_by_all_code(jit):
    module = script("""
        mode = 1
        class Net:
            def __call__(self, x): return mode * x
        def f(x):
            global mode
            mode = 2
            try: return Net()(x)
            finally: mode = 1
    """)
    assert_same(jit(module.f)(X), 2 * X)


def test_each_object_gets_its_own_lazy_set_up(jit):
    class Net:
        width = None

        def __call__(self, x):
            self.width = self.width or len(x)
            return x / self.width

    nets = [Net(), Net()]
    assert compiles(lambda i: jit(nets[i])(X), times=1) == (jit is jax.jit)
    assert [net.width for net in nets] == [3, 3]


@counts_traces
def test_state_that_tracing_advances_does_not_make_a_kept_function_trace_again(jit):
    seeds = [0]
    f = jit(lambda x: x + seeds.pop() + len(seeds.__iadd__([7])))
    assert [f(0), f(0)] == [1, 1]


def test_an_error_keeps_its_cause_its_line_and_the_writes_before_it(jit):
    notes = types.SimpleNamespace()

    def broken(x):
        notes.shape = x.shape
        raise ValueError("bad") from KeyError("rate")

    with pytest.raises(ValueError, match="bad") as caught:
        jit(broken)(X)
    text = "".join(traceback.format_exception(caught.value))
    assert ("KeyError: 'rate'" in text, "in broken" in text, notes.shape) == (True, True, (3,))


@needs_jax("0.7.2")
def test_a_nan_is_found_in_the_users_line(jit):
    def ratio(x):
        return 0 / x

    f = jit(ratio)
    with jax.debug_nans(True):
        f(array(1))
        with pytest.raises(FloatingPointError) as caught:
            f(array(0))
    assert "in ratio" in "".join(traceback.format_exception(caught.value))


def test_a_captured_array_is_concrete(jit):
    w = array(2)[0]

    def f(x):
        try:
            return float(w) * x
        except jax.errors.ConcretizationTypeError:
            return x

    assert_same(jit(f)(X), 2 * X)


@pytest.mark.parametrize("f", [jnp.arange, lambda n: jnp.arange(3 * isinstance(n, int))])
def test_a_bound_number_can_be_needed_as_it_is(jit, f):
    assert jit(jax.tree_util.Partial(f, 3))().shape == (3,)


@pytest.mark.parametrize("transform", [jax.grad, jax.vmap, jax.checkpoint])
def test_a_transformation_of_a_jitted_function(jit, transform):
    loss = lambda x: jnp.sum(x * x)
    inner = jit(loss)
    inner(X)
    expected = transform(loss)(X)
    assert compiles(lambda i: assert_same(jitonce.jit(transform(inner))(X), expected)) == 0


@needs_jax("0.4.38")
@pytest.mark.parametrize("make", [type("Rate", (float,), {}), lambda _: jax.lax.create_token()])
def test_number_subclasses_and_tokens_are_traced(jit, make):
    f = jit(lambda x, other: (x + 1, other))
    values = [make(i) for i in range(5)]
    assert compiles(lambda i: f(X, values[i])) == 0


@needs_jax("0.4.38")
def test_an_integer_enum_is_traced(jit):
    Level = enum.IntEnum("Level", "LOW HIGH")
    f = jit(lambda level: level.astype("float32"))
    assert compiles(lambda i: f(Level(1 + i % 2))) == 0


@pytest.mark.parametrize(
    "test", ["mode is Mode.B", "1 if mode == Mode.B else 0", "mode.name == 'B'"]
)
def test_an_integer_enum_stays_static_where_it_serves_as_a_mode(test):
    module = script(f"f = lambda mode: 1 * ({test})", Mode=enum.IntEnum("Mode", "A B"))
    assert [jitonce.jit(module.f)(mode) for mode in module.Mode] == [0, 1]


@needs_jax("0.4.38")
@pytest.mark.parametrize("option", ["static_argnums", "static_argnames", "donate_argnums"])
def test_an_option_that_names_no_parameter_is_refused(jit, option):
    with pytest.raises(ValueError, match=option):
        jit(lambda x: x, **{option: "y" if option.endswith("names") else 1})


def test_positions_and_names_do_not_imply_each_other_if_both_are_given(jit):
    f = jit(lambda n: 1 * isinstance(n, int), static_argnums=(), static_argnames="n")
    assert (f(3), f(n=3)) == (0, 1)


def test_attributes_are_forwarded_and_caches_are_not(jit):
    def f(x):
        """Doubles."""
        return 2 * x

    f.weight = 3
    wrapper = functools.wraps(jit(f))(lambda x: x)
    assert (jit(f).weight, wrapper.__doc__, wrapper.__module__) == (3, "Doubles.", __name__)
    assert not {"_fast_paths", "_options"} & vars(wrapper).keys()


@needs_jax("0.4.38")
@counts_traces
@pytest.mark.parametrize("clear", [lambda f: f.clear_cache(), lambda f: jax.clear_caches()])
def test_clearing_makes_it_trace_again(jit, clear):
    traces = []
    f = jit(lambda x: traces.append(1) or x)
    for _ in range(2):
        f(X), f(X)
        clear(f)
    assert len(traces) == 2


@needs_jax("0.4.38")
def test_stages_have_the_structure_of_the_call(jit):
    f = jit(lambda p, n, *, y: {"z": p["w"][:n] + X[0] + y}, static_argnums=1, donate_argnums=0)
    traced = f.trace({"w": X}, 3, y=jax.ShapeDtypeStruct((3,), np.float32))
    lowered = traced.lower()
    (p,), keywords = lowered.args_info
    assert (p["w"].donated, keywords["y"].donated) == (True, False)
    compiled = lowered.compile()
    assert isinstance(compiled, jax.stages.Compiled)
    assert list(compiled.output_shardings) == ["z"]
    assert_same(compiled({"w": 1 * X}, y=X), {"z": 2 * X + 1})
    with pytest.raises(TypeError, match=r"p\['w'\]"):
        compiled({"w": array(1, 2, 3, 4)}, y=X)


@needs_jax("0.4.38")
def test_export(jit):
    exported = pytest.importorskip("jax.export").export(jit(lambda x: x * X))(X)
    assert_same(exported.call(X), X * X)


def test_the_arrays_of_a_first_call_are_freed_at_once(jit):
    gc.disable()
    try:
        x = array(4, 5)
        reference = weakref.ref(x)
        jit(lambda x: x.sum())(x)
        del x
        assert reference() is None
    finally:
        gc.enable()


def test_settings_are_part_of_a_trace(jit):
    f = jit(lambda x: x + jnp.ones((2, 3)))
    f(X)
    with jax.numpy_rank_promotion("raise"), pytest.raises(ValueError, match="broadcast"):
        f(X)


@needs_jax("0.7.2")
def test_a_captured_reference_is_updated(jit):
    for _ in range(2):
        total = jax.new_ref(0 * X)
        holders = [total, total]

        def add(x):
            holders[0][...] += x
            holders[1][...] += x

        jit(add)(X)
        assert_same(total[...], 2 * X)


@needs_jax("0.7.2")
def test_a_carry_that_passes_through_stays_unbatched(lax):
    through = lambda y: lax.scan(lambda c, _: (c, None), y, length=2)[0]
    choose = lambda x: jax.lax.cond(x > 1, through, through, 5.0)
    assert jax.vmap(choose, out_axes=None)(X) == 5


def test_a_scan_over_numbers_says_what_is_wrong(lax):
    with pytest.raises(ValueError, match="leading axis"):
        lax.scan(lambda c, x: (c, x), 0, [1, 2])


def test_a_callback_that_keeps_a_count_runs_every_time_and_stops_tracing():
    module = script("""
        steps, logs = 0, {"loss": []}
        def report(value):
            global steps
            steps += 1
            if steps % 2: logs["loss"].append(float(value))
        def f(x): jax.debug.callback(report, x)
    """)
    f = jitonce.jit(module.f)
    assert compiles(lambda i: (f(float(i)), jax.effects_barrier()), times=11) == 0
    assert (module.steps, module.logs["loss"]) == (12, [0, 2, 4, 6, 8, 10])
    assert jitonce.cache_info().misses <= 6


def test_a_number_that_a_callback_only_reads_still_counts():
    limit = types.SimpleNamespace(n=0)
    f = jitonce.jit(lambda x: (jax.debug.callback(lambda: limit.n), x * (limit.n > 3))[1])
    assert [f(1) for limit.n in range(6)] == [0, 0, 0, 0, 1, 1]


def test_a_compiled_function_with_a_side_effect_refuses_another_static_value():
    compiled = (
        jitonce.jit(lambda x, n: print(end="") or x * n, static_argnums=1).lower(X, 2).compile()
    )
    with pytest.raises(TypeError, match="lower"):
        compiled(X, 3)


@pytest.mark.parametrize("is_passed", [True, False])
def test_an_nnx_model_that_is_updated_in_place_is_refused(is_passed):
    nnx = pytest.importorskip("flax.nnx")
    model = nnx.Linear(3, 1, rngs=nnx.Rngs(0))

    def train(model):
        model.bias[...] = model.bias[...] + 1
        return model(X)

    with pytest.raises(Exception, match=r"nnx\.jit"):
        jitonce.jit(train)(model) if is_passed else jitonce.jit(lambda: train(model))()
    assert model.bias[...] == 0
    assert jitonce.jit(lambda model: (train(model), model))(model)[1].bias[...] == 1

"""Every recompile counts from the first, and only set-up is excepted."""

import itertools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jitonce
from jitonce._compat.frames import CAN_EXPLAIN

from helpers import array, script

pytestmark = pytest.mark.skipif(not CAN_EXPLAIN, reason="older releases only give counts")

X, KEY = array(1, 2, 3), np.zeros(2, np.uint32)
PROGRAMS = []


def counts(number):
    return lambda program: PROGRAMS.append(pytest.param(program, number, id=program.__name__))


def ones(*shape):
    return np.ones(shape, np.float32)


def make(scale):
    return lambda x: scale * x


def sine(n):
    return jnp.sin(ones(n))


@counts(1)
def one_new_length():
    for n in (3, 4):
        jnp.sin(ones(n))


@counts(3)
def new_lengths_after_the_warm_up():
    sine(2)
    jitonce.end_warmup()
    sine(3)
    sine(4)
    sine(5)


@counts(3)
def new_lengths_in_a_loop_after_a_first_use():
    sine(2)
    for n in (3, 4, 5):
        sine(n)


@counts(2)
def rows_that_pass_the_number_of_columns():
    for n in (3, 4, 5):
        jnp.sin(ones(n, 4))


@counts(2)
def arrays_that_are_made_and_dropped():
    for n in (3, 4, 5):
        made = jax.lax.iota(np.float32, 100 + n)
    return made


@counts(2)
def arrays_that_are_made_and_kept_after_the_warm_up():
    jitonce.end_warmup()
    return [jax.lax.iota(np.float32, n) for n in (3, 4, 5)]


@counts(5)
def ragged_features_beside_their_labels():
    for n in (5, 6, 7):
        for part in (ones(n, 2), ones(n)):
            jnp.sin(part)


@counts(2)
def ragged_work_in_a_method_of_a_module():
    class Trainer(eqx.Module):
        def fit(self):
            return [jnp.sin(ones(n)) for n in (3, 4, 5)]

    Trainer().fit()


@counts(2)
def ragged_batches_in_a_librarys_loop():
    source = "step = jax.jit(lambda x: x + 1)\ndef fit(batches): return [step(x) for x in batches]"
    script(source, "somepackage", __file__=np.__file__).fit([ones(n) for n in (3, 4, 5)])


@counts(2)
def kept_closures_from_one_factory():
    for f in [jax.jit(make(scale)) for scale in (1, 2, 3)]:
        f(X)


@counts(2)
def kept_closures_on_lines_of_their_own():
    a, b, c = (eqx.filter_jit(make(scale)) for scale in (1, 2, 3))
    a(X)
    b(X)
    c(X)


@counts(2)
def kept_closures_of_other_shapes():
    for f in [jax.jit((lambda n: lambda x: x[:n])(n)) for n in (1, 2, 3)]:
        f(X)


@counts(1)
def kept_bodies_from_one_factory():
    for body in [(lambda s: lambda c, x: (s * c, x))(scale) for scale in (1, 2)] * 2:
        jax.lax.scan(body, np.float32(1), X)


@counts(2)
def three_kinds_of_closure_on_lines_of_their_own():
    a, b, c = (jax.jit((lambda n: lambda x: x[:n])(n)) for n in (1, 2, 3))
    a(X)
    b(X)
    c(X)


@counts(13)
def more_shapes_than_a_model_has():
    for n in range(10, 24):
        jnp.sin(ones(n, n + 1))


@counts(2)
def a_list_that_is_only_called_leaves():
    leaves = [ones(n) for n in (3, 4, 5)]
    for leaf in leaves:
        jnp.sin(leaf)


@counts(2)
def ragged_calls_of_a_jitted_function_inside_one_gradient():
    encode = jax.jit(lambda w, x: jnp.sin(w * x).sum())
    jax.grad(lambda w: [encode(w, ones(n)) for n in (3, 4, 5)][-1])(1.0)


@counts(14)
def a_jitted_function_mapped_over_new_sizes():
    (f := jax.jit(lambda p: p + 1))(ones(1))
    jax.tree_util.tree_map(f, [ones(n) for n in range(2, 16)])


@counts(2)
def operations_mapped_over_new_sizes_after_the_warm_up():
    jitonce.end_warmup()
    jax.tree_util.tree_map(lambda x: jnp.sin(x), [ones(n) for n in (3, 4, 5)])


@counts(0)
def an_init_from_a_table_of_shapes():
    params = {}
    for name, shape in [("words", (11, 4)), ("places", (6, 4)), ("mix", (4, 4)), ("gain", (4,))]:
        weights = jax.random.normal(KEY, shape)
        params[name] = 0.02 * weights
    return [jnp.linalg.norm(weights) for weights in params.values()]


@counts(0)
def a_training_and_an_evaluation_step_from_one_factory():
    def build(is_training):
        return jax.jit(lambda x: jnp.sin(x) if is_training else x + 1)

    train, evaluate = build(True), build(False)
    for _ in range(2):
        train(X)
        evaluate(X)


@counts(0)
def a_hand_written_init_of_many_layers():
    def layer(m, n):
        bias = jnp.zeros(n)
        weights = jax.random.normal(KEY, (m, n))
        return weights * (2 / m) ** 0.5, bias

    sizes = [7, 5, 5, 6, 2]
    return [layer(m, n) for m, n in itertools.pairwise(sizes)]


@counts(0)
def counting_a_models_parameters():
    params = {"bias": ones(4), "kernel": ones(3, 3, 2), "table": ones(7, 5), "z": ones(9)}
    sum(int(jnp.prod(jnp.array(p.shape))) + jnp.sum(p) for p in jax.tree_util.tree_leaves(params))


@counts(0)
def a_models_init_after_the_warm_up():
    jitonce.end_warmup()
    eqx.nn.MLP(3, 4, 5, 2, key=KEY)


@counts(0)
def a_jitted_function_mapped_over_parameters():
    jax.tree_util.tree_map(jax.jit(lambda p: p + 1), [ones(2), ones(3), ones(4)])


@pytest.mark.parametrize(("program", "number"), PROGRAMS)
def test_count(program, number):
    with jitonce.watch() as seen:
        program()
    assert (seen.count, seen.compiles > 1) == (number, True)


def test_a_second_pass_through_layers_counts_if_its_batch_is_new():
    layers = [ones(m, m + 2) for m in (3, 5, 7)]
    with jitonce.watch() as seen:
        for size in (20, 21):
            assert seen.count == 0
            x = ones(size, 3)
            for weights in layers:
                x = jnp.dot(x, weights)
    assert seen.count == 5

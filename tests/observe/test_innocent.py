"""First compiles are not accused."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jitonce
from jitonce._compat.frames import CAN_EXPLAIN

from helpers import array, script

pytestmark = pytest.mark.skipif(not CAN_EXPLAIN, reason="older releases only give counts")

X = array(1, 2, 3)


def functions_that_share_a_line():
    for f in [lambda x: x + 1, lambda x: x - 1, lambda x: x * 2]:
        jax.jit(f)(X)


def functions_behind_one_decorator():
    def decorate(f):
        return lambda x: f(x)

    for f in (jnp.sin, jnp.cos, lambda x: x):
        jax.jit(decorate(f))(X)


def transformations_of_one_function():
    f = lambda x: jnp.sin(x).sum()
    for transform in (jax.grad, jax.vmap, jax.value_and_grad, jax.hessian, lambda g: g):
        jax.jit(transform(f))(X)


def one_jitted_function_under_transformations():
    f = jax.jit(lambda x: jnp.sin(x).sum())
    for _ in range(2):
        f(X), jax.grad(f)(X), jax.vmap(f)(X), jax.hessian(f)(X), jax.jvp(f, (X,), (X,))


def a_differentiated_scan():
    body = lambda c, x: (jnp.sin(c * x), c)
    jax.grad(lambda x: jax.lax.scan(body, 1.0, x)[0])(X)


def different_control_flow_under_jitonce():
    for body in (lambda c, x: (c + x, c), lambda c, x: (c * x, c)):
        jitonce.scan(body, 1.0, X)


def an_actor_and_a_critic():
    key = jax.random.PRNGKey(0)
    models = [eqx.filter_jit(eqx.nn.Linear(3, outputs, key=key)) for outputs in (1, 2)]
    for model in models:
        model(X)


def gradients_by_different_arguments():
    f = jax.jit(lambda a, b: jnp.sin(a) @ b)
    for position in (0, 1):
        jax.grad(f, position)(X, X)


def an_eager_gradient_through_layers_of_many_widths():
    def loss(layers, x=X):
        for weights in layers:
            x = x @ weights
        return x.sum()

    jax.grad(loss)([np.ones((n, n + 1), np.float32) for n in range(3, 9)])


def initial_weights():
    key, sizes = jax.random.PRNGKey(0), range(2, 9)
    params = [0.1 * jax.random.normal(key, (n, n + 1)) for n in sizes]
    params += [jnp.zeros(n) for n in sizes] + [jnp.asarray(np.ones((n, 1))) for n in sizes]
    optax.adam(0.1).init(params)
    jax.tree_util.tree_map(lambda p: 2 * p, params)
    eqx.nn.MLP(3, 4, 5, 2, key=key)


def a_helper_called_from_several_lines():
    def norm(n):
        return jnp.ones(n).sum()

    norm(1)
    norm(2)
    norm(3)
    norm(4)
    norm(5)


def a_step_for_each_of_two_optimisers():
    for rule in (optax.sgd(0.1), optax.adam(0.1), optax.rmsprop(0.1)):
        jax.jit(lambda x: rule.update(x, rule.init(x)))(X)


def one_solve_for_each_of_two_equations():
    diffrax = pytest.importorskip("diffrax")
    for field in (lambda t, y, _: -y, lambda t, y, _: jnp.sin(y)):
        diffrax.diffeqsolve(diffrax.ODETerm(field), diffrax.Euler(), 0.0, 1.0, 0.5, X)


def solvers_that_differ_in_their_tables():
    solve = eqx.filter_jit(
        script("def solve(s): return jax.numpy.sin(s.table)", "solvers", __file__=np.__file__).solve
    )
    for rate in (0.5, 0.75):
        solve(type(f"Solver{rate}", (eqx.Module,), {"table": np.float32([rate, 1])})())


def a_loop_over_weights_and_biases():
    leaves = [np.ones(shape, np.float32) for n in (2, 4, 6) for shape in ((n, n + 2), (n + 2,))]
    sum(jnp.sum(leaf) for leaf in leaves)
    for weights, bias in zip(leaves[::2], leaves[1::2]):
        jnp.negative(weights), jnp.negative(bias)


def an_eager_pass_through_layers_of_ones_own():
    x = np.ones(2, np.float32)
    for n in range(2, 8):
        x = jnp.dot(x, np.ones((n, n + 1), np.float32))
        x = jnp.tanh(x)


def one_function_under_two_vmaps():
    f = jax.jit(lambda a, b: a * b)
    for axes in ((0, None), (None, 0)):
        jax.vmap(f, axes)(X, X)


def an_eager_pass_through_layers_of_many_widths():
    x = np.ones(9, np.float32)
    for layer in [eqx.nn.Lambda(jnp.diff) for _ in range(7)]:
        x = layer(x)


@pytest.mark.parametrize(
    "program",
    [
        one_solve_for_each_of_two_equations,
        a_step_for_each_of_two_optimisers,
        solvers_that_differ_in_their_tables,
        one_function_under_two_vmaps,
        a_loop_over_weights_and_biases,
        an_eager_pass_through_layers_of_ones_own,
        an_eager_pass_through_layers_of_many_widths,
        functions_that_share_a_line,
        functions_behind_one_decorator,
        transformations_of_one_function,
        one_jitted_function_under_transformations,
        a_differentiated_scan,
        different_control_flow_under_jitonce,
        an_actor_and_a_critic,
        gradients_by_different_arguments,
        an_eager_gradient_through_layers_of_many_widths,
        initial_weights,
        a_helper_called_from_several_lines,
    ],
)
def test_is_clean(program):
    with jitonce.watch() as seen:
        program()
    assert seen.compiles > 1
    assert seen.recompiles == []
    assert {finding.kind for finding in seen.findings} <= {"many_small"}
    assert seen.findings or len(str(seen).splitlines()) == 1

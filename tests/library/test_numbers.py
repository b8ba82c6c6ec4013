"""Captured numbers keep Python's arithmetic and plain JAX's bits, and mostly share a compile."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial

import jitonce

from helpers import compiles, needs_jax

pytestmark = pytest.mark.filterwarnings("ignore::jitonce.RecompileWarning")

X = np.linspace(0.1, 3, 8, dtype=np.float32)
ARITHMETIC = {
    "a negative power": (lambda bits, x: x * 2**-bits, 8),
    "a decay near one": (lambda decay, x: (1 - decay) * x, 0.99999999),
    "a large integer": (lambda n, x: x * (n * n % 7), 100_003),
}
WAYS = {
    "called": lambda bound: jitonce.jit(bound)(X),
    "captured": lambda bound: jitonce.jit(lambda x: bound(x))(X),
    "in a loop": lambda bound: jitonce.scan(lambda x, _: (bound(x), None), X, length=1)[0],
    "as a stable": lambda bound: jitonce.jit(jitonce.stable(bound))(X),
    "behind a partial": lambda bound: jitonce.jit(jitonce.partial(lambda _, x: bound(x), 0))(X),
}


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
@pytest.mark.parametrize(("function", "number"), ARITHMETIC.values(), ids=ARITHMETIC)
def test_a_number_in_jaxs_partial_stays_pythons(function, number, way):
    assert way(Partial(function, number)).tolist() == function(number, X).tolist()


def smooth(lax, rate, x):
    return lax.scan(lambda mean, y: (mean + rate * (y - mean), mean), 0.0, x)[1]


# Name -> (a function of JAX's or our control flow, a number and an array; whether it is shared)
SWEEPS = {
    "a factor": (lambda _, c, x: jnp.tanh(c * x), True),
    "a divisor": (lambda _, c, x: jax.nn.softmax(x / c), True),
    "in a loop": (smooth, True),
    "in a branch": (lambda lax, c, x: lax.cond(x[0] > 0, lambda: jnp.sin(x * c), lambda: x), True),
    "a weak result": (lambda _, c, x: (jnp.multiply(c, 2.0), jnp.asarray(c)), True),
    "a seed": (lambda _, c, x: x + jax.random.uniform(jax.random.PRNGKey(int(100 * c))), True),
    "an offset that cancels": (lambda _, c, x: (x + 1e9 * c) - 1e9 * c, False),
    "an exponent": (lambda _, c, x: x ** (10 * c), False),
}


@pytest.mark.parametrize("bind", [Partial, functools.partial])
@pytest.mark.parametrize(("function", "is_shared"), SWEEPS.values(), ids=SWEEPS)
def test_a_number_that_varies_gives_plain_bits(function, is_shared, bind):
    numbers, ours = (0.13, 0.27, 0.31, 0.43, 0.59), []
    step = lambda i: ours.append(jitonce.jit(bind(function, jitonce, numbers[i]))(X))
    count = compiles(step)
    for number, result in zip(numbers, ours):
        expected = jax.jit(bind(function, jax.lax, number))(X)
        for got, wanted in zip(*map(jax.tree_util.tree_leaves, (result, expected))):
            assert (got.aval, np.asarray(got).tobytes()) == (
                wanted.aval,
                np.asarray(wanted).tobytes(),
            )
    if is_shared and jax.__version_info__ >= (0, 7, 2):
        assert count == 1


@needs_jax("0.7.2")
def test_a_number_that_is_an_argument_leaves_donation_and_captured_arrays_in_place():
    def step(i):
        w, given = jax.device_put(X + i), jax.device_put(X)
        result = jitonce.jit(lambda x: jnp.sin(x * (i + 2.5)) + w, donate_argnums=0)(given)
        np.testing.assert_allclose(result, np.sin(X * (i + 2.5)) + X + i, atol=1e-5)
        assert given.is_deleted()

    assert compiles(step) == 1


@needs_jax("0.7.2")
def test_a_program_with_a_number_as_its_argument_can_still_be_differentiated():
    for rate in (0.3, 0.6, 0.7):
        jitted = jitonce.jit(lambda x: jnp.sin(rate * x))
        jitted(1.0)
        assert jax.grad(jitted)(1.0) == jax.grad(jax.jit(lambda x: jnp.sin(rate * x)))(1.0)


def test_a_program_that_cannot_be_planned_runs_as_traced(monkeypatch):
    def fail(*args):
        raise NotImplementedError

    monkeypatch.setattr("jitonce._programs.family.plan_for", fail)
    for c in (0.13, 0.27, 0.31):
        assert jitonce.jit(Partial(jnp.multiply, c))(X).tolist() == jnp.multiply(c, X).tolist()


def _matches(n):
    match n:
        case int():
            return 1.0
    return 0.0


_by_type = functools.singledispatch(lambda n: 0.0)
_by_type.register(int, lambda n: 1.0)


@pytest.mark.parametrize(
    ("function", "number"),
    [
        (lambda flag: float(flag is False), False),
        (lambda i: {"layer1": 1.0}.get(f"layer{i}", 0.0), 1),
        (lambda i: float(str(i) == "1"), 1),
        (_matches, 1),
        (lambda n: _by_type(n), 1),
    ],
)
def test_a_bound_number_stays_static_where_code_could_tell(function, number):
    assert jitonce.jit(jitonce.partial(function, number))() == 1

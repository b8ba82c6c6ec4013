"""Programs that differ in their data alone share an executable, and others never do."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import mlir

import jitonce

from helpers import array

X = array(1, 2, 3, 4, 5, 6, 7, 8)


def data(i, size=8):
    return np.arange(size, dtype=np.float32) / 4 + i


def twice(function, *args):
    """The second call takes JAX's fast path, which has to pass the data too."""
    jitted = jax.jit(function)
    return jitted(*args), jitted(*args)


def solve(i):
    matrix = np.diag(data(i))
    return lambda x: lax.custom_linear_solve(lambda v: matrix @ v, x, lambda _, b: b / data(i))


def nested(i):
    inner = jax.jit(lambda c: lax.cond(c[0] > 0, lambda: c * (i + 0.5), lambda: c - data(i)))

    def body(carry, x):
        return lax.while_loop(lambda c: c[0] < 10 * i, inner, carry) + x, i

    return lambda x: lax.scan(body, x, x)


VARYING = {
    "NumPy array": lambda i: lambda x: x * data(i),
    "JAX array": lambda i: lambda x, w=jax.device_put(data(i)): x * w,  # noqa: B008
    "large array": lambda i: lambda x: x[0] * data(i, 5000),
    "column-major array": lambda i: lambda x: x[0] + data(i, 600).reshape(20, 30).T,
    "float": lambda i: lambda x: x * (i / 10),
    "integer": lambda i: lambda x: x.astype(int) * i,
    "divisor": lambda i: lambda x: (x / i, x / data(i)),
    "complex": lambda i: lambda x: x.astype(complex) * (1j * data(i)),
    "one number throughout": lambda i: lambda x: x / np.full(8, i, np.float32),
    "folded": lambda i: lambda x: x * jnp.sqrt(jnp.asarray(data(i))[::-1] + 0.3) - jnp.exp(data(i)),
    "the same condition": lambda i: (
        lambda x: jnp.where(jnp.isfinite(data(i)).all(), x * data(i), 0)
    ),
    "mask": lambda i: lambda x: jnp.where(data(0) * 4 < i, x, 0),
    "prefix": lambda i: lambda x: jnp.where(jnp.arange(8) < i, x, 0).sum(),
    "indices": lambda i: lambda x: x[np.array([i, 1, 4])],
    "bound of a while loop": lambda i: (
        lambda x: lax.while_loop(lambda s: s[0] < i, lambda s: (s[0] + 1, jnp.sin(s[1])), (0, x))
    ),
    "bfloat16": lambda i: lambda x: x + data(i).astype(jnp.bfloat16),
    "result": lambda i: lambda x: (x, i / 2, data(i)),
    "unused": lambda i: lambda x: (x * i, x + data(i), x / i)[1],
    "nested": nested,
    "switch": lambda i: lambda x: lax.switch(1, [lambda: x + i, lambda: x * data(i), lambda: x]),
    "checkpoint": lambda i: jax.checkpoint(lambda x: x * data(i) + i),
    "loop bounds": lambda i: lambda x: lax.fori_loop(i, 3 * i, lambda j, c: c * 0.5 + j * x, x),
    "slice": lambda i: lambda x: (x[i : i + 2], x[i]),
    "linear solve": solve,
}


@pytest.mark.parametrize("make", VARYING.values(), ids=VARYING)
def test_what_varies_becomes_an_argument(against_plain, make):
    assert against_plain(lambda i: twice(make(i), X))[2] == 0


EAGER = {
    "scan": lambda i: lax.scan(lambda c, x: (c * (i / 7) + x, c), X[0], X),
    "while": lambda i: lax.while_loop(lambda c: c[0] < 9 * i, lambda c: c + data(i), X),
    "cond": lambda i: lax.cond(X[0] > 0, lambda: X * i, lambda: X),
    "grad": lambda i: jax.grad(jax.jit(lambda x: jnp.sin(x + i) @ data(i)))(X),
    "vmap": lambda i: jax.vmap(jax.jit(lambda x: x * i + data(i)))(X),
    "filter_jit": lambda i: eqx.filter_jit(lambda x, scale: x * scale)(X, i / 2),
    "static argument": lambda i: jax.jit(lambda x, n: x * n, static_argnums=1)(X, i),
}


@pytest.mark.parametrize("step", EAGER.values(), ids=EAGER)
def test_it_works_beneath(against_plain, step):
    assert against_plain(step)[2] == 0


def test_equal_programs_never_compile_again(against_plain):
    assert against_plain(lambda _: twice(lambda x: x * data(1) + 2, X)) == [1, 0, 0]


DIFFERENT = {
    "shape": lambda i: lambda x: x[:i],
    "stride": lambda i: lambda x: lax.slice(x, (0,), (i + 1,), (i,)),
    "power": lambda i: lambda x: x**i,
    "operation": lambda i: {2: lambda x: x + 1, 3: lambda x: x - 1, 5: lambda x: x * 1}[i],
    "operand order": lambda i: lambda x: [x - x[::-1], x[::-1] - x][i % 2],
    "stacked length": lambda i: lambda x: lax.scan(lambda c, _: (c + 1, c), x, length=i),
    "type": lambda i: lambda x: x.astype(int) * {2: 1, 3: 1.0, 5: True}[i],
    "sign of zero": lambda i: lambda x: 1 / (x * [0.0, -0.0][i % 2]),
    "subnormal": lambda i: lambda x: x + jnp.log(i * 1e-40),
    "constants that underflow apart": lambda i: lambda x: x / 8e6 * 6.6e-34 / (i * 1.4e-23),
    "constants that overflow apart": lambda i: (
        lambda x: x.astype("float16") * (i * 1e4) / (i * 1e4)
    ),
    "broadcast": lambda i: lambda x: x + np.broadcast_to(data(i), (3, 8)),
    "reducer": lambda i: lambda x: lax.reduce(x, 0.0, lambda a, b: jnp.minimum(a + b, 7 * i), (0,)),
}


@pytest.mark.parametrize("make", DIFFERENT.values(), ids=DIFFERENT)
def test_different_programs_get_their_own_results(against_plain, make):
    assert against_plain(lambda i: jax.jit(make(i))(X))[1] == 1


def test_numbers_that_were_equal_may_part(against_plain):
    pairs = (9, 9), (7, 7), (3, 3), (4, 5), (6, 7), (8, 8)
    counts = against_plain(lambda pair: twice(lambda x: x * pair[0] + pair[1], X), pairs)
    assert counts == [1, 1, 0, 1, 0, 0]


def test_one_changed_element_of_a_large_array_counts(against_plain):
    def step(i):
        weights = np.ones(200, np.float32)
        weights[7] = i
        return jax.jit(lambda x: x[0] * weights)(X)

    assert against_plain(step) == [1, 1, 0]


@pytest.mark.parametrize("shape", [(), (8,), (3, 8)])
def test_an_inner_functions_array_may_change_in_place(assert_as_plain, shape):
    def results():
        rate = np.ones(shape[-1:], np.float32)
        view = np.broadcast_to(rate, shape) if shape[1:] else rate
        inner, found = jax.jit(lambda x: x * view), []
        for _ in range(4):
            found.append(np.array(jax.jit(lambda x: inner(x) + 1)(X)))
            rate *= 0.5
        return found

    with jitonce.reuse():
        shared = results()
    assert_as_plain(shared, results)


def test_a_function_keeps_the_data_that_it_was_traced_with():
    with jitonce.reuse():
        made = []
        for i in range(3):
            host, device = data(i), jax.device_put(data(i))
            made.append(jax.jit(lambda x, host=host, device=device: x * host + device))
            made[-1](X).block_until_ready()
            host[:] = -1
            device.delete()
        for i, function in enumerate(made):
            np.testing.assert_allclose(function(X), np.asarray(X) * data(i) + data(i))


def test_exact_makes_no_constant_an_argument(against_plain):
    counts = against_plain(lambda i: jax.jit(lambda x: x * i)(X), (3, 4, 6, 4), exact=True)
    assert counts == [1, 1, 1, 0]


def primitive(name, rule):
    made = Primitive(name)
    made.def_abstract_eval(lambda x, **_: x)
    mlir.register_lowering(made, rule)
    return made


@pytest.mark.parametrize("is_hidden", [False, True])
def test_a_primitive_of_the_users_is_read_when_it_is_lowered(against_plain, is_hidden):
    class Box:
        offset = 0

    rule = mlir.lower_fun(lambda x, box: x + box.offset, multiple_results=False)
    shift = primitive("shift", (lambda *a, **k: rule(*a, **k)) if is_hidden else rule)
    box = Box()

    def step(pair):
        box.offset, scale = pair
        return twice(lambda x: shift.bind(jnp.sin(x * scale), box=box), X)

    counts = against_plain(step, [(1, 2.0), (2, 3.0), (2, 4.0), (3, 5.0)])
    assert counts == [1, 1, 0, is_hidden]


def test_a_program_that_needs_its_constant_is_compiled_with_it(against_plain):
    def rule(context, x):
        if "constant" not in str(x):
            raise ValueError("needs a constant")
        return [x]

    fussy = primitive("fussy", rule)
    mlir.register_lowering(fussy, rule, cacheable=False)
    counts = against_plain(lambda i: jax.jit(lambda x: x * fussy.bind(np.float32(i)))(X))
    assert counts == [1, 1, 1]

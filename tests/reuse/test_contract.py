"""Every rule of the table against plain JAX, bit for bit.

A case is a function of an argument `x` and a constant `c`. Many go into one program, each with
constants of its own, since compiling is most of the cost. LLVM's share in a difference shows only
with `XLA_FLAGS=`.
"""

import functools
import itertools

import equinox as eqx
import equinox.internal as eqxi
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.ad_checkpoint import checkpoint_name
from jax.experimental import io_callback
from jax.extend.random import threefry2x32_p

import jitonce
from jitonce._programs.exact.rules import ALIASES, RULES
from jitonce._programs.outline import KeyPurpose, outline_of

N = 16
INDICES = np.array([3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5, 8, 9, 7, 9, 3])
enable_x64 = (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64


def full(value):
    return jnp.broadcast_to(value, (N,))


def square(value):
    return full(value).reshape(4, 4)


def whole(value):
    return (value * 50).astype(np.int32)


def like(x, value):
    return value.astype(x.dtype)


def in_float32(function):
    return lambda x, c: like(x, function(x.astype(np.float32), c.astype(np.float32)))


def cases_of(*functions):
    """A function of one value is tried on the constant, and on what the constant has entered."""
    return {
        f"{function.__name__} {where}": functools.partial(case, function)
        for function in functions
        for where, case in {
            "of c": lambda f, x, c: x * like(x, f(c)),
            "of x + c": lambda f, x, c: like(x, f(x + c)),
        }.items()
    }


ARITHMETIC = {
    "x + c": lambda x, c: x + c,
    "x - c": lambda x, c: x - c,
    "c - x": lambda x, c: c - x,
    "x * c": lambda x, c: x * c,
    "x / c": lambda x, c: x / c,
    "c / x": lambda x, c: c / x,
    "x * c + x": lambda x, c: x * c + x,
    "max": lambda x, c: jnp.maximum(x, c),
    "min": lambda x, c: jnp.minimum(x, c),
    "clip": lambda x, c: jnp.minimum(jnp.maximum(x, c), 0.75),
    "compare": lambda x, c: like(x, (x < c) ^ (x == c) | (x >= c) & ~(x != c) | (x > c) ^ (x <= c)),
    "where": lambda x, c: jnp.where(x > 0.5, c, x) * x + x,
}
ELEMENTWISE = {
    **ARITHMETIC,
    "two products": lambda x, c: x * c + jnp.sin(x) * x,
    "two products, later": lambda x, c: x * x * x + (x + c) * x,
    "a difference of products": lambda x, c: x * c - jnp.sin(x) * x,
    "a negated product": lambda x, c: jnp.sin(x) * x - x * -c,
    "a product with two uses": lambda x, c: jnp.expm1(x * c - x) * x + x * c,
    "leaky": lambda x, c: jnp.where(x > 0.5, x, x * c) + jnp.sin(x),
    "folded sum": lambda x, c: x * (c + 0.3),
    "folded product": lambda x, c: x + c * 0.3,
    "folded quotient": lambda x, c: x * (0.3 / c) + c / 0.7,
    "quotient of a derived number": lambda x, c: x * (jnp.sqrt(c) / 0.7),
    "by a root": lambda x, c: x / jnp.sqrt(c),
    "by a quotient": lambda x, c: x / (c / x),
    "a quotient by a sum": lambda x, c: x / jnp.cos(x) / (c + 1),
    "by a broadcast": lambda x, c: x * c / x.max(),
    "logarithm of a root": lambda x, c: jnp.log(jnp.sqrt(x * x + 1)) * c,
    "two exponentials": lambda x, c: jnp.exp(x + 0.3) * jnp.exp(c),
    "squares": lambda x, c: (x - c) ** 2 + jnp.square(c),
    "square of a product": lambda x, c: (x * c) ** 2,
    "inverse power": lambda x, c: (x + c) ** -2,
    "power": lambda x, c: abs(x) ** c,
    "remainder": lambda x, c: x % c,
    "nextafter": in_float32(jnp.nextafter),
    "a condition on c": lambda x, c: jnp.where(c > 0.6, x * 0.1, x) * 3,
    "a mask": lambda x, c: x * (c > 0.6),
    "integers": lambda x, c: like(x, (whole(x) + whole(c)) * whole(c) // 3),
    "a large integer": lambda x, c: x * like(x, whole(c) * 33_554_431),
    "a narrower float": lambda x, c: x * like(x, c.astype(jnp.bfloat16)),
    "lowered to nothing": lambda x, c: x / checkpoint_name(lax.stop_gradient(jnp.copy(c)), "c"),
    "Equinox's": lambda x, c: x / eqxi.nonbatchable(eqxi.nondifferentiable_backward(c)),
    **cases_of(jnp.negative, jnp.abs, jnp.sqrt, lax.rsqrt, jnp.exp, jnp.log, jnp.sin, jnp.cos),
    **cases_of(jnp.tanh, lax.logistic, jnp.log1p, jnp.expm1, lax.erf, jnp.isfinite),
    **cases_of(jnp.floor, jnp.ceil, lax.round, jnp.sign),
}


def drawn(x, c):
    key = jax.random.wrap_key_data(jax.random.key_data(jax.random.key(whole(full(c)[0]))))
    key = jax.random.fold_in(jax.random.split(key)[1], 3)
    return x + jax.random.normal(key, (), x.dtype)


def hashed(x, c):
    bits = whole(full(c)).astype(np.uint32)
    return like(x, threefry2x32_p.bind(bits, bits, bits, bits)[0] % 7)


def solved(x, c):
    matrix = square(x) @ square(x).T + jnp.eye(4, dtype=x.dtype)
    lower = lax.linalg.cholesky(matrix, symmetrize_input=False)
    found = lax.linalg.triangular_solve(lower, square(c), lower=True)
    reflectors, scales = jnp.linalg.qr(matrix + square(c), mode="raw")
    if hasattr(lax.linalg, "ormqr"):
        found += lax.linalg.ormqr(reflectors.T, scales, square(c))
    return (found + lax.linalg.lu(matrix - square(c))[0] + reflectors).ravel()


def in_equinox_loop(x, c):
    def turn(state):
        return state[0] + 1, state[1] * c

    found = eqxi.while_loop(lambda s: s[0] < 3, turn, (0, x), max_steps=4, kind="lax")[1]
    flags = eqxi.unvmap_any(x > c), eqxi.unvmap_all(x > c), eqxi.unvmap_max(whole(x))
    return found * like(x, sum(flags))


ON_ARRAYS = {
    "iota": lambda x, c: (x + jnp.arange(N, dtype=x.dtype) * c) + 0.3,
    "exponential of an iota": lambda x, c: x * jnp.exp(jnp.arange(N, dtype=x.dtype) * -c),
    "a prefix": lambda x, c: full(jnp.where(jnp.arange(N) < whole(c), x, 0).sum()),
    "a prefix of products": lambda x, c: jnp.where(jnp.arange(N) < whole(c), x * 0.1, 0) * 3 + x,
    "a broadcast": lambda x, c: (x[:, None] * jnp.broadcast_to(c, (N, N))).sum(0),
    "by a broadcast array": lambda x, c: (x[:, None] / jnp.broadcast_to(c, (N, N))).sum(1),
    "an outer difference": lambda x, c: x @ jnp.exp(full(c)[:, None] - c),
    "transposed": lambda x, c: (square(x) @ square(c).T).ravel(),
    "reshaped in another order": lambda x, c: x * lax.reshape(square(c), (N,), (1, 0)),
    "reversed": lambda x, c: x * full(c)[::-1],
    "an element": lambda x, c: x * full(c)[3] + x,
    "joined": lambda x, c: x / jnp.concatenate([full(c)[8:], full(c)[:8]]),
    "joined with x": lambda x, c: jnp.concatenate([full(c)[:8], x[8:]]) * 0.3 + x,
    "joined and cut": lambda x, c: x / jnp.stack([full(c), x])[0],
    "joined and summed": lambda x, c: full(jnp.concatenate([full(c), x]).sum()),
    "split": lambda x, c: x * jnp.split(full(c), 2)[1][0] + jnp.unstack(square(c))[2][1],
    "from a start": lambda x, c: full(lax.dynamic_slice(x, [whole(full(c)[0]) % 9], [2]).sum()),
    "looked up": lambda x, c: x / lax.dynamic_index_in_dim(full(c), jnp.argmax(x), keepdims=False),
    "gathered": lambda x, c: x * full(c)[(INDICES + jnp.argmin(x)) % N],
    "by indices": lambda x, c: (x * 0.1)[whole(full(c)) % N] + x,
    "scattered": lambda x, c: x.at[INDICES].add(c).at[whole(x[:2]) % N].set(full(c)[:2]),
    "updated": lambda x, c: lax.dynamic_update_slice(x, full(c)[:2], [jnp.argmax(x)]) * 0.3,
    "sums": lambda x, c: full((x * c).sum() + (x - c).max() * (x - c).min()),
    "a sum of c": lambda x, c: x * full(c).sum(),
    "all and any": lambda x, c: jnp.where(jnp.all(c > 0) & jnp.any(full(c) > 0.8), x, -x),
    "inner product": lambda x, c: full((x * 0.3) @ full(c)),
    "matrix and vector": lambda x, c: jnp.tile(square(c) @ x[:4] - (x[4:8] * 0.3) @ square(c), 4),
    "convolution": lambda x, c: jnp.convolve(x, full(c)[:3], "same"),
    "a sum of cotangents": lambda x, c: jax.grad(lambda y: (y * c).sum() + jnp.sin(y).sum())(x),
    "linear algebra": in_float32(solved),
    "a random draw": drawn,
    "hashed": hashed,
    "a loop of Equinox's": in_equinox_loop,
    "rows of a scan": lambda x, c: lax.scan(lambda s, r: (s * 0.5 + r * r, s), x[0], full(c))[1],
    "a first state": lambda x, c: lax.fori_loop(0, 3, lambda _, s: jnp.tanh(s) * x + s, full(c)),
    "a state that stays": lambda x, c: lax.scan(lambda s, r: (s * 1, r / s), full(c)[0], x)[1],
}


def called_back(x, c):
    jax.debug.callback(lambda _: None, c)
    jax.debug.print("{}", c)
    io_callback(lambda _: None, None, c)
    return x / jax.pure_callback(lambda value: value, c, c)


def twice(function):
    return lambda x, c: function(x, c) * function(x[::-1], c)


def with_rule(function):
    made = jax.custom_jvp(function)
    made.defjvp(lambda primals, tangents: (function(*primals), tangents[0]))
    return made


def repeated(function, times):
    return lambda x, c: lax.fori_loop(0, times, lambda _, y: function(jnp.sin(y), c), x)


def while_below(function, limit):
    def turn(c, state):
        return state[0] + 1, function(jnp.sin(state[1]), c)

    return lambda x, c: lax.while_loop(lambda s: s[0] < limit, functools.partial(turn, c), (0, x))[
        1
    ]


SETTINGS = {
    "among sums": lambda f: lambda x, c: f(x + 0.3, c) + 0.7,
    "among products": lambda f: lambda x, c: f(x * 0.3, c) * 0.7 + x,
    "in a loop": lambda f: repeated(f, 2),
    "in a loop of one turn": lambda f: lambda x, c: while_below(f, 1)(x, c) * 0.7 + 0.3,
    "in a branch": lambda f: lambda x, c: lax.cond(x[0] > 0, f, lambda x, _: x, x, c),
    "in calls": lambda f: twice(with_rule(jax.checkpoint(jax.jit(f)))),
}


def inputs(dtype):
    """An ordinary argument, and one with every kind of special value."""
    limits = jnp.finfo(dtype)
    edges = [limits.max, limits.min, limits.tiny, limits.tiny / 4, np.inf, -np.inf, np.nan]
    ordinary = np.random.default_rng(0).uniform(0.1, 2, N)
    return ordinary.astype(dtype), np.array([1, -1, 0, -0.0, *edges, *-ordinary[11:]], dtype)


def constants(seed, count, dtype, shape):
    """They differ, as far as the type allows, so that no case is declined for another's sake."""
    draws = np.random.default_rng(seed).permutation(count * N).reshape(count, N)
    values = (0.2 * 4.5 ** (draws / draws.size)).astype(dtype)
    return list(values if shape else values[:, 0])


def together(cases, dtype, shape, arguments):
    """A step that runs all the cases as one program, with constants that follow from its seed."""

    def step(seed):
        held = constants(seed, len(cases), dtype, shape)
        jitted = jax.jit(
            lambda xs: [f(x, jnp.asarray(c)) for f, x, c in zip(cases.values(), xs, held)]
        )
        return [dict(zip(cases, jitted([x] * len(cases)))) for x in arguments]

    return step


@pytest.fixture
def lifts_exactly(assert_as_plain):
    def check(cases, dtype, shape, arguments=None):
        with enable_x64(dtype == "float64"), jitonce.reuse() as reusing:
            step = together(cases, jnp.dtype(dtype), shape, arguments or inputs(jnp.dtype(dtype)))
            step(0)
            results = step(1)
        assert "1 of them to take varying data as arguments" in str(reusing)
        with enable_x64(dtype == "float64"):
            assert_as_plain(results, lambda: step(1))

    return check


def test_every_rule_has_a_case():
    met = set()
    for case in (*ELEMENTWISE.values(), *ON_ARRAYS.values(), called_back):
        outline = outline_of(jax.make_jaxpr(case)(*[np.ones(N, np.float32)] * 2), KeyPurpose.LOWER)
        met.update(eqn.primitive.name for part in outline.each() for eqn in part.eqns)
    later = (
        {"stack", "unstack", "debug_print", "ormqr"} if jax.__version_info__ < (0, 10) else set()
    )
    assert {*RULES, *ALIASES} - met - later == set()


ALL = {**ELEMENTWISE, **ON_ARRAYS}


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "bfloat16"])
def test_each_rule_on_an_array(lifts_exactly, dtype):
    lifts_exactly(ALL, dtype, (N,))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_each_rule_on_a_number(lifts_exactly, dtype):
    lifts_exactly(ALL, dtype, ())


@pytest.mark.parametrize("setting", ["among sums", "among products", "in a loop", "in a branch"])
def test_each_rule_in_chains_and_control_flow(lifts_exactly, setting):
    for cases, shape in ((ELEMENTWISE, ()), (ON_ARRAYS, (N,))):
        lifts_exactly({name: SETTINGS[setting](f) for name, f in cases.items()}, "float32", shape)


@pytest.mark.parametrize(
    ("dtype", "shape"),
    [("float32", ()), ("float32", (N,)), ("float64", ()), ("float16", (N,)), ("bfloat16", (N,))],
)
def test_arithmetic_in_every_setting(lifts_exactly, dtype, shape):
    pairs = itertools.product(ARITHMETIC.items(), SETTINGS.items())
    lifts_exactly({f"{name} {where}": put(f) for (name, f), (where, put) in pairs}, dtype, shape)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "complex64"])
def test_a_narrow_or_complex_number_stays_compiled_in(against_plain, dtype):
    x = np.linspace(0.1, 2, N).astype(jnp.dtype(dtype))
    assert against_plain(lambda c: jax.jit(lambda x: x * c + x)(x), (0.3, 0.7, 0.9)) == [1, 1, 1]


def test_each_rule_where_the_argument_is_a_number_too(lifts_exactly):
    """XLA and LLVM treat such code quite unlike a loop over an array."""
    numbers = np.random.default_rng(0).uniform(0.1, 2, 40).astype(np.float32)
    lifts_exactly(ELEMENTWISE, "float32", (), [*numbers, *inputs(np.float32)[1]])


PRODUCTS = {
    "W @ v": lambda w, v: w @ v[:8],
    "v @ W": lambda w, v: v @ w,
    "W.T @ v": lambda w, v: w.T @ v,
    "v @ W.T": lambda w, v: v[:8] @ w.T,
    "v @ (W.T * 0.3)": lambda w, v: v[:8] @ (w.T * 0.3),
    "X @ W.T": lambda w, v: jnp.tanh(jnp.outer(v, v[:8])) @ w.T,
    "W.T @ W @ v + v": lambda w, v: w.T @ (w @ v[:8]) + v[:8],
}


@pytest.mark.parametrize("is_in_loop", [False, True])
def test_products_with_a_matrix(against_plain, is_in_loop):
    """How XLA sums depends on the layout that it has given to a constant."""

    def step(seed):
        held = np.random.default_rng(seed).normal(size=(len(PRODUCTS), 24, 8)).astype(np.float32)

        def products(v):
            return {name: f(jnp.asarray(w), v) for (name, f), w in zip(PRODUCTS.items(), held)}

        def looped(v):
            return lax.scan(lambda _, scale: (None, products(v * scale)), None, v[:3])[1]

        return jax.jit(looped if is_in_loop else products)(np.linspace(0.1, 2, 24, dtype="f"))

    against_plain(step, (0, 1), skip=1)


def test_complex_numbers(against_plain):
    z = np.array([0, -1, 1j, complex(np.inf, 0), 0.3 - 0.7j, 1.1 + 0.1j], np.complex64)

    def step(i):
        c, w = i + 0.3j, (np.arange(1, 7) * (0.3 + 1j / i)).astype(np.complex64)
        return jax.jit(lambda z: (z + c, z * c, z / c, z - w, z * (w + 1), z / (w + 2)))(z)

    against_plain(step)


def test_callbacks_take_any_value(against_plain):
    x = inputs(np.float32)[0]
    against_plain(lambda c: jax.jit(lambda x: called_back(x, jnp.float32(c)))(x), (0.3, 0.7, 1, 0))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "names",
    [
        ("x + c", "x - c", "c - x"),
        ("x * c", "x * c + x", "c / x"),
        ("x / c",),
        ("max", "min", "clip", "compare"),
        ("where",),
    ],
    ids=" ".join,
)
def test_special_numbers_after_ordinary_ones(against_plain, names, dtype):
    limits = jnp.finfo(dtype)
    special = 0.0, -0.0, 1, -1, 2, 0.75, np.inf, np.nan, limits.max, limits.tiny, limits.tiny / 4

    def step(number):
        c = np.array(number, jnp.dtype(dtype))[()]
        return jax.jit(lambda xs: [ARITHMETIC[n](x, c) for n, x in zip(names, xs)])(
            [x] * len(names)
        )

    with enable_x64(dtype == "float64"):
        x = np.concatenate(inputs(jnp.dtype(dtype)))
        against_plain(step, (0.3, 0.7, *(special if dtype == "float32" else special[:5])))


def test_special_arrays_after_ordinary_ones(against_plain):
    x, ordinary = inputs(np.float32)[1], constants(0, 2, np.float32, (N,))
    special = [np.full(N, n, np.float32) for n in (0, 1, 0.3, 0.7)]
    special += [np.arange(N, dtype=np.float32), x]

    def step(w):
        return jax.jit(lambda x: (x + w, x * w, x / w, x * jnp.exp(w), x @ w))(x)

    against_plain(step, [*ordinary, *special])


def test_a_constant_that_comes_to_equal_another(against_plain):
    x, (v, w, u) = inputs(np.float32)[0], constants(0, 3, np.float32, (N,))

    def step(pair):
        return jax.jit(lambda x: (x * pair[0] - x[::-1]) * (x * pair[1] - x))(x)

    against_plain(step, [(0.3, 0.1), (0.7, 0.1), (0.1, 0.1), (-0.1, 0.1), (0.3, 0.7), (0.9, 0.9)])
    against_plain(step, [(v, u), (w, u), (u.copy(), u)])


@pytest.mark.parametrize("loop", [repeated, while_below])
def test_every_number_of_turns(against_plain, loop):
    x, w = inputs(np.float32)[0], constants(0, 1, np.float32, (N,))[0]

    def step(turns):
        looped = loop(lambda y, c: y * c, turns)
        return jax.jit(lambda x: looped(x * 0.3, jnp.asarray(w)) * 0.7 + x)(x)

    assert against_plain(step, (5, 4, 3, 2, 1, 0)) == [1, 1, 0, 0, 1, 1]


def test_constants_that_do_not_vary_are_folded_as_before(against_plain):
    """It takes another route for one that reaches a function as an argument."""
    x, w = inputs(np.float32)[0], constants(0, 1, np.float32, (N,))[0]

    def step(c):
        inner = with_rule(lambda x, w: (x + c) * jnp.tanh(w))
        return jax.jit(lambda x: (inner(x, w), eqx.filter_jit(inner)(x, w)))(x)

    assert against_plain(step, (0.3, 0.7, 0.9)) == [1, 1, 0]


def test_a_wide_number_that_fits_the_type_that_its_result_is_cast_to(against_plain):
    x = inputs(np.float32)[0]

    def step(c):
        return jax.jit(lambda x, y: ((x * c).astype(x.dtype) + y, (x * y + c).astype(x.dtype) + y))(
            x, -x[::-1]
        )

    with enable_x64(True):
        against_plain(step, np.array([0.1, 0.3, 0.75, 1.5]))

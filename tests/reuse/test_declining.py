"""Sweeps that XLA would compute otherwise, or more slowly, with an argument for a constant."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import lax

import jitonce
from jitonce._programs.data import data_of
from jitonce._programs.exact.context import DeclineReason
from jitonce._programs.exact.plan import plan_for
from jitonce._programs.exact.scope import ExecutionSetting
from jitonce._programs.outline import KeyPurpose, outline_of

X = (np.arange(1, 257) / 100).astype(np.float32)
DATA = np.random.default_rng(0).random((3, 16, 16), np.float32)

# Name -> (a function of a constant and an argument, the constants, the argument)
SWEEPS = {
    "an offset that cancels": (lambda t, x: (x + t) - t, [1.7e9, 1.71e9], X),
    "an offset in a loop": (
        lambda t, x: lax.scan(lambda total, y: (total + ((y + t) - t), None), 0.0, x)[0],
        [1.7e9, 1.71e9],
        X,
    ),
    "an epsilon": (lambda eps, p: jnp.log(1 - p + eps), [1e-3, 1e-8], np.float32([0.5, 1])),
    "a product that overflows": (lambda unit, m: m * 9e16 / unit, [1e17, 1e18], 2e30),
    "float16 that overflows": (lambda s, x: x * s / (s + 1), [10.0, 100.0], np.float16([2000])),
    "a saturated tanh": (lambda c, x: x + jnp.log(1 - jnp.tanh(c)), [2.0, 8.5], 0.0),
    "a subnormal sum": (lambda e, x: x + jnp.log(jnp.exp(-e) + jnp.exp(-e - 1)), [1.0, 90.0], 0.0),
    "a negative zero": (lambda c, y: jnp.arctan2(y + c, -1.0), [1.0, 0.0], np.float32([-0.0])),
    "a complex power": (lambda p, z: z**p, [3.0, 2.0, 1.0], np.complex64([0, -1, 1j])),
    "a complex infinity": (lambda c, z: z * c, [2.0, 1.0], np.complex64([np.inf, 1j])),
    "bins": (lambda width, x: jnp.floor(x / width), [0.5, 0.05, 0.1], X),
    "quantisation": (lambda top, x: jnp.round(x / top * 127).astype(jnp.int8), [3.0, 2.54], X),
    "two quotients": (lambda w, x: x / w + (x + 1) / w, [0.5, 0.1], X),
    "a number of steps": (
        lambda dt, end: lax.fori_loop(0, (end / dt).astype(int), lambda _, n: n + 1, 0),
        [0.5, 0.1],
        1.3,
    ),
    "a staircase": (
        lambda n, i: optax.exponential_decay(1, n, 0.1, staircase=True)(i),
        [99, 41],
        41,
    ),
    "transposed weights": (lambda w, x: x @ jnp.asarray(w).T, list(DATA), X.reshape(16, 16)),
    "arrays behind a reshape": (
        lambda rows, x: sum(x[0] * row for row in rows),
        list(np.random.default_rng(0).uniform(1, 2, (2, 100, 128)).astype(np.float32)),
        X.reshape(2, 128),
    ),
    "a mean of data": (lambda w, x: x - jnp.mean(w), list(DATA), X),
    "a chaotic system": (
        lambda rate, x: lax.fori_loop(0, 500, lambda _, y: y + jnp.sin(20 * y) / rate, x),
        [7.0, 3.0],
        X,
    ),
}


@pytest.mark.parametrize(("function", "values", "x"), SWEEPS.values(), ids=SWEEPS)
def test_a_sweep_keeps_every_bit(against_plain, function, values, x):
    assert against_plain(lambda c: jax.jit(lambda x: function(c, x))(x), values)[0] > 0


REREAD = {
    "neighbours": lambda c, x, w: (y := x * w + c)[1:] + y[:-1],
    "an element": lambda c, x, w: (y := c - x * w)[2] + y,
    "all pairs": lambda c, x, w: (y := x * w + c)[:, None] + y,
    "joined": lambda c, x, w: jnp.stack([y := jnp.tanh(x * w + c), y]),
    "joined, after two sums": lambda c, x, w: jnp.stack([(y := x * c) + 0.25, y + w]),
    "a sum": lambda c, x, w: jnp.sin((y := x + c) * y)[:, None] + y * c,
    "a factor before and after a join": lambda c, x, w: jnp.stack([x, x * c + w]) * c + 0.25,
    "a product written twice": lambda c, x, w: jnp.maximum(x * w, c)[::-1] + x * w,
    "a product with the number": lambda c, x, w: jnp.sin(x * c)[2] + x * c,
    "out of a branch": lambda c, x, w: (
        (y := lax.cond(True, lambda: x * w + c, lambda: x))[::-1] * y
    ),
    "out of one turn": lambda c, x, w: (
        (y := lax.scan(lambda *_: ((), x * w + c), (), length=1)[1][0])[1:] + y[:-1]
    ),
    "from turn to turn": lambda c, x, w: lax.scan(
        lambda y, _: (y * w + c, y[1:] + y[:-1]), x, length=2, unroll=2
    )[1],
}


@pytest.mark.parametrize("function", REREAD.values(), ids=REREAD)
def test_a_kernel_that_reads_a_product_at_two_places(against_plain, function):
    def step(c):
        program = jax.jit(lambda x, w: function(c, x, w))
        return [program(x, w) for x, w in zip(*DATA[:2, :, :12])]

    assert against_plain(step, (0.3, 0.4, 0.7)) == [1, 1, 1]


def test_an_array_in_such_a_kernel(against_plain):
    def step(i):
        def f(x, w):
            y = x * DATA[2, i, :8] + w
            return jnp.stack([y * y + x, y * 0.3 + w, y])

        program = jax.jit(f)
        return [program(x, w) for x, w in zip(*DATA[:2, :, :8])]

    assert against_plain(step) == [1, 1, 1]


def test_a_product_that_is_read_at_one_place_is_shared(against_plain):
    step = lambda c: jax.jit(lambda x: jnp.sin(y := (x * x + c)[1:]) + y)(X)
    assert against_plain(step, (0.3, 0.4, 0.7)) == [1, 1, 0]


def test_eager_operations_with_other_static_arguments(against_plain):
    against_plain(lambda n: (jnp.round(X, n), jnp.linalg.norm(DATA[0], n + 2, axis=1)), (1, 2, 3))


SLOWER = {
    "a power": (lambda p, x: x**p, [1.5, 2.5, 3.5]),
    "an integer remainder": (lambda n, x: x.astype(int) % n, [7, 9, 16]),
    "a switch": (lambda p, x: jnp.where(jnp.asarray(p) > 0, jnp.sort(x), x), [0.3, -0.3]),
    "work on data alone": (lambda w, x: jnp.log1p(w) @ x[:16], list(DATA)),
}


@pytest.mark.parametrize(("function", "values"), SLOWER.values(), ids=SLOWER)
def test_what_would_slow_a_step_stays_compiled_in(against_plain, function, values):
    assert all(against_plain(lambda c: jax.jit(lambda x: function(c, x))(X), values))


PIXELS = np.arange(256).astype(np.uint8)
INTEGERS = np.arange(256, dtype=np.int32) * 7 - 300
# Each has a value that settles its result, given what is known of the other operand's range.
SETTLED = {
    "widened": (lambda c, x, px, i: px.astype(int) < c, [64, 128, 256]),
    "converted": (lambda c, x, px, i: px.astype(float) > c, [30.0, 50.0, 255.0]),
    "a magnitude": (lambda c, x, px, i: abs(x - 1) > c, [0.3, 0.5, -0.9]),
    "a square": (lambda c, x, px, i: x * x < c, [0.3, 0.5, -0.9]),
    "a negated square": (lambda c, x, px, i: -(x * x) < c, [-0.3, -0.5, 0.9]),
    "a scaled square": (lambda c, x, px, i: x * x * c > 0.5, [0.3, 0.7, -0.9]),
    "a shifted square": (lambda c, x, px, i: x * x + c < 0, [-0.3, -0.7, 0.9]),
    "a remainder": (lambda c, x, px, i: i % 8 < c, [3, 5, 9]),
    "low bits": (lambda c, x, px, i: i & 7 < c, [3, 5, 9]),
    "a parity": (lambda c, x, px, i: i * c % 2 == 0, [3, 5, 6]),
    "clipped": (lambda c, x, px, i: jnp.clip(i, c, 50) == 50, [3, 5, 60]),
    "a bound": (lambda c, x, px, i: jnp.maximum(i % 8, c) > 8, [3, 5, 9]),
    "an iota": (lambda c, x, px, i: jnp.arange(256) < c, [3, 5, 300]),
}


@pytest.mark.parametrize(("condition", "values"), SETTLED.values(), ids=SETTLED)
def test_a_value_that_settles_a_condition_is_compiled_in(against_plain, condition, values):
    def step(c):
        def function(x, px, i):
            return jnp.where(condition(c, x, px, i), jnp.sin(x), x) + x

        return jax.jit(function)(X, PIXELS, INTEGERS)

    assert against_plain(step, values)[-1] == 1


def test_a_positive_threshold_on_a_magnitude_is_shared(against_plain):
    def step(c):
        return jax.jit(lambda x: (jnp.where(abs(x - 1) < c, x, 0), jnp.clip(x, -c, c)))(X)

    assert against_plain(step, (0.3, 0.5, 0.7)) == [1, 1, 0]


def test_a_broadcast_array_is_named(against_plain):
    with jitonce.reuse() as reusing:
        against_plain(lambda c: jax.jit(lambda x: x + np.broadcast_to(X[:16] * c, (3, 16)))(X[:16]))
    assert "float32[1,16] [0.03, 0.06, 0.09, ...]" in str(reusing)


def test_the_rest_is_shared_beside_a_declined_value(against_plain):
    def step(pair):
        return jax.jit(lambda x: jnp.sin(x ** pair[0]) * pair[1])(X)

    pairs = (1.5, 0.3), (2.5, 0.7), (2.5, 0.9), (3.5, 0.9), (3.5, 0.1), (2.5, 0.2)
    assert against_plain(step, pairs) == [1, 1, 0, 1, 0, 0]


def test_a_special_value_costs_one_compile(against_plain):
    counts = against_plain(lambda c: jax.jit(lambda x: x * c)(X), (0.3, 0.7, 1.0, 0.9, 1.0))
    assert counts == [1, 1, 1, 0, 0]


def test_a_loop_stays_as_small_as_xla_needs_to_compile_it_whole(against_plain):
    """XLA's limit is on the bytes that a turn reads and writes, which arguments add to."""

    def kinds_of_code(size):
        def make(i):
            def turn(_, y):
                return jnp.maximum(jnp.sin(y * (i + 0.1) + (i + 0.2)), -i)

            return jax.jit(lambda x: lax.fori_loop(0, 9, turn, x))

        counts = against_plain(lambda i: make(i)(X[:size]))
        return "small_call" in make(2).lower(X[:size]).compile().as_text(), counts[-1]

    is_small, compiles = zip(*map(kinds_of_code, range(116, 128, 2)))
    assert compiles[0] == 0
    assert 1 in compiles or len(set(is_small)) == 1


def test_compiler_options_keep_all_constants_in(against_plain):
    options = {"xla_cpu_enable_fast_min_max": True}
    assert all(against_plain(lambda c: jax.jit(lambda x: x * c, compiler_options=options)(X)))


@pytest.mark.parametrize(
    "loop",
    [
        lambda n, x: lax.fori_loop(0, n, lambda _, y: jnp.sin(y), x),
        lambda n, x: lax.while_loop(lambda s: s[0] < n, lambda s: (s[0] + 1, s[1] * x), (0, x)),
    ],
)
@pytest.mark.parametrize("is_cpu", [True, False])
def test_an_accelerator_keeps_the_bound_of_a_loop(loop, is_cpu):
    jaxpr = jax.make_jaxpr(lambda x: loop(7, x))(X)
    outline = outline_of(jaxpr, KeyPurpose.LOWER)
    data = data_of(outline)
    groups = [0 if datum.array == 7 else None for datum in data]
    plan, _ = plan_for(jaxpr, outline, data, groups, ExecutionSetting(is_cpu, is_spread=False))
    held = [found.decline.reason for found in plan.declined if found.expr.datum is not None]
    assert (plan.lifts(), held) == ((True, []) if is_cpu else (False, [DeclineReason.TRIP_COUNT]))


def test_the_summary_names_each_declined_value_with_its_line_and_the_edit():
    def loss(x, p, shift, scale):
        y = jnp.sin(x * scale) ** p
        return (y + shift) - 3.0

    with jitonce.reuse() as reusing:
        for i in range(1, 6):
            jax.jit(lambda x: loss(x, i + 0.5, i + 0.25, i + 0.125))(X)
    line = loss.__code__.co_firstlineno
    lines = re.sub(r"[\d.]+ m?s\b", "T", str(reusing)).splitlines()
    assert sorted(zip(lines[3:-2:2], lines[4:-2:2])) == [
        (
            f"  test_declining.py:{line + 1}  2.5, 3.5, 4.5, ... in `pow`: 4 compiles, T",
            f"    {DeclineReason.FASTER.value}",
        ),
        (
            f"  test_declining.py:{line + 2}  2.25, 3.25, 4.25, ... in `sub`: 4 compiles, T",
            f"    {DeclineReason.MERGED.value}",
        ),
    ]
    assert "a traced argument of a kept `jax.jit`" in lines[-2]


def test_a_value_in_one_of_jaxs_functions_has_the_line_of_this_call():
    jax.jit(lambda x: x % 3.0)(X)  # JAX keeps the trace of `remainder` that this line makes
    with jitonce.reuse() as reusing:
        for n in (5.0, 7.0):
            jax.jit(function := lambda x: x % n)(X)
    assert f":{function.__code__.co_firstlineno}  7.0 in `remainder`" in str(reusing)


def test_a_condition_that_never_changes_is_not_named():
    with jitonce.reuse() as reusing:
        for w in DATA:
            jax.jit(lambda x: jnp.where(jnp.isfinite(w).all(), w @ x[:16], 0))(X)
    assert (reusing.shared, "Declined" in str(reusing)) == (1, False)


def test_the_summary_has_the_digits_that_differ():
    with jitonce.reuse() as reusing:
        for p in (1.0000001, 1.0000002, 1.0000005):
            jax.jit(lambda x: x**p)(X)
    assert "1.0000002, 1.0000005 in `pow`" in str(reusing)

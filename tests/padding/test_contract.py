"""Every rule gives plain JAX's results, with poison in the padding and sizes on a bucket's edge.

A case takes x of shape (n, m), y of (m, n), and n indices into n, some of them out of bounds.
"""

import equinox as eqx
import equinox.internal as eqxi
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.ad_checkpoint import checkpoint_name
from jax.experimental import checkify
from jax.scipy import linalg

import jitonce
from jitonce._programs.outline import KeyPurpose, outline_of
from jitonce._programs.padded.rules import RULES

from helpers import JAX, Version

# The first is compiled as it is. Then come one within the bucket of 8, and one on each edge.
SIZES = (5, 7), (6, 5), (8, 6), (7, 8)
KEY = np.array([3, 5], np.uint32)
CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def arguments(n, m):
    rng = np.random.default_rng(10 * n + m)
    x, y = rng.normal(size=(n, m)), rng.normal(size=(m, n))
    return x.astype(np.float32), y.astype(np.float32), rng.integers(-2, n + 2, n, np.int32)


def with_gradient(function, *operands):
    value, pull = jax.vjp(function, *operands)
    return value, pull(jax.tree.map(jnp.sin, value))


def spoiled(x):
    """With ties, infinities and both kinds of NaN."""
    odd = np.float32([1, np.nan, 1, -np.inf, -np.nan, 0.5, np.inf])
    return jnp.where(x > 0, x.round(), jnp.asarray(odd)[(abs(x) * 100).astype(int) % 7])


@case
def functions(x, y, i):
    unit = jax.nn.sigmoid(x[:, 0])
    names = """abs acos asin asinh atan atanh bessel_i0e bessel_i1e cbrt ceil cos cosh digamma erf
    erf_inv erfc exp exp2 expm1 floor lgamma log log1p log2 neg round rsqrt sign sin sinh sqrt
    square tan tanh stop_gradient"""
    unary = [getattr(lax, name) for name in names.split() if hasattr(lax, name)]
    names = "atan2 igamma igammac igamma_grad_a max min nextafter pow rem"
    binary = [getattr(lax, name)(unit, unit + 1) for name in names.split()]
    others = lax.acosh(unit + 1), lax.zeta(unit + 2, unit), lax.polygamma(1.0, unit), unit**3
    more = (
        lax.betainc(unit, unit, unit),
        lax.reduce_precision(unit, 5, 3),
        lax.clamp(0.4, unit, 0.6),
    )
    slope = jax.grad(lambda u: jnp.tanh(u).sum())(unit)
    return jnp.stack([*[f(unit) for f in unary], *binary, *others, *more, slope])


@case
def other_types(x, y, i):
    z, bits = lax.complex(x, y.T), lax.bitcast_convert_type(x, np.uint8)
    shifts = lax.shift_left(i, 2), lax.shift_right_arithmetic(i, 1), lax.shift_right_logical(i, 1)
    whole = *shifts, lax.clz(i), lax.population_count(i), ~i & 5 | 8 ^ i, i // len(i), i % len(i)
    tests = i == 1, i != 1, i <= 1, i >= 1, jnp.isfinite(x[:, 0]), i * 2.5, jnp.full(len(i), 2)
    kept = lax.optimization_barrier(x), checkpoint_name(x.copy(), "x"), jax.device_put(x)
    half = x.astype(jnp.bfloat16).max(0), (x > 0).astype(np.uint8).sum(0)
    return z.conj().real + z.imag, z.sum(0), bits, jnp.stack(whole), tests, kept, half


@case
def numbers_that_follow_from_sizes(x, y, i):
    n = len(x)
    places = jnp.floor(jnp.arange(3 * n) / (0.1 * n)).astype(int)
    return x.mean(), x.var(0, ddof=1), jnp.linspace(0, 1, n), x * np.arange(n)[:, None], places


@case
def reductions(x, y, i):
    found = [f(x, axis) for f in (jnp.sum, jnp.prod, jnp.argmax, jnp.argmin) for axis in (0, 1)]
    bitwise = [f(i, [0]) for f in (lax.reduce_and, lax.reduce_or, lax.reduce_xor)]
    odd = spoiled(x)
    extremes = (-abs(x)).max(0), abs(x).min(), i.min(), (i - 20).max(), odd.max(1), odd.argmin(0)
    return (
        found,
        bitwise,
        extremes,
        (x < 9).all(),
        (x > 9).any(0),
        jnp.full_like(x, -np.inf).argmax(),
    )


@case
def cumulations(x, y, i):
    each = lax.cumsum, lax.cumprod, lax.cummax, lax.cummin, lax.cumlogsumexp
    return [f(x, 0, reverse=True) for f in each], lax.cumsum(i), with_gradient(lax.cumsum, x)


@case
def products(x, y, i):
    attend = lambda x, y: jax.nn.softmax(x @ y) @ x
    return with_gradient(attend, x, y), jnp.einsum("nm,mn->n", x, y), jnp.outer(i, i) @ i


@case
def reshapes(x, y, i):
    n, m = x.shape
    cube = jnp.stack([x, 2 * x, 3 * x, 4 * x], axis=1)
    flat = x.ravel(), x.reshape(m, n), lax.reshape(x, (n * m,), (1, 0)), x.reshape(n, 1, m, 1)
    cubes = [
        cube.reshape(s) for s in ((n, 2, 2, m), (4 * n, m), (n, 4 * m), (2, -1), (2 * n, m, 2))
    ]
    return (
        flat,
        cubes,
        jnp.tile(x, (2, 3)),
        jnp.tile(i, m),
        jnp.repeat(i, 2),
        jnp.unstack(cube, axis=1),
    )


@case
def slices(x, y, i):
    n = len(x)
    fixed = (
        x[1:],
        x[:-1, 1:],
        x[-1],
        x[-2:, :3],
        lax.slice(x, (1, 0), x.shape, (2, 3)),
        x[::-1, ::-1],
    )
    moving = lax.dynamic_slice(x, (i[0], i[1]), (n - 2, 2)), lax.dynamic_index_in_dim(x, 99)
    unsigned = lax.dynamic_slice_in_dim(x, i[0].astype(np.uint32) - 50, 2)
    return fixed, moving, unsigned, jnp.split(x, [2]), with_gradient(lambda x: x[1:-1:2, -3:], x)


@case
def joins(x, y, i):
    n = len(x)
    joined = jnp.concatenate([x[:1], x, y.T, x[:2]]), jnp.hstack([x, x @ y]), jnp.roll(x, i[0], 0)
    framed = (
        jnp.pad(x, ((1, 2), (n, 0)), constant_values=7),
        lax.pad(x, 3.0, [(-1, n, 1), (2 - n, n, 2)]),
    )
    written = [lax.dynamic_update_slice(x, part, (i[0], i[1])) for part in (-x[2:, 1:], -x[:2], -x)]
    return (
        joined,
        framed,
        written,
        jnp.tril(x),
        jnp.diag(x @ y),
        jnp.zeros((0, n)),
        jnp.empty(n).shape[0] + i,
    )


@case
def gathers(x, y, i):
    modes = [x.at[i].get(mode=mode) for mode in ("clip", "fill", "promise_in_bounds")]
    windows = jax.vmap(lambda at: lax.dynamic_slice_in_dim(x, at, len(x) - 2))(i)
    along = jnp.take_along_axis(x, i[:, None], 1), x[i.astype(np.uint8)], x[i, 1:], y[:, i]
    return modes, windows, along, with_gradient(lambda x: x[i], x)


@case
def scatters(x, y, i):
    names = "set", "add", "subtract", "multiply", "min", "max"
    rows = [getattr(x.at[i], name)(y.T) for name in names], x.at[i].set(y.T, mode="clip")
    parts = [getattr(x.at[1:-1, :-1], name)(y.T[2:, 1:]) for name in names]
    lanes = jax.vmap(lambda row, at: row.at[at].add(1.0))(x, i), x.at[i, 1:].add(y.T[:, 1:])
    sums = jax.ops.segment_sum(x, i, 3), jnp.bincount(abs(i), length=len(y)), x.at[i].apply(jnp.sin)
    return rows, parts, lanes, sums


@case
def sorts(x, y, i):
    odd, most = spoiled(x), jnp.where(i > 1, np.iinfo(np.int32).max, i)
    ordered = jnp.argsort(odd, 0), jnp.sort(odd, 1, descending=True), jnp.argsort(most)
    by_two = jnp.lexsort((x[:, 0], i)), jnp.median(x, 0), jnp.searchsorted(jnp.sort(x[:, 0]), y[0])
    best = [lax.top_k(a, k) for a, k in ((x, 2), (odd, len(y) - 1), (-most - 1, 3))]
    total = [p.bind(x, y.T) for p in (lax.lt_to_p, lax.le_to_p, lax.eq_to_p)]
    return ordered, by_two, best, total


@case
def convolutions(x, y, i):
    image, kernel = (
        jnp.stack([x, y.T])[None],
        np.sin(np.arange(36, dtype=np.float32)).reshape(2, 2, 3, 3),
    )
    strided = with_gradient(lambda a, k: lax.conv(a, k, (2, 1), "SAME"), image, kernel)
    dilated = lax.conv_general_dilated(image, kernel, (1, 2), [(2, 1), (-1, 3)], (2, 1), (1, 2))
    grouped = lax.conv_general_dilated(image, kernel[:, :1], (1, 1), "VALID", feature_group_count=2)
    return strided, dilated, grouped


@case
def convolutions_with_a_varying_kernel(x, y, i):
    signal = jnp.concatenate([x[:, 0], y[:, 0]])
    return [jnp.convolve(a, x[0], "valid") for a in (signal, signal.at[-2].set(np.nan))]


@case
def pools(x, y, i):
    largest = lambda x: lax.reduce_window(x, -np.inf, lax.max, (3, 2), (2, 2), "SAME")
    total = lambda x: lax.reduce_window(x, 0.0, lax.add, (2, 3), (2, 1), "VALID")
    least = lax.reduce_window(x, np.inf, lax.min, (2, 2), (1, 2), [(1, 2), (0, 1)], (2, 1), (1, 2))
    return with_gradient(largest, x), jax.jvp(largest, [x], [y.T]), with_gradient(total, x), least


@case
def solves(x, y, i):
    def evidence(x):
        factor = jnp.linalg.cholesky(x @ x.T + 9 * jnp.eye(len(x)))
        return linalg.cho_solve((factor, True), y[0]), jnp.log(jnp.diag(factor)).sum()

    square = x @ y + 9 * jnp.eye(len(x))[::-1]
    general = jnp.linalg.solve(square, x), jnp.linalg.slogdet(square), jnp.linalg.cholesky(-x @ x.T)
    return with_gradient(evidence, x), general


@case
def factorisations(x, y, i):
    tall = jnp.concatenate([x, y.T, x * x, y.T * y.T + 1]) + jnp.eye(4 * len(x), len(y))
    packed, scales = jnp.linalg.qr(tall, mode="raw")
    lu = lax.linalg.lu(tall), lax.linalg.lu(tall.T)
    qr = jnp.linalg.qr(tall), jnp.linalg.qr(tall.T), jnp.linalg.qr(tall, mode="complete")
    applied = lax.linalg.ormqr(packed.T, scales, tall) if hasattr(lax.linalg, "ormqr") else None
    order = lax.linalg.lu_pivots_to_permutation(lu[0][1], len(tall))
    return lu, qr, lax.linalg.householder_product(packed.T, scales), applied, order


@case
def batches_of_fixed_matrices(x, y, i):
    each = x[:, :4].reshape(-1, 2, 2) + 5 * jnp.eye(2)
    spectra = jnp.linalg.eigh(each), jnp.linalg.svd(each), jnp.fft.rfft(x[:, :4])
    return spectra, jnp.linalg.inv(each), jnp.linalg.qr(each)


@case
def draws(x, y, i):
    key = jax.random.wrap_key_data(KEY)
    keys = jax.random.split(jax.random.clone(key), len(x))
    bits = jax.random.bits(key, (2, *x.shape), np.uint8), jax.random.bits(keys[-1], i.shape)
    each = (
        jax.vmap(jax.random.fold_in)(jax.vmap(jax.random.key)(i), i),
        jax.vmap(jax.random.bits)(keys),
    )
    return keys[::-1], jax.random.key_data(keys), bits, each


@case
def rejection_sampling(x, y, i):
    return jax.random.gamma(jax.random.wrap_key_data(KEY), abs(x[:, 0]) + 1)


@case
def scans(x, y, i):
    def recur(x, y, reverse):
        return lax.scan(lambda h, row: (jnp.tanh(h + row), h @ y), y[:, 0], x, reverse=reverse)

    fixed = lax.scan(lambda h, _: (h * 0.5 + h.mean(), h.sum()), x, length=3, unroll=True)
    counted = lax.fori_loop(0, len(y), lambda at, total: total + at * i.sum(), 0)
    return with_gradient(lambda x, y: recur(x, y, False), x, y), recur(x, y, True), fixed, counted


@case
def loops_and_branches(x, y, i):
    halve = lambda x: lax.while_loop(
        lambda s: abs(s[0]).sum() > 1, lambda s: (s[0] / 2, s[1] + 1), (x, 0)
    )
    choose = lambda at, x: lax.switch(at, [jnp.flip, jnp.cumsum, lambda x: x - x.mean()], x)
    here = lax.platform_dependent(i, tpu=lambda i: jnp.fft.fft(i).real, default=lambda i: i * 1.0)
    return halve(x), jax.vmap(halve)(x), choose(i[0], x[0]), jax.vmap(choose)(i, x), here


@case
def custom_derivatives(x, y, i):
    @jax.custom_vjp
    def centred(x):
        return x - x.mean(0)

    centred.defvjp(lambda x: (centred(x), x), lambda x, g: (g * x.sum(),))
    layer = jax.checkpoint(lambda x: jax.nn.relu(centred(x) @ y))
    return with_gradient(layer, x), jax.scipy.sparse.linalg.cg(
        lambda v: 30 * v + x @ (x.T @ v), y[0]
    )


@case
def checks(x, y, i):
    positive = abs(x) + 1
    errors = checkify.float_checks | checkify.index_checks
    error, logs = checkify.checkify(lambda p: jnp.log(p[abs(i) % len(i)]) / p, errors)(positive)
    checked = jax.vmap(lambda row: eqx.error_if(row, ~(row > 0), "a bad row"))(positive)
    return list(error._pred.values()), logs, checked


@case
def equinox_loops(x, y, i):
    def total(x):
        write = lambda s: (s[0] + 1, s[1].at[s[0]].set(jnp.sin(x[s[0]])))
        start, options = (0, jnp.zeros_like(x)), {"buffers": lambda s: s[1], "checkpoints": 2}
        loop = eqxi.while_loop(
            lambda s: s[0] < len(x), write, start, kind="checkpointed", **options
        )
        return eqxi.nondifferentiable_backward(jnp.ones(len(x))) @ loop[1]

    lanes = jax.vmap(lambda at: (eqxi.unvmap_all(at < 99), eqxi.unvmap_max(at - 99)))(i)
    return with_gradient(total, x), lanes, eqxi.nontraceable(x), eqxi.nonbatchable(x)


@pytest.mark.parametrize("name", CASES)
def test_a_rule_keeps_the_padding_out(
    name, poison, small_buckets, padded_calls, assert_rounding_alone
):
    function, calls = jax.jit(CASES[name]), [arguments(*sizes) for sizes in SIZES]
    with jitonce.reuse(pad=True) as handle:
        results = [function(*call) for call in calls]
    assert len(padded_calls) == len(SIZES) - 1, str(handle)
    assert_rounding_alone(results[1:], [function(*call) for call in calls[1:]])


@pytest.mark.skipif(not Version("0.10") <= JAX < Version("0.11"), reason="primitives come and go")
def test_every_rule_has_a_case():
    used = set()
    for function in CASES.values():
        outline = outline_of(jax.make_jaxpr(function)(*arguments(*SIZES[0])), KeyPurpose.PAD)
        used.update(eqn.primitive.name for part in outline.each() for eqn in part.eqns)
    of_later_releases = {"empty", "eval_jaxpr", "log2", "one_minus_square"}
    assert set(RULES) - used == of_later_releases

"""Ordinary programs that plain JAX compiles again for each size of their data.

Each is given a width, which sets how much work it does, and returns a function of the size.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

Sized = Callable[[int], Any]


@functools.lru_cache(maxsize=64)
def normal(seed: int, *shape: int) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def matrix(seed: int, rows: int, columns: int) -> jax.Array:
    return jnp.asarray(normal(seed, rows, columns) / np.float32(rows**0.5))


def mean_loss(width: int) -> Sized:
    """The gradient of a small network's loss, over a batch."""
    weights = matrix(0, width, width)
    loss = jax.jit(
        jax.value_and_grad(lambda weights, x: jnp.mean((jnp.tanh(x @ weights) - x) ** 2))
    )
    return lambda n: loss(weights, normal(n, n, width))


def ragged_graphs(width: int) -> Sized:
    """The gradient of a message-passing network. Nodes and edges vary independently."""
    layers = [matrix(i, width, width) for i in range(3)]

    @jax.jit
    @jax.value_and_grad
    def loss(layers: Any, h: jax.Array, senders: jax.Array, receivers: jax.Array) -> jax.Array:
        for weights in layers:
            h = h + jnp.tanh(jax.ops.segment_sum(jnp.tanh(h[senders] @ weights), receivers, len(h)))
        return jnp.mean(h**2)

    def step(n: int) -> Any:
        rng = np.random.default_rng(n)
        links = rng.integers(0, n, (2, rng.integers(3 * n, 4 * n)), np.int32)
        return loss(layers, normal(n, n, width), *links)

    return step


def videos(width: int) -> Sized:
    """A strided convolution over time, pooling, and attention among the frames."""
    kernel, mix = jnp.asarray(0.1 * normal(0, width, width, 3)), matrix(1, width, width)

    @jax.jit
    def model(frames: jax.Array) -> jax.Array:
        h = jax.nn.gelu(jax.lax.conv(frames, kernel, (2,), "SAME"))
        h = jax.lax.reduce_window(h, -np.inf, jax.lax.max, (1, 1, 3), (1, 1, 1), "SAME").mT
        return jax.nn.softmax(h @ mix @ h.mT / width) @ h

    return lambda n: model(normal(n, 16, width, n))


def growing_cache(width: int) -> Sized:
    """One token of a decoder whose cache is concatenated to."""
    layers = [jnp.stack([matrix(3 * i + j, width, width) for j in range(3)]) for i in range(2)]

    @jax.jit
    def decode(layers: Any, caches: Any, h: jax.Array) -> Any:
        grown = []
        for weights, cache in zip(layers, caches):
            projected = weights @ h
            grown.append(cache := jnp.concatenate([cache, projected[None, 1:]]))
            h = h + jax.nn.softmax(cache[:, 0] @ projected[0] / width**0.5) @ cache[:, 1]
        return h, grown

    return lambda n: decode(layers, [normal(i, n, 2, width) for i in (0, 1)], normal(n, width))


def gaussian_process(width: int) -> Sized:
    """The evidence and its gradient, through a Cholesky factor."""

    @jax.jit
    @jax.value_and_grad
    def evidence(scales: jax.Array, x: jax.Array, y: jax.Array) -> jax.Array:
        z = x / scales
        distances = (z**2).sum(1)[:, None] + (z**2).sum(1) - 2 * z @ z.T
        factor = jnp.linalg.cholesky(jnp.exp(-0.5 * distances) + 0.5 * jnp.eye(len(x)))
        weights = jax.scipy.linalg.cho_solve((factor, True), y)
        return 0.5 * y @ weights + jnp.log(jnp.diag(factor)).sum()

    return lambda n: evidence(np.full(width, 3, np.float32), normal(n, n, width), normal(0, n))


def lstm(width: int) -> Sized:
    """The gradient of an LSTM over a batch of sequences."""
    weights = matrix(0, 2 * width, 4 * width)

    @jax.jit
    @jax.value_and_grad
    def loss(weights: jax.Array, xs: jax.Array) -> jax.Array:
        def cell(state: Any, x: jax.Array) -> Any:
            h, c = state
            i, f, g, o = jnp.split(jnp.concatenate([h, x], -1) @ weights, 4, -1)
            c = jax.nn.sigmoid(f) * c + jax.nn.sigmoid(i) * jnp.tanh(g)
            h = jax.nn.sigmoid(o) * jnp.tanh(c)
            return (h, c), h

        hs = jax.lax.scan(cell, (jnp.zeros_like(xs[0]),) * 2, xs)[1]
        return jnp.mean((hs[:-1] - xs[1:]) ** 2)

    return lambda n: loss(weights, normal(n, n, 8, width))


def flax_transformer(width: int) -> Sized:
    """The gradient of a causal transformer with dropout, for each length of its sequences."""
    import optax
    from flax import linen as nn

    class Model(nn.Module):
        @nn.compact
        def __call__(self, tokens: jax.Array) -> jax.Array:
            h, mask = nn.Embed(50, width)(tokens), nn.make_causal_mask(tokens)
            for _ in range(2):
                h += nn.MultiHeadDotProductAttention(2)(nn.LayerNorm()(h), mask=mask)
                wide = nn.gelu(nn.Dense(2 * width)(nn.LayerNorm()(h)))
                h += nn.Dropout(0.1, deterministic=False)(nn.Dense(width)(wide))
            return nn.Dense(50)(h)

    key = jax.random.key(0)
    params = jax.jit(Model().init)(key, np.zeros((2, 4), np.int32))

    @jax.jit
    @jax.value_and_grad
    def loss(params: Any, tokens: jax.Array) -> jax.Array:
        logits = Model().apply(params, tokens[:, :-1], rngs={"dropout": key})
        return optax.softmax_cross_entropy_with_integer_labels(logits, tokens[:, 1:]).mean()

    return lambda n: loss(params, np.random.default_rng(n).integers(0, 50, (2, n), np.int32))


def regression_data(n: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    x = normal(n, n, width)
    return x, x @ normal(0, width) / np.float32(width**0.5) + np.float32(0.3) * normal(1, n)


def numpyro_svi(width: int) -> Sized:
    """A Bayesian regression, fitted to each data set by variational inference."""
    import numpyro
    import numpyro.distributions as dist
    from numpyro import infer, optim

    def model(x: jax.Array, y: jax.Array) -> None:
        weights = numpyro.sample("weights", dist.Normal(0.0, 1.0).expand([width]).to_event(1))
        noise = numpyro.sample("noise", dist.HalfNormal(1.0))
        with numpyro.plate("rows", len(x)):
            numpyro.sample("y", dist.Normal(x @ weights, noise), obs=y)

    def fit(n: int) -> Any:
        guide = infer.autoguide.AutoNormal(model)
        svi = infer.SVI(model, guide, optim.Adam(0.02), infer.Trace_ELBO())
        x, y = map(jnp.asarray, regression_data(n, width))
        return svi.run(jax.random.key(0), 200, x, y, progress_bar=False).params

    return fit


def blackjax_chain(width: int) -> Sized:
    """A chain of NUTS for each data set."""
    import blackjax

    def sample(n: int) -> jax.Array:
        x, y = map(jnp.asarray, regression_data(n, width))

        def log_density(weights: jax.Array) -> jax.Array:
            return -0.5 * jnp.sum((y - x @ weights) ** 2) - 0.5 * jnp.sum(weights**2)

        nuts = blackjax.nuts(
            log_density, step_size=0.3 / n**0.5, inverse_mass_matrix=jnp.ones(width)
        )

        def step(state: Any, key: jax.Array) -> Any:
            state, _ = nuts.step(key, state)
            return state, state.position

        keys = jax.random.split(jax.random.key(0), 50)
        return jax.lax.scan(step, nuts.init(jnp.zeros(width)), keys)[1]

    return sample


def eager_statistics(width: int) -> Sized:
    """A summary of a table, one operation at a time."""

    def summary(n: int) -> Any:
        x = jnp.asarray(normal(n, n, width))
        z = (x - x.mean(0)) / x.std(0)
        running = jnp.cumsum(z[:, 0]) / jnp.arange(1, n + 1)
        return z.T @ z / n, jnp.median(x, 0), jnp.argsort(x[:, 0])[-3:], running

    return summary


def optimistix_fit(width: int) -> Sized:
    """A decay curve, fitted to each series of measurements by Levenberg-Marquardt."""
    import optimistix as optx

    solver = optx.LevenbergMarquardt(rtol=1e-4, atol=1e-4)

    def residuals(params: jax.Array, data: Any) -> jax.Array:
        return params[0] * jnp.exp(-params[1] * data[0]) + params[2] - data[1]

    def fit(n: int) -> jax.Array:
        t = np.linspace(0, 4, n, dtype=np.float32)
        data = jnp.asarray(t), jnp.asarray(2 * np.exp(-t) + 0.5 + 0.02 * normal(n, n))
        return optx.least_squares(residuals, solver, jnp.array([1.0, 1.5, 0.0]), data).value

    return fit


def diffrax_solve(width: int) -> Sized:
    """Diffusion on a ring. Its points vary in number, and so do the times that are saved."""
    import diffrax

    term = diffrax.ODETerm(lambda t, y, args: jnp.roll(y, 1) + jnp.roll(y, -1) - 2 * y - y**3)
    controller = diffrax.PIDController(rtol=1e-5, atol=1e-5)

    def solve(n: int) -> jax.Array:
        times = diffrax.SaveAt(ts=jnp.asarray(np.linspace(0, 2, 10 + n % 17, dtype=np.float32)))
        start = jnp.asarray(normal(n, n))
        options = {"saveat": times, "stepsize_controller": controller}
        return diffrax.diffeqsolve(term, diffrax.Tsit5(), 0.0, 2.0, 0.1, start, **options).ys

    return solve


# Each with the width and a size at which its step takes tens of milliseconds.
LARGE: dict[Callable[[int], Sized], tuple[int, int]] = {
    ragged_graphs: (128, 3000),
    videos: (128, 600),
    growing_cache: (1024, 3000),
    gaussian_process: (16, 800),
    lstm: (256, 150),
    flax_transformer: (128, 300),
    numpyro_svi: (32, 10_000),
    blackjax_chain: (32, 5000),
    eager_statistics: (32, 10_000),
    optimistix_fit: (1, 300_000),
    diffrax_solve: (1, 100_000),
}

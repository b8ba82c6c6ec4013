"""Seven ordinary programs that plain JAX compiles again for each new data set or setting.

Each takes the number of the repeat, which decides its data or its hyperparameter.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def _regression_data(i: int, rows: int = 200, columns: int = 5) -> tuple[jax.Array, jax.Array]:
    rng = np.random.default_rng(i)
    x = rng.normal(size=(rows, columns))
    y = x @ rng.normal(size=columns) + 0.3 * rng.normal(size=rows)
    return jnp.asarray(x, jnp.float32), jnp.asarray(y, jnp.float32)


def _regression_model(x: jax.Array, y: jax.Array) -> None:
    import numpyro
    import numpyro.distributions as dist

    weights = numpyro.sample("weights", dist.Normal(0.0, 1.0).expand([x.shape[1]]).to_event(1))
    noise = numpyro.sample("noise", dist.HalfNormal(1.0))
    with numpyro.plate("rows", x.shape[0]):
        numpyro.sample("y", dist.Normal(x @ weights, noise), obs=y)


def numpyro_svi(i: int) -> dict[str, jax.Array]:
    """Fit a Bayesian regression to a new data set by variational inference."""
    from numpyro import infer, optim

    x, y = _regression_data(i)
    guide = infer.autoguide.AutoNormal(_regression_model)
    svi = infer.SVI(_regression_model, guide, optim.Adam(0.02), infer.Trace_ELBO())
    return svi.run(jax.random.key(i), 500, x, y, progress_bar=False).params


def numpyro_nuts(i: int) -> dict[str, jax.Array]:
    """Sample a Bayesian regression's posterior for a new data set with NumPyro."""
    from numpyro import infer

    x, y = _regression_data(i)
    kernel = infer.NUTS(_regression_model)
    mcmc = infer.MCMC(kernel, num_warmup=100, num_samples=100, progress_bar=False)
    mcmc.run(jax.random.key(i), x, y)
    return mcmc.get_samples()


def blackjax_nuts(i: int) -> jax.Array:
    """Sample a regression's posterior for a new data set with BlackJAX, under `scan`."""
    import blackjax

    x, y = _regression_data(i)

    def log_density(weights: jax.Array) -> jax.Array:
        return -0.5 * jnp.sum((y - x @ weights) ** 2) - 0.5 * jnp.sum(weights**2)

    nuts = blackjax.nuts(log_density, step_size=0.03, inverse_mass_matrix=jnp.ones(x.shape[1]))

    def step(state: Any, key: jax.Array) -> tuple[Any, jax.Array]:
        state, _ = nuts.step(key, state)
        return state, state.position

    keys = jax.random.split(jax.random.key(i), 200)
    return jax.lax.scan(step, nuts.init(jnp.zeros(x.shape[1])), keys)[1]


def optimistix_least_squares(i: int) -> jax.Array:
    """Fit a decay curve to new measurements by Levenberg-Marquardt."""
    import optimistix as optx

    rng = np.random.default_rng(i)
    times = np.linspace(0.0, 4.0, 100)
    curve = rng.uniform(1.5, 2.5) * np.exp(-rng.uniform(0.8, 1.5) * times) + 0.5
    t = jnp.asarray(times, jnp.float32)
    measured = jnp.asarray(curve + 0.02 * rng.normal(size=times.size), jnp.float32)

    def residuals(params: jax.Array, args: None) -> jax.Array:
        height, rate, floor = params
        return height * jnp.exp(-rate * t) + floor - measured

    solver = optx.LevenbergMarquardt(rtol=1e-4, atol=1e-4)
    return optx.least_squares(residuals, solver, jnp.array([1.0, 1.0, 0.0])).value


def diffrax_solve(i: int) -> jax.Array:
    """Solve the predator-prey equations for new rates."""
    import diffrax

    rates = jnp.asarray(np.random.default_rng(i).uniform(0.5, 1.5, size=4), jnp.float32)

    def field(t: jax.Array, y: jax.Array, args: None) -> jax.Array:
        prey, predators = y
        meetings = prey * predators
        return jnp.stack(
            [rates[0] * prey - rates[1] * meetings, rates[2] * meetings - rates[3] * predators]
        )

    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(field),
        diffrax.Tsit5(),
        t0=0.0,
        t1=10.0,
        dt0=0.1,
        y0=jnp.array([2.0, 1.0]),
        saveat=diffrax.SaveAt(ts=jnp.linspace(0.0, 10.0, 50)),
        stepsize_controller=diffrax.PIDController(rtol=1e-5, atol=1e-5),
    )
    return solution.ys


def flax_sweep(i: int) -> tuple[Any, jax.Array]:
    """Train a small Flax network with the next learning rate of a sweep."""
    import optax
    from flax import linen as nn

    x, y = _regression_data(0)
    model = nn.Sequential([nn.Dense(32), nn.relu, nn.Dense(32), nn.relu, nn.Dense(1)])
    optimizer = optax.adam(0.01 / (1 + i))

    def loss_of(params: Any) -> jax.Array:
        return jnp.mean((model.apply(params, x)[:, 0] - y) ** 2)

    @jax.jit
    def step(params: Any, state: Any) -> tuple[Any, Any, jax.Array]:
        loss, grads = jax.value_and_grad(loss_of)(params)
        updates, state = optimizer.update(grads, state)
        return optax.apply_updates(params, updates), state, loss

    params = model.init(jax.random.key(0), x)
    state = optimizer.init(params)
    for _ in range(50):
        params, state, loss = step(params, state)
    return params, loss


def conjugate_gradient(i: int) -> jax.Array:
    """Solve a ridge regression's normal equations for a new data set, without their matrix."""
    from jax.scipy.sparse.linalg import cg

    x, y = _regression_data(i, columns=50)
    return cg(lambda v: x.T @ (x @ v) + 0.1 * v, x.T @ y, maxiter=100)[0]


PROGRAMS: dict[str, Callable[[int], Any]] = {
    program.__name__: program
    for program in (
        numpyro_svi,
        numpyro_nuts,
        blackjax_nuts,
        optimistix_least_squares,
        diffrax_solve,
        flax_sweep,
        conjugate_gradient,
    )
}

"""Each repair is given for a program, and applied to it: the recompiles end and the results stay.

A case takes `mended`, and yields its results. `reuse` is tried wherever the advice offers it, and
must spare the compiles that the verdict claims.
"""

import collections
import dataclasses
import functools
import itertools
import types

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jitonce
from jitonce._compat import backend
from jitonce._compat.frames import CAN_EXPLAIN
from jitonce.observe import advice
from jitonce.observe.repairs import Repair

from helpers import array, assert_same, script

pytestmark = pytest.mark.skipif(not CAN_EXPLAIN, reason="causes need JAX 0.4.38")

X = array(1, 2, 3)
RATES = (0.25, 0.5, 0.75)
CASES = []
DECAY = jax.jit(
    script("def decay(ts): return jnp.exp(-ts)", "apackage", __file__=np.__file__).decay
)


def given(repair, names=None):
    return lambda case: CASES.append(pytest.param(case, repair, names, id=case.__name__))


@given(Repair.KEEP_FUNCTION)
def equal_lambdas(mended):
    kept = jax.jit(lambda x: x + 1)
    for rate in RATES:
        yield (kept if mended else jax.jit(lambda x: x + 1))(np.float32(rate))


@given(Repair.KEEP_FUNCTION, "in a cell of its own")
def cell_run_again(mended):
    shell = pytest.importorskip("IPython").InteractiveShell()
    definition = "import jax\n@jax.jit\ndef step(x): return 2 * x\n"
    shell.run_cell(definition, store_history=True)
    for _ in range(3):
        shell.run_cell(definition * (not mended) + "y = step(1.0)", store_history=True)
        yield shell.user_ns["y"]


@given(Repair.PASS_ARGUMENT, "`rate`")
def closure_over_a_rate(mended):
    kept = jax.jit(lambda x, rate: rate * x)
    for rate in RATES:
        yield kept(X, rate) if mended else jax.jit(lambda x: rate * x)(X)


@given(Repair.PASS_ARGUMENT, "under jax.pmap outside the loop, with `w`")
def closure_under_pmap_and_grad(mended):
    kept = jax.pmap(lambda _, w: w, in_axes=(0, None))
    devices = np.arange(2)
    for rate in RATES:
        spread = (
            (lambda w: kept(devices, w)) if mended else lambda w: jax.pmap(lambda _: w)(devices)
        )
        yield jax.grad(lambda w: spread(w * w).sum())(np.float32(rate))


@given(Repair.PASS_ARGUMENT, "`decay`, `rate` and anything else")
def grid_search(mended):
    kept = jax.jit(lambda x, rate, decay: rate * x - decay)
    for rate, decay in itertools.product(RATES[:2], (0.1, 0.2, 0.3)):
        yield kept(X, rate, decay) if mended else jax.jit(lambda x: rate * x - decay)(X)


@given(Repair.PASS_ARGUMENT, "Each size of `fold`")
def folds_of_unequal_size(mended):
    kept = jax.jit(lambda w, fold, mask: jnp.where(mask, w * fold, 0).sum())
    for fold in np.array_split(np.arange(14, dtype=np.float32), 4):
        yield (
            kept(2.0, *jitonce.pad(fold, 4)) if mended else jax.jit(lambda w: (w * fold).sum())(2.0)
        )


@given(Repair.KEEP_FUNCTION, "If it ever reads `epoch`")
def schedule_that_has_not_yet_begun(mended):
    kept = jax.jit(lambda x, epoch: jnp.where(epoch < 100, x + 1, x))
    for epoch in range(3):
        yield kept(X, epoch) if mended else jax.jit(lambda x: x + 1 if epoch < 100 else x)(X)


@given(Repair.KEEP_STATIC, "`apply`")
def method_of_a_linen_model(mended):
    linen = pytest.importorskip("flax.linen")
    f, kept = jax.jit(lambda apply: apply({}, X), static_argnums=0), linen.Dropout(0, (), True)
    for _ in range(3):
        yield f((kept if mended else linen.Dropout(0, (), True)).apply)


@given(Repair.KEEP_EACH, "`n`")
def closure_over_a_size(mended):
    def head(n):
        return jax.jit(lambda x: x[:n])

    build = functools.cache(head) if mended else head
    for turn, n in enumerate((1, 2, 1, 2)):
        yield build(n)(X)
        if mended and turn == 1:
            jitonce.end_warmup()


@given(Repair.KEEP_EACH, "just the decision")
def closure_over_an_epoch_that_decides_a_branch(mended):
    def build(is_late):
        return jax.jit(lambda x: jnp.sin(x) if is_late else x + 1)

    kept = functools.cache(build)
    if mended:
        kept(False)(X), kept(True)(X), jitonce.end_warmup()
    for epoch in range(4):
        rebuilt = jax.jit(lambda x: jnp.sin(x) if epoch >= 2 else x + 1)
        yield (kept(epoch >= 2) if mended else rebuilt)(X)


@given(Repair.PASS_ARGUMENT, "np.random")
def noise_drawn_while_tracing(mended):
    draw, kept = np.random.default_rng(0).normal, jax.jit(lambda x, noise: x + noise)
    for _ in range(3):
        yield kept(X, draw(size=3)) if mended else jax.jit(lambda x: x + draw(size=3))(X)


@given(Repair.JIT_AROUND, "`rate`")
def eager_loop(mended):
    def decay(rate):
        return jax.lax.fori_loop(0, 3, lambda _, x: rate * x, X)

    yield from map(jax.jit(decay) if mended else decay, RATES)


@given(Repair.JIT_AROUND, "`weights`")
def eager_scan_over_an_array(mended):
    def decay(weights):
        return jax.lax.scan(lambda c, _: (weights * c, None), X, None, 2)[0]

    yield from map(jax.jit(decay) if mended else decay, map(array, RATES))


@given(Repair.KEEP_STATIC, "`settings`")
def settings_by_identity(mended):
    @dataclasses.dataclass(frozen=True, eq=mended)
    class Settings:
        gain: float = 2.0

    f = jax.jit(lambda x, settings: x * settings.gain, static_argnums=1)
    for rate in RATES:
        yield f(np.float32(rate), Settings())


@given(Repair.KEEP_STATIC, "`opt.tx`")
def optimiser_under_nnx_jit(mended):
    nnx = pytest.importorskip("flax.nnx")

    @nnx.jit
    def learn(model, opt):
        opt.update(model, nnx.grad(lambda m: m(X).sum())(model))

    kept = optax.sgd(0.1)
    for _ in range(3):
        model = nnx.Linear(3, 1, kernel_init=nnx.initializers.ones, rngs=nnx.Rngs(0))
        learn(model, nnx.Optimizer(model, kept if mended else optax.sgd(0.1), wrt=nnx.Param))
        yield model.kernel[...]


@given(Repair.TRACE_INSIDE, "`pullback")
def pullback_as_an_argument(mended):
    backward = jax.jit(lambda pullback: pullback(X))
    both = jax.jit(lambda x: jax.vjp(jnp.sin, x)[1](X))
    for rate in RATES:
        x = array(rate, 1, 2)
        yield both(x) if mended else backward(jax.vjp(jnp.sin, x)[1])


@given(Repair.PASS_CAPTURE, "`k`")
def lambda_that_reads_a_global(mended):
    module = script("build = lambda: lambda y: k * y")
    solve = eqx.filter_jit(lambda f, y: f(y))
    with_k = eqx.filter_jit(lambda k, y: solve(lambda y: k * y, y))
    for module.k in RATES:
        yield with_k(array(module.k), X) if mended else solve(module.build(), X)


@given(Repair.MAKE_LEAF, "`psf`")
def closure_in_a_static_field(mended):
    class Frozen(eqx.Module):
        render: object = eqx.field(static=True)

    class Traced(eqx.Module):
        psf: jax.Array

        def render(self, scene):
            return scene * self.psf

    step = eqx.filter_jit(lambda scene, observation: observation.render(scene))
    for psf in map(array, RATES):
        yield step(
            X, Traced(psf) if mended else Frozen(functools.partial(lambda psf, s: s * psf, psf))
        )


@given(Repair.MAKE_LEAF, "`model.gain` as an array in an nnx.Variable")
def number_in_an_nnx_module(mended):
    nnx = pytest.importorskip("flax.nnx")

    class Gain(nnx.Module):
        def __init__(self, gain):
            self.gain = nnx.Variable(array(gain)) if mended else gain

    apply = nnx.jit(lambda model: X * (model.gain[...] if mended else model.gain))
    yield from (apply(Gain(rate)) for rate in RATES)


@given(Repair.MAKE_LEAF, "`model.calls` as an array in an nnx.Variable")
def counter_in_an_nnx_module(mended):
    nnx = pytest.importorskip("flax.nnx")

    class Counted(nnx.Module):
        def __init__(self):
            self.calls = nnx.Variable(jnp.int32(0)) if mended else 0

    @nnx.jit
    def apply(model):
        if mended:
            model.calls[...] += 1
        else:
            model.calls += 1
        return 2 * X

    model = Counted()
    for _ in range(3):
        yield apply(model), int(model.calls[...] if mended else model.calls)


@given(Repair.PASS_ARGS, "`rate`")
def diffrax_field(mended):
    diffrax = pytest.importorskip("diffrax")
    kept = lambda t, y, args: -args * y
    for rate in RATES:
        field, args = (kept, array(rate)) if mended else (lambda t, y, _: -rate * y, None)
        yield diffrax.diffeqsolve(diffrax.ODETerm(field), diffrax.Euler(), 0, 1, 0.5, X, args).ys


@given(Repair.PASS_ARGS, "`target`")
def optimistix_function(mended):
    optx = pytest.importorskip("optimistix")
    kept, solver = lambda y, args: (y + args) / 2, optx.FixedPointIteration(1e-3, 1e-3)
    for target in map(array, RATES):
        function, args = (kept, target) if mended else (lambda y, _: (y + target) / 2, None)
        yield optx.fixed_point(function, solver, X, args).value


@given(Repair.INJECT)
def optimiser_for_each_rate(mended):
    step = jax.jit(lambda state, rule: rule.update(X, state)[0], static_argnums=1)
    kept = optax.inject_hyperparams(optax.sgd)(0.0)
    for rate in RATES:
        rule = kept if mended else optax.sgd(rate)
        state = rule.init(X)
        if mended:
            state.hyperparams["learning_rate"] = jnp.float32(rate)
        yield step(state, rule)


@given(Repair.BUILD_FROM_ARRAY, "`rate` in jnp.asarray where you give it to optax")
def optimiser_in_a_closure(mended):
    for rate in RATES:
        rule = optax.sgd(jnp.asarray(rate) if mended else rate)
        yield jitonce.jit(lambda x: rule.update(x, rule.init(x))[0])(X)


@given(Repair.BUILD_FROM_ARRAY, "Wrap `rate` in")
def optimiser_in_a_partial(mended):
    for rate in RATES:
        rule = optax.adam(jnp.asarray(rate) if mended else rate)
        yield jitonce.jit(jitonce.partial(lambda x: rule.update(x, rule.init(x))[0], X))()


@given(Repair.BUILD_FROM_ARRAY, "Wrap what `rule.update` is built from")
def integer_that_a_counter_equals(mended):
    for trial in (1, 2, 3):
        rule = optax.clip(jnp.asarray(trial * trial // trial) if mended else trial * trial // trial)
        yield jitonce.jit(lambda x: rule.update(x, rule.init(x))[0])(X)


@given(Repair.PASS_ARGUMENT, "Build `rule.update` inside that function")
def optimiser_of_an_array(mended):
    def step(rule):
        return rule.update(X, rule.init(X))[0]

    kept = jax.jit(lambda rate: step(optax.sgd(rate)))
    for rate in RATES:
        rule = optax.sgd(jnp.asarray(rate))
        yield kept(rate) if mended else jax.jit(lambda: step(rule))()


@given(Repair.PASS_ARGUMENT, "`rate`, `decay` and anything else")
def optimiser_beside_a_number(mended):
    def step(rule, decay):
        return rule.update(decay * X, rule.init(X))[0]

    kept = jax.jit(lambda rate, decay: step(optax.sgd(rate), decay))
    for rate in RATES:
        rule, decay = optax.sgd(rate), rate / 8
        yield kept(rate, decay) if mended else jax.jit(lambda: step(rule, decay))()


@given(Repair.JIT_MODEL_ARGS, "jit_model_args=True, progress_bar=True), and pass `heights`")
def numpyro_on_new_data(mended):
    numpyro = pytest.importorskip("numpyro")

    def model(y):
        centre = numpyro.sample("centre", numpyro.distributions.Normal())
        numpyro.factor("fit", -((y - centre) ** 2).sum())

    kernel = numpyro.infer.HMC(model, num_steps=1, trajectory_length=None, adapt_step_size=False)
    mcmc = numpyro.infer.MCMC(kernel, num_warmup=0, num_samples=2, jit_model_args=mended)
    mcmc.progress_bar = mended  # The constructor turns it off wherever it suspects CI.
    for rate in RATES:
        heights = np.array([rate, 0], np.float32)
        mcmc.run(jax.random.PRNGKey(0), heights)
        yield mcmc.get_samples()


@given(Repair.SVI_UPDATE, "`heights`")
def numpyro_fits_on_new_data(mended):
    numpyro = pytest.importorskip("numpyro")
    from numpyro.infer import SVI, Trace_ELBO, autoguide

    def model(y):
        centre = numpyro.sample("centre", numpyro.distributions.Normal())
        numpyro.factor("fit", -((y - centre) ** 2).sum())

    svi = SVI(model, autoguide.AutoDelta(model), numpyro.optim.SGD(0.1), Trace_ELBO())
    fit = jax.jit(lambda state, y: jax.lax.scan(lambda s, _: svi.update(s, y), state, None, 2))
    for rate in RATES:
        key, heights = jax.random.PRNGKey(0), np.array([rate, 0], np.float32)
        if mended:
            yield fit(svi.init(key, heights), heights)[1]
        else:
            yield svi.run(key, 2, heights, progress_bar=False).losses


@given(Repair.KEEP_OWNER, "each Solver")
def solver_that_jits_in_its_constructor(mended):
    source = """
        class Solver:
            def __init__(self, f): self._slope = jax.jit(jax.grad(f))
            def run(self, x): return self._slope(x)
    """
    Solver = script(source, "somepackage", __file__=np.__file__).Solver
    misfit = lambda x: (x * x).sum()
    kept = Solver(misfit)
    for rate in RATES:
        start = X[:1] * rate  # It differs, but the library passes it on as an argument.
        yield (kept if mended else Solver(misfit)).run(start)


@given(Repair.AROUND_LIBRARY, "`scale`")
def conjugate_gradients(mended):
    def solve(scale):
        return jax.scipy.sparse.linalg.cg(lambda x: scale * x, X)[0]

    yield from map(jax.jit(solve) if mended else solve, RATES)


@given(Repair.TRACE_IT, "`rate`")
def static_rate(mended):
    f = jax.jit(lambda x, rate: rate * x, static_argnums=() if mended else 1)
    yield from (f(X, rate) for rate in RATES)


@given(Repair.MAKE_ARRAY, "`rate`")
def float_through_filter_jit(mended):
    f = eqx.filter_jit(lambda x, rate: rate * x)
    yield from (f(X, jitonce.dynamic(rate) if mended else rate) for rate in RATES)


@given(Repair.MAKE_ARRAY, "would be trained too: pass it beside the model")
def number_in_a_model_that_is_trained(mended):
    def loss(model, rate):
        return (model[0] * (model[1].p if rate is None else rate)).sum()

    step, kept = eqx.filter_jit(eqx.filter_grad(loss)), eqx.nn.Dropout(0.0)
    for rate in RATES:
        arguments = ((X, kept), array(rate)) if mended else ((X, eqx.nn.Dropout(rate)), None)
        yield jax.tree_util.tree_leaves(step(*arguments))


@given(Repair.LEAVE_OUT, "`label`")
def unread_label(mended):
    f = jax.jit(lambda x, label: x + 1, static_argnums=1)
    yield from (f(X, None if mended else str(rate)) for rate in RATES)


@given(Repair.FEW_VALUES, "`epoch`")
def number_that_decides_a_branch(mended):
    f = jax.jit(lambda x, epoch: x * 2 if epoch else x + 1, static_argnums=1)
    if mended:
        f(X, True), f(X, False), jitonce.end_warmup()
    yield from (f(X, epoch > 0 if mended else epoch) for epoch in (1, 0))


@given(Repair.FEW_VALUES, "lax.fori_loop")
def number_of_turns(mended):
    unrolled = jax.jit(
        lambda n: functools.reduce(lambda x, _: x * X, range(n), X), static_argnums=0
    )
    rolled = jax.jit(lambda n: jax.lax.fori_loop(0, n, lambda _, x: x * X, X))
    yield from map(rolled if mended else unrolled, (1, 2, 3))


@given(Repair.PAD)
def population_under_vmap(mended):
    fitness = jax.vmap(jax.jit(lambda genome: genome.sum()))
    yield from (fitness(np.ones((n, 2), np.float32)) for n in (9, 4, 5, 6))


@given(Repair.PAD)
def times_for_a_library(mended):
    yield from (DECAY(np.arange(n, dtype=np.float32)) for n in (3, 2, 4, 5))


@given(Repair.PAD)
def factorisation_that_a_mask_would_spoil(mended):
    solve = jax.jit(lambda a: jnp.linalg.solve(a, a[0]))
    yield from (solve(np.eye(n, dtype=np.float32) + 0.125) for n in (3, 4, 5, 6))


@given(Repair.FEW_SIZES, "Padding declines `fft`")
def transform_that_padding_has_no_rule_for(mended):
    spectrum, signals = jax.jit(jnp.fft.fft), [np.ones(n, np.complex64) for n in (3, 4, 5)]
    own = jax.jit(lambda x: spectrum(x))
    if mended:
        list(map(own, signals)), jitonce.end_warmup()
    yield from map(own, signals)


@given(Repair.KEEP_CALLABLE, "Define `<lambda>` (")
def lambda_that_a_library_holds_beside_data(mended):
    source = """
        class Process(eqx.Module):
            scale: jax.Array
            mean: object = eqx.field(static=True)
            def predict(self, x): return _predict(self, x)
        _predict = jax.jit(lambda self, x: self.scale * x + self.mean(x))
    """
    Process = script(source, "somepackage", __file__=np.__file__, eqx=eqx).Process
    kept = lambda x: x + 1
    for scale in map(array, RATES):
        yield Process(scale, kept if mended else lambda x: x + 1).predict(X)


@given(Repair.LIBRARY_REBUILDS, "somepackage builds a new function for each call of smooth. Only `")
def function_that_a_library_rebuilds(mended):
    source = "def smooth(x): return jax.jit(lambda y: jnp.tanh(y))(x)"
    yield from map(script(source, "somepackage", __file__=np.__file__).smooth, map(array, RATES))


@given(Repair.TRACE_IT, "`rate` out of static_broadcasted_argnums")
def static_rate_under_pmap(mended):
    def draw(x, size, rate):
        return rate * x * jnp.arange(size).sum()

    options = {"in_axes": (0, None, None)} if mended else {}
    f = jax.pmap(draw, static_broadcasted_argnums=(1,) if mended else (1, 2), **options)
    yield from (f(np.ones(2, np.float32), 3, rate) for rate in RATES)


@given(Repair.KEEP_CLASS, "`point`")
def named_tuple_that_is_defined_in_a_function(mended):
    f, Kept = jax.jit(lambda point: point.x + 1), collections.namedtuple("Point", "x")
    for _ in range(3):
        yield f((Kept if mended else collections.namedtuple("Point", "x"))(X))


@given(Repair.OPTIONS, "`donate_argnums`")
def donation_that_comes_and_goes(mended):
    add = lambda x: x + 1
    for donated in ((), () if mended else 0):
        yield jax.jit(add, donate_argnums=donated)(array(1, 2))


@given(Repair.PASS_ARGUMENT, "with `options['clip']` and anything else")
def item_beside_one_that_is_not_read(mended):
    options, kept = {}, jax.jit(lambda clip: X * -clip)
    for options["round"], options["clip"] in enumerate(RATES):
        yield kept(options["clip"]) if mended else jax.jit(lambda: X * -options["clip"])()


@given(Repair.KEEP_FUNCTION, "That freezes `rate`")
def closure_over_what_has_not_yet_changed(mended):
    kept = jax.jit(lambda x, rate: rate * x)
    for rate in (0.5, 0.5, 0.5):
        yield kept(X, rate) if mended else jax.jit(lambda x: rate * x)(X)


@given(Repair.KEEP_STATIC, "a plain function")
def method_of_an_object_that_is_cloned(mended):
    class Estimator:
        gain = 2.0

        @functools.partial(jax.jit, static_argnums=0)
        def predict(self, x):
            return self.gain * x

    predict = jax.jit(lambda gain, x: gain * x)
    for x in map(array, RATES):
        yield predict(Estimator().gain, x) if mended else Estimator().predict(x)


@given(Repair.FILL_NONE, "inf for a minimum")
def minimum_that_starts_as_none(mended):
    step = jax.jit(lambda best: X if best is None else jnp.minimum(best, X))
    yield step(step(X * np.inf if mended else None))


@given(Repair.PASS_ARGUMENT, "Each size of `x`")
def new_function_on_ragged_input_beside_a_growing_log(mended):
    log, kept = [], jax.jit(lambda x: x.sum())
    for x in (np.ones(n, np.float32) for n in (1, 2, 3)):
        yield kept(jitonce.pad(x, 3)[0]) if mended else jax.jit(lambda x: (log, x.sum())[1])(x)
        log.append(lambda: None)


@given(Repair.FEW_SIZES, "`history`")
def growing_list(mended):
    total = jax.jit(lambda history: sum(history))
    lists = [[np.float32(rate) for rate in RATES[:n]] for n in (1, 2, 3)]
    if mended:
        list(map(total, lists)), jitonce.end_warmup()
    yield from map(total, lists)


@given(Repair.STACK, "`history`")
def growing_list_joined_eagerly(mended):
    history = [X]
    for _ in range(6):
        history.append(X)
        yield (np if mended else jnp).concatenate(history)


@given(Repair.OWN_LAYER, "`layer.epsilon`")
def number_in_a_librarys_layer(mended):
    nnx = pytest.importorskip("flax.nnx")
    apply = nnx.jit(lambda layer: layer(X))
    own = jax.jit(lambda epsilon: X * jax.lax.rsqrt((X * X).mean() + epsilon))
    for rate in RATES:
        yield own(rate) if mended else apply(nnx.RMSNorm(3, epsilon=rate, rngs=nnx.Rngs(0)))


@given(Repair.SETTLE_SHAPE, "`state['mean']`")
def scalar_that_becomes_a_vector_beside_a_counter(mended):
    update = jax.jit(lambda state: {"mean": state["mean"] + X, "n": state["n"] + 1})
    state = {"mean": np.zeros(3 if mended else (), np.float32), "n": np.int32(0)}
    yield update(update(state))


@given(Repair.EAGER, "NumPy")
def boolean_index(mended):
    points = np.arange(16, dtype=np.float32).reshape(8, 2)
    for mask in (np.arange(8) < n for n in range(2, 8)):
        yield (points if mended else jax.device_put(points))[mask].sum(0)


@given(Repair.AROUND_LIBRARY)
def conjugate_gradients_with_a_kept_operator(mended):
    solve = functools.partial(jax.scipy.sparse.linalg.cg, lambda x: 2 * x)
    yield from map(jax.jit(solve) if mended else solve, map(array, RATES))


@given(Repair.AROUND_LIBRARY, "`rate`")
def number_that_a_library_has_traced(mended):
    from jax.experimental.ode import odeint

    def solve(rate):
        return odeint(lambda y, t: -rate * y, X, X)

    yield from map(jax.jit(solve) if mended else solve, RATES)


@given(Repair.PASS_ARGUMENT, "with `agent.target` and anything else")
def attribute_beside_one_that_is_not_read(mended):
    agent, kept = types.SimpleNamespace(target=X), jax.jit(lambda w, target: w - target)
    for rate in RATES:
        agent.weights = rate * X
        agent.target = agent.weights if rate == RATES[-1] else agent.target
        yield kept(X, agent.target) if mended else jax.jit(lambda w: w - agent.target)(X)


@given(Repair.FLAG, "`is_training`")
def flag(mended):
    f = jax.jit(lambda x, is_training: x * 2 if is_training else x + 1, static_argnums=1)
    if mended:
        f(X, True), f(X, False), jitonce.end_warmup()
    yield from (f(X, is_training) for is_training in (True, False, True))


@given(Repair.PAD)
def growing_cache(mended):
    grow, cache = jax.jit(lambda cache, i: jnp.append(cache, i)), np.zeros(2, np.int32)
    for i in range(4):
        cache = grow(cache, np.int32(i))
    yield cache


@given(Repair.SETTLE_SHAPE, "`mean`")
def state_that_gains_an_axis(mended):
    update = jax.jit(lambda mean: mean + X[None])
    mean = np.zeros((1, 3) if mended else 3, np.float32)
    for _ in range(3):
        yield (mean := update(mean))


@given(Repair.FEW_SIZES, "`x`")
def one_example_after_a_batch(mended):
    centre, x = jax.jit(lambda x: x - x.mean(0)), np.arange(3.0)
    if mended:
        centre(x[None]), centre(x), jitonce.end_warmup()
    yield from (centre(x[None]), centre(x))


@given(Repair.BATCH_FIRST, "`means`")
def state_that_vmap_batches_late(mended):
    step = jax.jit(lambda means, data: means + data)

    def fit(data):
        if mended:
            return jax.lax.scan(lambda means, _: (step(means, data), None), X, None, 3)[0]
        return functools.reduce(lambda means, _: step(means, data), range(3), X)

    yield jax.vmap(fit)(X)


@given(Repair.EAGER)
def ragged_eager_work(mended):
    yield from ((np if mended else jnp).sin(np.ones(n, np.float32)) for n in range(1, 7))


@given(Repair.JIT_AROUND)
def eager_shard_map(mended):
    if not (0, 7) <= jax.__version_info__ < (0, 12):
        pytest.skip("needs a jax.shard_map that keeps no program")
    mesh, spec = jax.sharding.Mesh(np.array(jax.devices()), "d"), jax.sharding.PartitionSpec("d")
    f = jax.shard_map(jax.lax.sin, mesh=mesh, in_specs=spec, out_specs=spec)
    f = jax.jit(f) if mended else f
    yield from (f(array(rate, 1)) for rate in RATES)


@given(Repair.DTYPE, "`total`")
def dtype_drift(mended):
    add, total = jax.jit(lambda total: total + X), np.zeros(3, np.float32 if mended else np.int32)
    yield add(add(total))


@given(Repair.KEY_STYLE, "`key`")
def key_from_a_checkpoint(mended):
    draw, stored = jax.jit(lambda key: jax.random.bits(key)), jax.random.PRNGKey(1)
    yield draw(jax.random.key(0)), draw(jax.random.wrap_key_data(stored) if mended else stored)


@given(Repair.WEAK_TYPE, "`clock`")
def weak_start(mended):
    tick = jax.jit(lambda clock: clock + X[0])
    yield tick(tick(jnp.asarray(0.0, jnp.float32) if mended else 0.0))


@given(Repair.STRUCTURE, "`totals`")
def key_that_comes_later(mended):
    step = jax.jit(lambda totals: {"loss": totals.get("loss", 0) + X})
    yield step(step({"loss": array(0, 0, 0)} if mended else {}))


@given(Repair.CALL_STYLE)
def keyword_or_positional(mended):
    f = jax.jit(lambda x: x + 1)
    yield from (f(X), f(X) if mended else f(x=X))


@given(Repair.PLACEMENT, "`w`")
def committed_later(mended):
    f, placed = jax.jit(lambda w: w + 1), jax.device_put(X, jax.devices()[0])
    yield from (f(placed if mended else X), f(placed))


@given(Repair.CONTEXT)
def precision_set_later(mended):
    f = jax.jit(lambda x: x @ x)
    for precision in ("highest" if mended else "default", "highest"):
        with jax.default_matmul_precision(precision):
            result = f(X)
        yield result


@given(Repair.CLEAR_LATER)
def clearing_in_a_loop(mended):
    for i in range(3):
        yield jnp.sin(X)
        if i == 2 or not mended:
            jax.clear_caches()


@given(Repair.PASS_UNCLEARED, "`settings.rate`")
def clearing_so_that_a_change_is_seen(mended):
    settings = types.SimpleNamespace()
    reads, takes = jax.jit(lambda x: settings.rate * x), jax.jit(lambda x, rate: rate * x)
    for settings.rate in RATES:
        yield jnp.sin(takes(X, settings.rate) if mended else reads(X))
        if not mended:
            jax.clear_caches()


@given(Repair.PASS_UNCLEARED, "`is_late`")
def clearing_one_function_for_a_branch(mended):
    reads = jax.jit(lambda x: jnp.sin(x) if is_late else x)
    takes = jax.jit(lambda x, is_late: jnp.where(is_late, jnp.sin(x), x))
    for is_late in (False, True):
        reads.clear_cache()
        yield takes(X, is_late) if mended else reads(X)


@given(Repair.PASS_UNCLEARED, "`model.rate`")
def clearing_for_a_static_self(mended):
    class Model:
        scale = jax.jit(lambda self, x: self.rate * x, static_argnums=0)

    model, takes = Model(), jax.jit(lambda x, rate: rate * x)
    for model.rate in RATES:
        yield takes(X, model.rate) if mended else model.scale(X)
        if not mended:
            jax.clear_caches()


def watched(case, mended):
    jax.clear_caches()
    with jitonce.watch() as seen:
        results = jax.tree_util.tree_map(np.asarray, list(case(mended)))
    return seen, results


WITH_NO_EDIT = (Repair.PAD, Repair.LIBRARY_REBUILDS)


@pytest.mark.parametrize(("case", "repair", "names"), CASES)
def test_the_repair_ends_the_recompiles_and_keeps_the_results(case, repair, names, monkeypatch):
    if not backend.can_reuse() and repair in (*WITH_NO_EDIT, Repair.FEW_SIZES):
        pytest.skip("needs a JAX that reuse runs on")
    chosen, choose = [], advice.repair_for
    monkeypatch.setattr(advice, "repair_for", lambda d: chosen.append(choose(d)) or chosen[-1])
    naive, expected = watched(case, mended=False)
    (entry,) = naive.recompiles
    assert repair in chosen
    assert repair.value.text.partition("{")[0] in entry.advice
    assert names is None or names in entry.advice
    assert "jitonce.pad" not in entry.advice
    assert len(entry.advice) < 300

    if repair not in WITH_NO_EDIT:
        mended, results = watched(case, mended=True)
        assert mended.recompiles == []
        assert_same(results, expected)

    assert "reuse" in entry.advice or repair not in WITH_NO_EDIT
    if "reuse" in entry.advice or naive.verdict:
        with jitonce.reuse(pad="pad" in entry.advice.partition("reuse")[2]) as reusing:
            reused, results = watched(case, mended=False)
        jitonce.clear_cache()
        claimed = naive.verdict.compiles if naive.verdict else 0
        if naive.verdict is None or not naive.verdict.is_for_later_runs:
            assert naive.compiles - reused.compiles >= claimed
        assert reusing.shared or "to take varying" in str(reusing)
        assert "reuse" not in str(reused)
        assert_same(results, expected)


def test_every_repair_is_tried():
    assert {case.values[1] for case in CASES} == set(Repair) - {Repair.UNKNOWN}

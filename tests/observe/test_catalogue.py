"""The watch explains every naive variant of the catalogue, and finds the fixed ones clean."""

import linecache
import runpy
from pathlib import Path

import pytest

import jitonce
from jitonce._compat.frames import CAN_EXPLAIN
from jitonce.harness import catalogue, expected
from jitonce.harness.probe.startup import check_needs
from jitonce.observe.repairs import Repair

from helpers import JAX

pytestmark = pytest.mark.skipif(not CAN_EXPLAIN, reason="causes need JAX 0.4.38")

SCENARIOS = {scenario.name: scenario for scenario in catalogue.built_in()}
IN_ONE_PROCESS = [name for name, scenario in SCENARIOS.items() if not scenario.new_process]
COUNTS = expected.ExpectedCounts(catalogue.folder("benchmarks") / "expected_counts.csv")

# Scenario -> (text on the line to blame, the path to blame)
BLAME = {
    "blackjax_new_data": ("run_inference_algorithm(key", "observed"),
    "bound_method": ("jax.jit(clusters.distances)", "self.centres"),
    "checkpoint_rebuilt": ("jax.lax.scan(jax.checkpoint", None),
    "committed_after_restore": ("train(params, batch)", "params['w1']"),
    "cond_local_branches": ("return cond(", None),
    "config_by_identity": ("solve(field(i), Settings", "settings"),
    "custom_vjp_rebuilt": ("jitted(make_quantiser", "quantise"),
    "default_device": ("score(params", None),
    "diffrax_sweep": ("diffrax.diffeqsolve(term", "terms.vector_field.<damping>"),
    "dtype_drift": ("accumulate(totals", "totals"),
    "eager_new_shapes": ("jnp.tanh(documents", None),
    "equal_callable_freed": ("jax.jit(Compressor", None),
    "flax_train_state": ("jitted_train(state", "state.tx"),
    "float_through_filter_jit": ("advance(y", "now"),
    "fori_local_body": ("jax.lax.fori_loop(", "dt"),
    "fresh_transform": ("jax.jit(jax.grad", None),
    "growing_cache": ("decode(weights", "cache"),
    "growing_data_set": ("rate(points", "points"),
    "hash_without_eq": ("jax.lax.scan(Smoother", None),
    "jit_of_partial": ("jax.jit(Partial", "temperature"),
    "keyword_or_positional": ("score(queries", ("documents", "queries")),
    "lambda_in_loop": ("jax.jit(lambda", None),
    "learning_rate_sweep": ("trial(optax.sgd", "optimiser.update"),
    "nnx_optimizer": ("learn(critic", "optimiser.tx"),
    "optimiser_rebuilt": ("jitted(optax.adam", "optimiser"),
    "optimistix_closure": ("optx.least_squares(lambda", "fn.<observed>"),
    "partial_scan": ("jax.lax.scan(Partial", None),
    "pmap_static_value": ("sampler(weights", "guidance"),
    "pullback_argument": ("backward(forward(", "pullback"),
    "python_ints": ("jitted_pool(layer", "counts['batch']"),
    "ragged_graphs": ("loss_and_grads(params", "batch.links"),
    "reinit_model": ("train(model", "model.function"),
    "scan_local_body": ("scan(langevin", None),
    "sharded_state": ("train(params", "params['w1']"),
    "short_last_batch": ("train(params", "batch[0]"),
    "state_starts_none": ("listen(weights", "hidden"),
    "transformer_closure": ("train(params", "emphasis"),
    "unravel_jitted": ("gradient(flat)", None),
    "unread_label": ("analyse(Spectrum", "spectrum.name"),
    "video_lengths": ("model(params", ("frames", "queries")),
    "weak_type_flip": ("advance(world", "world['clock']"),
    "while_local_body": ("return loop(", None),
}


def expected_count(name, variant):
    return COUNTS.lookup((name, "small", variant, "recompiles"), str(JAX))[0]


def recompiles(name, variant, monkeypatch):
    scenario = SCENARIOS[name]
    check_needs(scenario.needs, scenario.min_jax, scenario.devices)
    monkeypatch.syspath_prepend(scenario.path.parent)
    with jitonce.watch() as seen:
        step = runpy.run_path(str(scenario.path))[variant]("small")
        # A pitfall that bites once may do so late; one that bites always need not be sat out.
        count = expected_count(name, "naive")
        for i in range(11 if count < 3 else 5 if name.startswith("eager") else 2):
            step(i)
    return seen.recompiles


def test_every_scenario_that_bites_is_listed():
    assert {
        name for name in IN_ONE_PROCESS if expected_count(name, "naive") not in (0, "skip")
    } <= {*BLAME}


def test_advice_points_to_scenarios_that_exist():
    assert {repair.value.scenario for repair in Repair} <= {*SCENARIOS, None}


@pytest.mark.parametrize("name", BLAME)
def test_naive_is_explained(name, monkeypatch):
    (text, path), entries = BLAME[name], recompiles(name, "naive", monkeypatch)
    assert entries
    for entry in entries:
        assert entry.cause == SCENARIOS[name].cause
        assert Path(entry.file) == SCENARIOS[name].path
        assert text in linecache.getline(entry.file, entry.line)
        assert entry.path is None if path is None else entry.path.startswith(path)


@pytest.mark.parametrize("name", sorted({*IN_ONE_PROCESS} - {"video_lengths", "growing_data_set"}))
def test_fixed_is_clean(name, monkeypatch):
    assert recompiles(name, "fixed", monkeypatch) == []

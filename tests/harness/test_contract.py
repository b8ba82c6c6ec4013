"""What every built-in scenario keeps to."""

import json
import runpy
from pathlib import Path

import pytest

from jitonce.harness import catalogue, expected, gate
from jitonce.harness.records import MAIN_VARIANTS

from helpers import cli

ROOT = Path(__file__).parents[2]
SCENARIOS = catalogue.built_in()
COUNTS = expected.ExpectedCounts(ROOT / "benchmarks/expected_counts.csv")
ROWS = [row["env"]["JAX"] for row in json.loads((ROOT / "asv.conf.json").read_text())["include"]]

pytestmark = pytest.mark.usefixtures("lifting_in_children")
each_scenario = pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda s: s.name)


@each_scenario
def test_variants_agree_and_counts_are_as_expected(scenario, harness):
    run, verdict = harness.new_run(), gate.GateResult()
    run.results = harness.measure(scenario, warm=False)
    for result in run.results:  # these follow Equinox and Optax, which only the rows pin
        result.retraces = result.equations = None
    gate.check(run, [scenario], "small", COUNTS, verdict)
    assert verdict.problems + verdict.differences == []
    assert not run.has_failures


@each_scenario
def test_the_lesson_is_whole(scenario):
    lesson = scenario.lesson
    assert scenario.variants[:3] == MAIN_VARIANTS
    assert [part.split(":")[0] for part in lesson.story.split("\n\n")] == [
        "Symptom",
        "Cause",
        "Fix",
    ]
    assert lesson.title.endswith(".")
    assert lesson.sources
    assert lesson.kind != "other"


@each_scenario
def test_every_row_has_counts_and_no_fix_compiles_more_than_manual(scenario):
    for size in scenario.sizes:
        for variant in scenario.variants:
            assert COUNTS.cells[scenario.name, size, variant, "recompiles"].keys() >= set(ROWS)
        manual, fixed = (
            COUNTS.cells[scenario.name, size, v, "recompiles"] for v in ("manual", "fixed")
        )
        extra = scenario.name == "growing_data_set"  # `pad=True` waits for a size to vary
        assert all(fixed[row] == manual[row] or fixed[row] <= manual[row] + extra for row in ROWS)


# Here an argument could change how XLA compiles the loop, and so a result.
DECLINED = {("blackjax_new_data", "0.12.1"), ("diffrax_sweep", "0.12.1")}
DECLINED |= {(name, row) for name in ("fori_local_body", "pmap_static_value") for row in ROWS}


@each_scenario
def test_reuse_leaves_one_recompile_at_most_or_a_third_if_shapes_change(scenario):
    for size in scenario.sizes:
        naive, reuse = (
            COUNTS.cells[scenario.name, size, v, "recompiles"] for v in ("naive", "reuse")
        )
        assert reuse[ROWS[-1]] != expected.SKIP
        for row in (row for row in ROWS if reuse[row] != expected.SKIP):
            # A large step is padded by little, and not at all if that costs more than a compile.
            padded = naive[row] // 3 if size == "small" else naive[row] - 1
            most = min(naive[row], max(padded, 1) if scenario.lesson.reuse_pads else 1)
            assert (reuse[row] > most) == ((scenario.name, row) in DECLINED)


def test_the_catalogue_is_large_and_bites():
    def count(scenario, variant):
        return COUNTS.cells[scenario.name, "small", variant, "recompiles"]["0.10.2"]

    assert len(SCENARIOS) >= 30
    assert sum(count(s, "naive") > count(s, "fixed") for s in SCENARIOS) >= 26


@pytest.mark.parametrize("workload", catalogue.workloads(), ids=lambda s: s.name)
def test_a_workload_runs_without_recompiling(workload, harness):
    run = harness.new_run()
    run.add(workload.name, workload.lesson, harness.measure(workload))
    assert run.results[0].variant == "workload"
    for r in run.results:
        is_sound = (r.status, r.recompiles) == ("ok", 0)
        assert is_sound or gate.lacks_something_optional(r, workload), r.reason
    assert len(run.dispatch) == len(run.results) - 1
    assert all(entry.ratio == entry.call_s / entry.peer_call_s for entry in run.dispatch)


def test_workloads_are_listed_apart_and_run_only_when_asked_for():
    pitfalls, _, workloads = cli("list").stdout.partition("\nworkload ")
    assert ("long_scan" in pitfalls, "long_scan" in workloads) == (False, True)
    assert catalogue.select([]) == SCENARIOS
    assert catalogue.select([], ["workload", "dispatch"]) == catalogue.workloads()


@pytest.mark.parametrize(
    ("conf", "plugins"),
    [
        ("asv.conf.json", []),
        ("asv.gpu.conf.json", ["jax-cuda13-plugin"]),
        ("asv.cuda12.conf.json", ["jax-cuda12-plugin"]),
    ],
)
def test_each_row_has_complete_pins(conf, plugins):
    path_for = runpy.run_path(str(ROOT / "benchmarks/rows/pin_files.py"))["path_for"]
    for row in json.loads((ROOT / conf).read_text())["include"]:
        release = row["env"]["JAX"]
        text = path_for(row["env"]).read_text()
        pins = dict(line.split("==") for line in text.splitlines())
        assert pins["jax"] == pins["jaxlib"] == release
        assert pins.keys() >= {"equinox", "optax", "numpy", "psutil"}
        assert [name for name in pins if name.endswith("-plugin")] == plugins
        assert "/" not in text

"""The variant that every scenario gains: its naive code under `jitonce.reuse()`."""

import json
import os
import runpy
import types
from pathlib import Path

import pytest
from click.testing import CliRunner

from jitonce.cli import main
from jitonce.harness import apart, catalogue, expected, scenario, sides
from jitonce.harness.records import METHOD, Lesson, Result, Run
from jitonce.harness.runner import Harness
from jitonce.report import tables

from helpers import cli, needs_jax

ROOT = Path(__file__).parents[2]
REBUILDS = "lambda i: jax.jit(lambda x: x)(i)"

# Libraries for a side. In the last, turning reuse on spoils what the scenario returns.
WITHOUT = "__all__ = []"
OFF = """
import types, warnings
def reuse():
    warnings.warn("off")
    return types.SimpleNamespace(is_on=False, reason="this JAX is unknown")
"""
WRONG = """
import os, types
def reuse():
    os.environ["SPOILT"] = "1"
    return types.SimpleNamespace(is_on=True)
"""
SPOILABLE = "lambda i: i / ('SPOILT' not in os.environ)"


@needs_jax("0.7.2")
def test_it_runs_the_naive_code_and_counts_real_compiles_only(harness, write):
    step = "lambda i: jax.jit(lambda x: x.sum())(np.ones(1 + (i > 2)))"
    naive, fixed, reuse = harness.measure(scenario.load(write(step, step)), repeat=2)
    assert [r.recompiles for r in (naive, fixed, reuse)] == [4, 4, 1]
    assert (reuse.variant, reuse.status, reuse.setup_compiles) == ("reuse", "ok", 0)
    assert (reuse.retraces, reuse.version) == (naive.retraces, naive.version)
    assert naive.warm_step_s is None
    assert len(reuse.samples["warm_step_s"]) == 2


@needs_jax("0.7.2")
def test_it_pads_in_a_scenario_of_shapes(harness, write):
    step = "lambda i, f=jax.jit(lambda x: x.max()): f(np.ones(20 + i))"
    naive, _, reuse = harness.measure(scenario.load(write(step, step, "KIND = 'shapes'")))
    assert (naive.recompiles, reuse.recompiles, reuse.status) == (4, 1, "ok")


def test_a_run_says_that_it_padded_and_is_not_held_against_one_that_did_not():
    def run(pads, recompiles):
        results = [Result("planted", "reuse", "small", "ok", recompiles=recompiles)]
        lessons = {"planted": Lesson("", "", reuse_pads=pads)}
        return Run({"jax": "0.7.2", "method": METHOD}, results, lessons=lessons)

    assert "with pad=True in planted" in str(tables.legend([run(True, 1)]))
    assert "pad=True" not in str(tables.legend([run(False, 1)]))
    assert apart.compare(run(True, 1), run(True, 4)).comparisons
    assert not apart.compare(run(True, 1), run(False, 4)).comparisons


def test_a_files_own_variant_of_that_name_wins(harness, write):
    top = f"EXTRA_VARIANTS = ('reuse',)\ndef reuse(size): return {REBUILDS}"
    planted = scenario.load(write(top=top))
    assert planted.variants == planted.as_written().variants == ("naive", "fixed", "reuse")
    assert [r.recompiles for r in harness.measure(planted)] == [0, 0, 4]


def test_a_helper_of_that_name_is_no_variant(write):
    planted = scenario.load(write(fixed="reuse", top="def reuse(i): return i"))
    assert planted.is_reuse("reuse")
    assert planted.as_written().variants == ("naive", "fixed")


def test_a_workload_gains_nothing():
    assert {workload.variants for workload in catalogue.workloads()} == {("workload",)}


@pytest.mark.parametrize(
    ("library", "reason"), [(WITHOUT, "has no jitonce.reuse()"), (OFF, "this JAX is unknown")]
)
def test_it_is_skipped_where_reuse_is_not_to_be_had(repository, write, tmp_path, library, reason):
    repository.commit({"src/jitonce/__init__.py": library})
    with Harness(side=sides.revision("HEAD", tmp_path / "side")) as harness:
        for name in ("first", "second"):
            *own, reuse = harness.measure(scenario.load(write(name=name)))
            assert [r.status for r in (*own, reuse)] == ["ok", "ok", "skipped"]
            assert reason in reuse.reason


def test_compare_takes_it_on_request_and_only_where_both_sides_have_it(repository, write):
    def compare(before, *options):
        call = before, "HEAD", path, "--budget", 0, "--threshold", 1000, "--json", "out.json"
        done = cli("compare", *call, *options)
        found = json.loads(Path("out.json").read_text())
        compared, skipped = ({r["variant"] for r in found[k]} for k in ("comparisons", "skipped"))
        return done.returncode, compared - {"naive", "fixed"}, skipped

    path = write(SPOILABLE)
    for library in (WITHOUT, WRONG):
        repository.commit({"src/jitonce/__init__.py": library})
    assert compare("HEAD") == (0, set(), set())
    assert compare("HEAD", "--reuse") == (2, set(), {"reuse"})  # it fails on both sides
    assert compare("HEAD~", "--reuse") == (0, set(), {"reuse"})


def test_asvs_parameters_are_the_same_on_a_commit_that_lacks_it():
    skip_reuse = runpy.run_path(str(ROOT / "benchmarks/_older_commits.py"))["skip_reuse"]
    older = types.SimpleNamespace(setup_cache=None, params=[["naive", "fixed"], ["small"]])
    skip_reuse({"planted": older, "os": os})
    assert older.params == [["naive", "fixed", "reuse"], ["small"]]
    older.setup(older, None, "fixed", "small")
    with pytest.raises(NotImplementedError):
        older.setup(older, None, "reuse", "small")


# The gate.

OLDER_TABLE = "scenario,size,variant,0.4.3\nplanted,small,naive,4\nplanted,small,fixed,0\n"
SKIPPED = {"status": "skipped", "reason": "it is off"}
MISMATCH = {"status": "mismatch", "reason": "it differs"}


def check(tmp_path, results, *arguments, jax="0.7.2"):
    (tmp_path / "run.json").write_text(Run({"jax": jax, "method": METHOD}, results).to_json())
    call = "check", "--counts-only", "--results", tmp_path / "run.json", *arguments
    return CliRunner().invoke(main, list(map(str, call)))


@pytest.fixture
def check_planted(write, tmp_path):
    path = write()
    (tmp_path / "expected_counts.csv").write_text(OLDER_TABLE)

    def check_planted(reuse, *options, **environment):
        found = {"naive": {"recompiles": 4}, "fixed": {"recompiles": 0}, "reuse": reuse}
        results = [
            Result("planted", variant, "small", **{"status": "ok", **fields})
            for variant, fields in found.items()
            if fields is not None
        ]
        return check(tmp_path, results, path, *options, **environment)

    return check_planted


@pytest.mark.parametrize("reuse", [None, SKIPPED, MISMATCH, {"recompiles": 3}])
def test_a_table_without_it_passes(check_planted, reuse):
    done = check_planted(reuse)
    assert (done.exit_code, "2 counts are as expected" in done.output) == (0, True)
    assert ("`reuse` is not judged" in done.output) == (reuse == {"recompiles": 3})
    assert ("mismatch, not judged: it differs" in done.output) == (reuse == MISMATCH)


@pytest.mark.parametrize("sample", ["run-method-2.json", "asv-method-2"])
def test_results_as_released_pass(sample):
    call = ["check", "unravel_static", "--results", str(ROOT / "tests/report/samples" / sample)]
    done = CliRunner().invoke(main, call)
    assert (done.exit_code, "3 counts are as expected" in done.output) == (0, True)


def test_once_recorded_it_is_held_like_any_variant(check_planted):
    assert check_planted({"recompiles": 1}, "--update").exit_code == 0
    assert "3 counts are as expected" in check_planted({"recompiles": 1}).output
    for reuse, said in [
        ({"recompiles": 2}, "planted reuse: expected 1 recompiles, found 2"),
        (SKIPPED, "planted reuse: expected 1, found skip (it is off)"),
        (MISMATCH, "planted reuse: mismatch: it differs"),
    ]:
        done = check_planted(reuse)
        assert (done.exit_code, said in done.output) == (1, True)
    assert check_planted(None).exit_code == 0  # a stored run that is older than the variant


def test_a_skip_on_an_old_release_says_nothing_of_a_new_one(check_planted):
    check_planted(SKIPPED, "--update", jax="0.4.3")
    assert check_planted({"recompiles": 1}).exit_code == 0
    assert check_planted({"recompiles": 1}, jax="0.4.3").exit_code == 1


def test_an_update_records_no_broken_result(check_planted, tmp_path):
    assert check_planted(MISMATCH, "--update").exit_code == 0
    assert "reuse" not in (tmp_path / "expected_counts.csv").read_text()


def test_the_whole_catalogue_passes_with_an_older_table_or_run(tmp_path):
    added = {s.name for s in catalogue.select([], ["inside libraries"])}
    table = expected.counts(ROOT / "benchmarks/expected_counts.csv")
    results = [
        Result(name, variant, size, "ok", recompiles=cells["0.10.2"])
        for (name, size, variant, count), cells in table.cells.items()
        if count == "recompiles" and size == "small"
    ]

    def status(results, *options):
        return check(tmp_path, results, *options, jax="0.10.2").exit_code

    def without(names, variant=None):
        return [r for r in results if r.scenario not in names and r.variant != variant]

    older = expected.counts(tmp_path / "older.csv")
    older.cells = {k: v for k, v in table.cells.items() if k[0] not in added and k[2] != "reuse"}
    older.save()
    assert status(results) == status(results, "--expected", older.path) == 0
    assert status(without(added, "reuse")) == 0
    assert status(without(added)) == status(without({"python_ints"}, "reuse")) == 1
    assert status([r for r in results if r.cell != ("python_ints", "small", "reuse")]) == 1
    assert status(results, "--expected", older.path, "diffrax_sweep") == 1

"""The variant that every scenario gains: its naive code under `jitonce.reuse()`."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from jitonce.cli import main
from jitonce.harness import catalogue, scenario, sides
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


def test_a_run_says_that_it_padded():
    def legend(pads):
        results = [Result("planted", "reuse", "small", "ok", recompiles=1)]
        return str(tables.legend([Run({}, results, {"planted": Lesson("", reuse_pads=pads)})]))

    assert "with pad=True in planted" in legend(True)
    assert "pad=True" not in legend(False)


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
    assert not any("reuse" in workload.variants for workload in catalogue.workloads())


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


# The gate.

TABLE = "scenario,size,variant,0.4.3\nplanted,small,naive,4\nplanted,small,fixed,0\n"
SKIPPED = {"status": "skipped", "reason": "it is off"}
MISMATCH = {"status": "mismatch", "reason": "it differs"}


def check(tmp_path, results, *arguments, jax="0.7.2"):
    (tmp_path / "run.json").write_text(Run({"jax": jax, "method": METHOD}, results).to_json())
    call = "check", "--counts-only", "--results", tmp_path / "run.json", *arguments
    return CliRunner().invoke(main, list(map(str, call)))


@pytest.fixture
def check_planted(write, tmp_path):
    path = write()
    (tmp_path / "expected_counts.csv").write_text(TABLE)

    def check_planted(reuse, *options, **environment):
        found = {"naive": {"recompiles": 4}, "fixed": {"recompiles": 0}, "reuse": reuse}
        results = [
            Result("planted", variant, "small", **{"status": "ok", **fields})
            for variant, fields in found.items()
            if fields is not None
        ]
        return check(tmp_path, results, path, *options, **environment)

    return check_planted


def test_a_table_without_it_fails_and_names_the_step(check_planted):
    done = check_planted({"recompiles": 3})
    assert done.exit_code == 1
    assert "planted reuse: 3 recompiles, with no entry in the table" in done.output
    assert "--update" in done.output


@pytest.mark.parametrize("sample", ["run-method-2.json", "asv-method-2"])
def test_results_as_released_pass(sample):
    call = ["check", "unravel_static", "--results", str(ROOT / "tests/report/samples" / sample)]
    done = CliRunner().invoke(main, call)
    assert (done.exit_code, "3 counts are as expected" in done.output) == (0, True)


def test_once_recorded_it_is_held_like_any_variant(check_planted):
    assert check_planted({"recompiles": 1}, "--update").exit_code == 0
    assert "3 counts are as expected" in check_planted({"recompiles": 1}).output
    for reuse, said in [
        ({"recompiles": 2}, "planted reuse: expected 1 recompile, found 2"),
        (SKIPPED, "planted reuse: expected 1, found skip (it is off)"),
        (MISMATCH, "planted reuse: mismatch: it differs"),
    ]:
        done = check_planted(reuse)
        assert (done.exit_code, said in done.output) == (1, True)
    assert "planted reuse: has no result" in check_planted(None).output


def test_a_skip_on_an_old_release_says_nothing_of_a_new_one(check_planted):
    check_planted(SKIPPED, "--update", jax="0.4.3")
    assert check_planted({"recompiles": 1}).exit_code == 0
    assert check_planted({"recompiles": 1}, jax="0.4.3").exit_code == 1

"""What earlier releases stored opens whole. The samples are as released: add, and never edit."""

import json
import shutil
from pathlib import Path

import pytest

from jitonce.harness import expected, judge, stored
from jitonce.harness.intervals import within_run
from jitonce.harness.records import COUNTS, SAMPLED, Lesson, Result, Run

STORED = {*COUNTS, *SAMPLED} - {"lower_s", "peak_device_bytes", "operations"}  # by the samples
SAMPLES = Path(__file__).parent / "samples"


@pytest.mark.parametrize("sample", ["run-format-1.json", "asv-format-1"])
def test_stored_results_open_whole(sample):
    runs = stored.load([SAMPLES / sample])
    run = runs[0]
    naive, fixed = (
        next(r for r in run.results if r.cell == ("unravel_static", "small", variant))
        for variant in ("naive", "fixed")
    )
    assert (run.jax, naive.recompiles, fixed.recompiles) == ("0.4.3", 20, 0)
    assert all(getattr(fixed, key) is not None for key in STORED - {"equations"})
    assert naive.warm_step_s is None
    assert len(fixed.samples["step_s"]) == 3
    assert within_run(naive, fixed).low > 1
    assert "ravel_pytree" in run.lessons["unravel_static"].code["naive"]


@pytest.mark.parametrize("sample", ["run-method-2.json", "asv-method-2"])
def test_results_measured_in_turns_open_whole(sample):
    (run,) = stored.load([SAMPLES / sample])
    naive, manual, fixed = (
        next(r for r in run.results if r.cell == ("unravel_static", "small", variant))
        for variant in ("naive", "manual", "fixed")
    )
    assert (run.environment["method"], naive.recompiles, manual.recompiles) == (2, 20, 0)
    assert all(getattr(fixed, key) is not None for key in STORED)
    assert (fixed.pinned, len(fixed.cores), len(fixed.samples["step_s"])) == (True, 1, 2)


def test_asv_results_open_without_their_notes(tmp_path, report):
    shutil.copytree(
        SAMPLES / "asv-format-1", tmp_path / "r", ignore=shutil.ignore_patterns("*.notes")
    )
    assert "unravel_static: recompiles on 0.4.3, gone by 0.4.13" in report(tmp_path / "r").output


def without_notes(sample, tmp_path):
    ignore = shutil.ignore_patterns("*.notes")
    return stored.load([shutil.copytree(SAMPLES / sample, tmp_path / "r", ignore=ignore)])


@pytest.mark.parametrize(
    ("sample", "method"), [("asv-format-1", 1), ("asv-method-2", 2), ("asv-every-key", 2)]
)
def test_the_method_is_known_with_notes_or_without(sample, method, tmp_path):
    runs = stored.load([SAMPLES / sample]) + without_notes(sample, tmp_path)
    assert {run.method for run in runs} == {method}


def test_every_key_and_the_cost_per_call_open_from_asv(tmp_path, report):
    (run,), (bare,) = (
        stored.load([SAMPLES / "asv-every-key"]),
        without_notes("asv-every-key", tmp_path),
    )
    notes = [json.loads(file.read_text()) for file in SAMPLES.glob("asv-every-key/*/*.notes")]
    assert [vars(entry) for entry in run.dispatch] == [d for n in notes for d in n["dispatch"]]
    assert [entry.ratio for entry in bare.dispatch] == [entry.ratio for entry in run.dispatch]
    noted = [result for note in notes for result in note["results"]]
    for results in (run.results, bare.results):
        for result, stored_as in zip(results, noted, strict=True):
            assert all(getattr(result, key) == stored_as[key] for key in STORED)
    assert "leaves_1000  filter_jit" in report(SAMPLES / "asv-every-key").output


def test_a_reuse_that_did_not_pad_is_another_benchmark(tmp_path, report):
    def opened(pads):
        results = [Result("toy", "reuse", "small", "ok", version="v", recompiles=1)]
        lessons = {"toy": Lesson("", kind="shapes", reuse_pads=pads)}
        (tmp_path / "run.json").write_text(Run({"jax": "1"}, results, lessons).to_json())
        return stored.load([tmp_path / "run.json"])[0]

    assert judge.of_runs(opened(True), opened(True)).comparisons[0].note is None
    assert "edited" in judge.of_runs(opened(False), opened(True)).comparisons[0].note
    assert "Edited" not in report(SAMPLES / "asv-every-key").output


def test_a_table_without_a_count_column_holds_recompiles(tmp_path):
    (tmp_path / "t.csv").write_text("scenario,size,variant,0.4.3\ntoy,small,naive,9\n")
    cells = expected.ExpectedCounts(tmp_path / "t.csv").cells
    assert cells == {("toy", "small", "naive", "recompiles"): {"0.4.3": 9}}


@pytest.mark.parametrize("key", ["ratio", "recompiles", "notes"])
def test_a_users_own_benchmark_is_passed_over(tmp_path, key):
    (file,) = shutil.copytree(SAMPLES / "asv-method-2", tmp_path / "r").glob("vm/*JAX*")
    document = json.loads(file.read_text())
    document["results"][f"mine.Compression.track_{key}"] = [[2.0], [], "v"]
    file.write_text(json.dumps(document))
    (run,) = stored.load([tmp_path / "r"])
    assert (len(run.results), run.dispatch) == (3, [])

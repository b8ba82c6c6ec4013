"""A user's own repository, tracked by asv as the docs say."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from jitonce._errors import InputError
from jitonce.asv import TRACKED, _spread, check_pins, track
from jitonce.harness import stored

from helpers import cli

pytest.importorskip("asv")

ROOT = Path(__file__).parents[2]
CONF = """{
  // "results_dir": "not this one",
  "version": 1, "project": "mine", "repo": ".", "branches": ["HEAD"], /* as in the docs */
  "environment_type": "existing", "launch_method": "forkserver", "results_dir": "out",
  "plugins": [".jitonce.asv_plugin"],
}"""
# An upgrade in place: the same interpreter has another JAX.
SITE = """
import os, sys
if "boot.py" in " ".join(sys.orig_argv) and os.environ.get("RELEASE"):
    import jax
    jax.__version__ = os.environ["RELEASE"]
"""


@pytest.fixture
def asv(repository, write, tmp_path):
    """Runs asv in a repository with one scenario, `bites`."""
    suite = 'import jitonce.asv\n\njitonce.asv.track(globals(), "scenarios")\n'
    bites = write("lambda i: jax.jit(lambda x: x)(i)").read_text()
    files = {"benchmarks/__init__.py": "", "benchmarks/suite.py": suite, "asv.conf.jsonc": CONF}
    repository.commit({**files, "scenarios/bites.py": bites, "site/sitecustomize.py": SITE})

    def asv(*arguments, **variables):
        if arguments[0] == "run":
            arguments = "run", "--python=same", "--set-commit-hash", "HEAD", *arguments[1:]
        variables = {**os.environ, "HOME": str(tmp_path), "JITONCE_REPEAT": "2", **variables}
        variables["PYTHONPATH"] = variables["ASV_PYTHONPATH"] = str(repository.root / "site")
        command = [sys.executable, "-m", "asv", *arguments]
        return subprocess.run(command, env=variables, capture_output=True, text=True)

    asv("machine", "--yes")
    return asv


def test_tracking_a_users_scenarios(asv, write, repository, tmp_path):
    write(fixed="lambda i: i + 1", name="repository/scenarios/wrong")
    write(top="NEEDS = 'absent'", name="repository/scenarios/skipped")
    (long := tmp_path / ("long" * 30)).mkdir()
    assert "wrong fixed: mismatch" in asv("run", "--show-stderr", TMPDIR=str(long)).stdout

    (found,) = stored.load([repository.root / "out"])
    cells = {(r.scenario, r.variant): r for r in found.results}
    assert (cells["bites", "naive"].recompiles, cells["wrong", "naive"].recompiles) == (4, 0)
    assert cells["bites", "reuse"].recompiles == 0
    assert len(cells["bites", "fixed"].samples["step_s"]) == 2
    assert cells["wrong", "fixed"].status == "mismatch"
    assert found.jax != "unknown"
    assert found.environment["commit"] == repository.git("rev-parse", "HEAD")

    assert asv("publish").returncode == 0
    tiles = json.loads((repository.root / "html/index.json").read_text())["benchmarks"]
    assert tiles.keys() == {f"suite.{s}.track_{k}" for s in ("bites", "wrong") for k in TRACKED}
    steady = "suite.bites.track_warm_step_s.json"
    drawn = json.loads((repository.root / "html/graphs/variants" / steady).read_text())
    assert [line["label"] for line in drawn if len(line["data"]) == 2] == [
        "naive",
        "fixed",
        "reuse",
    ]
    assert "graphs/variants/" in (repository.root / "html/summarygrid.js").read_text()
    (graph,) = (repository.root / "html/graphs").glob(f"arch*/**/{steady}")
    ((_, lines),) = json.loads(graph.read_text())
    assert lines[:2] == [cells["bites", "naive"].step_s, cells["bites", "fixed"].warm_step_s]
    # What asv does not track is in the notes.
    assert (cells["bites", "naive"].warm_step_s, cells["bites", "naive"].retraces) == (None, 4)
    assert cells["skipped", "naive"].reason == "needs absent, which is not installed"


def test_further_keys_are_tracked_on_request():
    namespace = {"__name__": "suite", "__file__": str(ROOT / "benchmarks/suite.py")}
    track(namespace, "scenarios/python_ints.py", keys=["equations"])
    tracked = [name for name in vars(namespace["python_ints"]) if name.startswith("track_")]
    assert tracked == [f"track_{key}" for key in (*TRACKED, "equations", "notes")]
    with pytest.raises(InputError, match="'time' is none of the keys"):
        track(namespace, "scenarios", keys=["time"])


def test_our_benchmarks_load_without_jax():
    """asv imports them all into its fork server, where JAX would take a GPU's memory."""
    code = (
        "import importlib, pkgutil, sys\n"
        "for module in pkgutil.iter_modules(['benchmarks'], 'benchmarks.'):\n"
        "    importlib.import_module(module.name)\n"
        "assert 'benchmarks.suite' in sys.modules and 'jax' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0


def test_asv_compare_finds_no_change_in_notes_or_counts(asv, repository):
    """The first commit is measured as it was before the `reuse` variant."""
    suite = (repository.root / "benchmarks/suite.py").read_text()
    repository.commit({"benchmarks/suite.py": f"{suite}bites.params[0].remove('reuse')\n"})
    asv("run", "-b", "notes|recompiles")
    repository.commit({"benchmarks/suite.py": suite})
    asv("run", "-b", "notes|recompiles")
    before, after = stored.load([repository.root / "out"])
    assert {before.has_reuse, after.has_reuse} == {False, True}
    assert cli("report", "out", "--compare", "HEAD~", "HEAD").returncode == 0
    assert "track_notes" in asv("compare", "HEAD~", "HEAD").stdout
    assert "track_" not in asv("compare", "HEAD~", "HEAD", "--only-changed").stdout


@pytest.mark.parametrize(
    ("samples", "slowdown", "is_found"),
    [([1, 1, 1], 1.9, False), ([1], 2.4, False), ([0.95, 1, 1.05], 3, True), ([1], 100, True)],
)
def test_asv_sees_only_changes_beyond_the_noise(samples, slowdown, is_found):
    from asv._stats import is_different
    from asv_runner.statistics import compute_stats

    a, b = (_spread([x * k for x in samples]) for k in (1, slowdown))
    (median, first), (_, second) = compute_stats(a, 1), compute_stats(b, 1)
    assert median == 1
    assert is_different(a, b, first, second) == is_found


def test_options_and_another_config_reach_the_benchmarks(asv, write, repository):
    repository.write({"sub/other.json": CONF.replace('"out"', '"theirs"').replace('"."', '".."')})
    for name in ("benchmarks", "scenarios"):
        (repository.root / name).rename(repository.root / "sub" / name)
    write(fixed="lambda i: time.sleep(60)", name="repository/sub/scenarios/hangs")
    asv("run", "--config", "sub/other.json", "-eq", "-a", "timeout=4")
    (found,) = stored.load([repository.root / "sub/theirs"])
    cells = {(r.scenario, r.variant): r for r in found.results}
    assert len(cells["bites", "fixed"].samples["step_s"]) == 1
    assert cells["hangs", "fixed"].reason == "timed out after 4 s"


def test_an_upgrade_in_place_loses_and_mislabels_nothing(asv, write, repository):
    def stored_now():
        runs = stored.latest(stored.load([repository.root / "out"]))
        return {run.jax: {r.cell: r.step_s for r in run.results} for run in runs}

    write(name="repository/scenarios/other")
    asv("run", "--quick", RELEASE="1.0")
    baseline = stored_now()["1.0"]
    asv("run", "--quick", "--bench", "bites.track_step_s", RELEASE="2.0")
    found = stored_now()
    assert found["1.0"] == baseline
    assert {cell[0] for cell in found["2.0"]} == {"bites"}
    asv("run", "--quick", RELEASE="2.0")
    found = stored_now()
    assert (found.keys(), found["1.0"]) == ({"1.0", "2.0"}, baseline)
    assert found["2.0"].keys() == baseline.keys()
    assert asv("publish").returncode == 0


@pytest.mark.parametrize("pin", ["jax==0.0.1", "absent-package==1"])
def test_a_row_with_another_jax_fails_loudly(pin):
    with pytest.raises(RuntimeError, match=f"this environment pins {pin}"):
        check_pins(["# a comment", "", "numpy>=1", pin])

"""A user's own repository, tracked by asv as the docs say."""

import os
import subprocess
import sys

import pytest

from jitonce.asv import _spread, check_pins
from jitonce.harness import stored
from jitonce.harness.ratios import noise_of

from helpers import cli

pytest.importorskip("asv")


CONF = """{
  // "results_dir": "not this one",
  "version": 1, "project": "mine", "repo": ".", "branches": ["HEAD"], /* as in the docs */
  "environment_type": "existing", "launch_method": "forkserver", "results_dir": "out",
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


def test_tracking_a_users_scenarios(asv, write, repository):
    write(fixed="lambda i: i + 1", name="repository/scenarios/wrong")
    assert "wrong fixed: mismatch" in asv("run", "--show-stderr").stdout

    (found,) = stored.load([repository.root / "out"])
    cells = {(r.scenario, r.variant): r for r in found.results}
    assert (cells["bites", "naive"].recompiles, cells["wrong", "naive"].recompiles) == (4, 0)
    assert cells["bites", "reuse"].recompiles == 0
    assert len(cells["bites", "fixed"].samples["step_s"]) == 2
    assert cells["wrong", "fixed"].status == "mismatch"
    assert found.jax != "unknown"
    assert found.environment["commit"] == repository.git("rev-parse", "HEAD")

    assert asv("publish").returncode == 0
    assert (repository.root / "html/index.html").exists()


def test_asv_compare_finds_no_change_in_notes_or_counts(asv, repository):
    """The first commit is measured as it was before the `reuse` variant."""
    suite = (repository.root / "benchmarks/suite.py").read_text()
    repository.commit({"benchmarks/suite.py": f"{suite}bites.params[0].remove('reuse')\n"})
    asv("run", "-b", "notes|recompiles|equations")
    repository.commit({"benchmarks/suite.py": suite})
    asv("run", "-b", "notes|recompiles|equations")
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

    a, b = (_spread([x * k for x in samples], noise_of(samples)) for k in (1, slowdown))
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

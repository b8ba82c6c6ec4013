"""A user's own repository, tracked by asv as the docs say."""

import json
import os
import subprocess
import sys

import pytest

from jitonce.asv import check_pins
from jitonce.harness import stored

pytest.importorskip("asv")


def test_tracking_a_users_scenarios(write, tmp_path):
    (tmp_path / "scenarios").mkdir()
    (tmp_path / "benchmarks").mkdir()
    write("lambda i: jax.jit(lambda x: x)(i)", name="scenarios/bites")
    write(fixed="lambda i: i + 1", name="scenarios/wrong")
    (tmp_path / "benchmarks/__init__.py").touch()
    (tmp_path / "benchmarks/suite.py").write_text(
        'import jitonce.asv\n\njitonce.asv.track(globals(), "scenarios")\n'
    )
    conf = {"version": 1, "project": "mine", "repo": ".", "branches": ["HEAD"]}
    conf.update(environment_type="existing", launch_method="forkserver")
    (tmp_path / "asv.conf.json").write_text(json.dumps(conf))
    variables = {**os.environ, "HOME": str(tmp_path), "JITONCE_REPEAT": "2"}

    def run(*command):
        return subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)

    run("git", "init")
    run(
        "git",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.org",
        "commit",
        "--allow-empty",
        "-m",
        "x",
    )
    commit, asv = run("git", "rev-parse", "HEAD").stdout.strip(), (sys.executable, "-m", "asv")
    run(*asv, "machine", "--yes")
    done = run(*asv, "run", "--python=same", "--set-commit-hash", commit, "--show-stderr")
    assert "wrong fixed: mismatch" in done.stdout

    (found,) = stored.load([tmp_path / "results"])
    cells = {(r.scenario, r.variant): r for r in found.results}
    assert (cells["bites", "naive"].recompiles, cells["wrong", "naive"].recompiles) == (4, 0)
    assert len(cells["bites", "fixed"].samples["step_s"]) == 2
    assert cells["wrong", "fixed"].status == "mismatch"
    assert found.jax != "unknown"
    assert found.environment["commit"] == commit

    assert run(*asv, "publish").returncode == 0
    assert (tmp_path / "html/index.html").exists()


@pytest.mark.parametrize("pin", ["jax==0.0.1", "absent-package==1"])
def test_a_row_with_another_jax_fails_loudly(pin):
    with pytest.raises(RuntimeError, match=f"this row pins {pin}"):
        check_pins(["# a comment", "", "numpy>=1", pin])

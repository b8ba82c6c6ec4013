"""Installed outside the checkout, the package works."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import jitonce
from jitonce._compat import backend

from helpers import JAX

ROOT = Path(__file__).parents[1]
UV = [sys.executable, "-m", "uv"]
SWEEP = "import jax\nfor rate in (0.1, 0.2, 0.3):\n    jax.jit(lambda x: rate * x)(1.0)\n"
WORKLOAD = "import jax\ndef workload(size):\n    return jax.jit(lambda i: i + {})\n"


@pytest.mark.parametrize("form", ["sdist", "wheel"])
def test_a_distribution_runs_in_an_environment_of_its_own(repository, tmp_path, form):
    home = tmp_path / "environment"
    subprocess.run([*UV, "build", "--quiet", f"--{form}", "-o", tmp_path, ROOT], check=True)
    (built,) = tmp_path.glob(f"jitonce-{jitonce.__version__}[.-]*")
    subprocess.run([*UV, "venv", "--quiet", "--python", sys.executable, home], check=True)
    subprocess.run(
        [*UV, "pip", "install", "--quiet", "--python", home, built, f"jax=={JAX}"], check=True
    )
    variables = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "XLA_FLAGS")}
    variables["JITONCE_CACHE_DIR"] = str(tmp_path / "cache")

    def says(*arguments, status=0):
        command = [home / "bin/jitonce", *arguments]
        done = subprocess.run(command, env=variables, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    repository.commit({"sweep.py": SWEEP, "step.py": WORKLOAD.format(1)})
    assert jitonce.__version__ in says("--version")
    assert "20 in 20" in says("run", "partial_scan", "--repeat", "1", "--json", "run.json")
    says("report", "run.json", "-o", "page.html")
    assert "partial_scan" in Path("page.html").read_text()
    assert "recompiled 2 times" in says("why", "sweep.py")
    assert ("1 compile avoided" if backend.can_reuse() else "was off") in says("reuse", "sweep.py")
    repository.commit({"mine.py": "from step import workload as w\ndef workload(s): return w(s)"})
    repository.write({"step.py": WORKLOAD.format(2)})
    assert "DIFFERS" in says("compare", "HEAD", ".", "mine.py", "--budget", "0", status=1)


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="not a git checkout")
def test_a_copy_that_is_installed_from_git_has_its_scenarios_and_counts(tmp_path):
    target = tmp_path / "site-packages"
    install = [*UV, "pip", "install", "--python", sys.executable, "--quiet", "--no-deps"]
    subprocess.run([*install, "--target", target, f"git+{ROOT.as_uri()}"], check=True)
    assert (target / "jitonce/py.typed").exists()
    assert not (target / "scenarios").exists()
    assert (target / "jitonce/_workloads/long_scan.py").exists()
    assert (target / "jitonce/report/page.html").exists()

    command = [sys.executable, "-m", "jitonce", "check", "reinit_model"]
    variables = {**os.environ, "PYTHONPATH": str(target)}
    done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "4 counts are as expected" in done.stdout

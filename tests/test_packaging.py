"""Installed outside the checkout, the package works."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("source", [str(ROOT), f"git+{ROOT.as_uri()}"], ids=["wheel", "git"])
def test_an_installed_copy_runs_its_own_scenarios(tmp_path, source):
    if source.startswith("git") and not (ROOT / ".git").exists():
        pytest.skip("not a git checkout")
    target = tmp_path / "site-packages"
    install = [sys.executable, "-m", "uv", "pip", "install", "--python", sys.executable]
    subprocess.run([*install, "--quiet", "--no-deps", "--target", target, source], check=True)
    assert (target / "jitonce/py.typed").exists()
    assert not (target / "scenarios").exists()
    assert (target / "jitonce/_workloads/long_scan.py").exists()
    assert (target / "jitonce/report/page.html").exists()

    command = [sys.executable, "-m", "jitonce", "check", "reinit_model"]
    variables = {**os.environ, "PYTHONPATH": str(target)}
    done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "4 counts are as expected" in done.stdout

"""The scripts around the package."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def test_the_history_of_results_is_kept_and_published(tmp_path):
    """Two scheduled runs, each from a fresh clone, with one row's results each."""
    samples = ROOT / "tests/report/samples/asv-format-1"
    identity = {
        f"GIT_{who}_{what}": "test" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")
    }

    def run(folder, *command):
        variables = {**os.environ, **identity}
        return subprocess.check_output(command, cwd=folder, env=variables, text=True)

    origin = tmp_path / "origin"
    run(tmp_path, "git", "init", origin)
    shutil.copy(ROOT / "asv.conf.json", origin)
    run(origin, "git", "add", ".")
    run(origin, "git", "commit", "-m", "Start")
    commit = run(origin, "git", "rev-parse", "HEAD").strip()
    for release, other in [("0.4.3", "0.4.13"), ("0.4.13", "0.4.3")]:
        clone, row = tmp_path / f"clone{release}", tmp_path / f"row{release}"
        shutil.copytree(samples, row, ignore=shutil.ignore_patterns(f"*JAX{other}.json"))
        (file,) = row.glob("*/*JAX*.json")
        file.write_text(re.sub(r'(?<="commit_hash": ")\w+', commit, file.read_text()))
        run(tmp_path, "git", "clone", origin, clone)
        run(clone, sys.executable, ROOT / "benchmarks/rows/history.py", row, "--site", "site")
        run(clone, "git", "push", "origin", "results")
    page = (clone / "site/index.html").read_text()
    assert "recompiles on 0.4.3, gone by 0.4.13" in page
    assert "Speed-up of fixed" in page
    assert not re.search(r"\d [mu]s\b", page), "times from two machines say nothing"
    tracked = json.loads((clone / "site/history/index.json").read_text())["benchmarks"]
    assert {about["unit"] for about in tracked.values()} & {"count", "seconds"} == {"count"}


@pytest.mark.parametrize(("rows", "status"), [(["oldest", "newest"], 0), (["0.4.3"], 1)])
def test_arm_linux_leaves_out_the_rows_that_it_cannot_run(rows, status):
    code = (
        "import platform, runpy, sys; platform.machine = lambda: 'aarch64'\n"
        "sys.path.insert(0, 'benchmarks/rows'); runpy.run_module('rows', run_name='__main__')"
    )
    command = [sys.executable, "-c", code, "select", *rows]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stdout.count("-E "), "0.4.3" in done.stdout) == (
        status,
        1 - status,
        False,
    )
    assert "JAX 0.4.3 has no jaxlib for ARM Linux, so its row is left out" in done.stderr

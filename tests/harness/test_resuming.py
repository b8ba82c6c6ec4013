"""`jitonce run --resume`, and `make gpu`, which rests on it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from jitonce._errors import InputError
from jitonce.harness import resuming, scenario
from jitonce.harness.records import Result, Run

from helpers import cli

ROOT = Path(__file__).parents[2]
LOGS = "open({log!r}, 'a').write('{name} ')"
# As if nothing were installed but JAX, Equinox, Optax, Click, Rich and psutil.
BARE = "import sys\nsys.modules.update(dict.fromkeys(['packaging', 'uv', 'jinja2', 'matplotlib']))"


def test_it_goes_on_where_it_was_killed(tmp_path):
    def write(name, top=""):
        logs = LOGS.format(log=str(tmp_path / "log"), name=name)
        (tmp_path / f"{name}.py").write_text(f"{logs}\n{top}\nworkload = lambda size: abs")

    def run():
        (tmp_path / "log").write_text("")
        call = "run", "a.py", "b.py", "c.py", "--repeat", 1, "--resume", "--json", "out.json"
        return cli(*call, cwd=tmp_path).returncode, (tmp_path / "log").read_text().split()

    write("a", "1 / 0")
    write("b")
    write("c", "import psutil; psutil.Process().parents()[1].kill()")
    assert run() == (-9, ["a", "b", "c"])
    before = json.loads((tmp_path / "out.json").read_text())["results"]
    write("a")
    write("c")
    assert run() == (0, ["c", "a"])
    after = json.loads((tmp_path / "out.json").read_text())["results"]
    assert (after[0], len(after)) == (before[1], 3)
    assert not list(tmp_path.glob("out.json.*"))
    write("b", "1 / 0")
    assert run() == (1, ["b"])
    assert json.loads((tmp_path / "out.json.previous").read_text())["results"] == after


def test_more_processes_are_measured_again(write):
    planted = scenario.load(write())
    samples = {"first_step_s": [1.0, 1.0]}
    run = Run(
        {}, [Result("planted", "naive", "small", "ok", None, planted.version, samples=samples)]
    )
    assert [resuming.unfinished(run, [planted], "small", n) for n in (2, 3)] == [[], [planted]]


def test_another_host_may_go_on_but_not_another_card():
    earlier = Run({"device_name": "Card", "machine": "one"})
    run = resuming.continued(earlier, Run({"device_name": "Card", "machine": "two"}))
    assert [sitting["machine"] for sitting in run.environment["resumed"]] == ["two"]
    with pytest.raises(InputError, match="it has device_name Card, and this run has Other"):
        resuming.continued(run, Run({"device_name": "Other"}))


def test_make_gpu_installs_nothing_and_needs_few_packages(tmp_path):
    options = "DEVICE=cpu", f"PYTHON={sys.executable}", f"GPU_RESULTS={tmp_path}/run.json"
    printed = subprocess.check_output(["make", "-nB", "gpu", *options], cwd=ROOT, text=True)
    assert "pip" not in printed
    headline = (ROOT / "benchmarks/headline.txt").read_text().split()
    assert f"{' '.join(headline)} scenarios/" in printed

    (tmp_path / "sitecustomize.py").write_text(BARE)
    variables = {**os.environ, "PYTHONPATH": str(tmp_path)}
    call = "run", "growing_cache", "--repeat", 1, "--resume", "--json", tmp_path / "run.json"
    done = cli(*call, env=variables)
    assert (done.returncode, "skipped" in done.stdout) == (0, False), done.stdout + done.stderr

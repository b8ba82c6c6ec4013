"""`jitonce compare` in a user's repository. Planted waits stand in for slow code."""

import os
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

import psutil
import pytest

from jitonce.harness.probe.imports import SourceTree

WORKLOAD = """\
import numpy as np
{top}
import mine

STEPS = 2

def workload(size):
    return lambda i: mine.step(np.ones(3, np.float32))
"""
PLAIN = "import jax\nstep = jax.jit(lambda x: x * 2)\n"
OTHER = PLAIN.replace("2", "3")


def test_identical_revisions(repository, compare, tmp_path):
    repository.commit({"mine.py": PLAIN, "bench/double.py": WORKLOAD.format(top="")})
    repository.git("tag", "v1")
    done = compare("v1", "main", "bench", "-o", tmp_path / "out.md")
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.document["format"] == 1
    assert set(done.rows) == {
        *("first_step_s", "compile_s", "step_s", "warm_step_s"),
        *("recompiles", "retraces", "equations", "operations", "outputs"),
    }
    wanted = {"scenario": "double", "variant": "workload", "size": "small", "key": "equations"}
    wanted |= {"a": 1, "b": 1, "ratio": 1, "low": None, "high": None, "verdict": "same"}
    assert done.rows["equations"].items() >= wanted.items()
    assert done.stdout.startswith(("SAME", "NO CHANGE FOUND"))
    assert "equations" not in done.stdout
    assert "<details><summary>" in (tmp_path / "out.md").read_text()
    assert done.document["cautions"] == []
    assert repository.git("status", "--porcelain", "--untracked-files=no") == ""


def test_planted_changes_in_the_working_tree(repository, compare):
    repository.commit({"mine.py": PLAIN})
    changed = """
import time, jax
twice = jax.jit(lambda x: x * 3 - x)
def step(x):
    time.sleep(0.03)
    jax.eval_shape(lambda x: x, x)
    return twice(x)
"""
    repository.write({"mine.py": changed, "double.py": WORKLOAD.format(top="")})
    done = compare("HEAD", ".", "double.py")
    assert done.returncode == 1
    assert done.stdout.startswith("SLOWER")
    assert [done.verdicts[key] for key in ("warm_step_s", "retraces", "equations")] == [
        "slower"
    ] * 3
    assert (done.verdicts["outputs"], done.verdicts["recompiles"]) == ("same", "same")
    assert "1 equation became 2" in done.stdout


@pytest.mark.parametrize(
    ("package", "scenario", "top", "on_path"),
    [
        ("mine/__init__.py", "double.py", "", None),
        ("src/mine/__init__.py", "bench/double.py", "", "src"),
        ("code/py/mine.py", "bench/double.py", "", "code/py"),
        ("mine.py", "bench/double.py", "import sys; sys.path.insert(0, '.')", None),
    ],
    ids=["beside", "src", "editable", "own-path"],
)
def test_each_side_imports_its_own_revision(repository, compare, package, scenario, top, on_path):
    repository.commit({package: PLAIN})
    repository.commit({package: OTHER, scenario: WORKLOAD.format(top=top)})
    variables = {**os.environ, "PYTHONPATH": str(repository.root / (on_path or "nowhere"))}
    done = compare("HEAD~", "HEAD", scenario, env=variables)
    assert (done.returncode, done.verdicts["outputs"]) == (1, "differs")
    assert "holds 3 where A's holds 2" in done.stdout


def test_generated_files_and_submodules_come_along(repository, compare, tmp_path):
    inner = type(repository)(tmp_path / "inner")
    inner.commit({"__init__.py": PLAIN})
    repository.git(
        "-c", "protocol.file.allow=always", "submodule", "add", str(inner.root), "mine/core"
    )
    package = "from mine._version import NUMBER\nfrom mine.core import step\n"
    files = {".gitignore": "_version.py", "mine/_version.py": "NUMBER = 1"}
    repository.commit({**files, "mine/__init__.py": package, "w.py": WORKLOAD.format(top="")})
    repository.write({"mine/core/__init__.py": OTHER})
    assert "holds 3 where A's holds 2" in compare("HEAD", ".", "w.py").stdout


def test_code_that_both_sides_share_is_pointed_out(repository, compare):
    repository.commit({"bench/mine.py": PLAIN})
    repository.write({"bench/mine.py": OTHER, "bench/w.py": WORKLOAD.format(top="")})
    repository.commit({})
    done = compare("HEAD~", ".", "bench")
    assert "import nothing from the repository" in done.stdout
    assert "HEAD~ ran the working tree's bench/mine.py" in done.stdout


def test_with_no_name_it_says_first_that_it_runs_the_catalogue(repository, compare):
    checkout = {"scenarios/_shared/.keep": "", "src/jitonce/.keep": ""}  # with a catalogue of one
    repository.commit({**checkout, "mine.py": PLAIN, "scenarios/w.py": WORKLOAD.format(top="")})
    said = compare("HEAD", ".").stderr
    assert said.startswith("No file is named, so this compares 1 of")
    assert "jitonce compare HEAD . FILE.py" in said
    assert "No file is named" not in compare("HEAD", ".", "scenarios/w.py").stderr


def test_an_interpreter_inside_the_repository_is_not_its_code(tmp_path):
    around = str(Path(sysconfig.get_path("stdlib")).parent)
    assert SourceTree(around, around).imported()["packages"] == []
    assert SourceTree(around, str(tmp_path)).imported()["borrowed"] == []


def test_a_side_that_fails_differs_and_shows_where(repository, compare):
    repository.commit({"mine.py": PLAIN, "w.py": WORKLOAD.format(top="")})
    repository.write({"mine.py": "def step(x):\n    return 1 / 0\n"})
    done = compare("HEAD", ".", "w.py")
    assert (done.returncode, done.verdicts) == (1, {"outputs": "differs"})
    assert "failed on B" in done.stdout
    assert 'mine.py", line 2, in step' in done.stdout


def test_unseeded_outputs_are_not_blamed_on_b(repository, compare):
    repository.commit({"mine.py": "import os\nstep = lambda x: os.getpid()"})
    repository.write({"w.py": WORKLOAD.format(top="")})
    done = compare("HEAD", ".", "w.py")
    assert done.verdicts["outputs"] == "undecided"
    assert "seed its inputs" in done.rows["outputs"]["note"]


def test_an_unsteady_or_nan_output_hides_no_other(repository, compare):
    source = "import os\nstep = lambda x: (os.getpid(), float('nan'), {})"
    repository.commit({"mine.py": source.format(2)})
    repository.write({"mine.py": source.format(3), "w.py": WORKLOAD.format(top="")})
    assert "output[2] holds 3 where A's holds 2" in compare("HEAD", ".", "w.py").stdout


def test_an_interpreter_with_nothing_but_jax(repository, compare, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    (packages,) = (tmp_path / "bare").glob("lib/*/site-packages")
    for found in Path(sysconfig.get_path("purelib")).iterdir():
        if found.name.startswith(("jax", "numpy", "scipy", "ml_dtypes", "opt_einsum")):
            (packages / found.name).symlink_to(found)
    (packages / "mine.py").write_text(OTHER)
    repository.write({"mine.py": PLAIN, "w.py": WORKLOAD.format(top="")})
    assert "holds 3 where A's holds 2" in compare(".", tmp_path / "bare/bin/python", "w.py").stdout
    repository.write({"b/mine.py": PLAIN, "b/w.py": WORKLOAD.format(top="")})
    assert "has its own mine, but ran the one beside" in compare(".", tmp_path / "bare", "b").stdout


def test_each_side_has_its_own_jitonce(repository, compare):
    repository.commit({"src/jitonce/__init__.py": "ANSWER = 1"})
    repository.commit({"src/jitonce/__init__.py": "ANSWER = 2"})
    repository.write(
        {"w.py": "import jitonce\ndef workload(size): return lambda i: jitonce.ANSWER"}
    )
    assert "holds 2 where A's holds 1" in compare("HEAD~", "HEAD", "w.py").stdout


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_leaves_nothing_behind(repository, tmp_path, number):
    repository.commit({"w.py": "import time\ntime.sleep(60)\ndef workload(size): pass"})
    (scratch := tmp_path / "scratch").mkdir()
    start = "import signal as s; s.signal(2, s.default_int_handler); import jitonce.__main__"
    command = [sys.executable, "-c", start, "compare", "HEAD", ".", "w.py"]
    variables = {**os.environ, "TMPDIR": str(scratch)}
    with psutil.Popen(command, env=variables, stderr=subprocess.PIPE) as process:
        assert process.stderr.read(5) == b"[1/1]"
        workers = process.children()
        process.send_signal(number)
        assert process.wait() == 128 + number
    assert not any(worker.is_running() for worker in workers)
    assert list(scratch.iterdir()) == []


def test_nothing_compared_is_no_pass(repository, compare):
    repository.commit({"w.py": WORKLOAD.format(top="NEEDS = ('absent',)")})
    done = compare("HEAD", ".", "w.py")
    assert done.returncode == 2
    assert "needs absent" in done.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["mian", "."], "'mian' is not a revision"),
        (["head", "."], "'head' is not a revision"),
        (["HEAD", "/bin/true"], "JAX does not start in /bin/true"),
        (["HEAD", ".", "--threshold", "nan"], "not finite"),
        (["HEAD", ".", "--threshold", "0.9"], "--threshold"),
    ],
)
def test_a_wrong_call(repository, compare, arguments, message):
    repository.commit({})
    done = compare(*arguments, "python_ints")
    assert done.returncode == 2
    assert message in done.stderr

"""`jitonce why` and the pytest mark, run as a user would."""

import json
import subprocess
import sys

import pytest

from helpers import cli

LOOP = """\
import jax, numpy as np
f = jax.jit(lambda x: x + 1)
for n in (1, 2, 3):
    f(np.ones(n))
"""


def why(folder, source, *arguments):
    (folder / "train.py").write_text(source)
    return cli("why", *arguments, cwd=folder)


def test_report_and_json(tmp_path):
    done = why(tmp_path, "import os; os.chdir('/')\n" + LOOP, "--json", "out.json", "train.py")
    document = json.loads((tmp_path / "out.json").read_text())
    (entry,) = document["recompiles"]
    assert (done.returncode, done.stdout, document["format"]) == (0, "", 1)
    assert (entry["file"], entry["line"], entry["count"]) == (str(tmp_path / "train.py"), 5, 2)
    assert entry.keys() >= {"function", "cause", "path", "before", "after", "seconds", "advice"}
    assert "lost to 2 recompiles" in done.stderr
    assert "f(np.ones(n))" in done.stderr


@pytest.mark.parametrize("target", [["train.py"], ["-m", "train"]])
def test_the_script_runs_as_under_python(tmp_path, target):
    (tmp_path / "beside.py").write_text("NAME = 'beside'")
    source = (
        "import os, sys, beside\n"
        "print(__name__, __file__, sys.argv, beside.NAME, 'numpy' in sys.modules)\n"
        "os.environ['JAX_ENABLE_X64'] = '1'\n"
        "import jax\n"
        "print(jax.numpy.ones(1).dtype)\n"
        "sys.exit(7)\n"
    )
    arguments = [*target, "--json", "x", "--help", "--", "-m"]
    done = why(tmp_path, source, *arguments)
    plain = subprocess.run(
        [sys.executable, *arguments], cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (7, plain.stdout)
    assert "float64" in done.stdout
    assert done.stderr.splitlines()[-1].startswith("jitonce: no recompiles")


@pytest.mark.parametrize(
    ("ending", "status"),
    [("1 / 0", 1), ("import signal; signal.raise_signal(signal.SIGINT)", -2)],
)
def test_the_report_also_comes_after_an_exception_or_ctrl_c(tmp_path, ending, status):
    done = why(tmp_path, LOOP + ending, "train.py")
    traceback, _, report = done.stderr.partition("jitonce: ")
    assert done.returncode == status
    assert 'train.py", line 5' in traceback
    assert "observe" not in traceback
    assert "2 recompiles" in report


@pytest.mark.parametrize(("budget", "status"), [("1", 1), ("2", 0)])
def test_budget(tmp_path, budget, status):
    source = LOOP + "log = open('log', 'w'); log.write('kept')"
    assert why(tmp_path, source, "--max-recompiles", budget, "train.py").returncode == status
    assert (tmp_path / "log").read_text() == "kept"


@pytest.mark.parametrize(
    "arguments", [["absent.py"], ["-m", "absent"], ["--json", "absent/out.json", "train.py"]]
)
def test_bad_input(tmp_path, arguments):
    done = why(tmp_path, "print('ran')", *arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert "absent" in done.stderr


@pytest.mark.parametrize("name", ["train.py", "train"])
def test_json_never_overwrites_the_script(tmp_path, name):
    (tmp_path / name).write_text("print('ran')")
    done = cli("why", "--json", name, name, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert (tmp_path / name).read_text() == "print('ran')"


def test_the_pytest_mark(tmp_path):
    body = "".join(f"    {line}\n" for line in LOOP.splitlines())
    (tmp_path / "test_it.py").write_text(
        "import sys, pytest\n"
        "def test_free(): assert 'jax' not in sys.modules\n"
        f"@pytest.mark.max_recompiles(0)\ndef test_over():\n{body}"
        f"@pytest.mark.max_recompiles(2)\ndef test_within():\n{body}"
        "@pytest.mark.max_recompiles()\ndef test_no_number(): pass\n"
    )
    command = [sys.executable, "-m", "pytest", "--strict-markers", "-p", "no:jaxtyping"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "2 failed, 2 passed" in done.stdout
    assert "test_it.py:8: <lambda> recompiled 2 times" in done.stdout
    assert "takes one whole number" in done.stdout


@pytest.mark.parametrize("closing", ["2>&-", "2>/dev/full"])
def test_a_stderr_that_takes_nothing_changes_neither_the_status_nor_the_json(tmp_path, closing):
    (tmp_path / "train.py").write_text(LOOP + "raise SystemExit(7)")
    command = f'"$0" -m jitonce why --live --json out.json train.py {closing}'
    assert subprocess.run(["sh", "-c", command, sys.executable], cwd=tmp_path).returncode == 7
    assert json.loads((tmp_path / "out.json").read_text())["recompiles"]


def test_the_verdict_is_a_command_that_can_be_pasted(tmp_path):
    source = "import jax\nfor _ in range(3): jax.jit(lambda x: x + 1)(1.0)"
    done = why(tmp_path, source, "train.py", "two words")
    assert done.stderr.startswith("jitonce: `jitonce reuse train.py 'two words'` would save ")

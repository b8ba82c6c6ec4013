"""`jitonce reuse` and `pytest --jitonce-reuse`, each in a process of its own."""

import re
import subprocess
import sys

import pytest

from helpers import cli

SWEEP = """\
import os, sys
os.environ["JAX_ENABLE_X64"] = "1"
import jax, numpy as np
jax.config.update("jax_num_cpu_devices", 3)
for scale in range(2, 7):
    result = jax.jit(lambda x: x * scale)(np.ones(2))
for size in range(1, 4):
    jax.jit(lambda x: -x)(np.ones(size))
print(result, result.dtype, jax.device_count(), sys.argv[1:])
sys.exit(3)
"""
CACHED = """\
import sys, jax, jitonce, numpy as np
from jitonce.observe.recorder import Recorder
jax.devices()
handle = jitonce.reuse()
jax.config.update("jax_compilation_cache_dir", "cache")
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
with Recorder() as recorder:
    for scale in (2.0, *map(float, sys.argv[1:])):
        print(jax.jit(lambda x: x * scale)(np.float32(10)), end=" ")
print(recorder.take().compiles, handle.shared)
"""
OWN = """\
import os, sys
def imported():
    return sorted({name.split(".")[0] for name in sys.modules} - {"atexit", "sitecustomize"})
ours = "JITONCE_REUSE", "PYTHONPATH"  # which lead children to the command
print(imported(), sys.path, sorted(v for v in os.environ.items() if not v[0].startswith(ours)))
import click, jax
for scale in (3.0, 4.0, 5.0):
    jax.jit(lambda x: x * scale)(1.0)
print(click.WHOSE, [name for name in imported() if name != "jitonce"])
"""
TESTS = """\
import jax, numpy as np, pytest

@pytest.mark.parametrize("scale", range(2, 7))
def test_scaling(scale):
    assert jax.jit(lambda x: x * scale)(np.float32(2)) == 2 * scale
"""


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True)


def test_a_script_keeps_its_settings_arguments_output_and_status(folder):
    pytest.importorskip("click")
    (folder / "sweep.py").write_text(SWEEP)
    done = cli("reuse", "sweep.py", "--exact", "a b")
    assert (done.returncode, done.stdout) == (3, "[6. 6.] float64 3 ['--exact', 'a b']\n")
    assert re.sub(r"[\d.]+ m?s\b", "T", done.stderr).splitlines()[-5:] == [
        "jitonce reuse: 3 compiles avoided, which saved about T.",
        "5 programs compiled, 1 of them to take varying data as arguments.",
        "Still compiled again from the same place:",
        "  sweep.py:8  <lambda>: 2 more times, T",
        "`jitonce why sweep.py --exact 'a b'` says what differs.",
    ]
    assert "0 compiles avoided" in cli("reuse", "--exact", "--no-store", "-m", "sweep").stderr


def test_scripts_that_are_missing_fail_or_use_no_jax(folder):
    pytest.importorskip("click")
    missing = cli("reuse", "missing.py")
    assert (missing.returncode, missing.stderr) == (2, "Error: missing.py: no such file\n")
    assert "Name the script alone" in cli("reuse", "python3", "missing.py").stderr
    assert cli("reuse", ".").stderr == "Error: .: a folder with no __main__.py\n"
    assert "exclude each other" in cli("reuse", "--store", "a", "--no-store", "b.py").stderr
    (folder / "broken.py").write_text("1 / 0")
    broken = cli("reuse", "broken.py")
    assert broken.returncode == 1
    assert broken.stderr.endswith(
        "zero\njitonce reuse: the script and its children compiled nothing.\n"
    )


def test_the_disk_cache_serves_other_data_in_a_later_process(folder):
    (folder / "cached.py").write_text(CACHED)
    assert python("cached.py", "3", "4").stdout == "20.0 30.0 40.0 2 1\n"
    assert python("cached.py", "5", "6").stdout == "20.0 50.0 60.0 0 1\n"


def test_the_summary_tells_a_load_from_a_compile(folder):
    (folder / "cached.py").write_text(CACHED + "print(handle.compiled, handle.loaded, handle)")
    assert "\n2 0 " in (first := python("cached.py", "3").stdout)
    assert "2 programs compiled, 1 of them" in first
    assert "\n2 2 " in (second := python("cached.py", "5").stdout)
    assert second.endswith("0 programs compiled. 2 loaded from JAX's disk cache.\n")


@pytest.mark.parametrize("arguments", [["own.py"], ["-m", "own"]])
def test_a_script_meets_none_of_our_imports(folder, arguments):
    pytest.importorskip("click")
    (folder / "click.py").write_text("WHOSE = 'mine'")
    (folder / "own.py").write_text(OWN)
    done, plain = cli("reuse", *arguments), python(*arguments)
    assert "1 compile avoided" in done.stderr
    assert done.stdout == plain.stdout != ""


def test_the_pytest_option(folder, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    (folder / "test_it.py").write_text(TESTS)
    done = python("-m", "pytest", "-p", "jitonce.pytest_plugin", "--jitonce-reuse")
    assert done.returncode == 0, done.stdout
    assert "jitonce reuse: 3 compiles avoided" in done.stdout

"""Machines unlike a developer's: a long TMPDIR, a container, and Windows."""

import os
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from jitonce.harness import quota, scenario, side_runner
from jitonce.harness.probe import environment
from jitonce.harness.runner import Harness

from helpers import cli

SAMPLE = Path(__file__).parents[1] / "report/samples/run-method-2.json"
BINDS = """
import multiprocessing.connection
multiprocessing.connection.Listener().close()
"""
WINDOWS = """
import os, signal, subprocess, sys, psutil, uuid, ctypes, asyncio, zoneinfo, sysconfig
sys.modules["fcntl"] = None
for name in ("fork", "geteuid", "killpg", "waitid", "sched_getaffinity", "O_NOFOLLOW"):
    delattr(os, name)
for name in ("SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGALRM", "SIGCHLD", "SIGKILL"):
    delattr(signal, name)
del signal.pthread_sigmask, signal.sigtimedwait
sys.platform = "other"
"""


def test_a_scenario_can_make_sockets_under_a_long_tmpdir(write, tmp_path, monkeypatch):
    (long := tmp_path / ("long" * 30)).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(long))
    with Harness() as harness:
        results = harness.measure(scenario.load(write(top=BINDS)).as_written())
        assert any(long.iterdir())  # the files still go where the user said
    assert [result.reason for result in results] == [None, None]
    assert not any(long.iterdir())


@pytest.fixture
def container(tmp_path, monkeypatch):
    def container(membership, files):
        for name, text in {"cgroup": membership, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        monkeypatch.setattr(quota, "_MEMBERSHIP", tmp_path / "cgroup")
        monkeypatch.setattr(quota, "_GROUPS", tmp_path)

    return container


def version_1(allowed):
    files = {"cpu.cfs_quota_us": allowed, "cpu.cfs_period_us": 100000}
    return "2:memory:/a\n1:cpu,cpuacct:/docker/a", {f"cpu,cpuacct/{k}": v for k, v in files.items()}


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 1.5),
        ("0::/", {"cpu.max": "max 100000"}, None),
        ("0::/job/step", {"job/cpu.max": "50000 100000", "job/step/cpu.max": "max 100000"}, 0.5),
        (*version_1(200000), 2),
        (*version_1(-1), None),
        ("0::/", {}, None),
    ],
)
def test_a_cpu_quota_is_read(container, membership, files, cores):
    container(membership, files)
    assert quota.cpu_quota() == cores


def test_no_more_cores_are_used_than_the_quota_pays_for(container, harness, monkeypatch, write):
    container("0::/", {"cpu.max": "250000 100000"})
    with monkeypatch.context() as host:
        host.setattr(psutil, "cpu_percent", lambda *_, **__: [9.0] * 62 + [0.0] * 2)
        host.setattr(os, "cpu_count", lambda: 64)
        host.setattr(os, "sched_getaffinity", lambda _: set(range(64)))
        assert (
            set(harness.choose_cores("small"))
            == set(side_runner._allowed_cores.__wrapped__())
            == {62, 63}
        )
        assert environment.describe().items() >= {"cores": 2, "cpu_quota": 2.5}.items()
    allowed = [max(os.sched_getaffinity(0))]
    monkeypatch.setattr(side_runner, "_allowed_cores", lambda: allowed)
    large = scenario.load(write(top="SIZES = 'large'")).as_written()
    assert [(r.cores, r.pinned) for r in harness.measure(large, "large")] == [(allowed, False)] * 2


@pytest.mark.skipif(sys.platform != "linux", reason="takes away what Linux has")
@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        (["--help"], 0, "reuse"),
        (["run", "python_ints"], 2, "measuring needs fork()"),
        (["history"], 2, "measuring needs fork()"),
        (["cache"], 2, "on Windows"),
        (
            ["check", "unravel_static", "--results", SAMPLE, "--expected", "t.csv", "--update"],
            0,
            "UPDATED",
        ),
        (["why", "s.py"], 0, "recompiled once"),
        (["reuse", "s.py"], 0, "Not all was stored"),
    ],
)
def test_without_what_windows_lacks(tmp_path, arguments, status, said):
    (tmp_path / "sitecustomize.py").write_text(WINDOWS)
    (tmp_path / "s.py").write_text("import jax\nfor i in (2, 3):\n    jax.jit(lambda x: x * i)(1)")
    done = cli(*arguments, cwd=tmp_path, env={**os.environ, "PYTHONPATH": str(tmp_path)})
    assert (done.returncode, said in done.stdout + done.stderr) == (status, True), done.stderr

"""The GPU path. Only the tests that are marked `gpu` meet a card, and the others a stand-in."""

import json
import os
import subprocess
import sys
import types
from pathlib import Path

import jax
import pytest
from click.testing import CliRunner

from jitonce._compat import backend
from jitonce.cli import main
from jitonce.harness import asv_notes, machines, processes, scenario, stored
from jitonce.harness.probe import environment, startup
from jitonce.harness.records import METHOD, Result, Run
from jitonce.observe.recorder import Recorder

from helpers import cli

PLUGIN = "def initialize():\n    raise RuntimeError('the driver is too old')\n"


def test_asking_for_a_gpu_where_there_is_none_shows_what_jax_said(tmp_path, monkeypatch):
    (tmp_path / "jax_plugins").mkdir()
    (tmp_path / "jax_plugins/planted.py").write_text(PLUGIN)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    done = cli("run", "python_ints", "--device", "gpu", "--json", tmp_path / "out.json")
    assert done.returncode == 2
    assert "no GPU is available" in done.stderr
    assert "the driver is too old" in done.stderr
    assert not (tmp_path / "out.json").exists()


def test_processes_keep_the_cpu_for_callbacks_and_share_the_card(tmp_path, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "true")
    found = processes.variables("gpu", tmp_path, {})
    assert (found["JAX_PLATFORMS"], found["XLA_PYTHON_CLIENT_PREALLOCATE"]) == ("cuda,cpu", "false")


def test_the_tests_fail_if_a_gpu_is_asked_for_and_absent():
    variables = {**os.environ, "JITONCE_DEVICE": "gpu", "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, "-m", "pytest", "--collect-only", Path(__file__)]
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert done.returncode == pytest.ExitCode.USAGE_ERROR
    assert "JITONCE_DEVICE=gpu, but JAX has no GPU" in done.stderr


@pytest.mark.gpu
def test_a_scenario_is_measured_on_the_card(tmp_path):
    done = cli("run", "python_ints", "--device", "gpu", "--repeat", 1, "--json", tmp_path / "o")
    assert done.returncode == 0, done.stdout + done.stderr
    run = json.loads((tmp_path / "o").read_text())
    assert run["environment"]["device_name"] == jax.devices()[0].device_kind
    assert run["environment"]["cuda"]
    assert [result["recompiles"] for result in run["results"][:3]] == [20, 0, 0]
    assert all(result["peak_device_bytes"] > 0 for result in run["results"][:3])


@pytest.mark.gpu
def test_the_programs_that_load_the_libraries_compile():
    with Recorder() as recorder:
        startup.start_device_libraries()
    assert recorder.take().compiles == 3


def test_the_card_is_described(tmp_path, monkeypatch):
    card = types.SimpleNamespace(platform="gpu", device_kind="Card")
    card.client = types.SimpleNamespace(platform_version="PJRT C API\ncuda 12090")
    card.memory_stats = lambda: {"peak_bytes_in_use": 5}
    for name in ("devices", "local_devices"):
        monkeypatch.setattr(jax, name, lambda: [card])
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 580.65.06\necho 580.65.06\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    found = environment.describe()
    assert (found["device_name"], found["cuda"], found["driver"]) == ("Card", "12.9", "580.65.06")
    assert backend.peak_device_bytes() == 5


def test_two_cards_are_two_machines():
    def run(device, name):
        return Run({"machine": "one", "processor": "Chip", "device": device, "device_name": name})

    cpu, old, new = run("cpu", "Chip"), run("gpu", "Old card"), run("gpu", "New card")
    assert machines.share_a_machine([cpu, old, old])
    assert not machines.share_a_machine([old, new])
    assert len(set(stored.labels([old, new]))) == 2
    assert asv_notes.environment_key(old.environment) != asv_notes.environment_key(new.environment)


@pytest.mark.parametrize("name", ["expected_counts.csv", "other.csv"])
def test_a_gpus_counts_never_replace_the_cpus(write, tmp_path, name):
    path, table = write(), tmp_path / name

    def check(device, count, *options):
        version = scenario.load(path).version
        results = [
            Result("planted", variant, "small", "ok", version=version, recompiles=count)
            for variant in ("naive", "fixed")
        ]
        run = Run({"jax": "1.0", "method": METHOD, "device": device}, results)
        (tmp_path / "run.json").write_text(run.to_json())
        call = ["check", path, "--results", tmp_path / "run.json", "--expected", table, *options]
        return CliRunner().invoke(main, list(map(str, call))).exit_code

    check("cpu", 4, "--update")
    before = table.read_text()
    assert (check("gpu", 4), check("gpu", 5)) == (0, 1)
    check("gpu", 5, "--update")
    assert (check("gpu", 5), check("gpu", 4), check("cpu", 4), check("cpu", 5)) == (0, 1, 0, 1)
    assert table.read_text() == before

"""`jit(pad=True)`, `jitonce reuse --pad` and `pytest --jitonce-pad`."""

import os
import pickle
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jitonce
from jitonce.observe.recorder import Recorder

from helpers import cli

TESTS = """\
import jax, numpy as np

def test_means():
    mean = jax.jit(lambda x: x.mean())
    assert [round(float(mean(np.arange(n) * 2))) for n in range(20, 26)] == list(range(19, 25))

if __name__ == "__main__":
    test_means()
"""
SAID = "2 programs compiled, 1 of them padded to take varying sizes."


def centred(x, scale=2.0):
    return {"x": (x - x.mean()) * scale, "n": len(x)}


def ramp(n):
    return np.arange(n, dtype=np.float32)


def test_jit_pads_its_own_function_alone(padded_calls, assert_rounding_alone):
    function, sizes = jitonce.jit(centred, pad=True), [*range(20, 30), 22, 22]
    with Recorder() as recorder:
        results = [function(ramp(n)) for n in sizes]
    assert (recorder.take().compiles, len(padded_calls)) == (2, len(sizes) - 1)
    assert_rounding_alone(results[:3], [jitonce.jit(centred)(ramp(n)) for n in sizes[:3]])
    assert len(padded_calls) == len(sizes) - 1


def test_jit_pads_what_a_rebuilt_function_captures(padded_calls):
    def fit(data):
        return jitonce.jit(lambda at: ((data - at) ** 2).mean(), pad=True)(1.0)

    for n in range(20, 25):
        assert fit(jax.device_put(ramp(n))) == pytest.approx(((ramp(n) - 1) ** 2).mean())
    assert len(padded_calls) == 4


def test_jit_sees_a_captured_value_change(padded_calls):
    scale = 1.0
    function = jitonce.jit(lambda x: x.sum() * scale, pad=True)
    for n, scale in ((20, 2.0), (21, 2.0), (21, 3.0), (21, 4.0), (22, 4.0), (21, 2.0)):
        assert function(ramp(n)) == ramp(n).sum() * scale
    assert padded_calls


def test_jit_under_transformations_is_as_without_pad(assert_rounding_alone):
    function = jitonce.jit(lambda x: jnp.sin(x).mean(), pad=True)
    for n in (20, 21, 22, 21):
        function(ramp(n))
        assert_rounding_alone(jax.grad(function)(ramp(n)), jnp.cos(ramp(n)) / n)


def test_jit_gives_a_frequent_size_its_own_program(padded_calls):
    function = jitonce.jit(lambda x: x.max(), pad=True)
    function(ramp(3))
    assert {float(function(ramp(5))) for _ in range(400)} == {4}
    assert 10 < len(padded_calls) < 300


def test_jit_names_what_it_cannot_pad():
    function = jitonce.jit(lambda x: jnp.fft.fft(x), pad=True)
    with pytest.warns(jitonce.RecompileWarning, match=r"`fft` at test_ways_in.py:\d+ is not pad"):
        for n in range(3, 20):
            function(ramp(n))


def test_a_pickled_jit_still_pads(padded_calls):
    function = pickle.loads(pickle.dumps(jitonce.jit(centred, pad=True)))
    assert [function(ramp(n))["n"] for n in (20, 21, 22)] == [20, 21, 22]
    assert len(padded_calls) == 2


@pytest.fixture
def script(tmp_path, monkeypatch):
    paths = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(os.path.abspath(p) for p in paths if p))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "test_it.py").write_text(TESTS)
    return "test_it.py"


def test_the_command(script):
    done = cli("reuse", "--pad", "--no-store", script)
    assert done.returncode == 0 and SAID in done.stderr
    done = cli("reuse", "--pad", "--exact", script)
    assert done.returncode == 2 and "exclude each other" in done.stderr


def test_the_pytest_option(script, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    command = [sys.executable, "-m", "pytest", "-p", "jitonce.pytest_plugin", "--jitonce-pad"]
    done = subprocess.run([*command, script], capture_output=True, text=True)
    assert done.returncode == 0 and SAID in done.stdout


def test_operations_that_change_with_the_size_are_explained():
    def running(x):
        return jax.lax.associative_scan(jnp.add, x)

    alone, function = jitonce.jit(running, pad=True), jax.jit(running)
    with jitonce.reuse(pad=True) as handle:
        for n in (4, 8, 16):
            function(ramp(n))
    assert "where the operations change with the size" in str(handle)
    for n in (4, 8, 16):
        alone(ramp(n))
    assert "differs in more than sizes" in str(jitonce.trace_reasons())

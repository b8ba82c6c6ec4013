"""Processes take turns, on the cores that their results name."""

import itertools
import os

import pytest

from jitonce.harness import scenario
from jitonce.harness.runner import Harness
from jitonce.report import tables

can_pin = pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="needs Linux")


def test_variants_alternate_and_never_overlap(measure, tmp_path):
    top = f"""
    def step(name, i):
        for mark in (name, name.upper()):
            with open({str(tmp_path / "log")!r}, "a") as log:
                log.write(mark * (i <= STEPS))
            time.sleep(0.015)
        return i
    """
    measure("lambda i: step('n', i)", "lambda i: step('f', i)", top=top, repeat=2)
    assert (tmp_path / "log").read_text() == "nNnNfFfF" + "nNfF" * 3 + "fFfFnNnN" + "fFnN" * 3


@can_pin
@pytest.mark.parametrize("size", ["small", "large"])
def test_every_thread_keeps_to_the_recorded_cores(harness, write, size):
    top = """
    SIZES = ("small", "large")
    def step(i):
        jnp.ones((300, 300)).T @ jnp.ones((300, 300))
        used = {c for t in os.listdir("/proc/self/task") for c in os.sched_getaffinity(int(t))}
        assert used == os.sched_getaffinity(0)
        return sorted(used)
    """
    naive, fixed = harness.measure(scenario.load(write("step", "step", top)), size)
    assert (naive.status, fixed.status, naive.pinned) == ("ok", "ok", size == "small")
    assert naive.cores == fixed.cores
    assert len(naive.cores) == (1 if size == "small" else len(os.sched_getaffinity(0)))


def test_without_pinning_it_measures_and_says_so(write, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("import os; vars(os).pop('sched_setaffinity', 0)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    with Harness() as harness:
        run = harness.new_run()
        run.results = harness.measure(scenario.load(write()))
    assert [(r.status, r.pinned) for r in run.results] == [("ok", False)] * 2
    assert "not pinned" in tables.summary(run, False)[0].text


def test_waiting_for_a_hung_variant_is_no_hang(measure, harness, monkeypatch):
    monkeypatch.setattr(harness, "timeout", 5)
    naive, fixed = measure(fixed="wait", top="def wait(i):\n    time.sleep(60)")
    assert (naive.status, fixed.reason) == ("ok", "timed out after 5 s")
    assert 'planted.py", line 5 in wait' in fixed.stack


@pytest.mark.parametrize("fault", ["1 / 0", "os.kill(os.getpid(), signal.SIGSEGV)"])
def test_an_error_or_a_crash_has_a_stack(measure, fault):
    _, fixed = measure(fixed="lambda i: inner()", top=f"def inner():\n    {fault}")
    assert all(name in fixed.stack for name in ("in inner", "in <lambda>"))
    assert "probe" not in fixed.stack


def test_equations_count_every_call_of_a_nested_program(measure):
    top = """
    inner = jax.jit(lambda x: jax.lax.sin(jax.lax.cos(x)))
    once, twice = jax.jit(lambda x: inner(x)), jax.jit(lambda x: inner(inner(x)))
    """
    naive, fixed = measure("lambda i: once(1.0)", "lambda i: twice(1.0)", top=top)
    assert (naive.equations, fixed.equations) == (3, 6)


@pytest.mark.parametrize(("dtype", "is_same"), [*itertools.product(["bfloat16", "bool_"], [0, 1])])
def test_outputs_of_other_types(measure, dtype, is_same):
    found = measure(*(f"lambda i: np.full(2, {n}, jnp.{dtype})" for n in (1, is_same)))
    assert found[1].status == ("ok" if is_same else "mismatch")

"""Processes take turns, on the cores that their results name."""

import itertools
import os
import types

import psutil
import pytest

from jitonce.harness import scenario
from jitonce.harness.probe import clock
from jitonce.harness.runner import Harness
from jitonce.harness.sampling import Sampler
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
    naive, fixed = harness.measure(scenario.load(write("step", "step", top)).as_written(), size)
    assert (naive.status, fixed.status, naive.pinned) == ("ok", "ok", size == "small")
    assert naive.cores == fixed.cores
    assert len(naive.cores) == (1 if size == "small" else len(os.sched_getaffinity(0)))


def test_without_pinning_it_measures_and_says_so(write, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("import os; vars(os).pop('sched_setaffinity', 0)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    with Harness() as harness:
        run = harness.new_run()
        run.results = harness.measure(scenario.load(write()).as_written())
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


@can_pin
@pytest.mark.parametrize(
    ("loads", "cores"), [([90, 5, 0, 20], [2, 1, 3]), ([100, 95, 70, 100], [2])]
)
def test_only_idle_cores_join_the_idlest(harness, monkeypatch, loads, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2, 3})
    monkeypatch.setattr(psutil, "cpu_percent", lambda *_, **__: loads)
    assert harness.choose_cores("small") == cores


@pytest.fixture
def compare_on_two_cores(harness, write, monkeypatch):
    cores = sorted(os.sched_getaffinity(0))[:2]
    if len(cores) < 2:
        pytest.skip("needs two cores")
    monkeypatch.setattr(harness, "choose_cores", lambda size: cores)

    def compare(*arguments):
        planted = scenario.load(write(*arguments)).as_written()
        sampler = Sampler(harness, harness, [planted], "small", threshold=1000)
        rows = sampler.compare(planted, budget=0)
        used = [side["cores_used"] for side in sampler.outcome.sides]
        return {row.variant: row for row in rows if row.key == "outputs"}, used == [cores, cores]

    return compare


@can_pin
def test_compared_variants_run_at_once_and_each_pair_on_one_core(compare_on_two_cores, tmp_path):
    top = f"""
    def meet(own, other):
        open(os.path.join({str(tmp_path)!r}, own), "w").close()
        while not os.path.exists(os.path.join({str(tmp_path)!r}, other)):
            time.sleep(0.01)
        return lambda i: sorted(os.sched_getaffinity(0))
    """
    outputs, has_used_both = compare_on_two_cores("meet('n', 'f')", "meet('f', 'n')", top)
    assert [row.verdict for row in outputs.values()] == ["same", "same"]
    assert has_used_both


@can_pin
def test_variants_that_trip_over_each_other_are_measured_alone(compare_on_two_cores, tmp_path):
    top = f"""
    def step(i):
        os.mkdir({str(tmp_path / "checkpoint")!r})
        time.sleep(0.2)
        os.rmdir({str(tmp_path / "checkpoint")!r})
        return i
    """
    outputs, _ = compare_on_two_cores("step", "step", top)
    assert [row.verdict for row in outputs.values()] == ["same", "same"]


@can_pin
def test_a_hang_on_one_core_spares_the_other(compare_on_two_cores, harness, monkeypatch):
    monkeypatch.setattr(harness, "timeout", 3)
    outputs, _ = compare_on_two_cores("lambda i: i", "lambda i: time.sleep(60)")
    assert outputs["naive"].verdict == "same"
    assert outputs["fixed"].note == "failed on both sides: timed out after 3 s"


@pytest.mark.parametrize(
    ("ran", "waited", "own"), [(10, 0, 10), (4, 6, 4), (4, 9, 4), (1, 2, 8), (1, 0, 10)]
)
def test_waits_for_the_core_are_taken_off_a_step_and_sleep_is_not(monkeypatch, ran, waited, own):
    readings = {"perf_counter": iter([0, 10]).__next__, "process_time": iter([0, ran]).__next__}
    monkeypatch.setattr(clock, "time", types.SimpleNamespace(**readings))
    monkeypatch.setattr(os.path, "exists", lambda path: True)
    monkeypatch.setattr(clock.StepClock, "_waited", lambda self: waited)
    timer = clock.StepClock(discount=True)
    timer.start()
    assert timer.stop() == (own, own / 10)

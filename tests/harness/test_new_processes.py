"""Scenarios whose every step is a new process."""

import pytest

from jitonce.harness import scenario

NEW = "NEW_PROCESS = True\n"
COUNTING = """
import tempfile
def step(i, kept=jax.jit(lambda x: x + 1)):
    with open(os.path.join(tempfile.gettempdir(), "pids"), "a+") as file:
        print(os.getpid(), file=file)
        file.seek(0)
        assert len(set(file)) == i + 1  # one process a step, and none of another variant or repeat
    return kept(i)
"""


def test_the_compiles_of_each_process_count(measure):
    for result in measure("step", "step", NEW + COUNTING, repeat=2):
        assert (result.status, result.recompiles, result.equations) == ("ok", 4, 1), result.reason
        assert 0 < result.compile_s < result.first_step_s
        assert result.steady_step_s == result.step_s


@pytest.mark.parametrize(
    ("fixed", "status", "reason"),
    [
        ("lambda i: i + (i == 3)", "mismatch", "step 3"),
        ("lambda i: i + 0 // (i - 2)", "failed", "planted.py, line 9: ZeroDivisionError"),
        ("lambda i: os.kill(os.getpid(), signal.SIGKILL)", "failed", "killed by SIGKILL"),
        ("lambda i: os._exit(3)", "failed", "exited with status 3"),
        ("lambda i: i + 0 // (i - 6)", "ok", ""),
        ("lambda i: i if os.fork() else time.sleep(600)", "ok", ""),
    ],
)
def test_a_step_that_goes_wrong(measure, fixed, status, reason):
    naive, found = measure(fixed=fixed, top=NEW)
    assert (naive.status, found.status) == ("ok", status)
    assert reason in (found.reason or "")


def test_a_missing_package_skips_it(harness, write):
    results = harness.measure(scenario.load(write(top=f"{NEW}NEEDS = 'absent'")))
    assert {result.status for result in results} == {"skipped"}

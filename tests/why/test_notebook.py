"""The IPython extension."""

import pytest
from IPython import InteractiveShell

import jitonce
from jitonce.observe import hub

STEP = "@jax.jit\ndef step(x): return RATE * x\nstep(np.ones(3)).shape"


@pytest.fixture
def run(capsys):
    shell = InteractiveShell()

    def run_cell(cell):
        return shell.run_cell(cell, store_history=True), "".join(capsys.readouterr())

    run_cell("%load_ext jitonce\nimport jax, numpy as np\nRATE = 2")
    yield run_cell
    run_cell("%unload_ext jitonce")
    assert (hub._tracker, shell.find_magic("why")) == (None, None)


def test_a_cell_is_judged_against_earlier_cells(run):
    assert "jitonce" not in run(STEP)[1]
    done, said = run(f"%%why\n{STEP}")
    assert (done.result, "step recompiled once" in said) == ((3,), True)
    assert "in a cell of its own" in said
    run("RATE = 3")
    run(STEP)
    said = run("%why")[1]
    assert "step recompiled 2 times" in said
    assert "new_function, in RATE" in said
    assert "no recompiles" in run(f"%%why\n{STEP.replace('*', '+')}")[1]


def test_budget_errors_and_wrong_arguments(run):
    run(STEP)
    done, said = run(f"%%why --max-recompiles 0 --live\n{STEP}")
    assert type(done.error_in_exec) is jitonce.RecompileError
    assert said.count("step recompiled") == 2
    done, said = run("%%why\nkept = 1\n1 / 0")
    assert (type(done.error_in_exec), "no recompiles" in said) == (ZeroDivisionError, True)
    assert run("kept")[0].result == 1
    assert "does not understand '--max-recompiles x'" in run("%%why --max-recompiles x\npass")[1]

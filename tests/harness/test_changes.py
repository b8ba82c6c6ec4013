"""What `jitonce compare` makes of a change: its size, its lines, and whether it counts."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from jitonce._errors import InputError
from jitonce.harness import acceptance, judge, origins, scenario, suites
from jitonce.harness.verdicts import Comparison, KeyComparison
from jitonce.report import comparison, html, markdown

WORKLOAD = """\
import numpy as np
import mine

STEPS = 1

def workload(size):
    return lambda i: mine.step(np.ones(3, np.float32))
"""
BROADCAST = """\
import jax, jax.numpy as jnp

@jax.jit
def step(x):
    y = jnp.sin(x)
    return jnp.broadcast_to(y, (400, 3))
"""
STACK = "# A line that moves the others.\n" + BROADCAST.replace(
    "broadcast_to(y, (400, 3))", "stack([y] * 400)"
)
WORKFLOW = Path(__file__).parents[2] / "docs/jitonce.yml"


def test_a_stack_in_place_of_a_broadcast_is_pinned_to_its_line(repository, compare, tmp_path):
    repository.commit({"src/mine.py": BROADCAST, "w.py": WORKLOAD})
    repository.write({"src/mine.py": STACK})
    done = compare("HEAD", ".", "w.py", "--threshold", 20, "-o", tmp_path / "out.html")
    assert (done.returncode, done.verdicts["operations"]) == (1, "slower"), done.stderr
    came = [origin for origin in done.rows["operations"]["origins"] if origin["count"] > 0]
    assert {(origin["file"], origin["line"]) for origin in came} == {("src/mine.py", 7)}
    assert "concatenate" in {origin["operation"] for origin in came}
    for text in (done.stdout, (tmp_path / "out.html").read_text()):
        assert "src/mine.py:7 in B" in text
        assert "jnp.stack([y] * 400)" in text
        assert "sine" not in text
        assert "--accept w:operations" in text


@pytest.mark.parametrize(
    ("a", "b", "verdict"),
    [
        (340, 350, "same"),
        (350, 340, "same"),
        (438, 2556, "slower"),
        (7, 6, "faster"),
        (0, 1, "slower"),
    ],
)
def test_sizes_go_by_the_threshold(a, b, verdict):
    assert judge.of_counts([a], [b], 1.15)["verdict"] == verdict


def origin(operation, line, code, count):
    return {"operation": operation, "file": "f.py", "line": line, "code": code, "count": count}


def test_moved_and_reworded_lines_are_no_change():
    a = [
        origin("add", 1, "x + 1", 1),
        origin("sine", 2, "sin(x)", 1),
        origin("abs", 3, "abs(x)", 2),
    ]
    b = [origin("add", 5, "y + 1", 1), origin("sine", 6, "sin(x)", 1), origin("sine", 7, "s(x)", 9)]
    assert origins.differences(a, b) == [
        origin("sine", 7, "s(x)", 9),
        origin("abs", 3, "abs(x)", -2),
    ]


def outcome_of(*rows):
    return Comparison(({"name": "main", "jax": "1"}, {"name": ".", "jax": "1"}), 1.15, list(rows))


@pytest.mark.parametrize("renderer", [markdown, html])
def test_code_stays_text(renderer):
    row = KeyComparison("w", "workload", "small", "operations", 1, 9, verdict="slower")
    row.origins = [origin("or", 3, "x | <b>y", 8)]
    page = renderer.render(comparison.in_turns(outcome_of(row), show_all=False))
    assert "f.py:3 in B" in page
    assert "<b>y" not in page


@pytest.fixture
def named(tmp_path):
    (tmp_path / "fit.py").write_text("def workload(size): pass")
    (tmp_path / "test_a.py").write_text("")
    tests = ["test_f[1]", "test_f[a:b]", "Suite::test_fit"]
    return [
        scenario.load(tmp_path / "fit.py"),
        *(suites.load(tmp_path / "test_a.py", t) for t in tests),
    ]


@pytest.mark.parametrize(
    ("text", "positions", "key"),
    [
        ("fit", [0], None),
        ("fit:equations", [0], "equations"),
        ("test_f", [1, 2], None),
        ("test_f[a:b]", [2], None),
        ("test_a::test_f[1]:outputs", [1], "outputs"),
        ("test_fit:compile_s", [3], "compile_s"),
        ("test_a", [1, 2, 3], None),
        ("{}/test_a.py::Suite", [3], None),
    ],
)
def test_what_an_acceptance_names(named, tmp_path, text, positions, key):
    wanted = {named[position].name for position in positions}
    assert acceptance.acceptance(text.format(tmp_path), named) == (wanted, key)


@pytest.mark.parametrize(
    ("text", "message"),
    [("fi", "names none"), ("", "names none"), ("fit:size", "none of the keys")],
)
def test_a_wrong_acceptance(named, text, message):
    with pytest.raises(InputError, match=message):
        acceptance.acceptance(text, named)


def test_an_acceptance_covers_its_key_and_no_failure(named):
    def row(key, **fields):
        return KeyComparison("fit", "workload", "small", key, **{"verdict": "slower", **fields})

    rows = (
        row("equations"),
        row("recompiles"),
        row("outputs", verdict="differs", by_side={"B": "!"}),
    )
    for text, wanted in [("fit:equations", [False, True, True]), ("fit", [False, False, True])]:
        acceptance.apply_accepted(outcome_of(*rows), [acceptance.acceptance(text, named)])
        assert [row.is_regression for row in rows] == wanted


def test_a_base_that_cannot_run_is_no_regression(repository, compare):
    repository.commit({"mine.py": "import absent", "w.py": WORKLOAD})
    repository.write({"mine.py": BROADCAST})
    done = compare("HEAD", ".", "w.py")
    assert (done.returncode, done.rows) == (2, {})
    assert "A (HEAD) cannot run" in done.stderr
    assert "No module named 'absent'" in done.stderr


@pytest.mark.parametrize("sides", ["A", "AB"])
def test_a_new_benchmark_passes_and_a_broken_one_does_not(sides):
    new = KeyComparison("new", "workload", "small", "outputs", by_side=dict.fromkeys(sides, "!"))
    outcome = outcome_of(KeyComparison("old", "workload", "small", "outputs", verdict="same"), new)
    acceptance.apply_accepted(outcome, [])
    assert [skip.scenario for skip in outcome.skipped] == ["new"]
    if sides == "A":
        acceptance.check_usable(outcome)
    else:
        with pytest.raises(InputError, match="neither side can run new"):
            acceptance.check_usable(outcome)


def test_numpys_global_generator_without_a_seed_is_named(repository, compare):
    repository.commit({"mine.py": "import numpy\nstep = lambda x: numpy.random.rand(3)"})
    repository.write({"w.py": WORKLOAD})
    done = compare("HEAD", ".", "w.py")
    assert (done.verdicts["outputs"], "seed its inputs" in done.stdout) == ("undecided", True)


def test_a_shallow_clone_is_named(repository, compare, tmp_path):
    repository.commit({"w.py": WORKLOAD})
    repository.commit({})
    repository.git("clone", "--depth=1", repository.root.as_uri(), str(tmp_path / "clone"))
    done = compare("HEAD~", ".", "w.py", cwd=tmp_path / "clone")
    assert (done.returncode, "git fetch --unshallow" in done.stderr) == (2, True)


def workflow_step(event, folder, **variables):
    """Runs the workflow's step for an event as GitHub does, with `folder` first on PATH."""
    steps = yaml.safe_load(WORKFLOW.read_text())["jobs"]["compare"]["steps"]
    (script,) = (step["run"] for step in steps if event in step.get("if", ""))
    path = os.pathsep.join([str(folder), str(Path(sys.executable).parent), os.environ["PATH"]])
    variables |= {"PATH": path, "GITHUB_STEP_SUMMARY": str(folder / "summary")}
    command = ["bash", "-e", "-c", script]
    return subprocess.run(command, env={**os.environ, **variables}, capture_output=True, text=True)


def test_the_workflow_lets_a_pull_request_accept_its_change(repository, tmp_path):
    repository.commit({"mine.py": BROADCAST, "workloads/w.py": WORKLOAD})
    repository.git("checkout", "-b", "request")
    repository.commit({"mine.py": STACK})
    repository.git("checkout", "main")
    repository.git("merge", "--no-ff", "request", "-m", "Merge")
    (tmp_path / "jitonce").write_text(f'#!/bin/sh\n{sys.executable} -m jitonce "$@" --budget 0')
    (tmp_path / "jitonce").chmod(0o755)
    description = "Why: $(touch ran)\r\n<!--\njitonce-accept: NAME\n-->\n- jitonce-accept: `w` \r\n"
    done = workflow_step("pull_request", tmp_path, DESCRIPTION=description)
    assert (done.returncode, done.stdout[:8]) == (0, "ACCEPTED"), done.stderr
    assert "slower, accepted: w workload" in done.stdout
    assert "mine.py:7 in B" in (tmp_path / "summary").read_text()
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("outdated", "base"), [("jax 1 2", "."), ("jaxtyping 1 2", "jax==previous")]
)
def test_the_workflow_never_compares_the_newest_jax_with_itself(tmp_path, outdated, base):
    for name, said in [("pip", outdated), ("jitonce", '"$@"')]:
        (tmp_path / name).write_text(f"#!/bin/sh\necho {said}")
        (tmp_path / name).chmod(0o755)
    assert workflow_step("schedule", tmp_path).stdout.startswith(f"compare {base} jax==latest ")

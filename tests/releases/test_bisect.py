"""`jitonce bisect` and `jitonce history`, on changes that are planted in 1.0.4."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from jitonce.cli import main
from jitonce.cli.bisect import _scenario

WAIT = "time.sleep(0.05 if new else 0.001) or kept(i)"


def command(*arguments):
    done = CliRunner().invoke(main, [*map(str, arguments), "--json", "out.json"])
    assert isinstance(done.exception, (SystemExit, type(None))), done.exception
    done.found = json.loads(Path("out.json").read_text()) if Path("out.json").exists() else None
    return done


def bisect(*arguments):
    return command("bisect", "--from", "1.0.0", "--to", "latest", "--budget", 0, *arguments)


@pytest.mark.parametrize(
    ("step", "options", "key", "status"),
    [
        (WAIT, ["--key", "warm_step_s", "--threshold", 3], "warm_step_s", 1),
        ("kept(i) if new else jax.jit(lambda x: x)(i)", [], "recompiles", 0),
        ("kept(i + new)", [], "outputs", 1),
        ("kept(i / (not new))", [], "outputs", 1),
    ],
    ids=["slower", "fewer compiles", "other outputs", "raises"],
)
def test_a_workload(workload, step, options, key, status):
    done = bisect(workload(step), *options)
    wanted = {"format": 1, "before": "1.0.1", "after": "1.0.4", "key": key}
    assert done.found.items() >= {**wanted, "skipped": ["1.0.2", "1.0.3"]}.items(), done.output
    assert done.exit_code == status
    assert "changed between JAX 1.0.1 and 1.0.4" in done.output
    assert "compare/jax-v1.0.1...jax-v1.0.4" in done.output
    assert "helper 1 to 2" in done.output
    assert step in done.output  # the bug report holds the program


def test_a_release_on_which_it_fails_is_skipped(workload):
    done = bisect(workload("kept(i + new)", "assert RELEASE != '1.0.4', 'not here'"))
    assert (done.found["before"], done.found["after"]) == ("1.0.1", "1.1.0")
    assert "not here" in done.found["reasons"]["1.0.4"]


def test_ends_that_do_not_differ(workload):
    done = bisect(workload("kept(i)"), "--key", "recompiles")
    assert (done.exit_code, done.found["shape"], done.found["before"]) == (0, "none", None)
    assert len(done.found["measured"]) == 1
    assert "NOTHING TO BISECT" in done.output


@pytest.mark.parametrize(
    ("status", "exit_code", "after"),
    [
        ("3 * new", 1, "1.0.4"),
        ("not new", 0, "1.0.4"),
        ("125 if RELEASE == '1.0.4' else new", 1, "1.1.0"),
        ("__import__('absent') if RELEASE == '1.0.4' else new", 1, "1.1.0"),
        ("new and time.sleep(60) or 0", 1, "1.0.4"),
    ],
)
def test_a_script(workload, status, exit_code, after):
    script = Path("check.py")
    script.write_text(
        "import sys, time, jitonce\nfrom installed import RELEASE\n"
        f"new = RELEASE >= '1.0.4'\nprint('last words')\nsys.exit({status})\n"
    )
    done = bisect(
        "--script", script, "--timeout", 4 if "sleep" in status else 60, "-o", "report.md"
    )
    assert (done.exit_code, done.found["before"], done.found["after"]) == (
        exit_code,
        "1.0.1",
        after,
    )
    assert done.found["key"] == "status"
    assert ("timed out" if "sleep" in status else "last words") in Path("report.md").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "name one workload"),
        (["mine.py", "--script", "mine.py"], "name one workload"),
        (["mine.py", "--to", "1.0.0"], "--from must be older than --to"),
        (["mine.py", "--to", "1.0.2"], "JAX 1.0.2 was yanked"),
        (["mine.py", "--variant", "naive"], "has no variant 'naive'"),
        (["mine.py"], "JAX 1.0.0 fails mine: mine.py, line 5: ModuleNotFoundError"),
        (["--script", "mine.py"], "fails on both JAX 1.0.0 and 1.1.0"),
        (["--script", "needs.py"], "JAX 1.0.0 has no optional of its date"),
    ],
)
def test_a_wrong_call(workload, arguments, message):
    workload("kept(i)", "import absent")
    Path("needs.py").write_text("NEEDS = ['optional']")
    done = bisect(*arguments)
    assert (done.exit_code, done.found) == (2, None)
    assert message in done.output
    assert ("`--with PACKAGE`" in done.output) == ("fails" in message)


def test_a_steady_step_that_one_end_lacks_is_refused(workload):
    done = bisect(workload("jax.jit(lambda x: x)(i) if new else kept(i)"), "--key", "warm_step_s")
    assert (done.exit_code, "try --key step_s" in done.output) == (2, True)


def test_a_history_and_its_page(workload):
    releases = "--jax", "1.0.4,1.0.0", "--jax", "1.0.3", "--reference", "1.0.1"
    done = command("history", workload(WAIT), *releases, "--budget", 0)
    assert done.exit_code == 0, done.output
    assert (list(done.found["points"]), list(done.found["skipped"])) == (
        ["1.0.0", "1.0.4"],
        ["1.0.3"],
    )
    assert {point["sides"][0]["jax"] for point in done.found["points"].values()} == {"1.0.1"}
    assert "x from 1.0.1 to 1.0.4" in done.output

    again = ["report", "--history", "out.json", "-o", "page.html", "--chart", "chart.svg"]
    assert CliRunner().invoke(main, again).exit_code == 0
    assert "<img" in Path("page.html").read_text()
    assert "steady step" in Path("chart.svg").read_text()
    assert "--history" in CliRunner().invoke(main, ["report", "out.json"]).output

    Path("out.json").write_text(json.dumps({**done.found, "points": {"1": {}}}))
    assert "a damaged history" in CliRunner().invoke(main, again).output


def test_a_scenario_is_taken_as_written_unless_reuse_is_named(workload):
    path = Path(workload("kept(i) if new else jax.jit(lambda x: x)(i)"))
    path.write_text(path.read_text().replace("def workload", "def naive") + "fixed = naive\n")
    done = command("history", path, "--jax", "1.0.0,1.0.4", "--budget", 0)
    (point,) = done.found["points"].values()
    assert {row["variant"] for row in point["comparisons"] + point["skipped"]} == {"naive", "fixed"}
    assert _scenario(str(path), None, "small").variants == ("naive", "fixed")
    ends = bisect(path, "--key", "recompiles", "--variant", "reuse").found["ends"]
    (row,) = (row for row in ends["comparisons"] if row["key"] == "recompiles")
    assert (row["variant"], row["a"], row["b"]) == ("reuse", 0, 0)

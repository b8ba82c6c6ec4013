"""`jitonce check`, on results that are planted."""

import csv
import dataclasses
import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from click.testing import CliRunner

from jitonce._errors import InputError
from jitonce.cli import main
from jitonce.harness import expected, gate, scenario
from jitonce.harness.records import METHOD, Result, Run

from helpers import cli

TABLE = "scenario,size,variant,0.4.3,0.4.13\nplanted,small,naive,9,4\nplanted,small,fixed,0,\n"


@pytest.fixture
def check(write, tmp_path):
    path = write(top="NEEDS = ('flax',)")
    (tmp_path / "expected_counts.csv").write_text(TABLE)

    def check(*options, jax="0.4.13", naive=(), fixed=()):
        base = Result("planted", "", "small", "ok", version=scenario.load(path).version)
        results = [
            dataclasses.replace(base, variant=variant, **{"recompiles": count, **dict(changes)})
            for variant, count, changes in [("naive", 4, naive), ("fixed", 0, fixed)]
            if changes is not None
        ]
        (tmp_path / "run.json").write_text(Run({"jax": jax, "method": METHOD}, results).to_json())
        arguments = ["check", str(path), "--results", str(tmp_path / "run.json"), *options]
        return CliRunner().invoke(main, arguments)

    return check


def test_counts_as_expected_pass(check):
    done = check()
    assert done.exit_code == 0
    assert "2 counts are as expected" in done.output


SKIPPED = {"status": "skipped", "reason": "needs flax, which is not installed"}


@pytest.mark.parametrize(
    ("planted", "message", "can_update"),
    [
        ({"fixed": {"recompiles": 1}}, "found 1: it has started to recompile", True),
        ({"naive": {"recompiles": 0}}, "expected 4 recompiles, found 0: the pitfall has", True),
        ({"jax": "0.4.1"}, "with no entry in the table", True),
        (
            {"fixed": {"status": "skipped", "reason": "needs more work"}},
            "expected 0, found skip",
            True,
        ),
        ({"fixed": {"status": "failed", "reason": "boom"}}, "failed: boom", False),
        ({"fixed": {"status": "mismatch", "reason": "differs"}}, "mismatch: differs", False),
        ({"fixed": None}, "has no result", False),
        ({"fixed": {"version": "older"}}, "another version of the scenario", False),
        ({"naive": SKIPPED, "fixed": SKIPPED}, "every result was skipped", False),
    ],
)
def test_findings(check, tmp_path, planted, message, can_update):
    done = check(**planted)
    assert done.exit_code == 1
    assert message in done.output
    assert ("If that is intended, run: jitonce" in done.output) == can_update
    assert check("--update", **planted).exit_code == check(**planted).exit_code == (not can_update)
    assert ((tmp_path / "expected_counts.csv").read_text() == TABLE) != can_update


def test_a_new_release_is_held_against_the_nearest_earlier_one(check):
    done = check(jax="0.10.0")
    assert done.exit_code == 0
    assert "JAX 0.10.0 has no entry" in done.output
    assert check(jax="0.4.9").exit_code == 1


def test_an_update_keeps_the_other_releases(check, tmp_path):
    check("--update", jax="0.10.0", naive={"recompiles": 2})
    cells = expected.ExpectedCounts(tmp_path / "expected_counts.csv").cells
    assert cells["planted", "small", "naive", "recompiles"] == {
        "0.4.3": 9,
        "0.4.13": 4,
        "0.10.0": 2,
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TABLE.replace("size", "sice"), "needs a header of `scenario,size,variant`"),
        (TABLE.replace("0.4.3", "3 April"), "line 1.*not a release"),
        (TABLE.replace("9", "1.000"), "line 2.*neither a count"),
        (TABLE.replace("9", "many"), "line 2.*neither a count"),
        (TABLE + "planted,small,fixed,1,1\n", "line 4.*twice"),
        (TABLE + "other,small,fixed,1,1,1\n", "line 4.*6 cells"),
    ],
)
def test_a_damaged_table(tmp_path, text, message):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(InputError, match=f"t.csv.*{message}"):
        expected.ExpectedCounts(tmp_path / "t.csv")


@pytest.mark.parametrize(
    "text",
    [
        ("\ufeff" + TABLE + ",,,,\n").replace("\n", "\r\n"),
        TABLE.replace(",", ";"),
        TABLE.replace(",", "\t"),
        "sep=;\n" + TABLE.replace(",", ";").replace(";9;", ";9,00;"),
        TABLE.replace("scenario,size,variant", "SCENARIO,Size,VARIANT").replace("small", "Small"),
        "".join(",".join(line.split(",")[::-1]) + "\n" for line in TABLE.splitlines()),
        "Counts; as of spring, by release,,\n\n" + TABLE,
        "".join(f",{line}\n" for line in TABLE.splitlines()),
    ],
)
def test_a_table_saved_by_a_spreadsheet(tmp_path, text):
    (tmp_path / "t.csv").write_bytes(text.encode())
    wanted = {
        ("planted", "small", "naive", "recompiles"): {"0.4.3": 9, "0.4.13": 4},
        ("planted", "small", "fixed", "recompiles"): {"0.4.3": 0},
    }
    table = expected.ExpectedCounts(tmp_path / "t.csv")
    assert table.cells == wanted
    table.save()
    assert expected.ExpectedCounts(tmp_path / "t.csv").cells == wanted
    assert ("spring" in (tmp_path / "t.csv").read_text()) == ("spring" in text)


def test_a_missing_table_is_a_wrong_call(check, tmp_path):
    done = check("--expected", str(tmp_path / "absent.csv"))
    assert done.exit_code == 2
    assert "absent.csv: no such file" in done.output
    assert check("--expected", str(tmp_path / "absent.csv"), "--update").exit_code == 0


@pytest.mark.parametrize("key", ["retraces", "equations", "operations"])
def test_counts_that_belong_to_one_release(check, key):
    done = check(fixed={key: 7})
    assert (done.exit_code, "are not judged" in done.output) == (0, True)  # the table has none yet
    check("--update", fixed={key: 7})
    assert "1 for retraces and sizes" in check(fixed={key: 7}).output
    for other in (6, 14):
        done = check(fixed={key: other})
        assert done.exit_code == 1
        assert f"planted fixed: expected 7 {key}, found {other}" in done.output
    assert check(jax="0.10.0", fixed={key: 14}).exit_code == 0


def test_a_skip_on_an_earlier_release_says_nothing_of_a_later_one(check, tmp_path):
    (tmp_path / "expected_counts.csv").write_text(TABLE.replace("0,\n", "skip,\n"))
    assert "not judged: the table has it as skipped, on JAX 0.4.3" in check().output


def test_measuring_a_users_file_from_first_update_to_regression(write, tmp_path):
    path = write("lambda i: jax.jit(lambda x: x)(i)")
    assert cli("check", path, "--update", "--json", tmp_path / "run.json").returncode == 0
    assert json.loads((tmp_path / "run.json").read_text())["results"][0]["recompiles"] == 4
    write(*["lambda i: jax.jit(lambda x: x)(i)"] * 2)
    done = cli("check", path)
    assert done.returncode == 1
    assert f"jitonce check {path} --update" in done.stdout


def test_updates_at_once_keep_each_others_rows(tmp_path):
    def update(name):
        with expected.ExpectedCounts(tmp_path / "t.csv").editing() as table:
            time.sleep(0.02)
            table.set((name, "small", "workload", "recompiles"), "1.0", 0)

    with ThreadPoolExecutor() as pool:
        list(pool.map(update, "abcd"))
    assert sorted(row[0] for row in expected.ExpectedCounts(tmp_path / "t.csv").cells) == list(
        "abcd"
    )


def test_an_update_keeps_rows_that_were_written_while_it_measured(check, tmp_path, monkeypatch):
    def meanwhile(*arguments):
        (tmp_path / "expected_counts.csv").write_text(TABLE + "other,small,workload,1,\n")

    monkeypatch.setattr(gate, "check", meanwhile)
    check("--update")
    assert "other" in (tmp_path / "expected_counts.csv").read_text()


@pytest.mark.parametrize("name", ["=1+1", "+a", "-a", "@a", "'=a", "a;=1+1", "'a"])
def test_a_name_never_becomes_a_formula(tmp_path, name):
    row = name, "small", "workload", "recompiles"
    with expected.ExpectedCounts(tmp_path / "t.csv").editing() as table:
        table.set(row, "1.0", 0)
    assert list(expected.ExpectedCounts(tmp_path / "t.csv").cells) == [row]
    for delimiter in ",;":
        lines = csv.reader((tmp_path / "t.csv").read_text().splitlines(), delimiter=delimiter)
        assert not any(cell.startswith(tuple("=+-@")) for line in lines for cell in line)

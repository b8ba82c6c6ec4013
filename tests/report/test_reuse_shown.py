"""Reports of runs that have the `reuse` variant, lack it, or skip it."""

import dataclasses
import re

import pytest

from jitonce.harness.run_files import read_run

SKIPPED = {"status": "skipped", "reason": "this JAX is too old"}
FAILED = {"status": "failed", "reason": "it broke"}


@pytest.fixture
def store_with(store):
    """Writes a run of two scenarios. `reuse` changes that variant's results, and None drops it."""

    def store_with(jax, reuse=()):
        path = store(jax)
        run = read_run(path)
        naive, fixed = run.results
        run.results.append(dataclasses.replace(naive, variant="disk_cache"))
        if reuse is not None:
            fields = {"variant": "reuse", "recompiles": 1, **dict(reuse)}
            run.results.append(dataclasses.replace(fixed, **fields))
        run.results += [dataclasses.replace(result, scenario="other") for result in run.results]
        path.write_text(run.to_json())
        return path

    return store_with


def test_it_stands_after_fixed_and_beside_the_disk_cache(store_with, report):
    output = report(store_with("1")).output
    assert re.search(r"fixed +0 in 20.*\n.*reuse +1 in 20.*500x.*\n.*disk_cache +20 in 20", output)
    assert "`reuse` is the naive code" in output


def test_a_skip_is_said_once(store_with, report):
    done = report(store_with("1", SKIPPED), "--brief")
    assert done.exit_code == 0
    assert [line for line in done.output.splitlines() if "reuse" in line] == [
        "- reuse: skipped: this JAX is too old"
    ]


def test_a_run_without_it_does_not_mention_it(store_with, report):
    assert "reuse" not in report(store_with("1", None), store_with("2", None)).output


def test_across_releases(store_with, report):
    files = store_with("1", SKIPPED), store_with("2"), store_with("3", {"recompiles": 2})
    output = report(*files).output
    assert re.search(r"toy +20 +20 / 0 +20 / 0 / 1 +20 / 0 / 2", output)
    assert output.count("is skipped on 1, runs on 2") == 1
    assert "toy: reuse recompiles 1 time on 2, 2 on 3" in output
    assert "Speed-up of reuse over naive" in report(*files, "--ratios-only").output
    assert "<img" in report(*files, "--format", "html").output


@pytest.mark.parametrize(
    ("before", "after", "status"),
    [
        (None, (), 0),
        ((), None, 0),
        (SKIPPED, (), 0),
        ((), SKIPPED, 0),
        (None, FAILED, 1),
        ((), FAILED, 1),
        ((), {"recompiles": 2}, 1),
    ],
)
def test_a_comparison_needs_it_on_both_sides(store_with, report, before, after, status):
    files = store_with("1", before), store_with("2", after)
    assert report(*files, "--compare", 1, 2, "--fail-on-slower").exit_code == status

"""The rules that turn samples into verdicts, on samples that are made up."""

import math
import random

import numpy as np
import pytest
from scipy.stats import mstats

from jitonce.harness import intervals, judge, verdicts


def pairs(ratio, count, noise, seed=0):
    """The machine's drift is common to a pair. One sample in ten is disturbed as well."""
    draw = random.Random(seed)

    def sample(drift):
        return drift * draw.lognormvariate(0, noise) * (1.5 if draw.random() < noise else 1)

    drifts = [draw.uniform(1, 2) for _ in range(count)]
    return [(sample(drift), ratio * sample(drift)) for drift in drifts]


def sequential(samples, rows=4):
    for count in range(1, len(samples) + 1):
        verdict = judge.of_timings(samples[:count], 1.15, rows).get("verdict", "undecided")
        if verdict != "undecided":
            break
    return verdict


@pytest.mark.parametrize(
    ("ratio", "verdict"),
    [(1, "same"), (1.05, "same"), (1.3, "slower"), (100, "slower"), (0.7, "faster")],
)
def test_clear_cases(ratio, verdict):
    found = judge.of_timings(pairs(ratio, 8, 0.01), 1.15, 4)
    assert found["verdict"] == verdict
    assert found["low"] < ratio < found["high"]
    assert found["ratio"] == pytest.approx(found["b"] / found["a"])


def test_the_interval_is_about_scipys_for_a_trimmed_mean():
    samples = pairs(1.2, 60, 0.5)
    logs = np.log([b / a for a, b in samples])
    wanted = mstats.trimmed_mean_ci(logs, limits=(1 / 6, 1 / 6))
    assert intervals.in_turns(samples)[1:] == pytest.approx(np.exp(wanted), rel=0.01)


def test_hundreds_of_noisy_rows_raise_no_alarm_however_often_we_look():
    found = [sequential(pairs(1, 20, 0.15, seed), rows=600) for seed in range(600)]
    assert set(found) == {"same", "undecided"}


def test_a_change_among_them_is_still_found():
    found = [sequential(pairs(1.5, 20, 0.07, seed), rows=600) for seed in range(50)]
    assert found.count("slower") >= 48


def test_two_samples_decide_nothing():
    assert judge.of_timings([(1, 9), (1, 9)], 1.15, 1)["verdict"] == "undecided"


@pytest.mark.parametrize(
    ("samples", "advice"),
    [(pairs(1, 5, 0.15, 3), "--budget"), ([(1, 1.13), (1, 1.17)] * 4, "--threshold 1.19")],
)
def test_undecided_says_what_would_decide(samples, advice):
    row = verdicts.KeyComparison("s", "v", "small", "step_s", **judge.of_timings(samples, 1.15, 4))
    assert row.verdict == "undecided"
    assert advice in judge.what_would_decide(row, 1.15, 30)


@pytest.mark.parametrize(
    ("a", "b", "verdict"),
    [
        ([0, 0], [0, 0], "same"),
        ([0], [1], "slower"),
        ([5, 6], [4, 4], "faster"),
        ([1, 2], [2, 1], "undecided"),
    ],
)
def test_counts(a, b, verdict):
    assert judge.of_counts(a, b)["verdict"] == verdict


def test_a_step_that_compiles_nothing_has_no_ratio():
    found = judge.of_timings([(0.0, 0.0)] * 3, 1.15, 4)
    assert (found["verdict"], found["ratio"]) == ("same", None)
    assert not math.isnan(found["a"])

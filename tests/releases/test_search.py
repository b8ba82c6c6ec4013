"""The search, on histories that are made up."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jitonce._errors import Unavailable
from jitonce.harness.upgrades.search import ExactScale, RatioScale, Search, Transition
from jitonce.harness.verdicts import KeyComparison

TIMING = RatioScale(1.15)


class Made:
    """The figure on each release, by its position. None is one that does not run."""

    def __init__(self, levels, scale):
        self.levels, self.scale = levels, scale

    def compare(self, before, after):
        a, b = self.levels[int(before)], self.levels[int(after)]
        if b is None:
            raise Unavailable(after, "does not run")
        size = math.log(b / a) if self.scale.adds_up else int(a != b)
        verdict = "differs" if abs(size) > math.log(1.15) else "same"
        return Transition(before, after, KeyComparison("", "", "", "", verdict=verdict), size)


def searched(*levels, scale=TIMING):
    trial, releases = Made(levels, scale), [str(i) for i in range(len(levels))]
    search = Search(trial, releases, trial.compare(releases[0], releases[-1]))
    list(search.run())
    return search


def spans(steps):
    return [(int(step.before), int(step.after)) for step in steps]


@given(st.integers(1, 30), st.integers(1, 30), st.sampled_from([0.01, 0.7, 1.2, 100]))
def test_one_step_is_found_in_few_comparisons(before, after, factor):
    search = searched(*[1] * before, *[factor] * after)
    assert (search.shape, spans([search.culprit])) == ("one", [(before - 1, before)])
    assert len(search.measured) <= math.log2(before + after) + 3


@pytest.mark.parametrize(
    ("levels", "shape", "lasting"),
    [
        ((1, 1, 50, 1.05), "none", []),
        ((1, 1, 2, 2, 2, 4, 4), "steps", [(1, 2), (4, 5)]),
        ((8, 8, 8, 2, 2, 1), "steps", [(2, 3), (4, 5)]),
        ((1, 1, 40, 40, 40, 100), "steps", [(1, 2), (4, 5)]),
        ([1.08**i for i in range(12)], "gradual", []),
        ((1, 1.08, 1.16, 1.25, 1.35, 2, 2.15, 2.3), "gradual", [(4, 5)]),
        ((1, 1, 1, 95, 15, 15, 15), "one", [(2, 3)]),  # partly regained
        ((1, 1, 10, 10, 10, 1, 1, 1.5, 1.5), "one", [(6, 7)]),  # wholly regained, and another
        ((1, 1, 1, 95, 10, 10, 20), "one", [(2, 3), (5, 6)]),
        ((1, 1, 10, 10, 10, 1.5, 1.5, 1.5, 8), "steps", [(1, 2), (7, 8)]),
        ((1, 1.03, 0.98, 3, 3.1, 2.9), "one", [(2, 3)]),
    ],
)
def test_the_shape_of_a_history(levels, shape, lasting):
    search = searched(*levels)
    assert (search.shape, spans(search.lasting)) == (shape, lasting)
    assert (search.culprit is None) == (shape != "one")


def test_noise_between_the_ends_does_not_make_one_step_gradual():
    trial = Made((1, 1, 1, 3, 3, 3), TIMING)
    whole = trial.compare("0", "5")
    whole.size = math.log(4)
    search = Search(trial, "012345", whole)
    list(search.run())
    assert (search.shape, spans([search.culprit])) == ("one", [(2, 3)])


def test_a_step_that_was_slowly_undone_is_not_blamed():
    assert searched(1, 1, 1, 1, 10, 7, 5, 3, 2, 1.4, 1, 1, 3).culprit is None
    assert spans([searched(1, 1, 10, 10, 10, 1.2, 1.2, 1.2, 8).culprit]) == [(7, 8)]


def test_a_release_that_runs_once_and_then_fails_is_skipped(monkeypatch):
    compare, met = Made.compare, []

    def flaky(self, before, after):
        met.extend((before, after))
        if "3" in (before, after) and met.count("3") > 1:
            raise Unavailable("3", "ran out of memory")
        return compare(self, before, after)

    monkeypatch.setattr(Made, "compare", flaky)
    search = searched(1, 1, 1, 1, 1, 2, 2)
    assert (spans([search.culprit]), list(search.skipped)) == ([(4, 5)], ["3"])


def test_many_steps_are_gradual_and_the_search_gives_up():
    search = searched(*[1.3**i for i in range(40)])
    assert search.shape == "gradual"
    assert len(search.measured) < 10


def test_releases_that_do_not_run_are_stepped_over():
    search = searched(1, 1, None, None, None, 3, 3)
    assert (spans([search.culprit]), sorted(search.skipped)) == ([(1, 5)], ["2", "3", "4"])


def test_outputs_that_change_twice():
    search = searched(*"aabbbcc", scale=ExactScale(adds_up=False))
    assert (search.shape, spans(search.lasting)) == ("steps", [(1, 2), (4, 5)])

"""What a report opens with, and what its charts show."""

import re

import pytest

from jitonce.harness import stored
from jitonce.report import sections


def test_it_opens_with_the_costliest_pitfall_and_what_each_fix_buys(store, report):
    once = {"recompiles": 0, "step_s": 1e-4, "first_step_s": 3.1}
    files = [
        store(every={"scenario": "a_cheap_one"}),
        store(every={"scenario": "a_slow_start"}, naive=once),
        store(every={"scenario": "dear"}, naive={"step_s": 2.0}),
    ]
    opening = report(*files).output.partition("All figures")[0]
    assert "`dear` loses most per step (2.0 s)" in opening
    assert "`a_slow_start` loses most at the start (3.0 s)" in opening
    assert re.search(
        r"dear +20,000x.* mean step +2.0 s +100 us +20 in 20\na_cheap_one +500x.*\n"
        r"a_slow_start +at least 12x +first step +3.1 s +100 ms +0 in 20",
        opening,
    )


def test_no_cost_is_claimed_within_the_noise(store, report):
    output = report(store(naive={"recompiles": 0, "step_s": 1.05e-4})).output
    assert "no pitfall has a cost beyond the noise" in output


def test_charts_have_compile_time_and_steady_step_with_intervals(store):
    warm = {"warm_step_s": 2e-5, "samples": {"warm_step_s": [1e-5, 2e-5, 2.1e-5]}}
    runs = stored.load([store(jax, fixed=warm) for jax in "12"])
    for chart in (*sections.main_charts(runs), *sections.main_charts(runs[:1])):
        compiles, steady = chart.panels.values()
        assert compiles["naive"][0].low < 0.05 < compiles["naive"][0].high
        assert steady["naive"][0].value == pytest.approx(0.05)  # it compiles on every step
        assert steady["fixed"][0] == pytest.approx((2e-5, 1e-5, 2e-5 * 2**0.5))


def test_one_of_anything_is_singular(store, report):
    one = {"recompiles": 1, "equations": 1}
    files = [
        store(jax, fixed=fixed, cores=1, row=jax, commit=commit, date=commit)
        for jax, commit, fixed in [("1", "aaaa", None), ("1", "bbbb", one), ("2", "bbbb", ())]
    ]
    said = report(*files, "--format", "html").output + report(*files, "--compare", 1, 2).output
    said += report(*files, "--compare", "aaaa", "1,bbbb").output
    assert "1 older run not shown" in said
    assert not re.findall(r"(?<![\w.,])1 (?:more )?[a-z]{3,}s\b", said)


def test_the_change_over_all_scenarios_comes_first_and_then_the_largest(store, report):
    files = [
        store(jax, every={"scenario": name, "compile_s": seconds})
        for jax, times in [("1", (1.0, 1.0)), ("2", (3.0, 12.0))]
        for name, seconds in zip("ab", times)
    ]
    said = re.findall("- slower on 2 than on 1, measured apart: (.*)", report(*files).output)
    assert said[0] == "compile time over 2 scenarios, at least 2.4x"
    assert [line[0] for line in said[1:]] == ["b", "a"]


def test_a_long_table_keeps_what_the_answer_names_and_failures_are_named(store, report):
    files = [store(every={"scenario": f"toy{number}"}) for number in range(12)]
    once = {"recompiles": 0, "step_s": 1e-4, "first_step_s": 3.1}
    files += [store(every={"scenario": "slow"}, naive=once), store(fixed={"status": "failed"})]
    opening = report(*files).output.partition("All figures")[0]
    assert all(text in opening for text in ("11 of 13", "\nslow ", "some variant fails in toy."))

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from markdown_it import MarkdownIt
from scipy import stats

from jitonce.harness import stored
from jitonce.harness.intervals import within_run
from jitonce.harness.records import Lesson, Result

from helpers import cli

SAMPLES = Path(__file__).parent / "samples"
FORMATS = ["terminal", "markdown", "html"]


@pytest.mark.parametrize("form", FORMATS)
def test_one_run(store, report, form):
    done = report(store(), "--format", form)
    assert done.exit_code == 0
    for text in (
        "20 in 20",
        "compile time",
        "steady step",
        "100 us",
        "500x (400 to 630)",
        "The story.",
        "+  fast()",
    ):
        assert text in done.output


def test_the_interval_is_welchs_on_logarithms():
    above, below = [3.2, 4.0, 5.0], [1.0, 0.8, 1.25, 1.0]
    top, bottom = (
        Result("a", "b", "small", "ok", step_s=float(np.median(s)), samples={"step_s": s})
        for s in (above, below)
    )
    wanted = stats.ttest_ind(np.log(above), np.log(below), equal_var=False).confidence_interval()
    assert within_run(top, bottom)[1:] == pytest.approx(np.exp(wanted))


def test_releases_are_in_order_and_changes_are_in_words(store, report):
    gone = {"recompiles": 0}
    files = [store("0.10.2", gone, {"recompiles": 2}), store("0.4.13", gone), store("0.4.3")]
    output = report(*files).output
    assert re.search(r"scenario +steps +0\.4\.3 +0\.4\.13 +0\.10\.2", output)
    assert "toy: recompiles on 0.4.3, gone by 0.4.13" in output
    assert "toy: fixed recompiles 0 times on 0.4.13, 2 on 0.10.2" in output


def test_skipped_failed_and_missing_look_like_what_they_are(store, report):
    done = report(
        store("1", every={"status": "skipped", "reason": "needs more"}),
        store("2", fixed={"status": "failed", "reason": "it broke"}),
        store("3", fixed={"status": "mismatch", "reason": "it differs"}),
        store("4", fixed=None),
    )
    assert done.exit_code == 1
    assert re.search("toy +20 +skipped +failed +mismatch +not run", done.output)
    assert all(reason in done.output for reason in ("needs more", "it broke", "it differs"))
    assert "500x" not in done.output


@pytest.mark.parametrize(
    ("before", "after", "selectors"),
    [
        ({"jax": "0.4.3"}, {"jax": "0.4.13"}, ["0.4.3", "0.4.13"]),
        ({"commit": "aaaa1111"}, {"commit": "bbbb2222"}, ["aaaa", "bbbb"]),
        ({"processor": "Chip"}, {"device": "gpu", "processor": "Chip"}, ["cpu", "gpu"]),
        ({}, {}, ["run0.json", "run1.json"]),
    ],
)
def test_any_two_side_by_side(store, report, before, after, selectors):
    files = store(**before), store(fixed={"recompiles": 3, "step_s": 3e-4}, **after)
    done = report(*files, "--compare", *selectors)
    assert done.exit_code == 1
    assert "toy fixed: 0 recompiles became 3" in done.output
    assert "3.0x" in done.output
    assert report(*files, "--compare", *selectors[::-1]).exit_code == 0


def test_two_commits_are_paired_row_by_row(store):
    files = [store(jax, commit=commit) for jax in "12" for commit in ("aaaa", "bbbb")]
    pairs = stored.pairs(stored.load(files), "aaaa", "bbbb")
    assert [(a.jax, b.jax) for a, b in pairs] == [("1", "1"), ("2", "2")]


@pytest.mark.parametrize(
    ("other", "warning"),
    [({"machine": "two"}, "different machines"), ({"every": {"version": "v2"}}, "Edited between")],
)
def test_unlike_timings_are_never_compared_silently(store, report, other, warning):
    files = store("1"), store("2", **other)
    compared, page = (
        report(*files, "--compare", 1, 2),
        report(*files, "--format", "html", "--brief"),
    )
    assert warning in compared.output
    assert "1.0x" not in compared.output
    assert warning in page.output
    assert "<img" not in page.output


HOSTILE = "<script>x</script> | [red]a[/] *b* `c` ![d](e) \x1b[2J $f$ {{7*7}}\n# g"


@pytest.fixture
def hostile(store):
    lesson = Lesson(
        HOSTILE, HOSTILE, sources=[HOSTILE], code={"fixed": f"def f():\n```\n{HOSTILE}"}
    )
    failed = {"status": "failed", "reason": HOSTILE}
    common = {"every": {"scenario": HOSTILE}, "lesson": lesson, "machine": HOSTILE}
    return store("1", fixed=failed, **common), store(HOSTILE, **common)


def test_text_stays_text_in_the_terminal(hostile, report):
    output = report(*hostile).output
    assert "[red]a[/]" in output
    assert "\x1b" not in output


@pytest.mark.parametrize("form", ["markdown", "html"])
def test_text_stays_text_on_a_page(hostile, report, form):
    page = report(*hostile, "--format", form).output
    if form == "markdown":
        page = MarkdownIt().enable("table").render(page)
    assert "&lt;script&gt;x&lt;/script&gt; | [red]a[/] *b* `c` ![d](e)" in page
    assert not re.search('<script|<em>b|src="e"|<h1>g|\x1b', page)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:200], "truncated"),
        (lambda text: "[" * 200_000 + "]" * 200_000, "nested too deeply"),
        (lambda text: "[1, 2]", "not a result file"),
        (lambda text: "\udcff\x00", "not a text file"),
        (lambda text: text.replace('"format": 1', '"format": 2'), "has format 2"),
        (lambda text: text.replace('"recompiles": 20', '"recompiles": "20"'), "recompiles cannot"),
        (lambda text: text.replace('"step_s": 0.05', '"step_s": NaN'), "step_s cannot"),
        (lambda text: json.dumps({"commit_hash": 1, "result_columns": 2}), "damaged asv"),
    ],
)
def test_a_bad_file_is_named(store, report, damage, message):
    path = store()
    path.write_text(damage(path.read_text()), errors="surrogateescape")
    done = report(store("2"), path)
    assert done.exit_code == 2
    assert f"{path}: " in done.output
    assert message in done.output


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_byte_order_mark_or_crlf_changes_nothing(store, report, encoding):
    path = store()
    before = report(path).output
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode(encoding))
    assert report(path).output == before


def test_results_are_not_overwritten(store, report):
    path = store()
    assert report(path, "--format", "html", "-o", path).exit_code == 2
    assert stored.load([path])


def test_a_comparison_of_nothing_is_no_all_clear(store, report):
    files = store("1"), store("2", every={"scenario": "other"})
    done = report(*files, "--compare", 1, 2)
    assert done.exit_code == 2
    assert "NOTHING COMPARED" in done.output


def test_different_settings_are_pointed_out(store, report):
    files = store("1", settings={}), store("2", settings={"XLA_FLAGS": "--fast"})
    assert "different settings: XLA_FLAGS" in report(*files).output


def test_a_run_of_both_sizes_names_both_placements(store, report):
    file = store(naive={"pinned": True, "cores": [0]}, fixed={"pinned": False, "cores": [0, 1]})
    assert "partly on 2 cores, not pinned, and partly pinned to one core" in report(file).output


def test_an_ascii_locale(store, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert "Chip\\xae" in cli("report", store(device_name="Chip\xae")).stdout


@pytest.mark.parametrize("brief", [(), ("--brief",)])
def test_a_large_change_in_time_is_always_listed(store, report, brief):
    files = store("1"), store("2", fixed={"step_s": 1e-2})
    assert "slower on 2 than on 1, measured apart: toy fixed" in report(*files, *brief).output
    done = report(*files, *brief, "--compare", 1, 2)
    assert done.exit_code == 0
    assert "mean step 100 us became 10 ms, 100x (50 to 200)" in done.output
    assert "measured apart" in done.output
    assert report(*files, "--compare", 1, 2, "--fail-on-slower").exit_code == 1
    assert report(*files, "--compare", 2, 1, "--fail-on-slower").exit_code == 0


def test_no_change_is_claimed_within_the_noise(store, report):
    files = store("1"), store("2", fixed={"step_s": 1.8e-4})
    done = report(*files, "--compare", 1, 2, "--fail-on-slower", "--all")
    assert (done.exit_code, "1.8" in done.output + report(*files).output) == (0, False)
    assert "NO CHANGE FOUND" in done.output


@pytest.mark.parametrize(
    ("samples", "said"),
    [([1e-4], "at least 200x"), ([1e-5, 1e-3], "at least 45x"), ([1e-6, 1], "too noisy")],
)
def test_a_ratio_needs_a_useful_interval(store, report, samples, said):
    output = report(store(fixed={"samples": {"step_s": samples}})).output
    assert said in output
    assert "500x" not in output


def test_timings_of_two_methods_are_not_compared(store, report):
    files = store("1", method=1), store("2", method=2, every={"version": "v2", "step_s": 9.0})
    for done in (report(*files), report(*files, "--compare", 1, 2)):
        assert done.exit_code == 0
        assert "different methods (1, 2)" in done.output
        assert not re.search("slower|SAME|[Ee]dited", done.output)
    assert report(*files, "--compare", 1, 2, "--fail-on-slower").exit_code == 2


@pytest.mark.parametrize(
    ("other", "note"),
    [({"machine": "two"}, "on another machine"), ({"every": {"version": "v2"}}, "in an edited")],
)
def test_between_unlike_runs_only_a_huge_change_is_listed(store, report, other, note):
    for step_s, status in [(5e-4, 0), (1e-2, 1)]:
        files = store("1"), store("2", fixed={"step_s": step_s}, **other)
        done = report(*files, "--compare", 1, 2, "--fail-on-slower")
        assert (done.exit_code, note in done.output) == (status, bool(status))


def test_branches_and_tags_choose_runs(store, report, repository):
    old, new = repository.commit({}), repository.commit({})
    repository.git("tag", "v1", old)
    files = store(commit=old), store(commit=new, fixed={"recompiles": 1})
    assert "0 recompiles became 1" in report(*files, "--compare", "v1", "main").output
    assert "no run is 'absent'" in report(*files, "--compare", "v1", "absent").output


@pytest.mark.parametrize("key", ["machine", "processor"])
def test_each_machine_has_its_own_heading(store, report, key):
    pairs = [(name, commit) for name in ("one", "two") for commit in ("aaaa", "bbbb")]
    files = [store(commit=commit, **{key: name}) for name, commit in pairs]
    output = report(*files, "--compare", "aaaa", "bbbb", "--format", "markdown").output
    headings = re.findall("^## .*", output, re.MULTILINE)
    assert len(headings) == len(set(headings)) == 2


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("._run.json", b"\x00\x05\x16\x07\xff"),
        ("epyc-2core/cut.json", b'{"commit_hash": "1'),
        ("verdicts.json", b'{"format": 1, "comparisons": []}'),
        ("jitonce-notes/05c76ce416b9.notes", b'{"format'),
    ],
)
def test_a_bad_file_in_a_folder_is_named_and_passed_over(tmp_path, report, name, content):
    shutil.copytree(SAMPLES / "asv-format-1", tmp_path / "r")
    (tmp_path / "r" / name).write_bytes(content)
    done = report(tmp_path / "r")
    assert done.exit_code == 0
    assert done.stderr.count(name) == 1
    assert "recompiles on 0.4.3, gone by 0.4.13" in done.stdout


@pytest.mark.parametrize("form", ["markdown", "html"])
def test_code_in_a_title_is_shown_as_code(store, report, form):
    page = report(
        store(lesson=Lesson("`jax.jit` <twice>.", "Use `scan`.")), "--format", form
    ).output
    page = MarkdownIt().render(page) if form == "markdown" else page
    assert "<code>jax.jit</code> &lt;twice&gt;." in page
    assert "<code>scan</code>" in page
    assert "`" not in page


def test_a_workload_has_figures_and_a_chart(store, report):
    files = [store(jax, naive={"variant": "workload"}, fixed=None) for jax in "12"]
    assert "not run" not in report(*files).output
    assert "<img" in report(*files, "--format", "html").output

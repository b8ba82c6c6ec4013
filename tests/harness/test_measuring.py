"""The harness gives known answers."""

import json
import subprocess
import sys

import psutil
import pytest

from jitonce._errors import InputError
from jitonce.harness import catalogue, scenario
from jitonce.harness.records import COUNTS, SAMPLED
from jitonce.harness.runner import Harness

from helpers import cli

ADD = "add = jax.jit(lambda x: x.sum() * 0)"


def test_a_planted_number_of_compiles_in_every_repeat(measure):
    naive, fixed = measure(
        "lambda i: add(np.ones(min(i, 3) + 1))",
        "add(np.ones(9)) * 0 == 0 and (lambda i: add(np.ones(1)))",
        top=ADD,
        repeat=2,
    )
    assert (naive.status, naive.recompiles, naive.steps, naive.setup_compiles) == ("ok", 3, 4, 0)
    assert (fixed.status, fixed.recompiles, fixed.retraces, fixed.recompile_s) == ("ok", 0, 0, 0)
    assert fixed.setup_compiles >= 1
    assert len(naive.samples["compile_s"]) == 2
    assert min(naive.samples["compile_s"]) > 0  # the second repeat was as cold as the first
    assert 0 < naive.trace_s + naive.lower_s + naive.compile_s <= naive.first_step_s
    assert 0 < naive.recompile_s <= naive.step_s * naive.steps


def test_a_variant_that_always_compiles_has_no_warm_step(measure):
    naive, fixed = measure("lambda i: add(np.ones(i + 1))", "lambda i: add(np.ones(1))", top=ADD)
    assert naive.warm_step_s is None
    assert fixed.warm_step_s > 0


def test_results_are_awaited_on_the_clock(measure):
    top = """
    class Slow(np.ndarray):
        def block_until_ready(self):
            time.sleep(0.02)
    """
    naive, _ = measure(*["lambda i: [np.ones(1).view(Slow)]"] * 2, top=top)
    assert min(naive.first_step_s, naive.step_s, naive.warm_step_s) >= 0.02


def test_planted_growth_is_seen_and_the_outputs_are_not(measure):
    big = "np.ones(2_000_000, np.float32)"
    naive, fixed = measure(
        f"lambda i: (i < 5 and kept.append({big}), OUT)[1]",
        "lambda i: OUT",
        top=f"kept, OUT = [], {big}",
    )
    assert 4e6 < naive.growth_bytes - fixed.growth_bytes < 12e6
    assert fixed.growth_bytes < 4e6


def test_a_step_with_data_for_its_own_steps_only(measure):
    naive, _ = measure("lambda i: [0, 1, 2, 3, 4][i]")
    assert (naive.status, naive.warm_step_s) == ("ok", None)


@pytest.mark.parametrize(
    ("fixed", "reason"),
    [
        ("lambda i: np.full(2, 1.0 + (i == 4))", "step 4: output holds 2 where naive's holds 1"),
        ("lambda i: np.ones(3)", "is float32[3] where naive's is float32[2]"),
        ("lambda i: np.ones(2, int)", "is int32[2]"),
        ("lambda i: {'a': np.ones(2)}", "returns output['a']"),
        ("lambda i: np.full(2, np.nan)", "holds nan"),
    ],
)
def test_a_fix_that_returns_something_else(measure, fixed, reason):
    naive, fixed = measure("lambda i: np.ones(2)", fixed)
    assert (naive.status, fixed.status) == ("ok", "mismatch")
    assert reason in fixed.reason


def test_nothing_agrees_with_all_nan(measure):
    assert "all NaN in naive" in measure(*["lambda i: np.nan"] * 2)[1].reason


def test_tolerance_and_its_allowance_for_a_gpu(measure, harness, monkeypatch):
    variants = "lambda i: 1.0", "lambda i: 1.001"
    assert measure(*variants)[1].status == "mismatch"
    assert measure(*variants, top="TOLERANCE = 0.01")[1].status == "ok"
    monkeypatch.setattr(harness, "device", "gpu")
    assert measure(*variants)[1].status == "ok"
    assert measure(*variants, top="TOLERANCE = 1e-4")[1].status == "mismatch"
    assert measure(*variants, top="TOLERANCE = 0")[1].status == "mismatch"


@pytest.mark.parametrize(
    ("fixed", "reason"),
    [
        ("lambda i: 1 / 0", "planted.py, line 8: ZeroDivisionError"),
        ("lambda i: os.kill(os.getpid(), signal.SIGKILL)", "killed by SIGKILL"),
        ("lambda i: os._exit(0)", "exited with status 0"),
        ("lambda i: time.sleep(60)", "timed out after 5 s"),
        ("lambda i: 'text'", "planted.py: output of a step is a str, which cannot be compared"),
        ("lambda i: None", "cannot be compared"),
        ("3", "must return a function"),
    ],
)
def test_a_variant_fails_alone(measure, harness, monkeypatch, fixed, reason):
    monkeypatch.setattr(harness, "timeout", 5)
    naive, fixed = measure(fixed=fixed)
    assert (naive.status, fixed.status, fixed.step_s) == ("ok", "failed", None)
    assert reason in fixed.reason


def test_a_fix_is_not_trusted_without_naive(measure):
    assert [result.status for result in measure("lambda i: 1 / 0")] == ["failed", "failed"]


def test_the_worker_is_replaced_if_it_dies(measure):
    kill = "lambda i: i or os.kill(os.getppid(), signal.SIGKILL) or os._exit(0)"
    assert measure(fixed=kill)[1].reason == "the worker was killed, or did not answer"
    assert measure()[1].status == "ok"


@pytest.mark.parametrize(
    ("top", "status", "reason"),
    [
        ("import absent_module", "failed", "planted.py, line 4: ModuleNotFoundError"),
        ("STEPS = 0", "failed", "STEPS must be"),
        ("NEEDS = ('absent_module',)", "skipped", "needs absent_module"),
        ("MIN_JAX = '99'", "skipped", "needs JAX 99"),
    ],
)
def test_a_file_that_cannot_run(measure, top, status, reason):
    result = measure(top=top)[0]
    assert result.status == status
    assert reason in result.reason


def test_an_older_commits_library_skips_only_under_asv(measure, harness, monkeypatch):
    top = "import jitonce; jitonce.added_later"
    assert measure(top=top)[0].status == "failed"
    monkeypatch.setattr(harness, "any_commit", True)
    assert measure(top=top)[0].status == "skipped"


def test_the_users_disk_cache_does_not_leak_in(write, tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    path = write("lambda i: jax.jit(lambda x: x + 0)(i)")
    others = set(psutil.Process().children())
    with Harness() as harness:
        assert harness.measure(scenario.load(path))[0].recompiles == 4
        (worker,) = set(psutil.Process().children()) - others
    assert not (tmp_path / "cache").exists()
    assert not worker.is_running()


def test_the_version_follows_code_and_helpers_but_not_prose(write, tmp_path):
    helper, path = tmp_path / "beside.py", write(top="import beside")
    helper.write_text("A = 1")
    code = path.read_text()
    first = scenario.load(path).version
    path.write_bytes(f'\ufeff"""Title.\n\nStory."""\n{code}'.replace("\n", "\r\n").encode())
    assert scenario.load(path).version == first
    helper.write_text("A = 2")
    assert scenario.load(path).version != first
    (tmp_path / "pyproject.toml").touch()  # so what lies beside it is the code under test
    at_the_top = scenario.load(path).version
    helper.write_text("A = 3")
    assert scenario.load(path).version == at_the_top


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def naive(size): pass", "needs a function `fixed"),
        ("def naive(:", "line 1"),
        ("naive = fixed = 0\ndef manaul(size): pass", "line 2.*`manaul`. Did you mean `manual`"),
        ("naive = fixed = 0\nSTEP = 3", "Did you mean `STEPS`"),
        ("naive = fixed = 0\ntolerance = 3", "Did you mean `TOLERANCE`"),
        ("def worklaod(size): pass", "Did you mean `workload`"),
        ("naive = fixed = workload = 0", "`workload` would never run"),
        ("manual = workload = 0", "`manual` would never run"),
        ("naive = fixed = 0\nMIN_JAX = 'new'", "MIN_JAX must be a release"),
        ("naive = fixed = 0\nSIZES = ('huge',)", "SIZES may hold"),
        ("naive = fixed = 0\nDEVICES = len('ab')", "line 2: DEVICES must be a literal"),
    ],
)
def test_a_file_that_is_no_scenario(tmp_path, source, message):
    (tmp_path / "mine.py").write_text(source)
    with pytest.raises(InputError, match=f"mine.py.*{message}"):
        catalogue.select([str(tmp_path / "mine.py")])


def test_a_name_that_is_used_is_no_misspelling(write):
    path = write(
        fixed="lambda i: STEP * SIZE",
        top="STEP = SIZE = 1\nDEVICE = jax.devices()[0]\ndef step(i): pass",
    )
    assert scenario.load(path).variants == ("naive", "fixed", "reuse")


def test_a_folder_of_workloads_with_their_helper(tmp_path, harness):
    (tmp_path / "common.py").write_text("def step(i): return i")
    (tmp_path / "._one.py").write_bytes(b"\x00\x05")
    (tmp_path / "one.py").write_text("import common\ndef workload(size): return common.step")
    (found,) = catalogue.select([str(tmp_path)])
    assert [(r.variant, r.status) for r in harness.measure(found)] == [("workload", "ok")]
    (tmp_path / "stray.py").write_text("def bench(size): pass")
    with pytest.raises(InputError, match=r"stray\.py: a scenario needs"):
        catalogue.select([str(tmp_path)])


def test_a_bad_run_costs_no_good_results(write, tmp_path):
    out = tmp_path / "out.json"
    out.write_text("good")
    assert cli("run", write(top="import absent"), "--json", out).returncode == 1
    assert out.read_text() == "good"
    assert "absent" in (tmp_path / "out.json.partial").read_text()
    (tmp_path / "script.py").write_text("import absent")
    assert cli("why", "--json", out, tmp_path / "script.py").returncode == 1
    assert out.read_text() == "good"
    done = cli("run", write(fixed="1 / 0"), "--repeat", 1, "--json", out)
    assert "kept in out.json.previous" in done.stderr
    assert (tmp_path / "out.json.previous").read_text() == "good"
    assert "ZeroDivisionError" in out.read_text()
    assert "absent" in (tmp_path / "out.json.partial").read_text()
    assert not (tmp_path / "out.json.partial2").exists()


def test_run_keeps_the_others_results_and_writes_strict_json(write, tmp_path):
    (tmp_path / "beside.py").write_text("def step(i): return i")
    good = write(fixed="beside.step", top="import beside", name="good")
    done = cli("run", write("1 / 0"), good, "--repeat", 1, "--json", tmp_path / "out.json")
    document = json.loads((tmp_path / "out.json").read_text(), parse_constant=sys.exit)
    assert (done.returncode, document["format"], document["environment"]["device"]) == (1, 1, "cpu")
    assert [r["status"] for r in document["results"]] == ["failed"] * 3 + ["ok"] * 3
    assert document["results"][3].keys() >= {*COUNTS, *SAMPLED}
    assert all(result["device_name"] for result in document["results"])
    assert "[2/2] good ... ok" in done.stderr
    assert "ZeroDivisionError" in done.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["reinit_modle"], "Did you mean reinit_model?"),
        (["--json", "mine.py"], "named like Python source"),
        (["--kind", "nonsense"], "The kinds: "),
        (["python_ints", "--size", "large"], "has a large size"),
        (["python_ints", "--json", "absent/out.json"], "does not exist"),
    ],
)
def test_a_wrong_call(arguments, message):
    done = cli("run", *arguments)
    assert done.returncode == 2
    assert message in done.stderr


def test_the_process_that_asks_never_imports_jax(write):
    code = (
        "import sys; from jitonce.cli import main\n"
        f"try: main(['run', {str(write())!r}, '--repeat', '1'])\n"
        "finally: print('jax' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stdout.split()[-1]) == (0, "False")


@pytest.mark.parametrize("is_seeded", [False, True])
def test_a_mismatch_for_want_of_a_seed_says_so(measure, is_seeded):
    _, fixed = measure("lambda i: 0" if is_seeded else "lambda i: os.getpid()", "lambda i: 1")
    assert (fixed.status, "seed its inputs" in fixed.reason) == ("mismatch", not is_seeded)

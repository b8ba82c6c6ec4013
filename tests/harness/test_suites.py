"""Tests of pytest-benchmark as workloads, and the checkout as the code that is measured."""

import json
import os
from pathlib import Path

import pytest

from jitonce._errors import InputError
from jitonce.harness import catalogue, overlay, sides

from helpers import cli

MINE = "import jax\nstep = jax.jit(lambda x: x * {})\n"
CONFTEST = """
import os
os.environ["JAX_ENABLE_X64"] = "1"
import jax, numpy as np, pytest

@pytest.fixture
def data(request):
    return np.ones(getattr(request, "param", 2))

@pytest.fixture
def warmed(benchmark):
    def run(f, x):
        f(x)
        return benchmark(f, x)
    return run

def pytest_benchmark_update_json(config, benchmarks, output_json):
    pass
"""
TESTS = """
import jax, numpy as np, pytest
import mine

STEPS = "the project's own"

def test_no_benchmark():
    raise AssertionError

@pytest.mark.parametrize("data", [2, 3], indirect=True)
def test_step(warmed, data):
    assert warmed(mine.step, data).dtype == np.float64

class TestMore:
    @pytest.mark.benchmark(group="more")
    def test_pedantic(self, benchmark):
        log, use = [], jax.jit(lambda x: x + 1, donate_argnums=0)

        def setup():
            log.append("up")
            return (jax.jit(lambda: jax.numpy.ones(2))(),), {}

        benchmark.pedantic(use, setup=setup, teardown=lambda x: log.append("down"), rounds=3)
        assert log == ["up", "down"] * (len(log) // 2)
        assert benchmark.stats["mean"] > 0

@pytest.mark.filterwarnings("ignore")
def test_once(benchmark):
    use = jax.jit(lambda x: x + 1, donate_argnums=0)
    assert benchmark.pedantic(use, args=(jax.numpy.ones(()),)) == 2

def test_returns_anything(benchmark):
    benchmark(lambda: (object(), np.random.default_rng().random()))

def test_wrong(benchmark):
    assert benchmark(abs, -1) == 2

@pytest.mark.skip("not today")
def test_skipped(benchmark):
    pass
"""
SIMPLE = """
import numpy as np
import mine
from {} import X

def test_step(benchmark):
    benchmark(mine.step, X)
"""
HELPER = "import numpy as np\nX = np.ones(3, np.float32)\n"
CONFIG = "[tool.pytest.ini_options]\naddopts = '--benchmark-skip -n 2'\npythonpath = ['src']\n"
STRICT = CONFIG.replace("-n 2", "--import-mode=importlib") + "strict = true\n"


def test_a_suite_runs_as_it_is(repository, tmp_path):
    files = {"tests/conftest.py": CONFTEST, "tests/speed/test_it.py": TESTS, "tests/plot.py": "1/0"}
    repository.commit({**files, "src/mine.py": MINE.format(2), "pyproject.toml": STRICT})
    repository.write({"tests/test_unit.py": "import absent\ndef test_unit(data): pass"})
    done = cli("run", "tests", "--repeat", 1, "--json", tmp_path / "run.json")
    results = json.loads((tmp_path / "run.json").read_text())["results"]
    found = {result["scenario"].removeprefix("test_it::"): result for result in results}
    assert {name: result["status"] for name, result in found.items()} == {
        **dict.fromkeys(
            ["test_step[2]", "test_step[3]", "TestMore::test_pedantic", "test_once"], "ok"
        ),
        **{"test_returns_anything": "ok", "test_wrong": "failed", "test_skipped": "skipped"},
    }, done.stdout
    warmed, pedantic = found["test_step[2]"], found["TestMore::test_pedantic"]
    assert (warmed["equations"], warmed["recompiles"], warmed["compile_s"] > 0) == (1, 0, True)
    assert (pedantic["steps"], pedantic["recompiles"], pedantic["equations"]) == (3, 0, 1)
    assert found["test_wrong"]["reason"].startswith("test_it.py, line 36: AssertionError")
    assert "_pytest" not in found["test_wrong"]["stack"]
    assert found["test_skipped"]["reason"] == "not today"
    assert "mine." in done.stdout.partition("Imported from the checkout")[2]


@pytest.mark.parametrize(
    ("package", "test", "helper"),
    [
        ("src/mine.py", "tests/test_it.py", "shapes"),
        ("mine/__init__.py", "mine/tests/test_it.py", ".shapes"),
        ("mine/__init__.py", "mine/it_test.py", "mine"),
    ],
)
def test_each_side_runs_todays_tests_on_its_own_code(repository, compare, package, test, helper):
    repository.commit({package: MINE.format(2) + HELPER, "pyproject.toml": CONFIG})
    files = {package: MINE.format(3) + HELPER, test: SIMPLE.format(helper)}
    if helper != "mine":
        files[str(Path(test).with_name("shapes.py"))] = HELPER
    if helper.startswith("."):
        files["mine/tests/__init__.py"] = ""
    repository.commit(files)
    variables = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    done = compare("HEAD~", "HEAD", test, env=variables)
    assert "holds 3 where A's holds 2" in done.stdout, done.stdout + done.stderr
    assert [side["packages"] for side in done.document["sides"]] == [["mine"]] * 2
    assert repository.git("status", "--porcelain", "--ignored") == ""


def test_check_measures_the_checkout_and_not_an_installed_copy(repository, tmp_path):
    files = {"tests/test_it.py": SIMPLE.format("shapes"), "tests/shapes.py": HELPER}
    files["pyproject.toml"] = '[tool.setuptools.packages.find]\nwhere = ["code"]'
    repository.commit({**files, "code/mine.py": MINE.format(2)})
    (tmp_path / "mine.py").write_text(MINE.format(2))
    variables = {**os.environ, "PYTHONPATH": str(tmp_path)}
    assert cli("check", "tests", "--update", env=variables).returncode == 0
    repository.write({"code/mine.py": MINE.format("2 + 1")})
    done = cli("check", "tests/test_it.py::test_step", env=variables)
    assert done.returncode == 1
    assert "test_it::test_step workload: expected 1 equation, found 2" in done.stdout
    assert f"Imported from the checkout {repository.root}" in done.stdout


@pytest.mark.parametrize(
    ("text", "name", "message"),
    [
        ("def test_plain(): pass", "test_it.py", "no test takes the fixture `benchmark`"),
        ("import absent", "test_it.py", "No module named 'absent'"),
        (
            "def test_a(benchmark): pass",
            "test_it.py::test_b",
            "no benchmark test_b. It has: test_a",
        ),
    ],
)
def test_a_file_without_that_benchmark(repository, text, name, message):
    repository.write({"test_it.py": text})
    done = cli("run", name)
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr


def test_a_folder_may_hold_both_kinds(tmp_path):
    (tmp_path / "fit.py").write_text("def workload(size): pass")
    (tmp_path / "bench_a.py").write_text("@fixture\ndef workload(): pass\ndef test_a(benchmark): 0")
    (tmp_path / "test_plain.py").write_text("def test_a(): pass")
    assert [(s.name, s.test) for s in catalogue.at(tmp_path)] == [("fit", None), ("bench_a", "")]
    (tmp_path / "slip.py").write_text("def worklaod(size): pass")
    with pytest.raises(InputError, match="Did you mean `workload`"):
        catalogue.at(tmp_path)


def test_linking_tests_into_a_revision_removes_nothing_of_the_users(repository, tmp_path):
    (tmp_path / "elsewhere/tests").mkdir(parents=True)
    (kept := tmp_path / "elsewhere/tests/kept.py").write_text("")
    Path("part").symlink_to(tmp_path / "elsewhere")
    repository.commit({})
    Path("part").unlink()
    repository.write({"part/tests/test_it.py": ""})
    overlay.place(repository.root / "part/tests/test_it.py", sides.revision("HEAD", tmp_path / "a"))
    assert kept.exists()


@pytest.mark.parametrize(
    ("test", "shared"),
    [
        ("tests/speed/test_it.py", "tests"),
        ("mine/tests/test_it.py", "mine/tests"),
        ("benchmarks/test_it.py", "benchmarks"),
        ("mine/perf/test_it.py", "mine/perf/test_it.py"),
        ("space/ops/it_test.py", "space/ops/it_test.py"),
    ],
)
def test_code_beside_a_test_stays_the_revisions(repository, test, shared):
    repository.write({"mine/__init__.py": "", test: ""})
    assert overlay.place(repository.root / test, sides.working_tree())[1] == [
        repository.root / shared
    ]


def test_each_side_has_its_own_variables_and_skips(repository, compare):
    source = "import os\nos.environ['JAX_ENABLE_X64'] = '{}'\nimport jax\nstep = jax.numpy.ones"
    tests = {
        "tests/test_a.py": "import mine\ndef test_a(benchmark): benchmark(mine.step, 1)",
        "tests/test_b.py": "import pytest\npytest.importorskip('old')\n"
        "def test_b(benchmark): benchmark(abs, 1)",
    }
    repository.commit({**tests, "src/mine.py": source.format(0), "src/old.py": ""})
    repository.write({"src/mine.py": source.format(1)})
    Path("src/old.py").unlink()
    said = compare("HEAD", ".", "tests").stdout
    assert "is float64[1] where A's is float32[1]" in said
    assert "test_b::test_b: skipped on B: could not import 'old'" in said

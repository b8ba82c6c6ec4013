"""Takes the tests that use pytest-benchmark's `benchmark` fixture as workloads.

Only pytest can list them, with their parameters. So a file is one scenario until `collecting` has
asked a side about it.
"""

import ast
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from jitonce.harness import scenario
from jitonce.harness.records import WORKLOAD, Lesson
from jitonce.harness.scenario import Scenario
from jitonce.harness.sides import Side

_TEST_FILE = re.compile(r"test_.*\.py|.*_test\.py")
_SUITE_FOLDER = re.compile(r"tests?|bench|benchmarks?|perf")


def load(path: Path, test: str = "") -> Scenario:
    scenario.parse(path)  # which refuses what is no Python file
    return Scenario(
        path=path.resolve(),
        lesson=Lesson("A test of pytest-benchmark"),
        variants=(WORKLOAD,),
        sizes=("small",),
        needs=("pytest_benchmark",),
        min_jax="0",
        devices=1,
        cause="",
        gains_reuse=False,
        test=test,
    )


def holds_tests(path: Path) -> bool:
    tree = scenario.parse(path)[1]
    has_tests = any(function.name.startswith("test") for function in _functions(tree))
    is_meant = has_tests or _takes_benchmark(tree) or bool(_TEST_FILE.fullmatch(path.name))
    return is_meant and not scenario.has_variants(tree)


def under(folder: Path) -> list[Scenario]:
    """The files that take `benchmark` themselves, or may do so through a conftest.py's fixture."""
    found = []
    for path in sorted(folder.resolve().rglob("*.py")):
        parts = path.relative_to(folder.resolve()).parts
        is_foreign = any(part.startswith(".") or part == "site-packages" for part in parts)
        if is_foreign or path.name == "conftest.py" or path.name.startswith("_"):
            continue
        sources = [path, *(_conftests(path) if _TEST_FILE.fullmatch(path.name) else ())]
        if any(map(_uses_benchmark, sources)) and holds_tests(path):
            found.append(load(path))
    return found


def _uses_benchmark(path: Path) -> bool:
    return b"benchmark" in path.read_bytes() and _takes_benchmark(scenario.parse(path)[1])


def _takes_benchmark(tree: ast.Module) -> bool:
    return any(isinstance(node, ast.arg) and node.arg == "benchmark" for node in ast.walk(tree))


def _functions(tree: ast.Module) -> Iterator[ast.FunctionDef]:
    return (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))


def _conftests(path: Path) -> list[Path]:
    return [file for folder in path.parents if (file := folder / "conftest.py").is_file()]


def place(path: Path, side: Side) -> tuple[Path, list[Path]]:
    """Where a side has a file of tests, and the files and folders that all sides share with it.

    A revision gets links to them, so that pytest finds that revision's packages around them.
    """
    if side.repository is None or side.folder is None or not path.is_relative_to(side.repository):
        return path, [path]
    shared = [_suite_of(path, side.repository, side.roots), *_conftests(path)]
    for source in shared if side.is_revision else ():
        if source.is_relative_to(side.repository):
            _link(side.folder / source.relative_to(side.repository), source, side.folder)
    return side.folder / path.relative_to(side.repository), shared


def _suite_of(path: Path, repository: Path, roots: Sequence[str]) -> Path:
    """Its folder of tests, with the helpers and data. Among the code under test, the file alone."""
    inside = path.relative_to(repository)
    for folder in reversed(inside.parents):
        if _SUITE_FOLDER.fullmatch(folder.name):
            return repository / folder
    is_among_code = str(inside.parent) in roots or path.with_name("__init__.py").exists()
    return path if is_among_code else path.parent


def _link(link: Path, source: Path, revision: Path) -> None:
    # Beyond another link lie the user's own files, and those must not be removed.
    if link.resolve() == source.resolve() or not link.parent.resolve().is_relative_to(revision):
        return
    if link.is_dir() and not link.is_symlink():
        shutil.rmtree(link)
    link.unlink(missing_ok=True)
    link.parent.mkdir(parents=True, exist_ok=True)
    link.symlink_to(source)

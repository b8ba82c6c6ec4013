"""Takes the tests that use pytest-benchmark's `benchmark` fixture as workloads.

Only pytest can list them, with their parameters. So a file is one scenario until `collecting` has
asked a side about it.
"""

import ast
import functools
import re
from collections.abc import Iterator
from pathlib import Path

from jitonce.harness import scenario
from jitonce.harness.records import WORKLOAD, Lesson
from jitonce.harness.scenario import Scenario

_TEST_FILE = re.compile(r"test_.*\.py|.*_test\.py")


def load(path: Path, test: str = "") -> Scenario:
    scenario.parse(path)  # raises unless it is a Python file
    return Scenario(
        path=path.resolve(),
        lesson=Lesson("A test of pytest-benchmark"),
        variants=(WORKLOAD,),
        sizes=("small",),
        needs=("pytest_benchmark",),
        min_jax="0",
        devices=1,
        cause="",
        adds_reuse=False,
        test=test,
    )


def holds_tests(path: Path) -> bool:
    tree = scenario.parse(path)[1]
    has_tests = any(function.name.startswith("test") for function in _functions(tree))
    seems_so = has_tests or _TEST_FILE.fullmatch(path.name) or _takes(tree, {"benchmark"})
    return bool(seems_so) and not scenario.has_variants(tree)


def under(folder: Path) -> list[Scenario]:
    """The files that take `benchmark`, or a fixture that leads to it."""
    found = []
    for path in sorted(folder.resolve().rglob("*.py")):
        parts = path.relative_to(folder.resolve()).parts
        is_foreign = any(part.startswith(".") or part == "site-packages" for part in parts)
        if is_foreign or path.name == "conftest.py" or path.name.startswith("_"):
            continue
        names, source = _fixtures(tuple(conftests(path))), path.read_bytes()
        may_take = any(name.encode() in source for name in names)  # others need not even parse
        if may_take and _takes(scenario.parse(path)[1], names) and holds_tests(path):
            found.append(load(path))
    return found


def conftests(path: Path) -> list[Path]:
    return [file for folder in path.parents if (file := folder / "conftest.py").is_file()]


@functools.cache
def _fixtures(files: tuple[Path, ...]) -> set[str]:
    """`benchmark`, and the functions in these files that take it, directly or not."""
    names = {"benchmark"}
    functions = [function for file in files for function in _functions(scenario.parse(file)[1])]
    while more := {function.name for function in functions if _takes(function.args, names)} - names:
        names |= more
    return names


def _takes(tree: ast.AST, names: set[str]) -> bool:
    return any(isinstance(node, ast.arg) and node.arg in names for node in ast.walk(tree))


def _functions(tree: ast.Module) -> Iterator[ast.FunctionDef]:
    return (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))

"""Finds the built-in pitfalls and workloads, and selects among them and the user's own."""

import difflib
from collections.abc import Sequence
from pathlib import Path

from jitonce._errors import InputError
from jitonce.harness import suites
from jitonce.harness.scenario import Scenario, has_variants, load, parse, with_helpers

_PACKAGE = Path(__file__).resolve().parents[1]
_FOLDERS = ("scenarios", "workloads")


def checkout() -> Path | None:
    """The checkout that the current folder is in, or else the one that this package is in."""
    here = Path.cwd()
    for folder in (here, *here.parents, _PACKAGE.parents[1]):
        if (folder / "scenarios/_shared").is_dir() and (folder / "src/jitonce").is_dir():
            return folder
    return None


def folder(name: str) -> Path:
    """Returns the checkout's "scenarios", "workloads" or "benchmarks", or the wheel's copy."""
    root = checkout()
    return _PACKAGE / f"_{name}" if root is None else root / name


def files_in(directory: Path) -> list[Path]:
    return sorted(path for path in directory.glob("*.py") if not path.name.startswith(("_", ".")))


def at(path: Path) -> list[Scenario]:
    """Loads the scenario in a file, or those in a folder, which may also hold their helpers."""
    if not path.is_dir():
        return [suites.load(path) if suites.holds_tests(path) else load(path)]
    tests = suites.under(path)
    found, errors = [], {}
    for file in files_in(path):
        if tests and not has_variants(parse(file)[1]):
            continue
        try:
            found.append(load(file))
        except InputError as error:
            errors[file.resolve()] = error
    helpers = {file for s in found for file in with_helpers(s.path)} if errors else set()
    for file, reason in errors.items():
        if file not in helpers:
            raise InputError(f"{reason} (a file whose name starts with _ is passed over)")
    if not (found or tests):
        raise InputError(f"{path}: holds no scenario files, and no test that takes `benchmark`")
    return found + tests


def built_in() -> list[Scenario]:
    """Loads the built-in pitfalls."""
    return at(folder("scenarios"))


def workloads() -> list[Scenario]:
    """Loads the built-in workloads. Those of the kind `dispatch` track jitonce, the rest JAX."""
    return at(folder("workloads"))


def built_in_files() -> dict[str, Path]:
    """Returns the files of the built-in pitfalls and workloads, by name."""
    return {p.stem: p.resolve() for name in _FOLDERS for p in files_in(folder(name))}


def select(
    names: Sequence[str], kinds: Sequence[str] = (), size: str | None = None
) -> list[Scenario]:
    """The scenarios with these names or paths (all the pitfalls if none), of these kinds.

    One that was asked for by name stays in even if it lacks `size`, to be reported as skipped.
    """
    found = list({(s.path, s.test): s for name in names for s in _find(name)}.values())
    found = found or built_in() + (workloads() if kinds else [])
    by_name: dict[str, Path] = {}
    for scenario in (s for s in found if s.test is None):  # tests get their names later
        if by_name.setdefault(scenario.name, scenario.path) != scenario.path:
            raise InputError(f"{by_name[scenario.name]} and {scenario.path} have the same name")
    known = sorted({scenario.lesson.kind for scenario in found})
    if unknown := [kind for kind in kinds if kind not in known]:
        raise InputError(f"no scenario is of kind {unknown[0]!r}. The kinds: {', '.join(known)}")
    found = [s for s in found if not kinds or s.lesson.kind in kinds]
    offering = [s for s in found if size is None or size in s.sizes]
    if not offering:
        raise InputError(f"none of {', '.join(s.name for s in found)} has a {size} size")
    return found if names else offering


def _find(name: str) -> list[Scenario]:
    """Loads what a name or path selects. A pitfall wins over a folder, and that over a workload."""
    file, _, test = name.partition("::")
    if test and file.endswith(".py"):
        return [suites.load(Path(file), test)]
    files, is_folder = built_in_files(), Path(name).is_dir()
    if name in files and not (is_folder and files[name].parent == folder("workloads").resolve()):
        return at(files[name])
    if name.endswith(".py") or "/" in name or is_folder:
        return at(Path(name))
    close = difflib.get_close_matches(name, files, n=1)
    hint = f"Did you mean {close[0]}?" if close else "`jitonce list` shows them all."
    raise InputError(f"no scenario is called {name!r}. {hint}")

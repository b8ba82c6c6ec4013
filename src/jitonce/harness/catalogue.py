"""Finds the built-in scenarios, and selects among them and the user's own."""

import difflib
from collections.abc import Sequence
from pathlib import Path

from jitonce._errors import InputError
from jitonce.harness.scenario import Scenario, load

_PACKAGE = Path(__file__).resolve().parents[1]


def checkout() -> Path | None:
    """The checkout that the current folder is in, or else the one that this package is in."""
    here = Path.cwd()
    for folder in (here, *here.parents, _PACKAGE.parents[1]):
        if (folder / "scenarios/_shared").is_dir() and (folder / "src/jitonce").is_dir():
            return folder
    return None


def folder(name: str) -> Path:
    """The checkout's "scenarios" or "benchmarks", or else the wheel's copy."""
    root = checkout()
    return _PACKAGE / f"_{name}" if root is None else root / name


def files_in(directory: Path) -> list[Path]:
    return sorted(path for path in directory.glob("*.py") if not path.name.startswith("_"))


def built_in() -> list[Scenario]:
    return [load(path) for path in files_in(folder("scenarios"))]


def select(
    names: Sequence[str], kinds: Sequence[str] = (), size: str | None = None
) -> list[Scenario]:
    """The scenarios with these names or paths (all built-in ones if none), of these kinds.

    One that was asked for by name stays in even if it lacks `size`, to be reported as skipped.
    """
    found = list({s.path: s for s in map(_find, names)}.values()) if names else built_in()
    by_name: dict[str, Path] = {}
    for scenario in found:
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


def _find(name: str) -> Scenario:
    if name.endswith(".py") or "/" in name:
        return load(Path(name))
    files = {path.stem: path for path in files_in(folder("scenarios"))}
    if name not in files:
        close = difflib.get_close_matches(name, files, n=1)
        hint = f"Did you mean {close[0]}?" if close else "`jitonce list` shows them all."
        raise InputError(f"no scenario is called {name!r}. {hint}")
    return load(files[name])

"""Makes a process import a repository's code as it is at one revision.

A search path is not enough. An editable install, `PYTHONPATH` and a scenario's own edit of
`sys.path` all lead to the working tree, and both sides would then run the same code.
"""

import importlib.machinery
import os
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from jitonce._origin import is_installed_file

_THIS = sys.modules[__name__]


class SourceTree:
    """An import finder that loads the modules of `repository` from their copy in `folder`.

    With neither, it changes nothing.
    """

    def __init__(
        self, repository: str | None = None, folder: str | None = None, roots: tuple[str, ...] = ()
    ) -> None:
        self.repository, self.folder, self.roots = repository, folder, roots
        self._scenario_folder: str | None = None
        self._suite: Sequence[str] = ()

    def install(self) -> None:
        if self.roots:  # after the standard library, and before any other copy of the package
            standard = [folder for folder in sys.path if _is_standard(folder)]
            own = [os.path.join(self.folder or "", root) for root in self.roots]
            sys.path[:] = dict.fromkeys([*standard, *own, *sys.path])
        if self.folder != self.repository:
            sys.meta_path.insert(0, self)
            self._write_no_bytecode()

    def _write_no_bytecode(self) -> None:
        """Stops Python from writing bytecode into the working tree, where the scenarios are."""
        write = importlib.machinery.SourceFileLoader.set_data

        def set_data(
            loader: importlib.machinery.SourceFileLoader, path: str, *arguments: Any, **options: Any
        ) -> None:
            if is_installed_file(path) or _within(path, self.repository) is None:
                write(loader, path, *arguments, **options)

        setattr(importlib.machinery.SourceFileLoader, "set_data", set_data)  # noqa: B010

    def add_tests(self, suite: Sequence[str]) -> None:
        """Records the test files and folders that all sides share. pytest puts them on the path."""
        self._suite = suite
        importlib.invalidate_caches()  # they were linked into a revision after this process began

    def add_scenario(self, path: Path, installed_first: bool) -> None:
        """Puts a scenario's folder on the path.

        The modules there count as part of the scenario, unless they are the repository's packages.
        """
        sys.path.insert(len(sys.path) if installed_first else 0, str(path.parent))
        if _within(str(path.parent), self.repository) not in self.roots:
            self._scenario_folder = str(path.parent)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name.partition(".")[0] == "jitonce" and sys.modules.get(__name__) is _THIS:
            return None  # the measuring code is still loading
        finders = [f for f in sys.meta_path if f is not self and hasattr(f, "find_spec")]
        spec = next(filter(None, (f.find_spec(name, path, target) for f in finders)), None)
        if spec is None or spec.origin is None or not spec.has_location:
            return spec
        home = Path(spec.origin).parents[spec.submodule_search_locations is not None]
        inside = _within(str(home), self.repository)
        if inside is None or _within(spec.origin, self.folder) or self._is_beside(name, home):
            return spec
        assert self.folder is not None
        found = importlib.machinery.PathFinder.find_spec(name, [os.path.join(self.folder, inside)])
        if found is not None and found.has_location:
            return found
        if path and all(_within(folder, self.folder) for folder in path):
            raise ModuleNotFoundError(f"No module named {name!r} at this revision", name=name)
        return spec

    def _is_beside(self, name: str, home: Path) -> bool:
        return self._scenario_folder is not None and home == Path(
            self._scenario_folder, *name.split(".")[:-1]
        )

    def imported(self) -> dict[str, list[str]]:
        """What has been imported, in three lists.

        They are the side's own `packages`, the files that it has `borrowed` from the working tree,
        and its modules that are `hidden` by one beside the scenario.
        """
        found: dict[str, set[str]] = {"packages": set(), "borrowed": set(), "hidden": set()}
        elsewhere = [folder for folder in sys.path if folder != self._scenario_folder]
        for name, module in list(sys.modules.items()):
            file, top = getattr(module, "__dict__", {}).get("__file__"), name.partition(".")[0]
            if (
                not isinstance(file, str)
                or is_installed_file(file)
                or top in ("scenario", "__main__")
                or any(_within(file, shared) for shared in self._suite)
            ):
                continue
            near = _within(file, self._scenario_folder) or ""
            is_beside = near.removesuffix(".py").partition(os.sep)[0] == top
            if _within(file, self.folder) and not is_beside:
                found["packages"].add(top)
            elif inside := _within(file, self.repository):
                found["borrowed"].add(inside)
            other = is_beside and importlib.machinery.PathFinder.find_spec(top, elsewhere)
            if (
                other
                and other.has_location
                and not _within(other.origin or "", self._scenario_folder)
            ):
                found["hidden"].add(top)
        return {kind: sorted(names) for kind, names in found.items()}

    def display_name(self, file: str) -> str:
        """Returns a file's name without the side's own folder or environment."""
        if "-packages/" in file:
            return file.rpartition("-packages/")[2]
        return _within(file, self.folder) or _within(file, self.repository or os.getcwd()) or file


def _is_standard(folder: str) -> bool:
    library = Path(sysconfig.get_path("stdlib"))
    return library == Path(folder) or Path(folder).name == "lib-dynload"


def _within(path: str, folder: str | None) -> str | None:
    """`path` relative to `folder`, if it lies there."""
    if folder is None:
        return None
    for candidate in (Path(os.path.abspath(path)), Path(path).resolve()):
        if candidate.is_relative_to(folder):
            return str(candidate.relative_to(folder))
    return None

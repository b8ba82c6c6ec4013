"""Makes a process import a repository's code as it is at one revision.

A search path is not enough. An editable install, `PYTHONPATH` and a scenario's own edit of
`sys.path` all lead to the working tree, and both sides would then run the same code.
"""

import importlib.machinery
import os
import sys
from pathlib import Path
from typing import Any

_THIS = sys.modules[__name__]


class Tree:
    """The files of `repository` as they stand in `folder`. With neither, it changes nothing."""

    def __init__(
        self, repository: str | None = None, folder: str | None = None, roots: tuple[str, ...] = ()
    ) -> None:
        self.repository, self.folder, self.roots = repository, folder, roots
        self._beside: str | None = None

    def install(self) -> None:
        # After the standard library, and before an installed copy of the package.
        installed = (i for i, folder in enumerate(sys.path) if folder.endswith("-packages"))
        position = next(installed, len(sys.path))
        sys.path[position:position] = [os.path.join(self.folder or "", r) for r in self.roots]
        if self.folder != self.repository:
            sys.meta_path.insert(0, self)

    def add_scenario(self, path: Path) -> None:
        """The modules beside a scenario belong to it, unless they are the repository's packages."""
        sys.path.insert(0, str(path.parent))
        if _within(str(path.parent), self.repository) not in self.roots:
            self._beside = str(path.parent)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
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
        return self._beside is not None and home == Path(self._beside, *name.split(".")[:-1])

    def imported(self) -> dict[str, list[str]]:
        """The files in use, relative to the repository: the side's own, and the working tree's."""
        modules = [
            m for name, m in list(sys.modules.items()) if name not in ("scenario", "__main__")
        ]
        named = [getattr(module, "__dict__", {}).get("__file__") for module in modules]
        files = [file for file in named if isinstance(file, str) and "-packages" not in file]
        own = {file: found for file in files if (found := _within(file, self.folder))}
        others = (_within(file, self.repository) for file in files if file not in own)
        return {"own": sorted(own.values()), "borrowed": sorted(filter(None, others))}


def _within(path: str, folder: str | None) -> str | None:
    """`path` relative to `folder`, if it lies there."""
    if folder is None:
        return None
    for candidate in (Path(os.path.abspath(path)), Path(path).resolve()):
        if candidate.is_relative_to(folder):
            return str(candidate.relative_to(folder))
    return None

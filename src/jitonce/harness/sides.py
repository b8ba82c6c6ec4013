"""A side of a comparison: an interpreter, and the state of the repository that it imports."""

import filecmp
import os
import shutil
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PurePath

from jitonce._errors import InputError
from jitonce.harness import git
from jitonce.harness.scenario import PROJECT_FILES

_SOURCE_FOLDERS = ("src", "python", "lib", ".")
_NOT_PROJECTS = {"tests", "test", "examples", "docs", "third_party", "vendor"}


@dataclass(frozen=True)
class Side:
    """By default, this environment as it is."""

    name: str = "this environment"
    python: str = sys.executable
    repository: Path | None = None
    folder: Path | None = None  # where the repository's files are, in this side's state
    roots: tuple[str, ...] = ()  # the folders in it that packages are imported from
    commit: str | None = None

    @property
    def is_revision(self) -> bool:
        return self.folder != self.repository

    @property
    def is_interpreter(self) -> bool:
        return self.repository is None and self != Side()

    def differing(self, names: Iterable[str]) -> list[str]:
        """Those of the working tree's files that are other, or absent, on this side."""
        if self.repository is None or self.folder is None:
            return []
        _, other, absent = filecmp.cmpfiles(self.repository, self.folder, names, shallow=False)
        return sorted(other + absent)


def parse(text: str, folder: Path) -> Side:
    """The side that `text` names. A revision's files are written to `folder`."""
    here, path = Path.cwd(), Path(text).expanduser()
    repository = git.root_of(here)
    if text in (".", "./"):
        root = repository or here.resolve()
        roots = _roots(git.files(root))
        return Side(text, repository=root, folder=root, roots=roots, commit=git.commit_in(root))
    if repository and (commit := git.resolve(repository, text)):
        git.export(repository, commit, folder)
        roots = _roots(str(file.relative_to(folder)) for file in folder.rglob("*"))
        return Side(text, repository=repository, folder=folder, roots=roots, commit=commit)
    # Of the programs on PATH only Pythons count, or a mistyped `head` would be run.
    may_be_python = "/" in text or text.startswith(("python", "pypy"))
    program = os.path.expanduser(text) if may_be_python else ""
    if python := shutil.which(path / "bin/python") or shutil.which(program):
        return Side(text, os.path.abspath(python))  # not resolved: a venv's is a link
    if text.startswith("jax=="):
        raise InputError(f"{text}: make an environment with that JAX, and name its interpreter")
    revision = (
        f"a revision of {repository}" if repository else "a revision (no git repository here)"
    )
    raise InputError(
        f"side {text!r} is not {revision}, an interpreter, or `.` for the working tree"
    )


def _roots(files: Iterable[str]) -> tuple[str, ...]:
    """The top, each project in the repository, and their usual source folders."""
    paths = list(map(PurePath, files))
    projects = {path.parent for path in paths if path.name in PROJECT_FILES} - {PurePath()}
    kept = sorted(project for project in projects if not _NOT_PROJECTS & set(project.parts))
    folders = {parent for path in paths for parent in path.parents} | {PurePath()}
    packages = {path.parent for path in paths if path.name == "__init__.py"} - {PurePath()}
    found = [project / name for project in (PurePath(), *kept) for name in _SOURCE_FOLDERS]
    return tuple(str(root) for root in dict.fromkeys(found) if root in folders - packages)

"""A side of a comparison: an interpreter, and the state of the repository that it imports."""

from __future__ import annotations

import dataclasses
import filecmp
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import TYPE_CHECKING

from jitonce._errors import InputError
from jitonce.harness import git
from jitonce.harness.scenario import PROJECT_FILES

if TYPE_CHECKING:
    from jitonce.harness.releases.cache import EnvironmentSupplier, ReleaseEnvironment

IF_MISSING = "(`--with PACKAGE` installs one, and `--with .` your project's dependencies)"

_SOURCE_FOLDERS = ("src", "python", "lib", ".")
# As setuptools (`where`, or `""` in `package_dir`), Poetry, uv and maturin name one.
_DECLARED = re.compile(
    rb"""(?:\bwhere|\bfrom|module-root|python-source|""|'') *[=:][ \["']*([\w./-]+)"""
)
_NOT_PROJECTS = {"tests", "test", "examples", "docs", "third_party", "vendor"}


@dataclass(frozen=True)
class Side:
    """An interpreter, and the state of the repository that it imports.

    The default is this environment as it is.
    """

    name: str = "this environment"
    python: str = sys.executable
    repository: Path | None = None
    folder: Path | None = None  # where the repository's files are, in this side's state
    roots: tuple[str, ...] = ()  # the folders in it that packages are imported from
    commit: str | None = None
    release: ReleaseEnvironment | None = (
        None  # if the interpreter is one that was built for a release
    )

    @property
    def is_revision(self) -> bool:
        return self.folder != self.repository

    @property
    def is_interpreter(self) -> bool:
        return self.repository is None and self != Side()

    def has_module(self, name: str) -> bool:
        return any(_has(Path(self.folder or "", root), name) for root in self.roots)

    def differing(self, names: Iterable[str]) -> list[str]:
        """Returns those of the working tree's files that differ, or are absent, on this side."""
        if self.repository is None or self.folder is None:
            return []
        _, other, absent = filecmp.cmpfiles(self.repository, self.folder, names, shallow=False)
        return sorted(other + absent)


def check_fork() -> None:
    if not hasattr(os, "fork"):
        raise InputError("measuring needs fork(): use Linux, macOS or WSL")


def working_tree(name: str = ".") -> Side:
    root = git.root_of(Path.cwd()) or Path.cwd().resolve()
    sources = (path for folder in _SOURCE_FOLDERS[:-1] for path in root.glob(f"{folder}/*"))
    files = git.files(root) or [str(path.relative_to(root)) for path in sources]
    return Side(
        name, repository=root, folder=root, roots=_roots(root, files), commit=git.commit_in(root)
    )


def checkout() -> Side:
    """The working tree of the project that we are in, or else this environment as it is."""
    is_project = git.root_of(Path.cwd()) or any(map(os.path.exists, PROJECT_FILES))
    return working_tree() if is_project else Side()


def supplier(
    device: str,
    extras: Sequence[str],
    needs: Iterable[tuple[Path, str]],
    report: Callable[[str], None],
) -> EnvironmentSupplier:
    """Returns a supplier of environments that have the packages which some files need.

    `needs` are files, each with a module that it needs. The user's own modules are never fetched.
    """
    from jitonce.harness.releases.cache import (
        EnvironmentSupplier,  # `run` needs none of its imports
    )

    check_fork()  # before an environment is built for nothing
    tree = working_tree()
    foreign = []
    for file, module in needs:
        names = module.partition(".")[0], module.replace(".", "/")  # the top may be a namespace
        if not any(_has(file.parent, name) or tree.has_module(name) for name in names):
            foreign.append(names[0])
    return EnvironmentSupplier(device, extras, foreign, report)


def _has(folder: Path, module: str) -> bool:
    return (folder / f"{module}.py").exists() or (folder / module / "__init__.py").exists()


def is_release(text: str) -> bool:
    return bool(re.match(r"jax\s*==", text, re.IGNORECASE))


def of_release(environment: ReleaseEnvironment) -> Side:
    return under(working_tree(f"jax=={environment.jax}"), environment)


def under(tree: Side, environment: ReleaseEnvironment) -> Side:
    """Returns `tree` under another JAX. In JAX's own repository, the release is imported."""
    roots = tuple(root for root in tree.roots if not _has(Path(tree.folder or "", root), "jax"))
    python = str(environment.python)
    return dataclasses.replace(tree, python=python, roots=roots, release=environment)


def revision(text: str, folder: Path) -> Side | None:
    """A revision of the repository that we are in, with its files written to `folder`."""
    repository = git.root_of(Path.cwd())
    if repository and (commit := git.resolve(repository, text)):
        return at(repository, commit, folder, text)
    return None


def at(repository: Path, commit: str, folder: Path, name: str) -> Side:
    """Writes a commit's files to `folder`, and returns the side that imports them."""
    git.export(repository, commit, folder)
    roots = _roots(folder, (str(file.relative_to(folder)) for file in folder.rglob("*")))
    return Side(name, repository=repository, folder=folder, roots=roots, commit=commit)


def parse(text: str, folder: Path, releases: EnvironmentSupplier) -> Side:
    """The side that `text` names. A revision's files are written to `folder`."""
    if text in (".", "./"):
        return working_tree(text)
    if found := revision(text, folder):
        return found
    if is_release(text):
        return of_release(releases.get(text))
    repository, path = git.root_of(Path.cwd()), Path(text).expanduser()
    # Of the programs on PATH only Pythons count, or a mistyped `head` would be run.
    may_be_python = "/" in text or text.startswith(("python", "pypy"))
    program = os.path.expanduser(text) if may_be_python else ""
    if python := shutil.which(path / "bin/python") or shutil.which(program):
        return Side(text, os.path.abspath(python))  # not resolved: a venv's is a link
    kind = f"a revision of {repository}" if repository else "a revision (no git repository here)"
    raise InputError(
        f"side {text!r} is not {kind}, an interpreter, a release such as jax==0.9.2, or `.` for "
        f"the working tree{git.why_absent(repository) if repository else ''}"
    )


def _declared(project: Path) -> list[str]:
    """Returns the source folders that a project's build files name."""
    files = (project / name for name in PROJECT_FILES if (project / name).is_file())
    return [os.fsdecode(name) for file in files for name in _DECLARED.findall(file.read_bytes())]


def _roots(top: Path, files: Iterable[str]) -> tuple[str, ...]:
    """Returns the folders to import from: the top, each project, and their source folders."""
    paths = list(map(PurePath, files))
    projects = {path.parent for path in paths if path.name in PROJECT_FILES} - {PurePath()}
    kept = sorted(project for project in projects if not _NOT_PROJECTS & set(project.parts))
    folders = {parent for path in paths for parent in path.parents} | {PurePath()}
    packages = {path.parent for path in paths if path.name == "__init__.py"} - {PurePath()}
    found = [
        project / name
        for project in (PurePath(), *kept)
        for name in (*_declared(top / project), *_SOURCE_FOLDERS)
    ]
    return tuple(str(root) for root in dict.fromkeys(found) if root in folders - packages)

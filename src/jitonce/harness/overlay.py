"""Links the working tree's tests into a revision, so that pytest finds its packages around them."""

import re
import shutil
from pathlib import Path

from jitonce.harness.sides import Side
from jitonce.harness.suites import conftests

_TESTS = re.compile(r"tests?")
_BENCHMARKS = re.compile(r"bench|benchmarks?|perf|workloads")  # inside a package, these may be code


def place(path: Path, side: Side) -> tuple[Path, list[Path]]:
    """Links a file of tests into a side. Returns its path there, and all paths that sides share."""
    if side.repository is None or side.folder is None or not path.is_relative_to(side.repository):
        return path, [path]
    shared = [_suite_of(path, side.repository), *conftests(path)]
    for source in shared if side.is_revision else ():
        if source.is_relative_to(side.repository):
            _link(side.folder / source.relative_to(side.repository), source, side.folder)
    return side.folder / path.relative_to(side.repository), shared


def _suite_of(path: Path, repository: Path) -> Path:
    """Returns a file's folder of tests, with helpers and data, or the file if code may be there."""
    folder, is_in_package = repository, False
    for name in path.relative_to(repository).parts[:-1]:
        folder /= name
        if _TESTS.fullmatch(name) or (_BENCHMARKS.fullmatch(name) and not is_in_package):
            return folder
        is_in_package |= (folder / "__init__.py").exists()
    return path


def _link(link: Path, source: Path, revision: Path) -> None:
    # Beyond another link lie the user's own files, and those must not be removed.
    if link.resolve() == source.resolve() or not link.parent.resolve().is_relative_to(revision):
        return
    if link.is_dir() and not link.is_symlink():
        shutil.rmtree(link)
    link.unlink(missing_ok=True)
    link.parent.mkdir(parents=True, exist_ok=True)
    link.symlink_to(source)

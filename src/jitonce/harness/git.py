"""The git queries that the harness makes. None of them changes a repository."""

import os
import subprocess
from pathlib import Path

from jitonce._errors import InputError


def _git(folder: Path, *arguments: str, **variables: str) -> str | None:
    try:
        done = subprocess.run(
            ["git", *arguments], cwd=folder, env={**os.environ, **variables}, capture_output=True
        )
    except OSError:
        return None
    return None if done.returncode else os.fsdecode(done.stdout).rstrip("\n")


def _paths(folder: Path, *arguments: str) -> list[str]:
    return (_git(folder, *arguments) or "").split("\0")[:-1]


def root_of(folder: Path) -> Path | None:
    found = _git(folder, "rev-parse", "--show-toplevel")
    return Path(found).resolve() if found else None


def commit_in(folder: Path) -> str | None:
    """The commit that is checked out there, ending in "-dirty" if it has been edited."""
    return _git(folder, "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*")


def short(commit: str) -> str:
    return commit[:8] + ("+" if commit.endswith("-dirty") else "")


def resolve(folder: Path, revision: str) -> str | None:
    """The commit that a hash, branch, tag or `HEAD~2` stands for."""
    return _git(folder, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")


def why_absent(folder: Path) -> str:
    """Returns a hint to end a message about a missing commit, if the clone is shallow."""
    if _git(folder, "rev-parse", "--is-shallow-repository") != "true":
        return ""
    return (
        ". This is a shallow clone, which may lack it: run `git fetch --unshallow`, or give "
        "actions/checkout `fetch-depth: 0`"
    )


def merge_base(folder: Path, a: str, b: str) -> str | None:
    return _git(folder, "merge-base", a, b)


def parents(folder: Path, commit: str) -> list[str]:
    return (_git(folder, "rev-parse", f"{commit}^@") or "").split()


def subject(folder: Path, commit: str) -> str:
    return _git(folder, "show", "--no-patch", "--no-show-signature", "--format=%s", commit) or ""


def line_of_descent(folder: Path, ancestor: str, commit: str) -> list[str]:
    """Returns the commits from `ancestor` to `commit`, each a parent of the next.

    It follows first parents wherever they lead to `ancestor`.
    """
    listed = _git(folder, "rev-list", "--parents", "--ancestry-path", f"{ancestor}..{commit}") or ""
    between = {child: others for child, *others in map(str.split, listed.splitlines())}
    line = [commit]
    while line[-1] != ancestor:
        line.append(next(p for p in between[line[-1]] if p in between or p == ancestor))
    return line[::-1]


def files(repository: Path) -> list[str]:
    """Lists the files of the working tree, tracked or not, that git does not ignore."""
    return _paths(repository, "ls-files", "-z", "--cached", "--others", "--exclude-standard")


def export(repository: Path, commit: str, folder: Path) -> None:
    """Writes a commit's files to `folder`, with those of its submodules.

    Ignored files inside a package, such as a generated `_version.py` or a built extension, are
    linked from the working tree, since the package may not import without them.
    """
    folder.mkdir(exist_ok=True)
    index = folder.with_name(f".{folder.name}.index")
    for command in (["read-tree", commit], ["checkout-index", "--all", f"--prefix={folder}/"]):
        if _git(repository, *command, GIT_INDEX_FILE=str(index)) is None:
            raise InputError(f"git cannot check out {commit} of {repository}: fetch it first")
    index.unlink()
    for entry in _paths(repository, "ls-tree", "-r", "-z", commit):
        about, _, name = entry.partition("\t")
        _, kind, inner = about.split()
        if kind == "commit" and (repository / name / ".git").exists():
            export(repository / name, inner, folder / name)
    ignored = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    for name in _paths(repository, *ignored):
        link = folder / name
        is_wanted = link.name != "__pycache__" and link.with_name("__init__.py").exists()
        if is_wanted and not os.path.lexists(link):
            link.symlink_to(repository / name)

"""The points that a bisection runs over: releases of JAX, or commits of the current repository."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from jitonce._errors import InputError, Unavailable
from jitonce.harness import git, sides
from jitonce.harness.releases.cache import EnvironmentSupplier, ReleaseEnvironment


@dataclass
class Releases:
    """Points that are releases of JAX, each running the working tree."""

    supplier: EnvironmentSupplier
    noun = "release"

    def side(self, release: str) -> sides.Side:
        return sides.of_release(self.supplier.get(release))

    def name(self, release: str) -> str:
        return release

    def both(self, before: str, after: str) -> str:
        return f"JAX {before} and {after}"

    def unavailable(self, release: str, reason: str) -> Unavailable:
        return Unavailable(release, reason)


@dataclass
class Commits:
    """Points that are commits, each named by its full hash and written out under `scratch`."""

    repository: Path
    scratch: Path
    environment: ReleaseEnvironment | None  # none for this interpreter
    _sides: dict[str, sides.Side] = field(default_factory=dict)
    noun = "commit"

    def side(self, commit: str) -> sides.Side:
        if commit not in self._sides:
            side = sides.at(self.repository, commit, self.scratch / commit, self.name(commit))
            self._sides[commit] = sides.under(side, self.environment) if self.environment else side
        return self._sides[commit]

    def name(self, commit: str) -> str:
        return git.short(commit)

    def both(self, before: str, after: str) -> str:
        return f"commits {self.name(before)} and {self.name(after)}"

    def unavailable(self, commit: str, reason: str) -> Unavailable:
        return Unavailable(commit, reason, f"commit {self.name(commit)}")

    def between(self, good: str, bad: str) -> list[str]:
        """A line of descent to `bad`: from `good`, or else from where their histories part."""
        first, last = self._resolved("--good", good), self._resolved("--bad", bad)
        start = git.merge_base(self.repository, first, last)
        if start is None:
            absent = git.why_absent(self.repository)
            raise InputError(f"{good} and {bad} have no commit in common{absent}")
        if start == last:
            raise InputError(f"--good must be older than --bad, and {good} is not before {bad}")
        return git.line_of_descent(self.repository, start, last)

    def _resolved(self, option: str, revision: str) -> str:
        if commit := git.resolve(self.repository, revision):
            return commit
        is_number = re.fullmatch(r"\d+\.[\d.]+|latest", revision)
        other = ". For releases of JAX, use --from and --to" if is_number else ""
        other = ". Commit your edits, and give HEAD" if revision == "." else other
        absent = git.why_absent(self.repository)
        raise InputError(f"{option} {revision}: not a revision of {self.repository}{absent}{other}")

    def are_neighbours(self, before: str, after: str) -> bool:
        return before in git.parents(self.repository, after)

    def branches(self, before: str, after: str) -> Iterator[list[str]]:
        """The lines of descent that are merged in between two commits, each from its fork."""
        line = git.line_of_descent(self.repository, before, after)
        for parent, commit in itertools.pairwise(line):
            for other in git.parents(self.repository, commit):
                fork = git.merge_base(self.repository, parent, other)
                if fork not in (None, other):
                    yield git.line_of_descent(self.repository, str(fork), other)


Points = Releases | Commits

"""Follows a change that came with a merge into the branch that was merged."""

from collections.abc import Generator, Iterator

from jitonce._errors import Unavailable
from jitonce.harness.upgrades.points import Commits
from jitonce.harness.upgrades.search import Search, Transition

SearchEvent = Transition | Unavailable


def narrow(search: Search, commits: Commits) -> Iterator[SearchEvent]:
    """Searches the branches that a finished search's steps have merged, and fills `branches`.

    A merge keeps the blame if its branch alone does not account for the change.
    """
    for step in search.lasting:
        for line in commits.branches(step.before, step.after):
            inner = yield from _search_branch(line, search)
            if inner is not None and inner.whole.accounts_for(step):
                yield from inner.run()
                yield from narrow(inner, commits)
                search.branches[step.before, step.after] = inner
                break


def _search_branch(line: list[str], outer: Search) -> Generator[SearchEvent, None, Search | None]:
    """Compares the first and last commits that can be run, and returns a search between them."""
    line = [commit for commit in line if commit not in outer.skipped]
    while len(line) > 1:
        try:
            whole = outer.trial.compare(line[0], line[-1])
        except Unavailable as error:
            outer.skipped[error.release] = error.reason
            line.remove(error.release)
            yield error
        else:
            outer.measured[line[0], line[-1]] = whole
            yield whole
            return Search(outer.trial, line, whole, outer.skipped, measured=outer.measured)
    return None

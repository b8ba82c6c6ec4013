"""Follows a change that came with a merge into the branch that was merged."""

from collections.abc import Generator, Iterator

from jitonce._errors import Unavailable
from jitonce.harness.upgrades.points import Commits
from jitonce.harness.upgrades.search import Search, Transition

Event = Transition | Unavailable


def narrow(search: Search, commits: Commits) -> Iterator[Event]:
    """Fills a finished search's `branches`. A merge stays to blame if its branch alone is not."""
    for step in search.lasting:
        for line in commits.branches(step.before, step.after):
            inner = yield from _over(line, search)
            if inner is not None and inner.whole.accounts_for(step):
                yield from inner.run()
                yield from narrow(inner, commits)
                search.branches[step.before, step.after] = inner
                break


def _over(line: list[str], outer: Search) -> Generator[Event, None, Search | None]:
    """A search between the first and the last commit that can be run."""
    line = [commit for commit in line if commit not in outer.skipped]
    while len(line) > 1:
        try:
            whole = outer.trial.compare(line[0], line[-1])
        except Unavailable as refusal:
            outer.skipped[refusal.release] = refusal.reason
            line.remove(refusal.release)
            yield refusal
        else:
            outer.measured[line[0], line[-1]] = whole
            yield whole
            return Search(outer.trial, line, whole, outer.skipped, measured=outer.measured)
    return None

"""`jitonce bisect --good --bad`, and `--jax` for both sides."""

import json
import os

import pytest

from jitonce._errors import InputError
from jitonce.harness.releases import index as releases
from jitonce.harness.upgrades import merges
from jitonce.harness.upgrades.bisection import Bisection
from jitonce.harness.upgrades.points import Commits
from jitonce.harness.upgrades.search import ExactScale, Search, Transition
from jitonce.harness.verdicts import KeyComparison

from helpers import cli

WORKLOAD = "import mine\nSTEPS = 1\ndef workload(size):\n    return lambda i: mine.step(1.0)\n"
MINE = """import jax

@jax.jit
def step(x):
    for _ in range({}):
        x = abs(x)
    return x
"""


def test_a_commit_on_a_merged_branch_is_named(repository, tmp_path):
    good = repository.commit({"mine.py": MINE.format(20), "w.py": WORKLOAD})
    repository.git("checkout", "-b", "branch")
    before = repository.commit({"mine.py": MINE.format(21)})  # an honest change
    after = repository.commit({"mine.py": MINE.format(60)})
    repository.git("checkout", "main")
    broken = repository.commit({"mine.py": "import absent"})
    repository.commit({"mine.py": MINE.format(20)})
    repository.git("merge", "branch", "-m", "Merge")
    repository.write({"mine.py": "an edit that is not committed"})
    variables = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    options = "--budget", 0, "--key", "operations", "--json", tmp_path / "out.json"
    done = cli("bisect", "w.py", "--good", good, "--bad", "main", *options, env=variables)
    found = json.loads((tmp_path / "out.json").read_text())
    assert (done.returncode, found["before"], found["after"]) == (1, before, after), done.stderr
    assert set(found["skipped"]) <= {broken}
    assert done.stdout.startswith(f"REGRESSION: w changed with commit {after[:8]}.")
    assert f"mine.py:6 in {after[:8]}" in done.stdout
    assert repository.git("status", "--porcelain", "--ignored") == "M mine.py"


def test_a_commit_that_cannot_be_imported_is_skipped_and_named(repository, tmp_path):
    good = repository.commit({"mine.py": MINE.format(1), "w.py": WORKLOAD})
    broken = repository.commit({"mine.py": "def step(:"})
    bad = repository.commit({"mine.py": "step = lambda x: -x"})
    done = cli("bisect", "w.py", "--good", good, "--bad", bad, "--budget", 0)
    assert f"changed between commits {good[:8]} and {bad[:8]}" in done.stdout
    assert f"Skipped: {broken[:8]} fails w" in done.stdout
    done = cli("bisect", "w.py", "--good", broken, "--bad", bad, "--budget", 0)
    assert (done.returncode, f"commit {broken[:8]} fails w" in done.stderr) == (2, True)


class History:
    """A repository whose commits have names, and a count on each: how many marks it has."""

    scale = ExactScale()

    def __init__(self, repository, graph, marks, broken):
        self.hashes, self.marks, self.broken = {}, marks, broken
        tree, self.git = repository.git("write-tree"), repository.git
        for name, _, parents in (entry.partition(":") for entry in graph.split()):
            options = [word for parent in parents for word in ("-p", self.hashes[parent])]
            self.hashes[name] = repository.git("commit-tree", tree, *options, "-m", name)
        self.names = {commit: name for name, commit in self.hashes.items()}

    def count(self, commit):
        if self.names[commit] in self.broken:
            raise releases.Unavailable(commit, "is broken")
        return len(set(self.git("log", "--format=%s", commit).split()) & set(self.marks))

    def compare(self, before, after):
        size = self.count(after) - self.count(before)
        row = KeyComparison("", "", "", "", verdict="slower" if size else "same")
        return Transition(before, after, row, size)


# Each is `commit:parents`. The branch c, d, n, g has itself merged e and f, and m merges it.
NESTED = "a b:a c:a d:c e:c f:e n:df g:n m:bg z:m"


@pytest.mark.parametrize(
    ("graph", "good", "marks", "broken", "wanted"),
    [
        *((NESTED, "a", after, "", [before + after]) for before, after in ["ab", "ac", "ce", "ef"]),
        (NESTED, "a", "m", "", ["bm"]),
        (NESTED, "a", "n", "", ["dn"]),
        (NESTED, "d", "f", "", ["ef"]),
        (NESTED, "d", "b", "", ["ab"]),
        (NESTED, "a", "f", "mg", ["ef"]),
        (NESTED, "a", "f", "e", ["cf"]),
        (NESTED, "a", "bf", "", ["ab", "ef"]),
        ("a r:a b:a z:b", "r", "b", "", ["ab"]),
        ("a b:a u m:bu z:m", "a", "u", "", ["bm"]),
    ],
)
def test_merges(repository, tmp_path, graph, good, marks, broken, wanted):
    history, commits = (
        History(repository, graph, marks, broken),
        Commits(repository.root, tmp_path, None),
    )
    line = commits.between(history.hashes[good], history.hashes["z"])
    search = Search(history, line, history.compare(line[0], line[-1]))
    list(search.run())
    list(merges.narrow(search, commits))
    found = Bisection.of(search, commits, None)
    assert [history.names[s.before] + history.names[s.after] for s in found.blamed_steps] == wanted
    assert (found.culprit is None) == (len(wanted) > 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--from", "v0.5.0", "--to", "latest"], "use --good and --bad"),
        (["--from", "0.4.30", "--to", "main"], "use --good and --bad"),
        (["--good", "0.4.30", "--bad", "main"], "use --from and --to"),
        (["--good", "main", "--bad", "v0.5.0"], "--good must be older than --bad"),
        (["--good", "v0.5.0"], "give --good and --bad"),
        (["--good", "v0.5.0", "--to", "latest"], "give --good and --bad"),
    ],
)
def test_a_wrong_call(repository, arguments, message):
    repository.commit({"w.py": WORKLOAD})
    repository.git("tag", "v0.5.0")
    repository.commit({})
    done = cli("bisect", "w.py", *arguments)
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr


def test_a_shallow_clone_is_named(repository, tmp_path):
    good = repository.commit({})
    repository.commit({})
    repository.git("clone", "--depth=1", repository.root.as_uri(), str(tmp_path / "clone"))
    with pytest.raises(InputError, match="shallow clone"):
        Commits(tmp_path / "clone", tmp_path, None).between(good, "HEAD")


def test_both_sides_under_another_release(index, repository, tmp_path):
    step = "from installed import RELEASE\nstep = lambda x: {} * int(RELEASE[-1])"
    repository.commit({"mine.py": step.format(1), "w.py": WORKLOAD})
    repository.commit({"mine.py": step.format(2)})
    options = "--jax", "previous", "--budget", 0  # which is 1.0.4
    assert "holds 8 where A's holds 4" in cli("compare", "HEAD~", ".", "w.py", *options).stdout
    done = cli("bisect", "w.py", "--good", "HEAD~", "--bad", "HEAD", *options)
    assert "holds 8 where A's holds 4" in done.stdout
    assert "--jax sets" in cli("compare", ".", "jax==1.0.0", "w.py", *options).stderr

"""Runs the code on each page of the manual, from top to bottom, in an empty git repository.

docs/contributing.md has the rules for blocks, and for the comments before them.
"""

import doctest
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import click
import pytest
from markdown_it import MarkdownIt

from jitonce import cli

from helpers import needs_jax

ROOT = Path(__file__).parents[2]
FROM_DOCSTRINGS = ("api.md", "commands.md")
UV_FOLDERS = {"CACHE": ".cache", "CONFIG": ".config", "DATA": ".local/share"}
COUNT = re.compile(r"\w+ +\d+ in \d+|\d+ [a-z]{3,} became \d+$", re.MULTILINE)
TIMING = re.compile(r"\d[\d,.]*(?: (?:us|ms|s)\b|%)")


def blocks(page):
    """Each block's language and code, and the comments just before it."""
    notes = {}
    for token in MarkdownIt().parse(page.read_text()):
        if token.type == "html_block":
            notes |= dict(re.findall(r"<!-- ([a-z ]+?)(?:: (.*?))? -->", token.content, re.DOTALL))
            continue
        if token.type == "fence" and token.info in ("python", "diff", "sh", "console", "ipython"):
            yield token.info, token.content, notes
        notes = {}


def commands(language, code):
    """Each with the output that is shown for it."""
    if language == "sh":
        return [(line, "...") for line in code.splitlines()]
    return [part.partition("\n")[::2] for part in re.split(r"^\$ ", code, flags=re.MULTILINE)[1:]]


class Reader:
    """Does what a page says."""

    def __init__(self, folder, home):
        self.folder, self.last_file = folder, None
        self.variables = {
            **{f"GIT_{w}_{x}": "test" for w in ("AUTHOR", "COMMITTER") for x in ("NAME", "EMAIL")},
            "JITONCE_CACHE_DIR": str(ROOT / ".asv/cache"),
            **{f"XDG_{name}_HOME": str(Path.home() / place) for name, place in UV_FOLDERS.items()},
            **os.environ,
            "HOME": str(home),  # asv and IPython write there
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            "XLA_FLAGS": "",  # another release of JAX may not know the tests' flags
        }
        self.variables.pop("PYTEST_CURRENT_TEST")
        # Each page starts with an empty store, but keeps the environments that were built.
        (releases := Path(self.variables["JITONCE_CACHE_DIR"], "releases")).mkdir(
            parents=True, exist_ok=True
        )
        (cache := home / ".cache/jitonce").mkdir(parents=True)
        (cache / "releases").symlink_to(releases.absolute())
        self.variables["JITONCE_CACHE_DIR"] = str(cache)

    def run(self, command, statuses=(0,)):
        done = subprocess.run(
            ["bash", "-c", command],
            cwd=self.folder,
            env=self.variables,
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        print(f"$ {command}\n{done.stdout}")
        assert done.returncode in statuses, command
        assert "Traceback (most recent call last)" not in done.stdout, command
        return done.stdout

    def follow(self, language, code, notes):
        if "set up" in notes:
            self.run(notes["set up"])
        if language == "python":
            self.python(code)
        elif language == "ipython":
            (self.folder / "cell.ipy").write_text(code)
            self.run("ipython --no-banner cell.ipy")
        elif language == "diff":
            self.edit(code)
        else:
            for command, shown in commands(language, code):
                self.command(command, shown, notes)

    def python(self, code):
        named = re.match(r"# (\S+\.py)\n", code)
        self.last_file = self.folder / (named[1] if named else "example.py")
        self.last_file.parent.mkdir(exist_ok=True)
        self.last_file.write_text(code)
        if not named:
            self.run("python example.py")

    def edit(self, diff):
        lines = diff.splitlines(keepends=True)
        old, new = ("".join(s[1:] or s for s in lines if s[0] != other) for other in "+-")
        assert self.last_file.read_text().count(old) == 1, diff
        self.last_file.write_text(self.last_file.read_text().replace(old, new))

    def command(self, command, shown, notes):
        if "timed" in notes:  # The verdict rests on the clock, so any will do.
            said = self.run(command, statuses=(0, 1))
            assert not re.search(r"\b(failed|mismatch|differs)\b", said), command
            assert set(COUNT.findall(shown)) <= set(COUNT.findall(said)), command
            return
        said = self.run(command, statuses=[int(notes.get("exits", 0))])
        wanted, found = (TIMING.sub("TIME", text) for text in (shown, said))
        flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
        assert doctest.OutputChecker().check_output(wanted, found, flags), command


def check_spelling(command):
    """Of a command that cannot be run here: its options, or its target, exist."""
    command = re.sub(r".* -m (jitonce [^;]*).*", r"\1", command).replace("$size", "small")
    program, *words = shlex.split(command, comments=True)
    if program == "jitonce":
        context = click.Context(cli.main)
        cli.main.get_command(context, words[0]).make_context(words[0], words[1:], context)
    elif program == "make":
        makefile = (ROOT / "Makefile").read_text()
        assert re.search(rf"^{words[0]}:", makefile, re.MULTILINE), command
        assert all(re.search(rf"\$\({w.partition('=')[0]}\)", makefile) for w in words[1:]), command


PAGES = [
    page
    for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))
    if page.name not in FROM_DOCSTRINGS and any(blocks(page))
]


@needs_jax("0.7.2")  # for `reuse`
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_page_does_what_it_shows(page, repository, tmp_path):
    reader = Reader(repository.root, tmp_path)
    for language, code, notes in blocks(page):
        assert notes.keys() <= {"set up", "exits", "timed", "not run"}
        if "not run" not in notes:
            reader.follow(language, code, notes)
        elif language == "sh":
            for command, _ in commands(language, code):
                check_spelling(command)


@pytest.mark.parametrize(
    "block", [("console", "$ echo 2 compiles\n1 compiles\n"), ("sh", "false"), ("python", "1 / 0")]
)
def test_a_wrong_example_fails(block, tmp_path):
    with pytest.raises(AssertionError):
        Reader(tmp_path, tmp_path).follow(*block, {})

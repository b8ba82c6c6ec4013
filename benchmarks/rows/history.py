"""Merges folders of asv results into the `results` branch, and builds a site from all of it.

Run it from the repository's root. It commits to the local branch, and pushes nothing.
Where two folders hold the same row the first wins, so a pinned row goes before `latest`.
The rows come from different machines, so the site has counts and ratios, and no times.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import click

from jitonce.harness.upgrades import history

BRANCH = "results"
RELEASES = "releases.history"  # not `.json`, which would be read as a result


def git(*arguments: str | Path) -> str:
    return subprocess.check_output(["git", *map(str, arguments)], text=True).strip()


def check_out(tree: Path) -> None:
    """The branch, from here or from `origin`, or else a new one with no history."""
    if not git("branch", "--all", "--list", BRANCH, f"origin/{BRANCH}"):
        empty = subprocess.check_output(["git", "mktree"], input="", text=True).strip()
        git("branch", BRANCH, git("commit-tree", empty, "-m", "Start the history of results"))
    git("worktree", "add", "--quiet", tree, BRANCH)


def build_site(results: Path, site: Path, scratch: Path) -> None:
    """`jitonce report` as the front page, and asv's history by commit under history/."""
    site.mkdir(parents=True, exist_ok=True)
    report = [sys.executable, "-m", "jitonce", "report", str(results), "--ratios-only"]
    report += ["--history", str(results / RELEASES)] * (results / RELEASES).exists()
    # Status 1 says that a scenario has failed, which is what the page is there to show.
    if subprocess.call([*report, "--output", str(site / "index.html")]) > 1:
        raise click.ClickException("the report could not be written")
    shown = shutil.copytree(results, scratch / "shown", ignore=shutil.ignore_patterns(".git"))
    benchmarks = json.loads((shown / "benchmarks.json").read_text())
    timeless = {
        name: about
        for name, about in benchmarks.items()
        if not isinstance(about, dict) or about["unit"] != "seconds"
    }
    (shown / "benchmarks.json").write_text(json.dumps(timeless))
    conf = json.loads(Path("asv.conf.json").read_text())
    conf.update(repo=str(Path.cwd()), results_dir=str(shown), html_dir=str(site / "history"))
    (scratch / "asv.conf.json").write_text(json.dumps(conf))
    subprocess.run([sys.executable, "-m", "asv", "publish"], cwd=scratch, check=True)


@click.command(help=__doc__)
@click.argument("folders", nargs=-1, required=True, type=click.Path(exists=True, file_okay=False))
@click.option("--site", required=True, type=click.Path(path_type=Path))
@click.option(
    "--releases",
    type=click.Path(path_type=Path),
    help="A file of `make history`. If it is absent or has no timings, the last one is shown.",
)
def main(folders: tuple[str, ...], site: Path, releases: Path | None) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        tree = Path(scratch, BRANCH)
        check_out(tree)
        try:
            for folder in reversed(folders):
                shutil.copytree(folder, tree, dirs_exist_ok=True)
            if releases and releases.is_file() and history.read(releases).has_timings:
                shutil.copy(releases, tree / RELEASES)
            build_site(tree, site.resolve(), Path(scratch))
            git("-C", tree, "add", "--all")
            if git("-C", tree, "status", "--porcelain"):
                git("-C", tree, "commit", "-m", f"Add results for {git('rev-parse', 'HEAD')}")
        finally:
            git("worktree", "remove", "--force", tree)


if __name__ == "__main__":
    main()

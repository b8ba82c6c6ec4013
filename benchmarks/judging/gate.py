"""Measures how `jitonce compare` judges the cost per call: its false alarms, and its catches.

It takes the last commit of this repository, as it is and with a planted doubling.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

# Appended to a copy of the library: every call does its work twice.
DOUBLING = """

_once = Jitted.__call__


def _twice(self, /, *args, **kwargs):
    _once(self, *args, **kwargs)
    return _once(self, *args, **kwargs)


Jitted.__call__ = _twice
"""


def compare(clone: Path) -> tuple[bool, list[float]]:
    """Whether it has failed, and B / A for the steady step of each case that calls the library."""
    options = "--kind", "dispatch", "--budget", "2", "--json", "out.json"
    command = [sys.executable, "-m", "jitonce", "compare", "HEAD", ".", *options]
    done = subprocess.run(command, cwd=clone, capture_output=True, text=True)
    if done.returncode > 1:
        sys.exit(done.stderr)
    rows = json.loads((clone / "out.json").read_text())["comparisons"]
    ours = [r for r in rows if r["variant"] == "workload" and r["scenario"] != "dispatch_watched"]
    return bool(done.returncode), [row["ratio"] for row in ours if row["key"] == "warm_step_s"]


def trial(clone: Path, runs: int, title: str) -> None:
    failures, by_run = zip(*(compare(clone) for _ in range(runs)))
    ratios = [ratio for found in by_run for ratio in found]
    print(f"| {title} | {sum(failures)} of {runs} | {min(ratios):.2f} to {max(ratios):.2f} |")


def main() -> None:
    print("| library | runs that failed | B / A of a steady step |\n| --- | ---: | ---: |")
    with tempfile.TemporaryDirectory() as scratch:
        clone = Path(scratch, "clone")
        subprocess.run(["git", "clone", "--quiet", Path(__file__).parents[2], clone], check=True)
        trial(clone, 4, "unchanged")
        with (clone / "src/jitonce/_jit/jit.py").open("a") as file:
            file.write(DOUBLING)
        trial(clone, 1, "doubled")


if __name__ == "__main__":
    main()

"""Measures the timing gate itself: its false alarms, and how often it catches a planted doubling.

Run it from the repository's root on a quiet machine: `python .ci/gate_trial.py`.
"""

import os
import re
import shutil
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


def trial(source: Path, runs: int, title: str) -> None:
    command = [sys.executable, "-m", "jitonce", "check", "--dispatch-only"]
    variables = {**os.environ, "PYTHONPATH": str(source)}
    failures, changes = 0, []
    for _ in range(runs):
        done = subprocess.run(command, env=variables, capture_output=True, text=True)
        overall = re.search(r"overall: ([\d.]+)", done.stdout)
        if overall is None:
            sys.exit(done.stdout + done.stderr)
        failures += done.returncode == 1
        changes.append(float(overall[1]))
    print(f"| {title} | {failures} of {runs} | {min(changes):.2f} to {max(changes):.2f} |")


def main() -> None:
    print(
        "| library | runs that failed | overall change from the baseline |\n| --- | ---: | ---: |"
    )
    trial(Path("src").resolve(), 20, "unchanged")
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copytree("src/jitonce", Path(scratch, "jitonce"))
        with Path(scratch, "jitonce/_jit/jit.py").open("a") as file:
            file.write(DOUBLING)
        trial(Path(scratch), 10, "doubled")


if __name__ == "__main__":
    main()

"""Measures how far runs of the same code differ when they are not taken in turns.

It runs the scenarios of `make bench` twice, judges each pair of runs as
`jitonce report --compare` does, and prints a Markdown table.
"""

import itertools
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from jitonce.harness import judge
from jitonce.harness.records import Run
from jitonce.harness.run_files import read_run

SCENARIOS = (Path(__file__).parents[1] / "headline.txt").read_text().split()


def measure(repeat: int) -> Run:
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "run.json")
        options = ["--repeat", str(repeat), "--json", str(out)]
        command = [sys.executable, "-m", "jitonce", "run", *SCENARIOS, *options]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return read_run(out)


def line(count: int, repeat: int) -> str:
    pairs = itertools.combinations([measure(repeat) for _ in range(count)], 2)
    rows = [row for pair in pairs for row in judge.of_runs(*pair).comparisons if row.interval]
    factors = [max(row.ratio, 1 / row.ratio) for row in rows if row.ratio]
    usual = statistics.median(factors), statistics.quantiles(factors, n=20)[-1], max(factors)
    claimed = sum(row.verdict != "undecided" for row in rows)
    cells = [f"{count} with `--repeat {repeat}`", len(rows), *map("{:.2f}".format, usual), claimed]
    return f"| {' | '.join(map(str, cells))} |"


def main() -> None:
    print(
        "| runs | pairs of timings | median factor | 95th percentile | largest | changes claimed |"
    )
    print("| --- | ---: | ---: | ---: | ---: | ---: |")
    print(line(count=2, repeat=1))


if __name__ == "__main__":
    main()

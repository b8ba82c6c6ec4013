"""Measures the CPU's figures, one set at a time. Run it through `make figures`, on an idle machine.

Each set has a folder in benchmarks/results/, which is replaced as soon as all its commands have
succeeded. `about.json` there says how and where it was measured, and `make docs` writes the tables.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import click

from jitonce.harness.runner import Harness

import compact

ROOT = Path(__file__).resolve().parents[2]
RESULTS = ROOT / "benchmarks/results"
SCRATCH = ROOT / ".asv"  # on the same disk, and ignored by git
ROWS = " ".join(
    row["env"]["JAX"] for row in json.loads((ROOT / "asv.conf.json").read_text())["include"]
)
# One of each kind of cost that differs between releases, and few enough for six rows.
ACROSS_RELEASES = "fresh_transform partial_scan pullback_argument python_ints unravel_static"
RELEASES = "0.4.31,0.4.33,0.4.38,0.5.3,0.7.2,latest"


class Figures(NamedTuple):
    commands: list[str]  # for the shell. `{out}` is the folder
    compacted: Callable[[compact.Json], compact.Json] = dict  # for each JSON file that they write


def printed_by(script: str) -> Figures:
    return Figures([f"python {script} > {{out}}/printed.md"])


def bisection(name: str, options: str) -> str:
    """It exits with 1 when it finds a regression, so its file shows whether it has worked."""
    file = f"{{out}}/{name}.json"
    return f"jitonce bisect {name} {options} --budget 4 --json {file} || test -s {file}"


FIGURES = {
    "catalogue": Figures(["jitonce run --repeat 3 --json {out}/run.json"], compact.run),
    "large": Figures(["jitonce run --size large --repeat 3 --json {out}/run.json"], compact.run),
    "dispatch": Figures(["jitonce run --dispatch --json {out}/run.json"], compact.dispatch),
    "releases": Figures(
        [
            f"for row in {ROWS}; do python benchmarks/rows/rows.py python $row "
            f"-m jitonce run {ACROSS_RELEASES} --repeat 2 --json {{out}}/$row.json; done"
        ],
        compact.charted_run,
    ),
    "history": Figures(
        [
            f"jitonce history --jax {RELEASES} --reference 0.10.2 --budget 3 "
            "--json {out}/history.json"
        ],
        compact.history,
    ),
    "bisections": Figures(
        [
            bisection("scalar_loop", "--key warm_step_s --from 0.4.30 --to 0.4.34"),
            bisection(
                "committed_after_restore",
                "--variant naive --key recompiles --from 0.4.18 --to 0.4.31",
            ),
        ],
        compact.bisection,
    ),
    "slow_paths": printed_by("benchmarks/costs/slow_paths.py"),
    "reuse_repeats": printed_by("benchmarks/reuse/repeats.py"),
    "reuse_processes": printed_by("benchmarks/reuse/processes.py"),
    "reuse_stored": printed_by("benchmarks/reuse/stored.py"),
    "reuse_warm": printed_by("benchmarks/reuse/warm.py"),
    "reuse_memory": printed_by("benchmarks/reuse/memory.py"),
    "pad_new_sizes": printed_by("benchmarks/padding/new_sizes.py"),
    "pad_many_sizes": printed_by("benchmarks/padding/many_sizes.py"),
    "pad_warm": printed_by("benchmarks/padding/warm.py"),
    "watch_cost": printed_by("benchmarks/costs/watching.py"),
    "judge": printed_by("benchmarks/judging/compare.py"),
    "judge_busy": printed_by("benchmarks/judging/compare.py --busy"),
    "gate": printed_by("benchmarks/judging/gate.py"),
    "noise": printed_by("benchmarks/judging/noise.py"),
}


def measure(figures: Figures, folder: Path, environment: compact.Json) -> bool:
    """Replaces `folder`, unless a command fails."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    SCRATCH.mkdir(exist_ok=True)
    out, start = Path(tempfile.mkdtemp(prefix="figures-", dir=SCRATCH)), time.monotonic()
    for command in figures.commands:
        line = command.format(out=out.relative_to(ROOT))
        if subprocess.call(["sh", "-ec", line], cwd=ROOT, env={**os.environ, "PATH": path}):
            click.echo(f"`{line}` failed. What it had measured is in {out}", err=True)
            return False
    for file in out.glob("*.json"):
        file.write_text(compact.dumps(figures.compacted(json.loads(file.read_text()))))
    about = {
        "commands": [as_typed(command) for command in figures.commands],
        "seconds": round(time.monotonic() - start),
        **{key: environment.get(key) for key in ("commit", "date")},
        "environment": compact.environment(environment),
    }
    (out / "about.json").write_text(compact.dumps(about))
    shutil.rmtree(folder, ignore_errors=True)
    out.rename(folder)
    return True


def as_typed(command: str) -> str:
    """Without what only stores its results."""
    return re.sub(r" (--json|>) \{out\}[^\s;]+| \|\| .*", "", command)


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(FIGURES)))
def main(names: tuple[str, ...]) -> None:
    # Read once: after the first set has been stored, the checkout counts as edited.
    with Harness() as harness:
        environment = harness.environment
    failed = []
    for name in names or FIGURES:
        click.echo(f"== {name}", err=True)
        if not measure(FIGURES[name], RESULTS / name, environment):
            failed.append(name)
    if failed:
        raise click.ClickException(
            f"the others are kept: make figures FIGURES='{' '.join(failed)}'"
        )


if __name__ == "__main__":
    main()

"""Measures the CPU's figures, one at a time. Run it through `make figures`, on an idle machine.

Each set of figures has a folder in benchmarks/results/, which is replaced only if all its commands
succeed. `about.json` there says how and where it was measured, and `make docs` writes the tables.
"""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import click

from jitonce._errors import InputError
from jitonce.harness import git, machines, stored
from jitonce.harness.runner import Harness

ROOT = Path(__file__).resolve().parents[2]
RESULTS = ROOT / "benchmarks/results"
HEAD = git.resolve(ROOT, "HEAD")
ROWS = " ".join(
    row["env"]["JAX"] for row in json.loads((ROOT / "asv.conf.json").read_text())["include"]
)


class Figures(NamedTuple):
    commands: list[str]  # for the shell. `{out}` is the folder
    collect: Callable[[Path], None] | None = None  # what the commands have stored elsewhere


def from_asv(out: Path) -> None:
    for run in stored.load([ROOT / ".asv/results"]):
        if run.environment.get("commit") == HEAD and machines.device_of(run) == "cpu":
            (out / f"{run.jax}.json").write_text(run.to_json())
    if missing := [row for row in ROWS.split() if not (out / f"{row}.json").exists()]:
        raise click.ClickException(f"asv has no results of this commit on {', '.join(missing)}")


def printed_by(script: str) -> Figures:
    return Figures([f"python {script} > {{out}}/printed.md"])


def bisection(name: str, options: str) -> str:
    """It exits with 1 when it finds a regression, so its file shows whether it has worked."""
    file = f"{{out}}/{name}.json"
    return f"jitonce bisect {name} {options} --budget 8 --json {file} || test -s {file}"


FIGURES = {
    "catalogue": Figures(["jitonce run --repeat 3 --json {out}/run.json"]),
    "large": Figures(["jitonce run --size large --repeat 3 --json {out}/run.json"]),
    "shapes": Figures(["jitonce run --kind shapes --repeat 3 --json {out}/run.json"]),
    "dispatch": Figures(["jitonce run --dispatch --json {out}/run.json"]),
    "releases": Figures([f"make bench ROWS='{ROWS}'"], from_asv),
    "history": Figures(["make history HISTORY={out}/history.json"]),
    "bisections": Figures(
        [
            bisection("scalar_loop", "--key warm_step_s --from 0.4.25 --to 0.4.38"),
            bisection("blackjax_chain", "--key warm_step_s --from 0.4.30 --to 0.4.34"),
            bisection("finite_differences", "--key warm_step_s --from 0.4.31 --to 0.8.0"),
            bisection(
                "committed_after_restore",
                "--variant naive --key recompiles --from 0.4.18 --to 0.4.38",
            ),
        ]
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
    "judge": printed_by(".ci/judge_trial.py"),
    "judge_busy": printed_by(".ci/judge_trial.py --busy"),
    "gate": printed_by(".ci/gate_trial.py"),
    "noise": printed_by(".ci/noise_trial.py"),
}


def measure(figures: Figures) -> Path:
    """Into a new folder outside the repository."""
    with Harness() as harness:
        where = harness.environment
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    out = Path(tempfile.mkdtemp(prefix="jitonce-figures-"))
    for command in figures.commands:
        said = command.format(out=out)
        if subprocess.call(said, shell=True, cwd=ROOT, env={**os.environ, "PATH": path}):
            raise click.ClickException(f"`{said}` failed. What it had measured is in {out}")
    if figures.collect:
        figures.collect(out)
    about = {"commands": [as_typed(command) for command in figures.commands], "environment": where}
    (out / "about.json").write_text(json.dumps(about, indent=1) + "\n")
    return out


def store(name: str, measured: Path) -> None:
    shutil.rmtree(RESULTS / name, ignore_errors=True)
    shutil.move(measured, RESULTS / name)


def as_typed(command: str) -> str:
    """Without what only stores its results."""
    return re.sub(r" (--json |> |HISTORY=)\{out\}\S+| \|\| .*", "", command)


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(FIGURES)))
def main(names: tuple[str, ...]) -> None:
    # Stored on the way out: a changed result would have each later set name its commit as edited.
    with contextlib.ExitStack() as at_the_end:
        for name in names or FIGURES:
            click.echo(f"== {name}", err=True)
            try:
                at_the_end.callback(store, name, measure(FIGURES[name]))
            except InputError as error:
                raise click.UsageError(str(error)) from None


if __name__ == "__main__":
    main()

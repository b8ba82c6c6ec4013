"""Measures `jitonce compare` itself: its false alarms, its catches and its time.

It plants each change in a small package, in a repository of its own, and prints a Markdown table.
"""

import contextlib
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import click

# Step 0 compiles `programs` kernels of equal cost, and a later step calls one `calls` times.
PACKAGE = """
import jax
import jax.numpy as jnp


def kernel(shift):
    def layers(x):
        for _ in range(2):
            x = jnp.tanh(x @ x) + shift
        return x.sum(0)

    return layers


def make_step(x):
    kernels = [jax.jit(kernel(0.1 + k)) for k in range({programs})]

    def step(i):
        return [f(x).block_until_ready() for f in (kernels[:1] * {calls} if i else kernels)][0]

    return step
"""
WORKLOAD = """
import jax
import numpy as np

import package


def workload(size):
    return package.make_step(jax.device_put(np.full((16, 16), 0.01, np.float32)))
"""
PLAIN = {"programs": 2, "calls": 10}
STRICT = ("--threshold", "1.05", "--budget", "10")


class Trial(NamedTuple):
    title: str
    runs: int
    key: str
    verdict: str
    b: dict[str, Any]
    options: tuple[str, ...] = ()


TRIALS = [
    Trial("identical sides", 5, "warm_step_s", "same", {}),
    Trial("steady step 1.3x", 3, "warm_step_s", "slower", {"calls": 13}),
    Trial("first step 1.5x", 2, "first_step_s", "slower", {"programs": 3}),
    Trial("identical sides, strict", 3, "warm_step_s", "same", {}, STRICT),
    Trial("steady step 1.1x, strict", 2, "warm_step_s", "slower", {"calls": 11}, STRICT),
]
BUSY_TRIALS = [
    Trial("identical sides", 3, "warm_step_s", "same", {}),
    Trial("steady step 2x", 2, "warm_step_s", "slower", {"calls": 20}),
]
FITFUL = """
import random, time, numpy
data = numpy.random.rand(2_000_000)
while True:
    for _ in range(random.randrange(20)):
        numpy.sort(data)
    time.sleep(random.random() / 2)
"""
LOADS = "while True: pass", FITFUL


def commit(folder: Path, changes: dict[str, Any]) -> None:
    (folder / "package.py").write_text(PACKAGE.format(**{**PLAIN, **changes}))
    git = ["git", "-c", "user.name=trial", "-c", "user.email=trial@example.org"]
    for command in (["init"], ["add", "."], ["commit", "--allow-empty", "-m", "Plant"]):
        subprocess.run([*git, *command], cwd=folder, check=True, capture_output=True)


def compare(folder: Path, options: tuple[str, ...]) -> tuple[dict[str, Any], float]:
    command = [sys.executable, "-m", "jitonce", "compare", "HEAD~", "HEAD", "workload.py", *options]
    start = time.monotonic()
    done = subprocess.run([*command, "--json", "out.json"], cwd=folder, capture_output=True)
    if done.returncode > 1:
        sys.exit(done.stderr.decode())
    rows = json.loads((folder / "out.json").read_text())["comparisons"]
    return {row["key"]: row for row in rows}, time.monotonic() - start


def line(trial: Trial) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "workload.py").write_text(WORKLOAD)
        commit(folder, {})
        commit(folder, trial.b)
        found, seconds = zip(*(compare(folder, trial.options) for _ in range(trial.runs)))
    hits = sum(rows[trial.key]["verdict"] == trial.verdict for rows in found)
    said = f"`{trial.key}` {trial.verdict} in {hits} of {trial.runs}"
    if not trial.b:
        alarms = sum(any(r["verdict"] == "slower" for r in rows.values()) for rows in found)
        said += f"; any key slower in {alarms}"
        timings = [row["verdict"] for rows in found for row in rows.values() if row["samples"]]
        said += f"; {timings.count('undecided')} of {len(timings)} timings undecided"
    ratios = [ratio for rows in found if (ratio := rows[trial.key]["ratio"])]
    spread = f"{min(ratios):.2f} to {max(ratios):.2f}" if ratios else "-"
    took = f"{statistics.median(seconds):.0f} s, {max(seconds):.0f} s"
    return f"| {trial.title} | {said} | {spread} | {took} |"


@contextlib.contextmanager
def busy_cores() -> Iterator[None]:
    """Gives each core a process that spins, and one that sorts a large array by fits and starts."""
    with contextlib.ExitStack() as stack:
        for core, code in itertools.product(os.sched_getaffinity(0), LOADS):
            load = stack.enter_context(subprocess.Popen([sys.executable, "-c", code]))
            stack.callback(load.kill)
            os.sched_setaffinity(load.pid, [core])
        yield


@click.command(help=__doc__)
@click.option(
    "--busy", is_flag=True, help="Run the trials for a machine with other work on every core."
)
@click.option("--times", type=click.IntRange(min=1), default=1, help="Multiply the runs by this.")
def main(busy: bool, times: int) -> None:
    click.echo("| trial | found | B / A | median and longest time |\n| --- | --- | ---: | ---: |")
    with busy_cores() if busy else contextlib.nullcontext():
        for trial in BUSY_TRIALS if busy else TRIALS:
            click.echo(line(trial._replace(runs=trial.runs * times)))


if __name__ == "__main__":
    main()

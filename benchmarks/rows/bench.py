"""Runs asv on some rows with its log in a file, shows progress, and prints the report.

Run it from the repository's root, or through `make bench`.
"""

import os
import re
import subprocess
import sys
import time
from pathlib import Path

import click

LOG = Path(".asv/bench.log")
STAGES = {
    r"Creating environments": "building the environments",
    r"Discovering benchmarks": "installing",
    r"Benchmarking \S*JAX(\S+)": "JAX {}",
    r"Setting up (?:suite|workloads)\.(\w+)": "  {}",
}


def output_of(*arguments: str) -> list[str]:
    done = subprocess.run([sys.executable, *arguments], stdout=subprocess.PIPE, text=True)
    return sys.exit(done.returncode) if done.returncode else done.stdout.split()


def run_asv(options: list[str]) -> int:
    command = [sys.executable, "-m", "asv", "run", "--show-stderr", *options, "HEAD^!"]
    variables, start = {**os.environ, "PYTHONUNBUFFERED": "1"}, time.monotonic()
    LOG.parent.mkdir(exist_ok=True)
    click.echo(f"asv's log is in {LOG}")
    with (
        LOG.open("wb", buffering=0) as log,
        subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=variables
        ) as asv,
    ):
        for line in asv.stdout or ():
            log.write(line)
            for pattern, text in STAGES.items():
                if found := re.search(pattern, line.decode(errors="replace")):
                    minutes, seconds = divmod(round(time.monotonic() - start), 60)
                    click.echo(f"{minutes:2}:{seconds:02} {text.format(*found.groups())}")
    return asv.returncode


@click.command(help=__doc__)
@click.argument("scenarios", nargs=-1)
@click.option("--row", "rows", multiple=True, required=True)
@click.option("--machine")
def main(scenarios: tuple[str, ...], rows: tuple[str, ...], machine: str | None) -> None:
    pattern = output_of("-m", "jitonce", "list", "--regex", "--size", "small", *scenarios)
    selected = output_of(str(Path(__file__).with_name("rows.py")), "select", *rows)
    status = run_asv([*selected, "--bench", *pattern, *(["--machine", machine] if machine else [])])
    click.echo()
    shown = subprocess.call([sys.executable, "-m", "jitonce", "report", "--brief"])
    if status:
        click.echo("\n".join(LOG.read_text(errors="replace").splitlines()[-15:]), err=True)
        raise click.ClickException(f"asv exited with status {status}: see {LOG}")
    sys.exit(shown)


if __name__ == "__main__":
    main()

"""`jitonce run`."""

import sys
from pathlib import Path

import click

from jitonce import _files
from jitonce.cli import measuring
from jitonce.harness import catalogue
from jitonce.harness.runner import Harness
from jitonce.report import tables, terminal


@click.command("run")
@measuring.names_argument
@measuring.kind_option
@measuring.size_option
@measuring.device_option
@measuring.json_option
@click.option(
    "--repeat",
    type=click.IntRange(min=1),
    help="Fresh processes for each variant.  [default: 3 for named scenarios, else 1]",
)
@click.option("--dispatch", is_flag=True, help="Run the dispatch benchmark: alone, if no NAME.")
@measuring.timeout_option
def command(
    names: tuple[str, ...],
    kinds: tuple[str, ...],
    size: str,
    device: str,
    out: Path | None,
    repeat: int | None,
    dispatch: bool,
    timeout: float,
) -> None:
    """Measure scenarios in this environment, naive beside fixed."""
    scenarios = [] if dispatch and not (names or kinds) else catalogue.select(names, kinds, size)
    if out is not None:
        _files.check_writable(out)
    with Harness(device, timeout) as harness:
        run = measuring.measure(
            harness, scenarios, size, repeat or (3 if names else 1), dispatch, out
        )
    terminal.show(tables.summary(run, with_variants=0 < len(names) <= 3))
    sys.exit(int(any(result.status in ("failed", "mismatch") for result in run.results)))

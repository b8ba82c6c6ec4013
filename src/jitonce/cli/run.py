"""`jitonce run`."""

import sys
from pathlib import Path

import click

from jitonce import _files
from jitonce.cli import measuring, showing
from jitonce.harness import catalogue, sides
from jitonce.harness.collecting import collected
from jitonce.harness.runner import Harness
from jitonce.report import tables, terminal
from jitonce.report.document import Paragraph


@click.command("run")
@measuring.names_argument
@measuring.kind_option
@measuring.size_option
@measuring.device_option
@measuring.release_option
@measuring.with_option
@measuring.json_option
@click.option(
    "--repeat",
    type=click.IntRange(min=1),
    help="Fresh processes for each variant.  [default: 3 for named scenarios, else 1]",
)
@click.option(
    "--dispatch",
    is_flag=True,
    help="Measure the library's cost per call: alone, if no NAME is given.",
)
@measuring.timeout_option
def command(
    names: tuple[str, ...],
    kinds: tuple[str, ...],
    size: str,
    device: str,
    release: str | None,
    extras: tuple[str, ...],
    out: Path | None,
    repeat: int | None,
    dispatch: bool,
    timeout: float,
) -> None:
    """Measure what pitfalls cost, beside their fixes.

    A NAME is one from `jitonce list`, or a scenario, workload or pytest-benchmark test of your
    own. With none, it measures every pitfall. Exits with 1 if a variant fails, or its outputs
    differ from naive's.

    \b
      jitonce run lambda_in_loop
      jitonce run --kind shapes --json shapes.json
    """
    if extras and release is None:
        raise click.UsageError("--with needs --jax: this environment is never changed")
    scenarios = [] if dispatch and not (names or kinds) else catalogue.select(names, kinds, size)
    store, repeat = _files.Store(out, showing.warn), repeat or (3 if names else 1)
    with measuring.supplier(device, extras, scenarios) as releases:
        side = sides.checkout() if release is None else sides.of_release(releases.get(release))
        with Harness(device, timeout, side=side) as harness:
            scenarios = collected(scenarios, harness)
            run = measuring.measure(harness, scenarios, size, repeat, dispatch, store)
    blocks = tables.summary(run, with_variants=0 < len(scenarios) <= 3)
    blocks += measuring.source_of(harness, scenarios)
    if any(result.status == "ok" for result in run.results):
        blocks.append(tables.legend([run]))
        if repeat == 1:
            blocks.append(Paragraph("One process each says little: `--repeat 3` gives intervals."))
    terminal.show(blocks)
    sys.exit(int(run.has_failures))

"""`jitonce run`."""

import sys
from contextlib import ExitStack
from pathlib import Path

import click

from jitonce import _files
from jitonce.cli import measuring, showing
from jitonce.harness import catalogue, resuming, sides
from jitonce.harness.collecting import collected
from jitonce.harness.records import DISPATCH, Run
from jitonce.harness.run_files import read_run
from jitonce.harness.runner import Harness
from jitonce.harness.scenario import Scenario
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
@click.option(
    "--resume",
    is_flag=True,
    help="Go on with the run in --json OUT, if there is one. What has failed is measured last.",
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
    resume: bool,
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
    if resume and out is None:
        raise click.UsageError("--resume needs --json OUT, the file to go on with")
    scenarios = [] if dispatch and not (names or kinds) else catalogue.select(names, kinds, size)
    if dispatch:
        scenarios += [s for s in catalogue.select([], [DISPATCH]) if s not in scenarios]
    store, repeat = _files.JsonFile(out, showing.warn), repeat or (3 if names or dispatch else 1)
    earlier = read_run(out) if resume and out and out.is_file() and out.stat().st_size else None
    with ExitStack() as stack:
        if release is None:
            side = sides.checkout()
        else:
            releases = stack.enter_context(measuring.supplier(device, extras, scenarios))
            side = sides.of_release(releases.get(release))
        harness = stack.enter_context(Harness(device, timeout, side=side))
        run, scenarios = harness.new_run(), collected(scenarios, harness)
        due = scenarios
        if earlier is not None:
            run, due = _resumed(earlier, run, scenarios, size, repeat, store)
        measuring.measure(harness, run, due, size, repeat, store)
    blocks = tables.summary(run, with_variants=0 < len(run.lessons) <= 3)
    blocks += measuring.source_of(harness, scenarios)
    if any(result.status == "ok" for result in run.results):
        blocks.append(tables.legend([run]))
        if repeat == 1:
            blocks.append(Paragraph("One process each says little: `--repeat 3` gives intervals."))
    terminal.show(blocks)
    sys.exit(int(run.has_failures))


def _resumed(
    earlier: Run,
    now: Run,
    scenarios: list[Scenario],
    size: str,
    repeat: int,
    store: _files.JsonFile,
) -> tuple[Run, list[Scenario]]:
    """The run to add to, and the scenarios that are still due."""
    run = resuming.continued(earlier, now)
    due = resuming.unfinished(earlier, scenarios, size, repeat)
    showing.progress(f"{earlier.origin} has {len(scenarios) - len(due)} of {len(scenarios)} done.")
    if due and earlier.environment.get("commit") != now.environment.get("commit"):
        showing.warn("those are of another commit. If the code has changed, name another file")
    store.resume(any(resuming.are_sound(resuming.results_of(earlier, s, size)) for s in due))
    return run if due else earlier, due

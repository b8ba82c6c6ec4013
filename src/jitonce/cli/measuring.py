"""The options and the progress display of the commands that measure."""

from collections.abc import Sequence
from pathlib import Path

import click

from jitonce import _files
from jitonce.harness.records import SIZES, Run
from jitonce.harness.runner import DEFAULT_TIMEOUT, Harness
from jitonce.harness.scenario import Scenario

names_argument = click.argument("names", nargs=-1, metavar="[NAME | FILE.py ...]")
kind_option = click.option(
    "--kind", "kinds", multiple=True, help="Only scenarios of this kind. May be repeated."
)
size_option = click.option("--size", type=click.Choice(SIZES), default="small", show_default=True)
device_option = click.option(
    "--device", type=click.Choice(["cpu", "gpu"]), default="cpu", show_default=True
)
timeout_option = click.option(
    "--timeout",
    type=click.FloatRange(min=0, min_open=True),
    default=DEFAULT_TIMEOUT,
    show_default=True,
    help="Seconds after which one process counts as hung.",
)
json_option = click.option(
    "--json", "out", type=click.Path(path_type=Path), metavar="OUT", help="Store the results here."
)


def measure(
    harness: Harness,
    scenarios: Sequence[Scenario],
    size: str,
    repeat: int,
    with_dispatch: bool,
    out: Path | None,
) -> Run:
    """Measures with progress on stderr. `out` is rewritten as results come, so none is lost."""
    run = harness.new_run()
    for position, scenario in enumerate(scenarios, 1):
        click.echo(f"[{position}/{len(scenarios)}] {scenario.name} ... ", nl=False, err=True)
        results = harness.measure(scenario, size, repeat)
        click.echo(next((r.status for r in results if r.status != "ok"), "ok"), err=True)
        run.results += results
        run.lessons[scenario.name] = scenario.lesson
        if out is not None and (out.is_file() or not out.exists()):
            _files.write_text(out, run.to_json())
    if with_dispatch:
        click.echo("dispatch benchmark ...", err=True)
        try:
            run.dispatch = harness.dispatch()
        except RuntimeError as error:
            raise click.ClickException(str(error)) from None
    if out is not None:
        _files.write_text(out, run.to_json())
    return run

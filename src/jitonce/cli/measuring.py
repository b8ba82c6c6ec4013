"""The options and the progress display of the commands that measure."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from jitonce import _files
from jitonce.cli import showing
from jitonce.harness import catalogue, git, sides
from jitonce.harness.records import SIZES, Run
from jitonce.harness.runner import Harness
from jitonce.harness.scenario import Scenario
from jitonce.harness.side_runner import DEFAULT_TIMEOUT
from jitonce.harness.verdicts import DEFAULT_THRESHOLD
from jitonce.report.document import Block, Paragraph

if TYPE_CHECKING:
    from jitonce.harness.releases.cache import EnvironmentSupplier


class FiniteRange(click.FloatRange):
    """Refuses `nan`, which passes any bounds, and `inf`."""

    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        number = super().convert(value, param, ctx)
        return number if math.isfinite(number) else self.fail(f"{value} is not finite", param, ctx)


names_argument = click.argument("names", nargs=-1, metavar="[NAME | FILE.py | FOLDER ...]")
kind_option = click.option(
    "--kind",
    "kinds",
    multiple=True,
    help="Only scenarios of this kind, as `jitonce list` shows it. May be repeated.",
)
size_option = click.option(
    "--size",
    type=click.Choice(SIZES),
    default="small",
    show_default=True,
    help="At the large size, which few scenarios have, real work outweighs overhead.",
)
device_option = click.option(
    "--device",
    type=click.Choice(["cpu", "gpu"]),
    default="cpu",
    show_default=True,
    help="Where to run. `gpu` fails if there is none, and never falls back to the CPU.",
)
timeout_option = click.option(
    "--timeout",
    type=FiniteRange(min=0, min_open=True),
    default=DEFAULT_TIMEOUT,
    show_default=True,
    help="Seconds after which one process counts as hung.",
)
json_option = click.option(
    "--json",
    "out",
    type=click.Path(path_type=Path),
    metavar="OUT",
    help="Store the results in this file.",
)
with_option = click.option(
    "--with",
    "extras",
    multiple=True,
    metavar="PACKAGE",
    help="Also install this beside each release of JAX: a requirement or a path. May be repeated.",
)
release_option = click.option(
    "--jax",
    "release",
    metavar="RELEASE",
    help="Measure on this release, such as 0.9.2 or `latest`, in an environment of its own.",
)
threshold_option = click.option(
    "--threshold",
    type=FiniteRange(min=1, min_open=True),
    default=DEFAULT_THRESHOLD,
    show_default=True,
    help="The factor beyond which a timing, or the size of a program, has changed.",
)


def budget_option(defaults: dict[str, float]) -> Any:
    return click.option(
        "--budget",
        type=FiniteRange(min=0),
        metavar="SECONDS",
        help="How long to sample each scenario. One round, and confirming a change, may take "
        "longer.  [default: {small:g}, or {large:g} at the large size]".format(**defaults),
    )


def supplier(
    device: str, extras: Sequence[str], scenarios: Sequence[Scenario]
) -> "EnvironmentSupplier":
    needs = [(scenario.path, module) for scenario in scenarios for module in scenario.needs]
    return sides.supplier(device, extras, needs, showing.progress)


def source_of(harness: Harness, scenarios: Sequence[Scenario]) -> list[Block]:
    """Where the code came from that the user's own files have measured."""
    files = {scenario.path for scenario in scenarios}
    if harness.packages is None or files <= set(catalogue.built_in_files().values()):
        return []
    side, packages = harness.side, ", ".join(sorted(harness.packages))
    if side.folder is None:
        return [Paragraph("This folder is in no project, so packages came as they are installed.")]
    where = f"the checkout {side.folder}"
    where += f" at {git.short(side.commit)}" if side.commit else ""
    if packages:
        return [Paragraph(f"Imported from {where}: {packages}.")]
    return [Paragraph(f"No package was imported from {where}.")]


def with_progress(scenarios: Sequence[Scenario]) -> Iterator[Scenario]:
    """Begins a line on stderr for each, which the caller ends."""
    for position, scenario in enumerate(scenarios, 1):
        click.echo(f"[{position}/{len(scenarios)}] {scenario.name} ... ", nl=False, err=True)
        yield scenario


def measure(
    harness: Harness,
    run: Run,
    scenarios: Sequence[Scenario],
    size: str,
    repeat: int,
    store: _files.JsonFile,
    warm: bool = True,
) -> None:
    """Adds to `run`, with progress on stderr. Results are stored as they come, so none is lost."""
    for scenario in with_progress(scenarios):
        results = harness.measure(scenario, size, repeat, warm)
        run.add(scenario.name, scenario.lesson, results)
        unsound = (r.status for r in results if r.status != "ok" and not run.is_skipped_reuse(r))
        click.echo(next(unsound, "ok"), err=True)
        store.keep(run.to_json())
    has_figures = any(result.status == "ok" for result in run.results)
    store.finish(run.to_json(), has_figures, run.has_failures)

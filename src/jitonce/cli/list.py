"""`jitonce list`."""

import click

from jitonce.cli import measuring
from jitonce.harness import catalogue
from jitonce.harness.records import SIZES, WORKLOAD
from jitonce.report import terminal
from jitonce.report.document import Cell, Table


@click.command("list")
@measuring.names_argument
@measuring.kind_option
@click.option("--size", type=click.Choice(SIZES), help="Only scenarios that have this size.")
@click.option("--regex", is_flag=True, help="Print a pattern for asv's --bench instead.")
def command(names: tuple[str, ...], kinds: tuple[str, ...], size: str | None, regex: bool) -> None:
    """List the built-in pitfalls and workloads."""
    scenarios = catalogue.select(names, kinds, size)
    if regex:
        suffix = {"small": "", "large": "_large", None: "(_large)?"}[size]
        click.echo(rf"\.({'|'.join(scenario.name for scenario in scenarios)}){suffix}\.")
        return
    if not (names or kinds):
        scenarios += [s for s in catalogue.workloads() if size is None or size in s.sizes]
    pitfalls = Table(["scenario", "kind", "sizes", "pitfall"], labels=4)
    workloads = Table(["workload", "kind", "sizes", "what it runs"], labels=4)
    for s in sorted(scenarios, key=lambda s: s.lesson.kind):
        table = workloads if WORKLOAD in s.variants else pitfalls
        table.rows.append([*map(Cell, (s.name, s.lesson.kind, ", ".join(s.sizes), s.lesson.title))])
    terminal.show([table for table in (pitfalls, workloads) if table.rows])

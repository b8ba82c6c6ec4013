"""`jitonce report`."""

import sys
from pathlib import Path

import click

from jitonce import _files
from jitonce.harness import stored
from jitonce.report import comparison, html, markdown, sections, terminal

_BY_SUFFIX = {".html": "html", ".htm": "html", ".md": "markdown"}


@click.command("report")
@click.argument("paths", nargs=-1, type=click.Path(path_type=Path), metavar="[RESULTS ...]")
@click.option(
    "--format",
    "form",
    type=click.Choice(["terminal", "markdown", "html"]),
    help="[default: by the ending of --output, else terminal]",
)
@click.option("-o", "--output", type=click.Path(path_type=Path), help="Write to this file.")
@click.option(
    "--compare",
    nargs=2,
    metavar="A B",
    help="Two runs side by side. Each is a JAX version, device, commit, machine or file name, or "
    "several with commas between.",
)
@click.option("--scenario", "names", multiple=True, help="Only this scenario. May be repeated.")
@click.option("--brief", is_flag=True, help="Leave out the section on each scenario.")
@click.option("--chart", type=click.Path(path_type=Path), help="Also write the main chart, as SVG.")
def command(
    paths: tuple[Path, ...],
    form: str | None,
    output: Path | None,
    compare: tuple[str, str] | None,
    names: tuple[str, ...],
    brief: bool,
    chart: Path | None,
) -> None:
    """Report on stored results: asv's folder (default .asv/results) or `jitonce run --json` files.

    Exits with 1 if a result shown has failed, or if B recompiles more often than A.
    """
    form = form or (_BY_SUFFIX.get(output.suffix.lower()) if output else "terminal")
    if form is None or (form == "terminal" and output):
        raise click.UsageError(
            "--output needs a name that ends in .html or .md, or such a --format"
        )
    runs = stored.load(paths or [Path(".asv/results")])
    for target in filter(None, (output, chart)):
        _files.check_writable(target)
        if any(target.resolve() == file.resolve() for run in runs for file in run.files):
            raise click.UsageError(f"{target} holds results, which writing there would destroy")
    runs = stored.only(runs, names) if names else runs
    if compare:
        pairs = stored.pairs(runs, *compare)
        shown, blocks = [second for _, second in pairs], comparison.document(pairs)
        is_worse = any(comparison.regressions(*pair) for pair in pairs)
    else:
        shown, is_worse = stored.latest(runs), False
        blocks = sections.document(shown, len(runs) - len(shown), brief)
    if chart is not None:
        from jitonce.report import charts

        if not (found := sections.main_charts(stored.latest(runs))):
            raise click.UsageError("--chart needs results for two JAX versions from one machine")
        _files.write_text(chart, charts.svg(found[0]))
    if form == "terminal":
        terminal.show(blocks)
    else:
        text = (html if form == "html" else markdown).render(blocks)
        _files.write_text(output, text) if output else click.echo(text, nl=False)
    has_failed = any(r.status in ("failed", "mismatch") for run in shown for r in run.results)
    sys.exit(int(is_worse or has_failed))

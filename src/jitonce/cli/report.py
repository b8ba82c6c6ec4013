"""`jitonce report`."""

import sys
from pathlib import Path

import click

from jitonce import _files
from jitonce.cli import showing
from jitonce.harness import apart, stored
from jitonce.report import comparison, sections
from jitonce.report.document import Paragraph


@click.command("report")
@click.argument("paths", nargs=-1, type=click.Path(path_type=Path), metavar="[RESULTS ...]")
@showing.format_option
@showing.output_option
@click.option(
    "--compare",
    nargs=2,
    metavar="A B",
    help="Two runs side by side. Each is a JAX version, device, git revision, machine or file "
    "name, or several with commas between.",
)
@click.option(
    "--fail-on-slower",
    is_flag=True,
    help="With --compare, also exit with 1 if B is slower beyond the noise, or traces more.",
)
@showing.all_option
@click.option("--scenario", "names", multiple=True, help="Only this scenario. May be repeated.")
@click.option("--brief", is_flag=True, help="Leave out the section on each scenario.")
@click.option("--chart", type=click.Path(path_type=Path), help="Also write the main chart, as SVG.")
def command(
    paths: tuple[Path, ...],
    form: str | None,
    output: Path | None,
    compare: tuple[str, str] | None,
    fail_on_slower: bool,
    show_all: bool,
    names: tuple[str, ...],
    brief: bool,
    chart: Path | None,
) -> None:
    """Report on stored results: asv's folder (default .asv/results) or `jitonce run --json` files.

    Exits with 1 if a result shown has failed, or if B recompiles more often than A.
    """
    form = showing.chosen_format(form, output)
    if fail_on_slower and not compare:
        raise click.UsageError("--fail-on-slower needs --compare A B")
    unread: list[str] = []
    runs = stored.load(paths or [Path(".asv/results")], unread.append)
    for text in unread:
        showing.warn(text)
    for target in filter(None, (output, chart)):
        _files.check_writable(target)
        if any(target.resolve() == file.resolve() for run in runs for file in run.files):
            raise click.UsageError(f"{target} holds results, which writing there would destroy")
    runs = stored.only(runs, names) if names else runs
    if compare:
        found = [(*pair, apart.compare(*pair)) for pair in stored.pairs(runs, *compare)]
        blocks = comparison.apart(found, show_all)
    else:
        shown = stored.latest(runs)
        blocks = sections.document(shown, len(runs) - len(shown), brief)
    if chart is not None:
        from jitonce.report import charts

        if not (drawn := sections.main_charts(stored.latest(runs))):
            raise click.UsageError("--chart needs results for two JAX versions from one machine")
        _files.write_text(chart, charts.svg(drawn[0]))
    if output is not None:  # whoever reads the file has not seen the warnings
        blocks += [Paragraph(text, "bad") for text in unread]
    showing.show(blocks, form, output)
    if compare:
        sys.exit(int(apart.has_worsened(found, fail_on_slower)))
    sys.exit(int(any(run.has_failures for run in shown)))

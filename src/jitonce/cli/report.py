"""`jitonce report`."""

import sys
from pathlib import Path

import click

from jitonce import _files
from jitonce.cli import showing
from jitonce.harness import acceptance, judge, stored
from jitonce.harness.upgrades import history
from jitonce.report import comparison, cross_machine, highlights, sections, timeline
from jitonce.report.cautions import cautions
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
@click.option(
    "--history",
    "history_file",
    type=click.Path(path_type=Path),
    help="Add this file of `jitonce history --json`. RESULTS may then be left out.",
)
@click.option(
    "--ratios-only",
    is_flag=True,
    help="Show counts and ratios within each run, but no times: for runs from several machines.",
)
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
    history_file: Path | None,
    ratios_only: bool,
    chart: Path | None,
) -> None:
    """Show stored results, or set two runs side by side.

    RESULTS are files of `jitonce run --json`, or asv's folder (by default .asv/results). Exits with
    1 if a result shown has failed, or if B recompiles more often than A.
    """
    form = showing.chosen_format(form, output)
    if fail_on_slower and not compare:
        raise click.UsageError("--fail-on-slower needs --compare A B")
    if compare and (history_file or ratios_only):
        raise click.UsageError("--compare goes with neither --history nor --ratios-only")
    unread: list[str] = []
    past = None if history_file is None else history.read(history_file)
    runs = stored.load(paths or [Path(".asv/results")], unread.append) if paths or not past else []
    for text in unread:
        showing.warn(text)
    sources = {
        file.resolve() for file in (history_file, *(f for r in runs for f in r.files)) if file
    }
    for target in filter(None, (output, chart)):
        _files.check_writable(target)
        if target.resolve() in sources:
            raise click.UsageError(f"{target} holds results, which writing there would destroy")
    runs = stored.only(runs, names) if names and runs else runs
    shown = stored.latest(runs)
    if compare:
        found = [(*pair, judge.of_runs(*pair)) for pair in stored.pairs(runs, *compare)]
        blocks = comparison.apart(found, show_all)
    else:
        warnings = [] if ratios_only else [Paragraph(text, "bad") for text in cautions(shown)]
        blocks = [sections.TITLE, *warnings, *highlights.blocks(shown, with_times=not ratios_only)]
        blocks += timeline.document(past) if past else []
        older = len(runs) - len(shown)
        blocks += (
            cross_machine.document(shown) if ratios_only else sections.document(shown, older, brief)
        )
    if chart is not None:
        from jitonce.report import charts

        drawn = [timeline.chart(past)] if past and past.has_timings else sections.main_charts(shown)
        if not drawn:
            raise click.UsageError("--chart needs one run, or two JAX versions from one machine")
        _files.write_text(chart, charts.svg(drawn[0]))
    if output is not None:  # whoever reads the file has not seen the warnings
        blocks += [Paragraph(text, "bad") for text in unread]
    showing.show(blocks, form, output)
    if compare:
        sys.exit(int(acceptance.has_worsened([outcome for *_, outcome in found], fail_on_slower)))
    sys.exit(int(any(run.has_failures for run in shown)))

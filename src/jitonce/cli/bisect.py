"""`jitonce bisect`."""

import dataclasses
import shlex
import sys
from contextlib import ExitStack
from pathlib import Path

import click

from jitonce import _files
from jitonce._errors import InputError
from jitonce.cli import measuring, showing
from jitonce.harness import catalogue, sides
from jitonce.harness.comparing import DEFAULT_BUDGET
from jitonce.harness.releases import index
from jitonce.harness.scenario import Scenario, needs_of, with_helpers
from jitonce.harness.upgrades import trials
from jitonce.harness.upgrades.finding import Finding
from jitonce.harness.upgrades.pairs import Pairs
from jitonce.harness.upgrades.search import Change, Search
from jitonce.report import bisection, markdown, terminal
from jitonce.report.document import Paragraph, one_line


@click.command("bisect")
@click.argument("name", required=False, metavar="[NAME | FILE.py]")
@click.option("--from", "first", required=True, metavar="RELEASE", help="The older release.")
@click.option(
    "--to", "last", required=True, metavar="RELEASE", help="The newer release, or `latest`."
)
@click.option(
    "--key",
    type=click.Choice(trials.KEYS),
    help="The figure to follow.  [default: the outputs if they differ, else recompiles, else the "
    "largest change in time]",
)
@click.option(
    "--variant",
    help="The variant of a scenario to follow, or `reuse`.  [default: the one that changes most]",
)
@click.option(
    "--script",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help=f"Bisect this Python script by its exit status. {trials.SKIP_STATUS} skips a release.",
)
@measuring.with_option
@measuring.size_option
@measuring.device_option
@measuring.threshold_option
@measuring.budget_option(DEFAULT_BUDGET)
@measuring.json_option
@showing.format_option
@showing.output_option
@measuring.timeout_option
def command(
    name: str | None,
    first: str,
    last: str,
    key: str | None,
    variant: str | None,
    script: Path | None,
    extras: tuple[str, ...],
    size: str,
    device: str,
    threshold: float,
    budget: float | None,
    out: Path | None,
    form: str | None,
    output: Path | None,
    timeout: float,
) -> None:
    """Find the release of JAX that changed something.

    That may be a timing, a count, the outputs or a script's exit status. Exits with 1 for a
    regression, and with 0 for a repair or if the two releases do not differ.

    \b
      jitonce bisect train_step.py --from 0.4.30 --to latest
      jitonce bisect --script check.py --from 0.5.0 --to 0.6.2 --with diffrax
    """
    if (name is None) == (script is None) or (script and (key or variant)):
        raise click.UsageError("name one workload or scenario, or else only a --script")
    form = showing.chosen_format(form, output, out)
    scenario = None if name is None else _scenario(name, variant, size)
    file = scenario.path if scenario else script
    assert file is not None
    needs = [(file, module) for module in needs_of(file)]
    store = _files.Store(out, showing.warn)
    with ExitStack() as stack:
        supplier = stack.enter_context(sides.supplier(device, extras, needs, showing.progress))
        releases = index.between(first, last, supplier.releases)
        ends = releases[0].name, releases[-1].name
        showing.progress(f"comparing the ends of {len(releases)} releases")
        if scenario:
            pairs = stack.enter_context(Pairs(supplier, device, size, threshold, timeout))
            seconds = DEFAULT_BUDGET[size] if budget is None else budget
            figure = trials.Figure(pairs, scenario, seconds, key, ends)
            search, outcome = Search.over(releases, figure, figure.whole), figure.ends
        else:
            trial = trials.Script(supplier, file, device, timeout, ends)
            search, outcome = Search.over(releases, trial, trial.whole), None
        _tell(search.whole)
        for event in search.run():
            _tell(event)
        finding = Finding.of(search, supplier, outcome)
    store.finish(finding.to_json(), has_figures=True, has_failures=False)
    _show(finding, form, output, file)
    sys.exit(int(finding.is_regression))


def _scenario(name: str, variant: str | None, size: str) -> Scenario:
    scenario, *others = catalogue.select([name], size=size)
    if others:
        raise InputError(f"{name} holds {len(others) + 1} scenarios: bisect one at a time")
    if variant is None:
        return scenario.as_written()
    if variant not in scenario.variants:
        raise InputError(f"{name} has no variant {variant!r}, only {', '.join(scenario.variants)}")
    return dataclasses.replace(scenario, variants=(variant,))


def _tell(event: Change | index.Unavailable) -> None:
    if isinstance(event, Change):
        showing.progress(one_line(f"{bisection.span(event)}: {bisection.measured(event)}"))
    else:
        showing.progress(one_line(f"skipped: {event}"))


def _show(finding: Finding, form: str, output: Path | None, file: Path) -> None:
    answer, call = bisection.answer(finding), shlex.join(["jitonce", *sys.argv[1:]])
    whole = [*answer, *bisection.evidence(finding, call, with_helpers(file))]
    if form != "terminal":
        showing.show(whole, form, output)
    if form == "terminal" or output:
        terminal.show(answer)
    if form == "terminal" and finding.shape != "none":
        terminal.show([Paragraph("For a bug report, in Markdown:", "skipped")])
        click.echo(markdown.render(whole), nl=False)

"""`jitonce bisect`."""

import dataclasses
import itertools
import os
import shlex
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import click

from jitonce import _files
from jitonce._errors import InputError, Unavailable
from jitonce.cli import measuring, showing
from jitonce.harness import catalogue, git, sides
from jitonce.harness.collecting import collected
from jitonce.harness.releases import index
from jitonce.harness.sampling import DEFAULT_BUDGET
from jitonce.harness.scenario import Scenario, needs_of, with_helpers
from jitonce.harness.upgrades import merges, trials
from jitonce.harness.upgrades.bisection import Bisection
from jitonce.harness.upgrades.points import Commits, Points, Releases
from jitonce.harness.upgrades.runner_pool import RunnerPool
from jitonce.harness.upgrades.search import Search, Transition
from jitonce.harness.verdicts import KEYS
from jitonce.report import bisection, markdown, terminal
from jitonce.report.document import Paragraph, one_line


@click.command("bisect")
@click.argument("name", required=False, metavar="[NAME | FILE.py]")
@click.option("--good", metavar="REVISION", help="A commit from before the change.")
@click.option("--bad", metavar="REVISION", help="A later commit, which has the change.")
@click.option("--from", "first", metavar="RELEASE", help="The older release of JAX.")
@click.option("--to", "last", metavar="RELEASE", help="The newer release of JAX, or `latest`.")
@click.option(
    "--key",
    type=click.Choice(KEYS),
    help="The figure to follow.  [default: the outputs if they differ, else recompiles or "
    "retraces, else the time or size that has changed most]",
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
@measuring.release_option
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
    good: str | None,
    bad: str | None,
    first: str | None,
    last: str | None,
    key: str | None,
    variant: str | None,
    script: Path | None,
    release: str | None,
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
    """Find the commit, or the release of JAX, that changed something.

    That may be a timing, a count, the outputs or a script's exit status. --good and --bad are
    commits of the repository that you are in, whose working tree is not touched. Exits with 1 for
    a regression, and with 0 for a repair or if the two ends do not differ.

    \b
      jitonce bisect train_step.py --good v1.2 --bad main
      jitonce bisect train_step.py --from 0.4.30 --to latest
      jitonce bisect --script check.py --from 0.5.0 --to 0.6.2 --with diffrax
    """
    if (name is None) == (script is None) or (script and (key or variant)):
        raise click.UsageError("name one workload or scenario, or else only a --script")
    _check_ends(good, bad, first, last)
    if good and script:
        raise click.UsageError("--script goes with --from and --to. `git bisect run` takes commits")
    if (first and release) or (good and extras and not release):
        raise click.UsageError("--jax goes with --good and --bad, and there --with needs it")
    form = showing.chosen_format(form, output, out)
    scenarios = [] if name is None else [_scenario(name, variant, size)]
    file = script or scenarios[0].path
    needs = [(file, module) for module in (needs_of(file) if script else scenarios[0].needs)]
    store = _files.JsonFile(out, showing.warn)
    with ExitStack() as stack:
        supplier = stack.enter_context(sides.supplier(device, extras, needs, showing.progress))
        points: Points
        if good and bad:
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory())).resolve()
            points = Commits(_repository(), scratch, supplier.get(release) if release else None)
            line, skipped = points.between(good, bad), {}
            if line[0] != git.resolve(points.repository, good):
                fork = points.name(line[0])
                showing.warn(f"{bad} does not descend from {good}, so their fork {fork} stands in")
        else:
            points = Releases(supplier)
            releases = index.between(str(first), str(last))
            line = [found.name for found in releases]
            skipped = {found.name: found.obstacle for found in releases if found.obstacle}
        ends = line[0], line[-1]
        showing.progress(f"comparing the ends of {len(line)} {points.noun}s")
        if script:
            trial = trials.ScriptTrial(Releases(supplier), script, device, timeout, ends)
            search, outcome = Search(trial, line, trial.whole, skipped), None
        else:
            pool = stack.enter_context(RunnerPool(points, device, size, threshold, timeout))
            scenarios = collected(scenarios, pool.runner(ends[1]), pool.runner(ends[0]))
            seconds = DEFAULT_BUDGET[size] if budget is None else budget
            figure = trials.FigureTrial(pool, _only(scenarios, str(name)), seconds, key, ends)
            search, outcome = Search(figure, line, figure.whole, skipped), figure.ends
        branches = merges.narrow(search, points) if isinstance(points, Commits) else ()
        for event in itertools.chain([search.whole], search.run(), branches):
            _tell(event, points)
        finding = Bisection.of(search, points, outcome)
    store.finish(finding.to_json(), has_figures=True, has_failures=False)
    _show(finding, form, output, file)
    sys.exit(int(finding.is_regression))


def _check_ends(good: str | None, bad: str | None, first: str | None, last: str | None) -> None:
    for option, text in (("--from", first), ("--to", last)):
        if text and text != index.LATEST and git.resolve(Path.cwd(), text):
            raise InputError(
                f"{option} takes a release of JAX, and {text} is a revision of this repository. "
                "For your commits, use --good and --bad. For JAX's release of the same number, "
                "put `jax==` before it."
            )
    if not ((good and bad and not (first or last)) or (first and last and not (good or bad))):
        raise click.UsageError(
            "give --good and --bad for your commits, or --from and --to for releases of JAX"
        )


def _repository() -> Path:
    if found := git.root_of(Path.cwd()):
        return found
    raise InputError(f"--good and --bad are commits, and {Path.cwd()} is in no git repository")


def _only(scenarios: Sequence[Scenario], name: str) -> Scenario:
    if len(scenarios) > 1:
        each = (os.path.relpath(s.path) + (f"::{s.test}" if s.test else "") for s in scenarios)
        raise InputError(
            f"{name} holds {len(scenarios)} scenarios: bisect one at a time. They are "
            + ", ".join(each)
        )
    return scenarios[0]


def _scenario(name: str, variant: str | None, size: str) -> Scenario:
    scenario = _only(catalogue.select([name], size=size), name)
    if variant is None:
        return scenario.as_written()
    if variant not in scenario.variants:
        raise InputError(f"{name} has no variant {variant!r}, only {', '.join(scenario.variants)}")
    return dataclasses.replace(scenario, variants=(variant,))


def _tell(event: Transition | Unavailable, points: Points) -> None:
    if isinstance(event, Transition):
        showing.progress(one_line(f"{bisection.span(event, points)}: {bisection.measured(event)}"))
    else:
        showing.progress(one_line(f"skipped: {event}"))


def _show(finding: Bisection, form: str, output: Path | None, file: Path) -> None:
    answer, call = bisection.answer(finding), shlex.join(["jitonce", *sys.argv[1:]])
    is_for_jax = isinstance(finding.points, Releases)  # whose maintainers lack the user's files
    whole = [*answer, *bisection.evidence(finding, call, with_helpers(file) if is_for_jax else [])]
    if form != "terminal":
        showing.show(whole, form, output)
    if form == "terminal" or output:
        terminal.show(answer)
    if form == "terminal" and finding.shape != "none" and is_for_jax:
        terminal.show([Paragraph("For a bug report, in Markdown:", "skipped")])
        click.echo(markdown.render(whole), nl=False)

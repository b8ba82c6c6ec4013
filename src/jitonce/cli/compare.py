"""`jitonce compare`."""

import sys
import tempfile
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import click

from jitonce import _files
from jitonce._errors import InputError
from jitonce.cli import measuring, showing
from jitonce.harness import catalogue, sides
from jitonce.harness.bench import Bench
from jitonce.harness.comparing import DEFAULT_BUDGET, Judge
from jitonce.harness.verdicts import DEFAULT_THRESHOLD
from jitonce.report import comparison, terminal


@click.command("compare")
@click.argument("a")
@click.argument("b")
@measuring.names_argument
@measuring.kind_option
@measuring.size_option
@measuring.device_option
@click.option(
    "--threshold",
    type=measuring.FiniteRange(min=1, min_open=True),
    default=DEFAULT_THRESHOLD,
    show_default=True,
    help="The factor beyond which a timing has changed.",
)
@click.option(
    "--budget",
    type=measuring.FiniteRange(min=0),
    metavar="SECONDS",
    help="How long to sample each scenario. One round, and confirming a change, may take longer.  "
    "[default: {small:g}, or {large:g} at the large size]".format(**DEFAULT_BUDGET),
)
@measuring.json_option
@showing.format_option
@showing.output_option
@showing.all_option
@measuring.timeout_option
def command(
    a: str,
    b: str,
    names: tuple[str, ...],
    kinds: tuple[str, ...],
    size: str,
    device: str,
    threshold: float,
    budget: float | None,
    out: Path | None,
    form: str | None,
    output: Path | None,
    show_all: bool,
    timeout: float,
) -> None:
    """Say whether B is slower than A, or gives other answers.

    A side is a git revision of the repository that you are in, `.` for its working tree, or the
    path of an interpreter. Both run the same scenario files, in turns. Exits with 1 if anything
    is `slower` or `differs`.

    \b
      jitonce compare main . workloads/
      jitonce compare old/bin/python new/bin/python train_step.py
    """
    form = showing.chosen_format(form, output)
    scenarios = catalogue.select(names, kinds, size)
    if output is not None:
        _files.check_writable(output)
        if out is not None and out.resolve() == output.resolve():
            raise click.UsageError("--json and --output name the same file")
    store = _files.Store(out, showing.warn)
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory())).resolve()
        first, second = sides.parse(a, scratch / "a"), sides.parse(b, scratch / "b")
        # Only A may be older than a scenario. On B, a name that the library lacks is a finding.
        before = stack.enter_context(Bench(device, timeout, first.is_revision, first))
        after = stack.enter_context(Bench(device, timeout, False, second))
        judge = Judge(before, after, scenarios, size, threshold)
        for scenario in measuring.with_progress(scenarios):
            rows = judge.compare(scenario, DEFAULT_BUDGET[size] if budget is None else budget)
            tally = Counter(row.verdict for row in rows).items()
            click.echo(", ".join(f"{n} {verdict}" for verdict, n in tally) or "skipped", err=True)
            store.keep(judge.outcome.to_json())
    outcome = judge.outcome
    store.finish(outcome.to_json(), bool(outcome.comparisons), outcome.has_failures)
    blocks = comparison.in_turns(outcome, show_all)
    showing.show(blocks, form, output)
    if output is not None:
        terminal.show(blocks)
    if not outcome.comparisons:
        raise InputError("every scenario was skipped, so nothing was compared")
    sys.exit(int(any(row.is_finding for row in outcome.comparisons)))

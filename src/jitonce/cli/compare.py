"""`jitonce compare`."""

import shlex
import sys
import tempfile
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import click

from jitonce import _files
from jitonce.cli import measuring, showing
from jitonce.harness import acceptance, catalogue, sides
from jitonce.harness.collecting import collected
from jitonce.harness.sampling import DEFAULT_BUDGET, Sampler
from jitonce.harness.side_runner import SideRunner
from jitonce.report import comparison, terminal

_ONLY_STATES = "--jax sets the release of both sides, so each must be a revision or `.`"


@click.command("compare")
@click.argument("a")
@click.argument("b")
@measuring.names_argument
@measuring.kind_option
@measuring.size_option
@measuring.device_option
@measuring.release_option
@measuring.with_option
@click.option(
    "--accept",
    "intended",
    multiple=True,
    metavar="NAME[:KEY]",
    help="This scenario's change, or that of one of its figures, is intended: show it, and do not "
    "fail. May be repeated.",
)
@click.option(
    "--reuse",
    "with_reuse",
    is_flag=True,
    help="Also compare each naive variant under its side's jitonce.reuse().",
)
@measuring.threshold_option
@measuring.budget_option(DEFAULT_BUDGET)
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
    release: str | None,
    extras: tuple[str, ...],
    intended: tuple[str, ...],
    with_reuse: bool,
    threshold: float,
    budget: float | None,
    out: Path | None,
    form: str | None,
    output: Path | None,
    show_all: bool,
    timeout: float,
) -> None:
    """Say whether B is slower than A, or gives other answers.

    A side is a git revision of the repository that you are in, `.` for its working tree, a release
    of JAX, or the path of an interpreter. Both run the same scenario files, in turns: those that
    you name, or else all the pitfalls of the catalogue. Exits with 1 if anything is `slower` or
    `differs`, and was not accepted.

    \b
      jitonce compare main . workloads/
      jitonce compare main . tests/test_speed.py --accept test_fit:operations
      jitonce compare jax==0.6.2 jax==latest train_step.py
      jitonce compare old/bin/python new/bin/python train_step.py
    """
    has_release = sides.is_release(a) or sides.is_release(b)
    if extras and not (release or has_release):
        raise click.UsageError("--with needs --jax, or a side such as jax==0.9.2, to install into")
    if release and has_release:
        raise click.UsageError(_ONLY_STATES)
    form = showing.chosen_format(form, output, out)
    scenarios = [s if with_reuse else s.as_written() for s in catalogue.select(names, kinds, size)]
    store = _files.JsonFile(out, showing.warn)
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory())).resolve()
        releases = stack.enter_context(measuring.supplier(device, extras, scenarios))
        first = sides.parse(a, scratch / "a", releases)
        second = sides.parse(b, scratch / "b", releases)
        if release:
            if first.is_interpreter or second.is_interpreter:
                raise click.UsageError(_ONLY_STATES)
            environment = releases.get(release)
            first, second = sides.under(first, environment), sides.under(second, environment)
        if not names:
            showing.progress(
                f"No file is named, so this compares {len(scenarios)} of the built-in scenarios, "
                "which can take minutes.\nFor your own code, name a file with a `workload(size)`: "
                + shlex.join(["jitonce", "compare", a, b, "FILE.py"])
            )
        # Only A may be older than a scenario. On B, a name that the library lacks is a finding.
        before = stack.enter_context(SideRunner(device, timeout, first.is_revision, first))
        after = stack.enter_context(SideRunner(device, timeout, False, second))
        scenarios = collected(scenarios, after, before)
        accepted = [acceptance.acceptance(text, scenarios) for text in intended]
        sampler = Sampler(before, after, scenarios, size, threshold)
        for scenario in measuring.with_progress(scenarios):
            rows = sampler.compare(scenario, DEFAULT_BUDGET[size] if budget is None else budget)
            tally = Counter("failed" if row.by_side else row.verdict for row in rows).items()
            click.echo(", ".join(f"{n} {verdict}" for verdict, n in tally) or "skipped", err=True)
            acceptance.apply_accepted(sampler.outcome, accepted)
            store.keep(sampler.outcome.to_json())
    outcome = sampler.outcome
    store.finish(outcome.to_json(), bool(outcome.comparisons), outcome.has_failures)
    blocks = comparison.in_turns(outcome, show_all)
    showing.show(blocks, form, output)
    if output is not None:
        terminal.show(blocks)
    if any(row.is_regression for row in outcome.comparisons):
        sys.exit(1)
    acceptance.check_usable(outcome)

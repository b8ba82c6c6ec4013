"""`jitonce history`."""

import sys
from contextlib import ExitStack
from pathlib import Path

import click

from jitonce import _files
from jitonce._errors import InputError, Unavailable
from jitonce.cli import measuring, showing
from jitonce.harness import catalogue
from jitonce.harness.collecting import collected
from jitonce.harness.records import WORKLOAD
from jitonce.harness.releases import index
from jitonce.harness.upgrades import history
from jitonce.harness.upgrades.points import Releases
from jitonce.harness.upgrades.runner_pool import RunnerPool
from jitonce.harness.verdicts import DEFAULT_THRESHOLD
from jitonce.report import terminal, timeline


@click.command("history")
@measuring.names_argument
@click.option(
    "--jax",
    "lists",
    multiple=True,
    metavar="RELEASES",
    help="The releases, with commas between. May be repeated.  "
    "[default: the last of each series, from 0.4 on]",
)
@click.option(
    "--reference",
    metavar="RELEASE",
    help="The release that the others are set against.  [default: the newest of them]",
)
@measuring.with_option
@measuring.size_option
@measuring.device_option
@measuring.budget_option(history.DEFAULT_BUDGET)
@measuring.json_option
@showing.format_option
@showing.output_option
@measuring.timeout_option
def command(
    names: tuple[str, ...],
    lists: tuple[str, ...],
    reference: str | None,
    extras: tuple[str, ...],
    size: str,
    device: str,
    budget: float | None,
    out: Path | None,
    form: str | None,
    output: Path | None,
    timeout: float,
) -> None:
    """Follow compile time and steady step through releases of JAX.

    Each release takes turns with one reference, so the figures are ratios to that. With no NAME it
    measures the built-in workloads. Exits with 1 if one fails on some release.

    \b
      jitonce history train_step.py --jax 0.4.38,0.6.2,0.8.2,latest -o history.html
    """
    form = showing.chosen_format(form, output, out)
    scenarios = [s.as_written() for s in catalogue.select(names, [] if names else [WORKLOAD], size)]
    store = _files.JsonFile(out, showing.warn)
    with ExitStack() as stack:
        supplier = stack.enter_context(measuring.supplier(device, extras, scenarios))
        base, others = _releases(lists, reference)
        points = Releases(supplier)
        pool = stack.enter_context(RunnerPool(points, device, size, DEFAULT_THRESHOLD, timeout))
        scenarios = collected(scenarios, pool.runner(base))
        found = history.ReleaseHistory(base)
        seconds = history.DEFAULT_BUDGET[size] if budget is None else budget
        for position, release in enumerate(others, 1):
            try:
                sampler = pool.sampler(base, release, scenarios, history.KEYS)
            except Unavailable as error:
                if error.release == base:
                    raise
                found.skipped[release] = error.reason
                showing.progress(f"skipped: {error}")
                continue
            found.points[release] = sampler.outcome
            for scenario in scenarios:
                showing.progress(f"[{position}/{len(others)}] JAX {release}: {scenario.name}")
                sampler.compare(scenario, seconds)
                store.keep(found.to_json())
    store.finish(found.to_json(), found.has_timings, found.has_failures)
    blocks = timeline.document(found)
    showing.show(blocks, form, output)
    if output is not None:
        terminal.show(blocks)
    if not found.has_timings:
        raise InputError("nothing ran on both the reference and another release")
    sys.exit(int(found.has_failures))


def _releases(lists: tuple[str, ...], reference: str | None) -> tuple[str, list[str]]:
    """The reference, and the others in order."""
    words = [word for text in lists for word in text.replace(",", " ").split()]
    chosen = set(map(index.find, words)) if words else index.last_of_each_series()
    ordered = [release.name for release in sorted(chosen, key=lambda release: release.version)]
    base = index.find(reference).name if reference else ordered[-1]
    if not (others := [name for name in ordered if name != base]):
        raise InputError(f"a history needs another release beside the reference, JAX {base}")
    return base, others

"""`jitonce check`."""

import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

import click

from jitonce import _files
from jitonce._errors import InputError
from jitonce.cli import measuring, showing
from jitonce.harness import catalogue, expected, gate, machines, sides, stored
from jitonce.harness.collecting import collected
from jitonce.harness.records import Run
from jitonce.harness.runner import Harness
from jitonce.harness.scenario import Scenario
from jitonce.observe.text import counted
from jitonce.report import tables, terminal
from jitonce.report.document import Block, Bullets, Paragraph

COUNTS_FILE = "expected_counts.csv"

Groups = list[tuple[expected.ExpectedCounts, list[Scenario]]]


@click.command("check")
@measuring.names_argument
@click.option(
    "--results",
    multiple=True,
    type=click.Path(path_type=Path),
    help="Check these stored results (a file, or asv's folder) instead of measuring.",
)
@click.option("--update", is_flag=True, help="Take what is found as expected from now on.")
@click.option(
    "--counts-only",
    is_flag=True,
    help="Leave the steady step out, unless --json stores it.",
)
@click.option(
    "--expected",
    "table",
    type=click.Path(dir_okay=False, path_type=Path),
    help=f"The table of counts.  [default: the project's, or {COUNTS_FILE} beside a FILE.py]",
)
@measuring.kind_option
@measuring.size_option
@measuring.device_option
@measuring.json_option
@measuring.timeout_option
def command(
    names: tuple[str, ...],
    results: tuple[Path, ...],
    update: bool,
    counts_only: bool,
    table: Path | None,
    kinds: tuple[str, ...],
    size: str,
    device: str,
    out: Path | None,
    timeout: float,
) -> None:
    """Check counts of recompiles against a stored table, for CI.

    Recompiles, retraces, equations and operations must match exactly, in both directions. Timings
    are shown but not judged: `jitonce compare` does that. With no NAME or --kind it checks every
    pitfall. Exits with 1 if anything is not as expected.

    \b
      jitonce check train_step.py --update
      jitonce check train_step.py
    """
    is_whole = not (names or kinds)
    if results and out:
        raise click.UsageError("--json stores a new measurement, and --results makes none")
    if table is not None and not (update or table.exists() or expected.gpu_path(table).exists()):
        raise InputError(f"{table}: no such file. Check the path, or add --update to create it.")
    scenarios = catalogue.select(names, kinds, size)
    groups = _tables_for(scenarios, table)  # now, in case one is damaged
    if update:
        _check_updatable([table for table, _ in groups])
    if results:
        runs = stored.latest(stored.load(results, showing.warn))
        if any(scenario.test is not None for scenario in scenarios):
            with Harness(timeout=timeout, side=sides.checkout()) as harness:
                scenarios = collected(scenarios, harness)
    else:
        store = _files.JsonFile(out, showing.warn)
        with Harness(device, timeout, side=sides.checkout()) as harness:
            scenarios = collected(scenarios, harness)
            warm = not counts_only or out is not None
            runs = [harness.new_run()]
            measuring.measure(harness, runs[0], scenarios, size, 1, store, warm)
        terminal.show(tables.summary(runs[0], with_variants=False))
        terminal.show(measuring.source_of(harness, scenarios))
    groups, passed = _tables_for(scenarios, table), True
    for run in runs:
        found = _checked(run, groups, size, is_whole)
        updated = update and not found.problems
        if updated:
            _update(run, groups, is_whole)
        terminal.show(_said(run, found, updated))
        passed &= updated or found.passes
    sys.exit(int(not passed))


def _tables_for(scenarios: Sequence[Scenario], chosen: Path | None) -> Groups:
    by_path: dict[Path, list[Scenario]] = {}
    for scenario in scenarios:
        is_built_in = scenario.path in catalogue.built_in_files().values()
        folder = catalogue.folder("benchmarks") if is_built_in else scenario.path.parent
        by_path.setdefault(chosen or folder / COUNTS_FILE, []).append(scenario)
    return [(expected.ExpectedCounts(path), group) for path, group in by_path.items()]


def _check_updatable(chosen: Sequence[expected.ExpectedCounts]) -> None:
    for table in chosen:
        if catalogue.checkout() is None and table.path.parent == catalogue.folder("benchmarks"):
            raise InputError(
                "--update would edit the installed package. Run it in a checkout, or name a table "
                "of your own with --expected."
            )
        _files.check_writable(table.path)


def _orphans(table: expected.ExpectedCounts) -> list[tuple[str, ...]]:
    names = catalogue.built_in_files()
    own = catalogue.folder("benchmarks") / COUNTS_FILE
    is_projects = table.path in (own, expected.gpu_path(own))
    return [row for row in table.cells if is_projects and row[0] not in names]


def _checked(run: Run, groups: Groups, size: str, is_whole: bool) -> gate.GateResult:
    found, device = gate.GateResult(), machines.device_of(run)
    if stored.release_order(run.jax)[0]:
        raise InputError(f"{run.origin}: does not say which release of JAX it was measured on")
    for table, group in groups:
        gate.check(run, group, size, expected.effective(table, device), found)
        gone = {row[0] for row in _orphans(table)} if is_whole else ()
        found.differences += [f"{name}: is expected, but has no file" for name in sorted(gone)]
    names = {scenario.name for _, group in groups for scenario in group}
    if not (found.problems or any(r.status == "ok" and r.scenario in names for r in run.results)):
        found.problems.append("every result was skipped, so nothing was checked")
    return found


def _update(run: Run, groups: Groups, is_whole: bool) -> None:
    for shared, group in groups:
        with expected.of_device(shared, machines.device_of(run)).editing() as table:
            for row in _orphans(table) if is_whole else ():
                del table.cells[row]
            gate.update(run, group, table)
        click.echo(f"Wrote {table.path}")


def _said(run: Run, found: gate.GateResult, updated: bool) -> list[Block]:
    notes = list(found.notes)
    if run.origin:
        notes.append(f"These results are of commit {stored.commit_of(run)}, from {run.origin}")
    if found.fallback_releases:
        earlier = ", ".join(sorted(found.fallback_releases, key=stored.release_order))
        notes.insert(
            0, f"JAX {run.jax} has no entry, so it is held against the nearest earlier: {earlier}"
        )
    if found.unjudged and not updated:
        notes.append(
            f"Some {' and '.join(sorted(found.unjudged))} are not judged, since the table has "
            f"none for JAX {run.jax} or the results lack them. --update records them"
        )
    lines = [*notes, *found.differences, *found.problems]
    blocks: list[Block] = [Bullets(lines)] if lines else []
    if updated:
        return [
            *blocks,
            Paragraph(f"UPDATED for JAX {run.jax}: what was found is now expected.", "good"),
        ]
    if found.passes:
        text = f"{counted(found.held, 'count')} {'is' if found.held == 1 else 'are'} as expected"
        if found.held_by_release:
            text += f" for recompiles, and {found.held_by_release} for retraces and sizes"
        return [*blocks, Paragraph(f"PASS on JAX {run.jax}: {text}.", "good")]
    blocks.append(Paragraph(f"FAIL on JAX {run.jax}.", "failed"))
    if found.problems:
        return [*blocks, Paragraph("A failed or missing result cannot be accepted with --update.")]
    if found.resized:
        blocks.append(Paragraph("`jitonce compare REVISION . FILE` shows which lines did that."))
    again = shlex.join(["jitonce", *sys.argv[1:], "--update"])
    return [*blocks, Paragraph(f"If that is intended, run: {again}")]

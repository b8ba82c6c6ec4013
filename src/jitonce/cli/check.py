"""`jitonce check`."""

import shlex
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import click

from jitonce import _files
from jitonce._errors import InputError
from jitonce.cli import measuring, showing
from jitonce.harness import catalogue, expected, gate, git, sides, stored
from jitonce.harness.collecting import collected
from jitonce.harness.records import Run
from jitonce.harness.runner import Harness
from jitonce.harness.scenario import Scenario
from jitonce.report import tables, terminal
from jitonce.report.document import Block, Bullets, Paragraph

COUNTS_FILE = "expected_counts.csv"
DISPATCH_FILE = "expected_dispatch.csv"

Groups = list[tuple[expected.Expected, list[Scenario]]]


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
    help="Leave the cost per call out, and the steady step unless --json stores it.",
)
@click.option("--dispatch-only", is_flag=True, help="Check the library's cost per call alone.")
@click.option(
    "--expected",
    "table",
    type=click.Path(dir_okay=False, path_type=Path),
    help=f"The table of counts.  [default: the project's, or {COUNTS_FILE} beside a FILE.py]",
)
@click.option(
    "--base",
    metavar="REVISION",
    help="Check the cost per call against this revision's, measured now, not the stored one.",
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
    dispatch_only: bool,
    table: Path | None,
    base: str | None,
    kinds: tuple[str, ...],
    size: str,
    device: str,
    out: Path | None,
    timeout: float,
) -> None:
    """Check counts of recompiles against a stored table, for CI.

    Recompiles, retraces, equations and operations must match exactly, in both directions. Timings
    are shown but not judged: `jitonce compare` does that. With no NAME or --kind it checks every
    pitfall, and also the library's cost per call. Exits with 1 if anything is not as expected.

    \b
      jitonce check train_step.py --update
      jitonce check train_step.py
    """
    is_whole = not (names or kinds)
    if dispatch_only and (counts_only or not is_whole or device == "gpu"):
        raise click.UsageError("--dispatch-only goes with no NAME, --kind, --counts-only or GPU")
    if results and out:
        raise click.UsageError("--json stores a new measurement, and --results makes none")
    if base and (update or results or counts_only or not is_whole or device == "gpu"):
        raise click.UsageError(
            "--base goes with no NAME, --kind, --update, --results, --counts-only or GPU"
        )
    if table is not None and not (update or table.exists() or expected.beside(table).exists()):
        raise InputError(f"{table}: no such file. Check the path, or add --update to create it.")
    scenarios = [] if dispatch_only else catalogue.select(names, kinds, size)
    groups = _tables_for(scenarios, table)  # now, in case one is damaged
    baselines = expected.ratios(catalogue.folder("benchmarks") / DISPATCH_FILE)
    with_dispatch = is_whole and not counts_only
    if update:
        _check_updatable([table for table, _ in groups] + [baselines] * with_dispatch)
    if base:
        gate.update_dispatch(_dispatch_at(base, timeout), baselines)  # and it is never saved
    if results:
        runs = stored.latest(stored.load(results, showing.warn))
        if any(scenario.test is not None for scenario in scenarios):
            with Harness(timeout=timeout, side=sides.checkout()) as harness:
                scenarios = collected(scenarios, harness)
    else:
        store = _files.Store(out, showing.warn)
        with Harness(device, timeout, side=sides.checkout()) as harness:
            scenarios = collected(scenarios, harness)
            timed = with_dispatch and device == "cpu"
            warm = not counts_only or out is not None
            runs = [measuring.measure(harness, scenarios, size, 1, timed, store, warm)]
        terminal.show(tables.summary(runs[0], with_variants=False))
        terminal.show(measuring.source_of(harness, scenarios))
    groups, passed = _tables_for(scenarios, table), True
    for run in runs:
        # The baselines are the CPU's.
        timing = baselines if with_dispatch and stored.device_of(run) == "cpu" else None
        verdict = _judge(run, groups, size, is_whole, bool(names), timing)
        updated = update and not verdict.problems
        if updated:
            _update(run, groups, is_whole, timing)
        terminal.show(_said(run, verdict, updated))
        passed &= updated or verdict.passes
    sys.exit(int(not passed))


def _dispatch_at(revision: str, timeout: float) -> Run:
    with tempfile.TemporaryDirectory() as scratch:
        side = sides.revision(revision, Path(scratch).resolve() / "base")
        if side is None or not side.has_module("jitonce"):
            absent = "" if side else git.why_absent(Path.cwd())
            raise InputError(
                f"--base {revision}: not a revision of jitonce's own repository{absent}"
            )
        with Harness(timeout=timeout, side=side) as harness:
            return measuring.measure(
                harness, [], "small", 1, True, _files.Store(None, showing.warn)
            )


def _tables_for(scenarios: Sequence[Scenario], chosen: Path | None) -> Groups:
    by_path: dict[Path, list[Scenario]] = {}
    for scenario in scenarios:
        is_built_in = scenario.path in catalogue.built_in_files().values()
        folder = catalogue.folder("benchmarks") if is_built_in else scenario.path.parent
        by_path.setdefault(chosen or folder / COUNTS_FILE, []).append(scenario)
    return [(expected.counts(path), group) for path, group in by_path.items()]


def _check_updatable(found: Sequence[expected.Expected]) -> None:
    for table in found:
        if catalogue.checkout() is None and table.path.parent == catalogue.folder("benchmarks"):
            raise InputError(
                "--update would edit the installed package. Run it in a checkout, or name a table "
                "of your own with --expected and add --counts-only."
            )
        _files.check_writable(table.path)


def _orphans(table: expected.Expected) -> list[tuple[str, ...]]:
    names = catalogue.built_in_files()
    own = catalogue.folder("benchmarks") / COUNTS_FILE
    is_projects = table.path in (own, expected.beside(own))
    return [row for row in table.cells if is_projects and row[0] not in names]


def _judge(
    run: Run,
    groups: Groups,
    size: str,
    is_whole: bool,
    are_named: bool,
    timing: expected.Expected | None,
) -> gate.Verdict:
    verdict, device = gate.Verdict(), stored.device_of(run)
    if stored.release_order(run.jax)[0]:
        raise InputError(f"{run.origin}: does not say which release of JAX it was measured on")
    for table, group in groups:
        gate.judge_counts(run, group, size, expected.in_force(table, device), verdict, are_named)
        gone = {row[0] for row in _orphans(table)} if is_whole else ()
        verdict.differences += [f"{name}: is expected, but has no file" for name in sorted(gone)]
    names = {scenario.name for _, group in groups for scenario in group}
    if (
        names
        and not verdict.problems
        and not any(r.status == "ok" and r.scenario in names for r in run.results)
    ):
        verdict.problems.append("every result was skipped, so nothing was checked")
    if timing is not None:
        gate.judge_dispatch(run, timing, verdict)
    return verdict


def _update(run: Run, groups: Groups, is_whole: bool, timing: expected.Expected | None) -> None:
    for shared, group in groups:
        with expected.of_device(shared, stored.device_of(run)).editing() as table:
            for row in _orphans(table) if is_whole else ():
                del table.cells[row]
            gate.update_counts(run, group, table)
        click.echo(f"Wrote {table.path}")
    if timing is not None:
        with timing.editing() as table:
            gate.update_dispatch(run, table)
        click.echo(f"Wrote {timing.path}")


def _said(run: Run, verdict: gate.Verdict, updated: bool) -> list[Block]:
    notes = list(verdict.notes)
    if run.origin:
        notes.append(f"These results are of commit {stored.commit_of(run)}, from {run.origin}")
    if verdict.stand_ins:
        earlier = ", ".join(sorted(verdict.stand_ins, key=stored.release_order))
        notes.insert(
            0, f"JAX {run.jax} has no entry, so it is held against the nearest earlier: {earlier}"
        )
    if verdict.unjudged and not updated:
        notes.append(
            f"Some {' and '.join(sorted(verdict.unjudged))} are not judged, since the table has "
            f"none for JAX {run.jax} or the results lack them. --update records them"
        )
    if verdict.has_unrecorded_reuse and not updated:
        notes.append(
            f"`reuse` is not judged where the table has no count of it for JAX {run.jax}. "
            "--update records it"
        )
    lines = [*notes, *verdict.differences, *verdict.problems]
    blocks: list[Block] = [Bullets(lines)] if lines else []
    if updated:
        return [
            *blocks,
            Paragraph(f"UPDATED for JAX {run.jax}: what was found is now expected.", "good"),
        ]
    if verdict.passes:
        said = f"{verdict.held} counts are as expected"
        if verdict.held_by_release:
            said += f" for recompiles, and {verdict.held_by_release} for retraces and sizes"
        return [*blocks, Paragraph(f"PASS on JAX {run.jax}: {said}.", "good")]
    blocks.append(Paragraph(f"FAIL on JAX {run.jax}.", "failed"))
    if verdict.problems:
        return [*blocks, Paragraph("A failed or missing result cannot be accepted with --update.")]
    if verdict.resized:
        blocks.append(Paragraph("`jitonce compare REVISION . FILE` shows which lines did that."))
    again = shlex.join(["jitonce", *sys.argv[1:], "--update"])
    return [*blocks, Paragraph(f"If that is intended, run: {again}")]

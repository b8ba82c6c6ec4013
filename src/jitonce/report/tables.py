"""Tables of one run."""

from collections.abc import Collection, Iterable, Iterator, Sized
from typing import Any

from jitonce.harness.intervals import within_run
from jitonce.harness.records import MAIN_VARIANTS, REUSE, WORKLOAD, Result, Run
from jitonce.observe.text import counted
from jitonce.report.document import Block, Bullets, Cell, Listing, Paragraph, Table
from jitonce.report.figures import NONE, memory, ratio_cell, seconds, status_cell

Variants = dict[str, Result]

LEADING = (*MAIN_VARIANTS, WORKLOAD, REUSE)
_FIGURES = ("recompiles", "compile time", "steady step", "mean step", "speed-up")
_COUNTS = ("equations", "operations", "retraces")
_OF_A_CARD = {"cuda": "CUDA", "driver": "driver"}
# The disk cache is the other remedy that needs no edit, so it stands beside reuse.
_ORDER = {variant: position for position, variant in enumerate((*LEADING, "disk_cache"))}
_LEGEND = (
    "Compile time is XLA's, for the first step. The recompiles and the mean step are of the steps "
    "after it, and the steady step comes later still. The speed-up is naive's mean step over the "
    "variant's, with its interval; where that is too wide, only its lower end."
)


def by_scenario(run: Run) -> dict[tuple[str, str], Variants]:
    """The variants of each (scenario, size). Workloads come after the pitfalls."""
    found: dict[tuple[str, str], Variants] = {}
    for result in sorted(run.results, key=lambda r: _ORDER.get(r.variant, len(_ORDER))):
        found.setdefault((result.scenario, result.size), {})[result.variant] = result
    order = sorted(found, key=lambda key: (WORKLOAD in found[key], key[0], key[1] != "small"))
    return {key: found[key] for key in order}


def title_of(scenario: str, size: str) -> str:
    return scenario if size == "small" else f"{scenario} ({size})"


def hardware(found: dict[str, Any]) -> str:
    kind = str(found.get("device", "unknown device")).upper()
    parts = [f"{kind}: {found.get('device_name') or 'unnamed'}"]
    parts += [f"{name} {found[key]}" for key, name in _OF_A_CARD.items() if found.get(key)]
    parts += [counted(found["cores"], "core")] if isinstance(found.get("cores"), int) else []
    parts += [f"a CPU quota of {found['cpu_quota']}"] if found.get("cpu_quota") else []
    parts += [f"Python {found['python']}"] if found.get("python") else []
    return f"JAX {found.get('jax') or 'unknown'} on {', '.join(parts)}"


def placement(used: Iterable[tuple[bool | None, Sized]]) -> str:
    """Describes how processes were placed, given whether each was pinned and its cores."""
    kinds = {
        ("pinned to one core" if len(cores) == 1 else f"each pair on one of {len(cores)} cores")
        if pinned
        else f"on {counted(len(cores), 'core')}, not pinned"
        for pinned, cores in used
        if cores
    }
    parts = [f"partly {kind}" if len(kinds) > 1 else kind for kind in sorted(kinds)]
    return f"Measured in turns, {', and '.join(parts)}." if parts else ""


def placement_of_sides(sides: Iterable[dict[str, Any]]) -> str:
    return placement((side.get("pinned"), side.get("cores_used", ())) for side in sides)


def recompiles_cell(result: Result) -> Cell:
    steps = "" if result.steps is None else f" in {result.steps}"
    return Cell(f"{result.recompiles}{steps}", "bad" if result.recompiles else "plain")


def variant_table(results: Collection[Result]) -> Table:
    """Tabulates the main figures of some variants of one scenario."""
    table = Table(["variant", *_FIGURES])
    naive = next((result for result in results if result.variant == "naive"), None)
    for r in results:
        if mark := status_cell(r):
            table.rows.append([Cell(r.variant), mark, *[NONE] * (len(_FIGURES) - 1)])
            continue
        times = [Cell(seconds(value)) for value in (r.compile_s, r.steady_step_s, r.step_s)]
        speed_up = NONE if r is naive else ratio_cell(within_run(naive, r))
        table.rows.append([Cell(r.variant), recompiles_cell(r), *times, speed_up])
    return table


def headline(run: Run, with_extras: bool) -> Table:
    """Tabulates the main figures of every scenario."""
    table = Table(["scenario", "variant", *_FIGURES], labels=2)
    for key, variants in by_scenario(run).items():
        shown = [r for r in variants.values() if with_extras or _is_main(run, r)]
        rows = variant_table(shown).rows
        table.rows += [[Cell("" if i else title_of(*key)), *row] for i, row in enumerate(rows)]
    return table


def _is_main(run: Run, result: Result) -> bool:
    return result.is_broken or (result.variant in LEADING and not run.is_skipped_reuse(result))


def stages(variants: Variants) -> Table:
    """Tabulates the figures of one scenario that `headline` leaves out."""
    header = ["first step", "trace", "lower", *_COUNTS, "time lost", "growth"]
    has_peak = any(r.peak_device_bytes for r in variants.values())
    table = Table(["variant", *header, *(["device memory"] if has_peak else [])])
    for name, r in variants.items():
        if r.status == "ok":
            first = [seconds(value) for value in (r.first_step_s, r.trace_s, r.lower_s)]
            counts = ["-" if getattr(r, key) is None else str(getattr(r, key)) for key in _COUNTS]
            later = [seconds(r.recompile_s), memory(r.growth_bytes)]
            later += [memory(r.peak_device_bytes)] if has_peak else []
            table.rows.append([*map(Cell, (name, *first, *counts, *later))])
    return table


def stacks(found: Iterable[tuple[str, str | None]]) -> Iterator[Block]:
    """Each distinct stack, under the first name that it comes with."""
    first: dict[str, str] = {}
    for name, stack in found:
        if stack:
            first.setdefault(stack, name)
    for stack, name in first.items():
        yield from (Paragraph(f"{name}:"), Listing(stack.splitlines()))


def reasons(run: Run) -> Iterator[Block]:
    """Yields the reason for each result that is not ok, and its stack."""
    found: dict[tuple[str, str, str | None], list[Result]] = {}
    for r in run.results:
        if r.status != "ok":
            found.setdefault((title_of(r.scenario, r.size), r.status, r.reason), []).append(r)
    lines = [  # what keeps reuse off in one scenario does so in all, and is said once
        f"{REUSE}: {status}: {why}"
        if all(map(run.is_skipped_reuse, results))
        else f"{name} ({', '.join(r.variant for r in results)}): {status}: {why}"
        for (name, status, why), results in found.items()
    ]
    if lines:
        yield Bullets(list(dict.fromkeys(lines)))
    yield from stacks((f"{title_of(r.scenario, r.size)} {r.variant}", r.stack) for r in run.results)


def legend(runs: Iterable[Run]) -> Paragraph:
    runs = list(runs)
    padded = {r.scenario for run in runs for r in run.results if run.is_padded(r)}
    with_pad = f", with pad=True in {', '.join(sorted(padded))}" if padded else ""
    of_reuse = f" `{REUSE}` is the naive code, unedited, under jitonce.reuse(){with_pad}."
    return Paragraph(_LEGEND + (of_reuse if any(run.has_reuse for run in runs) else ""))


def dispatch_table(run: Run) -> Table:
    table = Table(["case", "peer", "jitonce", "peer's", "ratio"], labels=2)
    for entry in run.dispatch:
        found = Cell("failed", "failed") if entry.ratio is None else Cell(f"{entry.ratio:.2f}")
        times = [Cell(seconds(value)) for value in (entry.call_s, entry.peer_call_s)]
        table.rows.append([Cell(entry.case), Cell(entry.peer), *times, found])
    return table


def summary(run: Run, with_variants: bool) -> list[Block]:
    """The tables of one run. `with_variants` adds the extra variants and the minor figures."""
    placed = placement((result.pinned, result.cores) for result in run.results)
    blocks: list[Block] = [Paragraph(f"{hardware(run.environment)}. {placed}".strip())]
    if run.results:
        blocks += [headline(run, with_variants), *reasons(run)]
    for key, variants in by_scenario(run).items() if with_variants else ():
        if (table := stages(variants)).rows:
            blocks += [Paragraph(f"{title_of(*key)}, in detail"), table]
    return blocks + ([dispatch_table(run)] if run.dispatch else [])

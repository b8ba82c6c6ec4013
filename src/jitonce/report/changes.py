"""What changed between releases of JAX, in words."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from jitonce.harness import intervals, judge, machines
from jitonce.harness.records import KEY_NAMES, MAIN_VARIANTS, REUSE, Result, Run
from jitonce.harness.verdicts import TIMED, KeyComparison
from jitonce.observe.text import counted
from jitonce.report import comparison
from jitonce.report.figures import factor
from jitonce.report.tables import title_of


def between_releases(runs: Sequence[Run], with_times: bool = True) -> list[str]:
    """Describes how each run differs from the one before it on the same device.

    `runs` are in release order.
    """
    overall: list[str] = []
    counts: list[str] = []
    timings: list[tuple[float, str]] = []
    for device in dict.fromkeys(map(machines.device_of, runs)):
        series = list({run.jax: run for run in runs if machines.device_of(run) == device}.values())
        where = "" if device == "cpu" else f" ({device})"
        for cell in sorted({result.cell for run in series for result in run.results}):
            history = [(run, r) for run in series for r in run.results if r.cell == cell]
            counts += [text + where for pair in pairwise(history) if (text := _change(*pair))]
        for old, new in pairwise(series) if with_times else ():
            rows = [row for row in judge.of_runs(old, new).comparisons if row.key in TIMED]
            span = f"on {new.jax} than on {old.jax}{where}"
            overall += _overall(rows, span)
            timings += _costs(rows, span)
    largest_first = [text for _, text in sorted(timings, reverse=True)]
    found = dict.fromkeys([*overall, *counts, *largest_first])
    return sorted(found, key=lambda text: text.startswith(f"{REUSE}: "))  # where it runs at all


def _change(before: tuple[Run, Result], after: tuple[Run, Result]) -> str | None:
    (old_run, old), (new_run, new) = before, after
    old_jax, new_jax = old_run.jax, new_run.jax
    name = title_of(new.scenario, new.size)
    if judge.is_edited(*before, *after):
        return f"{name}: edited between the runs on {old_jax} and {new_jax}"
    if old.status != new.status:
        subject = name if new.variant in MAIN_VARIANTS else f"{name}, {new.variant}"
        if old_run.is_skipped_reuse(old) or new_run.is_skipped_reuse(new):
            if not (_has_naive(*before) and _has_naive(*after)):
                return None  # naive's own line says it
            subject = subject if old.is_broken or new.is_broken else REUSE  # once for all
        words = {"ok": "runs", "skipped": "is skipped", "failed": "fails", "mismatch": "disagrees"}
        return f"{subject}: {words[old.status]} on {old_jax}, {words[new.status]} on {new_jax}"
    if old.status != "ok" or old.recompiles == new.recompiles:
        return None
    if new.variant == "naive" and not new.recompiles:
        return f"{name}: recompiles on {old_jax}, gone by {new_jax}"
    if new.variant == "naive" and not old.recompiles:
        return f"{name}: harmless on {old_jax}, recompiles by {new_jax}"
    return (
        f"{name}: {new.variant} recompiles {counted(old.recompiles or 0, 'time')} on {old_jax}, "
        f"{new.recompiles} on {new_jax}"
    )


def _has_naive(run: Run, beside: Result) -> bool:
    naive = (beside.scenario, beside.size, "naive")
    return any(result.cell == naive and result.status == "ok" for result in run.results)


def _overall(rows: Sequence[KeyComparison], span: str) -> Iterator[str]:
    """Yields a line for each figure whose geometric mean over the scenarios has changed."""
    # Where there is no warm step, as compiling never stops, the mean step is the steady one.
    for sources in (["compile_s"], ["step_s", "warm_step_s"]):
        own = {(r.scenario, r.size, r.variant): r for k in sources for r in rows if r.key == k}
        if len(names := {name for name, *_ in own}) > 1:
            mean = intervals.mean([row.interval for row in own.values() if row.interval])
            if (verdict := judge.verdict(mean)) != "undecided":
                text = f"{KEY_NAMES[sources[-1]]} over {len(names)} scenarios, {factor(mean)}"
                yield f"{verdict} {span}, measured apart: {text}"


def _costs(rows: Sequence[KeyComparison], span: str) -> Iterator[tuple[float, str]]:
    """Yields each scenario's largest change in time beyond the noise: its magnitude and a line."""
    changed: dict[tuple[str, str], list[KeyComparison]] = {}
    for row in rows:
        if row.has_changed:
            changed.setdefault((row.scenario, row.verdict), []).append(row)
    for (_, verdict), own in changed.items():
        others = f"; likewise {counted(len(own) - 1, 'other timing')}" if len(own) > 1 else ""
        largest = max(own, key=comparison.magnitude)
        text = f"{verdict} {span}, measured apart: {comparison.sentence(largest)}{others}"
        yield comparison.magnitude(largest), text

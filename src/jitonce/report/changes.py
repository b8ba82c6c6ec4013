"""What changed between releases of JAX, in words."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from jitonce.harness import judge, stored
from jitonce.harness.records import MAIN_VARIANTS, REUSE, Result, Run
from jitonce.harness.verdicts import TIMED, Comparison
from jitonce.observe.text import counted
from jitonce.report import comparison
from jitonce.report.tables import title_of


def between_releases(runs: Sequence[Run], with_times: bool = True) -> list[str]:
    """`runs` are in release order. Each is set against the last before it on the same device."""
    found = []
    for device in dict.fromkeys(map(stored.device_of, runs)):
        series = list({run.jax: run for run in runs if stored.device_of(run) == device}.values())
        where = "" if device == "cpu" else f" ({device})"
        for cell in sorted({result.cell for run in series for result in run.results}):
            history = [(run, r) for run in series for r in run.results if r.cell == cell]
            found += [text + where for pair in pairwise(history) if (text := _change(*pair))]
        if with_times:
            found += [text + where for pair in pairwise(series) for text in _cost(*pair)]
    return list(dict.fromkeys(found))


def _change(before: tuple[Run, Result], after: tuple[Run, Result]) -> str | None:
    (old_run, old), (new_run, new) = before, after
    old_jax, new_jax = old_run.jax, new_run.jax
    name = title_of(new.scenario, new.size)
    if old.version != new.version and old_run.method == new_run.method:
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


def _cost(old: Run, new: Run) -> Iterator[str]:
    """A line for each scenario with a change in time beyond the noise: its largest."""
    changed: dict[tuple[str, str], list[Comparison]] = {}
    for row in judge.of_runs(old, new).comparisons:
        if row.key in TIMED and row.verdict != "undecided":
            changed.setdefault((row.scenario, row.verdict), []).append(row)
    for (_, verdict), rows in changed.items():
        others = f"; likewise {len(rows) - 1} more of its timings" * (len(rows) > 1)
        largest = comparison.sentence(max(rows, key=comparison.magnitude))
        yield f"{verdict} on {new.jax} than on {old.jax}, measured apart: {largest}{others}"

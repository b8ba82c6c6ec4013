"""What changed between releases of JAX, in words."""

import statistics
from collections.abc import Iterator, Sequence
from itertools import pairwise

from jitonce.harness import stored
from jitonce.harness.records import Result, Run
from jitonce.report.figures import number, ratio
from jitonce.report.tables import title_of

# Identical code varies by this factor between processes, so less is not worth a sentence.
NOISE = 1.8


def between_releases(runs: Sequence[Run]) -> list[str]:
    """`runs` are in release order. Each is set against the last before it on the same device."""
    found = []
    for device in dict.fromkeys(map(stored.device_of, runs)):
        series = list({run.jax: run for run in runs if stored.device_of(run) == device}.values())
        where = "" if device == "cpu" else f" ({device})"
        for cell in sorted({result.cell for run in series for result in run.results}):
            history = [(run.jax, r) for run in series for r in run.results if r.cell == cell]
            found += [text + where for pair in pairwise(history) if (text := _change(*pair))]
        found += [text + where for pair in pairwise(series) for text in _cost(*pair)]
    return list(dict.fromkeys(found))


def _change(before: tuple[str, Result], after: tuple[str, Result]) -> str | None:
    (old_jax, old), (new_jax, new) = before, after
    name = title_of(new.scenario, new.size)
    if old.version != new.version:
        return f"{name}: edited between the runs on {old_jax} and {new_jax}, so not compared"
    if old.status != new.status:
        subject = name if new.variant in ("naive", "manual", "fixed") else f"{name}, {new.variant}"
        words = {"ok": "runs", "skipped": "is skipped", "failed": "fails", "mismatch": "disagrees"}
        return f"{subject}: {words[old.status]} on {old_jax}, {words[new.status]} on {new_jax}"
    if old.status != "ok" or old.recompiles == new.recompiles:
        return None
    if new.variant == "naive" and not new.recompiles:
        return f"{name}: bites on {old_jax}, gone by {new_jax}"
    if new.variant == "naive" and not old.recompiles:
        return f"{name}: harmless on {old_jax}, bites by {new_jax}"
    return (
        f"{name}: {new.variant} recompiles {old.recompiles} times on {old_jax}, "
        f"{new.recompiles} on {new_jax}"
    )


def _cost(old: Run, new: Run) -> Iterator[str]:
    if stored.machine_of(old) != stored.machine_of(new):
        return
    earlier = {result.cell: result for result in old.results}
    for variant, key, what in [
        ("naive", "compile_s", "XLA's first compilation"),
        ("manual", "warm_step_s", "a warm step"),
    ]:
        ratios = [ratio(r, earlier.get(r.cell), key) for r in new.results if r.variant == variant]
        values = [found.value for found in ratios if found]
        if len(values) >= 3 and not 1 / NOISE < (typical := statistics.median(values)) < NOISE:
            yield (
                f"{what} takes {number(typical)} times as long on {new.jax} as on {old.jax} "
                f"(the median over {len(values)} scenarios)"
            )

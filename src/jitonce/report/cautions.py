"""Warns where the timings of some runs cannot be compared."""

from collections.abc import Iterator, Sequence

from jitonce.harness import machines
from jitonce.harness.records import Run


def cautions(runs: Sequence[Run]) -> Iterator[str]:
    if not machines.share_a_machine(runs):
        names = dict.fromkeys(map(machines.machine_of, runs))
        yield (
            f"These results come from different machines: {'; '.join(names)}. "
            "Their counts can be compared, but of their timings only a tenfold change."
        )
    elif len({str(run.environment["host"]) for run in runs if "host" in run.environment}) > 1:
        yield (
            "These results were measured on different hosts of one kind, under one machine name. "
            "Their timings differ by the hosts' noise as well."
        )
    if len(methods := sorted({run.method for run in runs})) > 1:
        yield (
            f"These results were measured by different methods ({', '.join(map(str, methods))}), "
            "so their timings are not compared. Measure the older ones again."
        )
    placed = {(r.size, r.pinned, len(r.cores)) for run in runs for r in run.results if r.cores}
    if len(placed) > len({size for size, *_ in placed}):
        yield "These runs used different numbers of cores, or only some of them were pinned."
    settings = [found for run in runs if isinstance(found := run.environment.get("settings"), dict)]
    variables = {name for found in settings for name in found} - {"JAX_PLATFORMS"}
    if differing := sorted(
        n for n in variables if len({str(found.get(n)) for found in settings}) > 1
    ):
        yield f"These runs had different settings: {', '.join(differing)}."
    versions: dict[tuple[tuple[str, str, str], int], set[str | None]] = {}
    for run in runs:
        for r in run.results:
            versions.setdefault((r.cell, run.method), set()).add(r.version)
    if edited := sorted({cell[0] for (cell, _), found in versions.items() if len(found) > 1}):
        yield (
            f"Edited between these runs: {', '.join(edited)}. "
            "Of their timings only a tenfold change is listed."
        )

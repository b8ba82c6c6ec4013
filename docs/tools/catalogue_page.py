"""The catalogue page, from the scenario files and the expected counts."""

import itertools
from pathlib import Path

from jitonce.harness import catalogue, expected
from jitonce.harness.scenario import Scenario
from jitonce.harness.stored import release_order

ROOT = Path(__file__).resolve().parents[2]
SHOWN = ("naive", "fixed", "reuse")
HEAD = """\
# Catalogue

<!-- Written by `make docs` from scenarios/, workloads/ and benchmarks/expected_counts.csv. -->

Find your symptom, then see what it costs with `jitonce run NAME`. The sources are public reports
of the mechanism, or documentation that describes it. The programs are this project's own, and the
causes are model-labelled. Where code recompiles once for each fit, run or round, a step is that
whole fit, so the speed-up counts the work that one compilation serves. Recompiles are given for
each [variant](running.md#one-pitfall), on the releases of JAX that the suite tracks.
"""
WORKLOADS = """\
## Workloads

These have no pitfall. They run long enough to show a change in JAX or XLA, and asv and
[`jitonce history`](releases.md#jitonce-history) track their compile time and steady step."""


def links(addresses: list[str]) -> str:
    return ", ".join(f"<{address}>" for address in addresses)


def workloads() -> str:
    lines = ["| workload | what it runs | a public report on such a program |", "| --- " * 3 + "|"]
    for w in catalogue.select([], ["workload"]):
        link = f"[{w.name}](../workloads/{w.name}.py)"
        lines.append(f"| {link} | {w.lesson.title} | {links(w.lesson.sources)} |")
    return "\n".join(lines)


def releases(scenario: Scenario, table: expected.ExpectedCounts) -> str:
    counts = {v: table.cells[scenario.name, "small", v, "recompiles"] for v in SHOWN}

    def verdict(release: str) -> str:
        ran = [f"{v} {counts[v][release]}" for v in SHOWN if counts[v][release] != expected.SKIP]
        return ", ".join(ran) or "skipped"

    parts = []
    for text, group in itertools.groupby(sorted(counts["naive"], key=release_order), verdict):
        first, *others = group
        parts.append(f"{text} on {first}" + (f" to {others[-1]}" if others else ""))
    return "; ".join(parts)


def render() -> str:
    table = expected.ExpectedCounts(ROOT / "benchmarks/expected_counts.csv")
    scenarios = sorted(catalogue.built_in(), key=lambda s: s.lesson.kind)
    index = ["| kind | scenario | pitfall |", "| --- | --- | --- |"]
    index += [f"| {s.lesson.kind} | [{s.name}](#{s.name}) | {s.lesson.title} |" for s in scenarios]
    parts = [HEAD.rstrip(), "\n".join(index)]
    for kind, group in itertools.groupby(scenarios, lambda s: s.lesson.kind):
        parts.append(f"## {kind.capitalize()}")
        for scenario in group:
            facts = [" ".join(part.split()) for part in scenario.lesson.story.split("\n\n")]
            facts.append(f"Recompiles: {releases(scenario, table)}.")
            facts.append(f"Sources: {links(scenario.lesson.sources)}")
            parts.append(f"### {scenario.name}")
            parts.append(f"{scenario.lesson.title} ([code](../scenarios/{scenario.name}.py))")
            parts.append("\n".join("- **{}:**{}".format(*fact.split(":", 1)) for fact in facts))
    return "\n\n".join([*parts, WORKLOADS, workloads()]) + "\n"

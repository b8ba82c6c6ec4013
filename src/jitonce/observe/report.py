"""Formats a watch's results as text."""

from typing import NamedTuple

from jitonce.observe import text
from jitonce.observe.results import UNWATCHED, Finding, Recompile, Site, Verdict
from jitonce.observe.text import counted, duration, label

_SHOWN = 5  # entries, and findings
_SITES, _WORTH_SITES_S = 3, 5.0  # Sites are listed if this much time is unexplained.


class WatchSummary(NamedTuple):
    """A snapshot of all that a watch has seen."""

    verdict: Verdict | None
    recompiles: list[Recompile]
    findings: list[Finding]
    sites: list[Site]
    total: Site
    run_seconds: float
    processes: int  # that have compiled
    warmup_recompiles: int  # recompiles of the warm-up
    exceeded: int | None  # the budget, if it has failed
    is_block: bool  # It watched a `with` block, not a script that a command could run.


def verdict(summary: WatchSummary) -> str | None:
    """Says which command or edit would save most. None if there is nothing to do."""
    run = duration(summary.run_seconds)
    edits: list[Recompile | Finding] = [*summary.recompiles, *summary.findings]
    edit = max((edit for edit in edits if edit.seconds), key=lambda e: e.seconds, default=None)
    repair = edit and f"the repair for {label(edit.file, edit.line)}, below"
    if (found := summary.verdict) is None:
        return f"{repair}, would save up to {duration(edit.seconds)} of {run}." if edit else None
    gain = f"{duration(found.seconds)} of {run}, and {counted(found.compiles, 'compile')}"
    if found.is_for_later_runs:
        condition, option = ", in each later run of the same programs", "store=DIR"
    elif found.command.startswith("jitonce reuse --pad"):
        condition, option = ", unless each size is called hundreds of times", "pad=True"
    else:
        condition = option = ""
    sentences = [f"`{found.command}` would save {gain}{condition}."]
    if summary.is_block:
        sentences.append(f"In Python, call `jitonce.reuse({option})` first.")
    is_fault = isinstance(edit, Finding) and edit.kind not in ("disk_cache", "many_small")
    if found.is_for_later_runs and is_fault and edit and edit.seconds > found.seconds / 2:
        sentences.append(f"For the first run too, see {repair}.")
    return " ".join(sentences)


def totals(summary: WatchSummary) -> str:
    """Says how much time went to recompiles, and to each stage."""
    entries, total = summary.recompiles, summary.total
    count, lost = sum(e.count for e in entries), duration(sum(e.seconds for e in entries))
    loss = f"{lost} lost to {counted(count, 'recompile')}" if entries else "no recompiles"
    if any(found.kind == UNWATCHED for found in summary.findings):
        loss += " in what could be watched"
    stages = {"tracing": total.trace_s, "lowering": total.lower_s, "compiling": total.compile_s}
    parts = ", ".join(f"{stage} {duration(seconds)}" for stage, seconds in stages.items())
    work = counted(total.compiles, "compile")
    if summary.processes > 1:
        work += f" in {summary.processes} processes, added up"
    if total.loads:
        work += f", {total.loads:,} of them loaded from the disk cache"
    share = (
        f"{total.seconds / max(summary.run_seconds, 1e-9):.0%} of {duration(summary.run_seconds)}"
    )
    sentences = [loss, f"{share} went to {work}: {parts}"]
    if summary.warmup_recompiles:
        sentences.append(
            f"Not counted: {counted(summary.warmup_recompiles, 'recompile')} in warm-up"
        )
    if summary.exceeded is not None:
        because = "" if count > summary.exceeded else ", and unwatched work fails it"
        sentences.append(f"The budget is {summary.exceeded}{because}")
    return ". ".join(sentences) + "."


def full_text(summary: WatchSummary) -> str:
    head = filter(None, [verdict(summary), totals(summary)])
    parts = ["\n".join(f"jitonce: {text.printable(line)}" for line in head)]
    for items, noun in (
        (summary.recompiles, "cheaper site"),
        (summary.findings, "smaller finding"),
    ):
        parts += map(str, items[:_SHOWN])
        if len(items) > _SHOWN:
            parts.append(f"... and {counted(len(items) - _SHOWN, noun)}.")
    explained = sum(e.seconds for e in summary.recompiles) + sum(
        f.seconds for f in summary.findings
    )
    if summary.total.seconds - explained >= _WORTH_SITES_S:
        parts.append("\n".join(["The costliest lines:", *map(_site, summary.sites[:_SITES])]))
    return "\n\n".join(parts)


def live(entry: Recompile) -> str:
    """Formats one recompile as one line, for `live=True`."""
    what = f"{entry.function} recompiled, {duration(entry.seconds)}: {entry.differences[0]}"
    return text.printable(f"jitonce: {label(entry.file, entry.line)}: {what}")


def _site(site: Site) -> str:
    what = f"{duration(site.seconds)}, {counted(site.compiles, 'compile')}"
    line = f"  {label(site.file, site.line)}: {what}  {', '.join(site.functions)}"
    return text.printable(line.rstrip())

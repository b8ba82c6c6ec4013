"""A watch's results in words."""

import linecache
import os
import textwrap
from typing import TYPE_CHECKING

from jitonce.observe.records import UNWATCHED, Difference, Finding, Recompile, Site, is_cell

if TYPE_CHECKING:
    from jitonce.observe.watching import Watch

PROGRAMS = {
    "same": "same: equal to the earlier one",
    "data": "data: differs in constants only",
    "other": "other: really differs",
}

_SHOWN = 10  # entries, and findings
_DIFFERENCES = 6
_SITES = 3
_WORTH_SITES_S = 5.0
_WIDTH = 98


def duration(seconds: float) -> str:
    return f"{seconds * 1e3:.0f} ms" if seconds < 1 else f"{seconds:,.1f} s"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def label(file: str, line: int) -> str:
    """Short, and as an editor or a terminal would follow it."""
    if is_cell(file) and os.path.isabs(file):  # Jupyter's name for it tells the user nothing.
        return f"a cell, line {line}"
    is_below = file.startswith(os.path.join(os.getcwd(), ""))
    return f"{os.path.relpath(file) if is_below else file}:{line}" if line else file


def code_at(file: str, line: int) -> str:
    return linecache.getline(file, line).strip()


def headline(seen: "Watch") -> str:
    entries, total = seen.recompiles, seen.total
    count, lost = sum(e.count for e in entries), duration(sum(e.seconds for e in entries))
    verdict = f"{lost} lost to {counted(count, 'recompile')}" if entries else "no recompiles"
    if any(found.kind == UNWATCHED for found in seen.findings):
        verdict += " in what could be watched"
    stages = {"tracing": total.trace_s, "lowering": total.lower_s, "compiling": total.compile_s}
    parts = ", ".join(f"{stage} {duration(seconds)}" for stage, seconds in stages.items())
    work = counted(total.compiles, "compile")
    work += f" in {seen.processes} processes, added up" * (seen.processes > 1)
    work += f", {total.loads:,} of them loaded from the disk cache" * bool(total.loads)
    share = f"{total.seconds / max(seen.run_seconds, 1e-9):.0%} of {duration(seen.run_seconds)}"
    sentences = [verdict, f"{share} went to {work}: {parts}"]
    if seen.warmup_recompiles:
        sentences.append(f"Not counted: {counted(seen.warmup_recompiles, 'recompile')} in warm-up")
    if seen.is_over_budget:
        is_exceeded = seen.max_recompiles is not None and count > seen.max_recompiles
        because = "" if is_exceeded else ", and unwatched work fails it"
        sentences.append(f"The budget is {seen.max_recompiles}{because}")
    return ". ".join(sentences) + "."


def report(seen: "Watch") -> str:
    entries, findings = seen.recompiles, seen.findings
    parts = [f"jitonce: {headline(seen)}", *map(recompile, entries[:_SHOWN])]
    parts += [f"... and {len(entries) - _SHOWN} cheaper sites."] * (len(entries) > _SHOWN)
    parts += map(finding, findings[:_SHOWN])
    parts += [f"... and {len(findings) - _SHOWN} smaller findings."] * (len(findings) > _SHOWN)
    explained = sum(e.seconds for e in entries) + sum(f.seconds for f in findings)
    if seen.seconds - explained >= _WORTH_SITES_S:
        parts.append("\n".join(["The costliest lines:", *map(_site, seen.sites[:_SITES])]))
    return "\n\n".join(parts)


def how_often(entry: Recompile) -> str:
    times = "once" if entry.count == 1 else f"{entry.count:,} times"
    return f"{entry.function} recompiled {times}, {duration(entry.seconds)}"


def recompile(entry: Recompile) -> str:
    others = [difference(found) for found in entry.differences[1:]]
    if len(others) > _DIFFERENCES:
        others[_DIFFERENCES - 1 :] = [f"at least {len(others) - _DIFFERENCES + 1} more"]
    earlier = entry.earlier_file, entry.earlier_line
    against = label(earlier[0], earlier[1]) if earlier[0] and earlier[1] else None
    rows = [
        ("cause", entry.cause + (f", in {entry.path}" if entry.path else "")),
        ("before", entry.before),
        ("after", entry.after),
        *(("also", other) for other in others),
        ("against", against),
        ("program", PROGRAMS.get(entry.program or "")),
        ("repair", entry.advice),
        ("see", entry.scenario and f"jitonce run {entry.scenario}"),
    ]
    head = f"{label(entry.file, entry.line)}: {how_often(entry)}"
    return _block(head, code_at(entry.file, entry.line), rows)


def difference(found: Difference) -> str:
    cause = found.cause + (f", in {found.path}" if found.path else "")
    return cause if found.before is None else f"{cause}: {found.before} -> {found.after}"


def live(entry: Recompile) -> str:
    """One recompile in one line."""
    what = difference(Difference(entry.cause, entry.path, entry.before, entry.after))
    where = label(entry.file, entry.line)
    return f"jitonce: {where}: {entry.function} recompiled, {duration(entry.seconds)}: {what}"


def title(found: Finding) -> str:
    if found.kind == UNWATCHED:
        return found.kind
    return f"{label(found.file, found.line)}: {found.kind}, {duration(found.seconds)}"


def finding(found: Finding) -> str:
    rows: list[tuple[str, str | None]] = [("found", found.detail), ("repair", found.advice)]
    return _block(title(found), code_at(found.file, found.line), rows)


def _site(site: Site) -> str:
    what = f"{duration(site.seconds)}, {counted(site.compiles, 'compile')}"
    return f"  {label(site.file, site.line)}: {what}  {', '.join(site.functions)}".rstrip()


def _block(head: str, code: str, rows: list[tuple[str, str | None]]) -> str:
    lines = [head, f"    {code}"] if code else [head]
    wrapper = textwrap.TextWrapper(_WIDTH, "", " " * 11, break_on_hyphens=False)
    for name, value in rows:
        wrapper.initial_indent = f"  {name}:".ljust(11)
        lines += wrapper.wrap(value or "")
    return "\n".join(lines)

"""What `jitonce why` has seen, as a document."""

from jitonce.observe import report, text
from jitonce.observe.results import PROGRAMS, Finding, Recompile, Site, title
from jitonce.observe.text import label
from jitonce.observe.watching import Watch
from jitonce.report.document import (
    Block,
    Bullets,
    Cell,
    Details,
    Heading,
    Listing,
    Paragraph,
    Table,
    TimelineChart,
    TimelineRow,
    Tone,
)

_TIMELINE_ROWS = 30
_OPEN = 3  # how many recompiles, and how many findings, start unfolded


def document(seen: Watch, script: str) -> list[Block]:
    summary = seen.summary()
    entries, findings = summary.recompiles, summary.findings
    first, *others = filter(None, [report.verdict(summary), report.totals(summary)])
    tone: Tone = "failed" if seen.is_over_budget else "bad" if entries or findings else "good"
    blocks: list[Block] = [
        Heading(f"jitonce why {script}", 1),
        Paragraph(_sentence(first), tone),
        *(Paragraph(_sentence(line)) for line in others),
    ]
    if seen.sites:
        blocks += [Heading("Timeline"), _timeline(seen)]
    if entries:
        blocks += [Heading("Recompiles"), *(_entry(e, i < _OPEN) for i, e in enumerate(entries))]
    if findings:
        blocks += [Heading("Findings"), *(_finding(f, i < _OPEN) for i, f in enumerate(findings))]
    if seen.sites:
        blocks += [Heading("Sites"), _sites(seen.sites)]
    return blocks


def _sentence(line: str) -> str:
    return line[0].upper() + line[1:]


def _timeline(seen: Watch) -> TimelineChart:
    recompiling = {(entry.file, entry.line) for entry in seen.recompiles}
    timeline = seen.timeline()
    rows = [
        TimelineRow(
            label(site.file, site.line),
            ", ".join(site.functions),
            (site.file, site.line) in recompiling,
            spans,
        )
        for site, spans in timeline[:_TIMELINE_ROWS]
    ]
    rows.sort(key=lambda row: min(span[0] for span in row.spans))
    is_cut = len(timeline) > _TIMELINE_ROWS
    note = f" Of {len(timeline):,} lines, these are the costliest." if is_cut else ""
    return TimelineChart(f"The lines that recompile are in bold.{note}", seen.run_seconds, rows)


def _code(file: str, line: int) -> list[Block]:
    code = text.code_at(file, line)
    return [Listing([code])] if code else []


def _entry(entry: Recompile, is_open: bool) -> Details:
    facts = list(map(str, entry.differences))
    facts += [f"program {PROGRAMS[entry.program]}"] if entry.program else []
    see = f" See `jitonce run {entry.scenario}`." if entry.scenario else ""
    blocks = [*_code(entry.file, entry.line), Bullets(facts), Paragraph(entry.advice + see)]
    return Details(title(entry), blocks, is_open)


def _finding(found: Finding, is_open: bool) -> Details:
    blocks = [*_code(found.file, found.line), Paragraph(found.detail), Paragraph(found.advice)]
    return Details(title(found), blocks, is_open)


def _sites(sites: list[Site]) -> Table:
    table = Table(["line", "functions", "compiles", "tracing", "lowering", "compiling"], labels=2)
    for site in sites:
        words = [label(site.file, site.line), ", ".join(site.functions), f"{site.compiles:,}"]
        words += map(text.duration, (site.trace_s, site.lower_s, site.compile_s))
        table.rows.append([Cell(word) for word in words])
    return table

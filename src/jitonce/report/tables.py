"""Tables of one run."""

from collections.abc import Iterator

from jitonce.harness.records import Result, Run
from jitonce.report.document import Block, Bullets, Cell, Paragraph, Table
from jitonce.report.figures import NONE, memory, ratio, ratio_cell, seconds, status_cell

Variants = dict[str, Result]

_ORDER = {"naive": 0, "manual": 1, "fixed": 2}


def by_scenario(run: Run) -> dict[tuple[str, str], Variants]:
    """The variants of each (scenario, size)."""
    found: dict[tuple[str, str], Variants] = {}
    for result in sorted(run.results, key=lambda r: _ORDER.get(r.variant, 3)):
        found.setdefault((result.scenario, result.size), {})[result.variant] = result
    return dict(sorted(found.items(), key=lambda item: (item[0][0], item[0][1] != "small")))


def title_of(scenario: str, size: str) -> str:
    return scenario if size == "small" else f"{scenario} ({size})"


def hardware(run: Run) -> str:
    found = run.environment
    kind = str(found.get("device", "unknown device")).upper()
    parts = [f"{kind}: {found.get('device_name') or 'unnamed'}"]
    parts += [f"{found['cores']} cores"] if found.get("cores") else []
    parts += [f"Python {found['python']}"] if found.get("python") else []
    return f"JAX {run.jax} on {', '.join(parts)}"


def _pair(variants: Variants, key: str) -> Cell:
    texts = []
    for result in (variants.get("naive"), variants.get("fixed")):
        value = getattr(result, key, None)
        mark = status_cell(result)
        texts.append(mark.text if mark else str(value) if key == "recompiles" else seconds(value))
    return Cell(" / ".join(texts))


def headline(run: Run) -> Table:
    """Naive beside fixed, a line for each scenario."""
    header = ["scenario", "steps", "recompiles\nnaive / fixed", "first step\nnaive / fixed"]
    table = Table([*header, "step\nnaive / fixed", "speed-up"])
    for key, variants in by_scenario(run).items():
        naive, fixed = variants.get("naive"), variants.get("fixed")
        mark = status_cell(naive) or status_cell(fixed)
        if mark and not any(result.status == "ok" for result in variants.values()):
            table.rows.append([Cell(title_of(*key)), *[NONE] * 4, mark])
            continue
        steps = next((str(r.steps) for r in variants.values() if r.steps), "-")
        pairs = [_pair(variants, name) for name in ("recompiles", "first_step_s", "step_s")]
        broken = [r for r in variants.values() if r.status in ("failed", "mismatch")]
        if broken and not mark:
            mark = Cell(f"{broken[0].variant}: {broken[0].status}", "failed")
        speed_up = mark or ratio_cell(ratio(naive, fixed))
        table.rows.append([Cell(title_of(*key)), Cell(steps), *pairs, speed_up])
    return table


def variant_tables(variants: Variants) -> list[Table]:
    """Every figure of every variant of one scenario."""
    first = Table(["variant", "first step", "trace", "lower", "compile"])
    later = Table(["variant", "recompiles", "time lost", "step", "warm step", "growth", "speed-up"])
    for name, r in variants.items():
        if mark := status_cell(r):
            first.rows.append([Cell(name), mark, *[NONE] * 3])
            later.rows.append([Cell(name), mark, *[NONE] * 5])
            continue
        stages = (r.first_step_s, r.trace_s, r.lower_s, r.compile_s)
        first.rows.append([Cell(name), *(Cell(seconds(value)) for value in stages)])
        later.rows.append(
            [
                Cell(name),
                Cell(f"{r.recompiles} in {r.steps} steps", "bad" if r.recompiles else "plain"),
                *(Cell(seconds(value)) for value in (r.recompile_s, r.step_s, r.warm_step_s)),
                Cell(memory(r.growth_bytes)),
                NONE if name == "naive" else ratio_cell(ratio(variants.get("naive"), r)),
            ]
        )
    return [later, first]


def reasons(run: Run) -> Iterator[Block]:
    """Why each result that is not ok is not."""
    found: dict[tuple[str, str, str | None], list[str]] = {}
    for r in run.results:
        if r.status != "ok":
            found.setdefault((title_of(r.scenario, r.size), r.status, r.reason), []).append(
                r.variant
            )
    if found:
        items = found.items()
        yield Bullets(
            [f"{name} ({', '.join(v)}): {status}: {why}" for (name, status, why), v in items]
        )


def legend(run: Run) -> Paragraph:
    text = "Speed-up is naive's mean step over fixed's, across the steps after the first"
    if any(len(result.samples.get("step_s", ())) > 1 for result in run.results):
        return Paragraph(f"{text}, with a 95% interval over fresh processes.")
    return Paragraph(f"{text}, from one process each: `jitonce run --repeat 3` adds an interval.")


def dispatch_table(run: Run) -> Table:
    table = Table(["case", "peer", "jitonce", "peer's", "ratio"], labels=2)
    for entry in run.dispatch:
        found = Cell("failed", "failed") if entry.ratio is None else Cell(f"{entry.ratio:.2f}")
        times = [Cell(seconds(value)) for value in (entry.call_s, entry.peer_call_s)]
        table.rows.append([Cell(entry.case), Cell(entry.peer), *times, found])
    return table


def summary(run: Run, with_variants: bool) -> list[Block]:
    """What `jitonce run` prints."""
    blocks: list[Block] = [Paragraph(hardware(run))]
    for key, variants in by_scenario(run).items() if with_variants else ():
        blocks += [Paragraph(title_of(*key)), *variant_tables(variants)]
    if run.results:
        blocks += [headline(run), legend(run), *reasons(run)]
    return blocks + ([dispatch_table(run)] if run.dispatch else [])

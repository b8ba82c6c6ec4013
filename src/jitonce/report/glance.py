"""The opening of a report: which pitfall costs most, and what each fix buys."""

from collections.abc import Iterator
from typing import NamedTuple

from jitonce.harness import judge
from jitonce.harness.intervals import within_run
from jitonce.harness.records import KEY_NAMES, REUSE, Result, Run
from jitonce.report import tables
from jitonce.report.document import Block, Cell, Paragraph, Table
from jitonce.report.figures import ratio_cell, seconds

_ROWS = 11  # that fit on a first screen, above the changes between releases


class Pitfall(NamedTuple):
    name: str
    naive: Result
    fixed: Result
    reuse: Result | None

    @property
    def key(self) -> str:
        """Where it costs most: in each later step, or once, in the first."""
        is_once = self.loss("first_step_s") > self.loss("step_s") * (self.naive.steps or 1)
        return "first_step_s" if is_once and not self.naive.recompiles else "step_s"

    def loss(self, key: str) -> float:
        return (getattr(self.naive, key) or 0) - (getattr(self.fixed, key) or 0)


def pitfalls(run: Run) -> list[Pitfall]:
    """The costliest first. What is paid in every step comes before what is paid once."""
    found = []
    for key, variants in tables.by_scenario(run).items():
        sound = {name: result for name, result in variants.items() if result.status == "ok"}
        if sound.keys() >= {"naive", "fixed"}:
            name = tables.title_of(*key)
            found.append(Pitfall(name, sound["naive"], sound["fixed"], sound.get(REUSE)))
    return sorted(found, key=lambda p: (p.key != "step_s", -p.loss(p.key)))


def blocks(run: Run, label: str) -> Iterator[Block]:
    ranked = pitfalls(run)
    if not ranked:
        return
    said = []
    for key, when in (("step_s", "a step"), ("first_step_s", "at the start")):
        worst = next((pitfall for pitfall in ranked if pitfall.key == key), None)
        if worst and _is_certain(worst):
            said.append(f"`{worst.name}` costs most {when}: {seconds(worst.loss(key))}")
    answer = "; ".join(said) or "no pitfall has a cost beyond the noise"
    rest = f" These are the first {_ROWS} of {len(ranked)}." if len(ranked) > _ROWS else ""
    yield Paragraph(f"On JAX {label}, {answer}.{rest}")
    gainers = ["fixed", REUSE] if run.has_reuse else ["fixed"]
    header = ["pitfall", "figure", "recompiles", "naive", "fixed"]
    table = Table([*header, *(f"{name} buys" for name in gainers)], labels=2)
    for pitfall in ranked[:_ROWS]:
        key, naive = pitfall.key, pitfall.naive
        times = [Cell(seconds(getattr(result, key))) for result in (naive, pitfall.fixed)]
        gains = [ratio_cell(within_run(naive, getattr(pitfall, name), key)) for name in gainers]
        names = Cell(pitfall.name), Cell(KEY_NAMES[key])
        table.rows.append([*names, tables.recompiles_cell(naive), *times, *gains])
    yield table


def _is_certain(pitfall: Pitfall) -> bool:
    gain = within_run(pitfall.naive, pitfall.fixed, pitfall.key)
    return gain is not None and judge.verdict(gain) == "slower"

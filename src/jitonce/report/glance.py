"""The opening of a report: which pitfall costs most, what each fix buys, and what has changed."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from jitonce.harness import judge, stored
from jitonce.harness.intervals import within_run
from jitonce.harness.records import KEY_NAMES, REUSE, Result, Run
from jitonce.observe.text import counted
from jitonce.report import changes, tables
from jitonce.report.document import Block, Bullets, Cell, Details, Heading, Paragraph, Table
from jitonce.report.figures import ratio_cell, seconds

_ROWS, _CHANGES = 11, 4  # that fit on a first screen together
# By whether times are compared.
_NOTHING = {
    False: "No count differs between releases that ran the same scenario.",
    True: "No count differs between releases that ran the same scenario, and no timing differs by "
    "more than runs that were measured apart do anyway.",
}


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


def _pitfalls(run: Run) -> list[Pitfall]:
    """The costliest first. What is paid in every step comes before what is paid once."""
    found = []
    for key, variants in tables.by_scenario(run).items():
        sound = {name: result for name, result in variants.items() if result.status == "ok"}
        if sound.keys() >= {"naive", "fixed"}:
            name = tables.title_of(*key)
            found.append(Pitfall(name, sound["naive"], sound["fixed"], sound.get(REUSE)))
    return sorted(found, key=lambda p: (p.key != "step_s", -p.loss(p.key)))


def blocks(runs: Sequence[Run], with_times: bool) -> Iterator[Block]:
    """For the newest release on each device. `runs` are in release order."""
    newest = {stored.device_of(run): (run, label) for run, label in zip(runs, stored.labels(runs))}
    for run, label in newest.values():
        if ranked := _pitfalls(run):
            yield Paragraph(f"On JAX {label}, {_answer(ranked, with_times)}. {_key(ranked, run)}")
            yield _table(ranked[:_ROWS], run.has_reuse, with_times)
    if len({run.jax for run in runs}) > 1:
        said = changes.between_releases(runs, with_times) or [_NOTHING[with_times]]
        yield from (Heading("What changed between releases"), Bullets(said[:_CHANGES]))
        if rest := said[_CHANGES:]:
            yield Details(counted(len(rest), "more change"), [Bullets(rest)])


def _answer(ranked: Sequence[Pitfall], with_times: bool) -> str:
    said = []
    for key, when in (("step_s", "per step"), ("first_step_s", "at the start")):
        if worst := next((p for p in ranked if p.key == key and _is_certain(p)), None):
            loss = f" ({seconds(worst.loss(key))})" if with_times else ""
            said.append(f"`{worst.name}` loses most {when}{loss}")
    return ", and ".join(said) or "no pitfall has a cost beyond the noise"


def _key(ranked: Sequence[Pitfall], run: Run) -> str:
    said = "Naive has the pitfall, and fixed is its repair."
    said += " Reuse is the naive code under `jitonce reuse`." if run.has_reuse else ""
    return said + (f" These are the first {_ROWS} of {len(ranked)}." if len(ranked) > _ROWS else "")


def _table(ranked: Sequence[Pitfall], has_reuse: bool, with_times: bool) -> Table:
    timed = ["naive", "fixed"] if with_times else []
    gainers = ["fixed", REUSE] if has_reuse else ["fixed"]
    header = ["pitfall", "figure", "recompiles", *timed, *(f"{name} buys" for name in gainers)]
    table = Table(header, labels=2)
    for pitfall in ranked:
        key, naive = pitfall.key, pitfall.naive
        times = [Cell(seconds(getattr(getattr(pitfall, name), key))) for name in timed]
        gains = [ratio_cell(within_run(naive, getattr(pitfall, name), key)) for name in gainers]
        names = Cell(pitfall.name), Cell(KEY_NAMES[key])
        table.rows.append([*names, tables.recompiles_cell(naive), *times, *gains])
    return table


def _is_certain(pitfall: Pitfall) -> bool:
    gain = within_run(pitfall.naive, pitfall.fixed, pitfall.key)
    return gain is not None and judge.verdict(gain) == "slower"

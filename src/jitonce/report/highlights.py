"""The opening of a report: which pitfall costs most, what each fix buys, and what has changed."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from jitonce.harness import judge, machines, stored
from jitonce.harness.intervals import within_run
from jitonce.harness.records import KEY_NAMES, REUSE, Result, Run
from jitonce.observe.text import counted
from jitonce.report import changes, tables
from jitonce.report.document import Block, Bullets, Cell, Details, Heading, Paragraph, Table
from jitonce.report.figures import ratio_cell, seconds

_ROWS, _CHANGES = 11, 4  # that fit on a first screen together
_WHEN = {"step_s": "per step", "first_step_s": "at the start"}
# By whether times are compared.
_NOTHING = {
    False: "No count differs between releases that ran the same scenario.",
    True: "No count differs between releases that ran the same scenario, and no timing differs by "
    "more than runs that were measured apart do anyway.",
}


class Pitfall(NamedTuple):
    """The results of one scenario that has both a naive and a fixed variant."""

    name: str
    naive: Result
    fixed: Result
    reuse: Result | None

    @property
    def key(self) -> str:
        """The timing in which it costs most: each later step, or once, the first."""
        is_once = self.loss("first_step_s") > self.loss("step_s") * (self.naive.steps or 1)
        return "first_step_s" if is_once and not self.naive.recompiles else "step_s"

    def loss(self, key: str) -> float:
        return (getattr(self.naive, key) or 0) - (getattr(self.fixed, key) or 0)


def _pitfalls(run: Run) -> list[Pitfall]:
    """Ranks a run's pitfalls, costliest first. A cost in every step ranks above one paid once."""
    found = []
    for key, variants in tables.by_scenario(run).items():
        ok = {name: result for name, result in variants.items() if result.status == "ok"}
        if ok.keys() >= {"naive", "fixed"}:
            name = tables.title_of(*key)
            found.append(Pitfall(name, ok["naive"], ok["fixed"], ok.get(REUSE)))
    return sorted(found, key=lambda p: (p.key != "step_s", -p.loss(p.key)))


def blocks(runs: Sequence[Run], with_times: bool) -> Iterator[Block]:
    """Yields the opening, for the newest release on each device. `runs` are in release order."""
    newest = {
        machines.device_of(run): (run, label) for run, label in zip(runs, stored.labels(runs))
    }
    for run, label in newest.values():
        if ranked := _pitfalls(run):
            worst = [
                next((p for p in ranked if p.key == k and _is_certain(p)), None) for k in _WHEN
            ]
            named = [pitfall for pitfall in worst if pitfall]
            others = [pitfall for pitfall in ranked if pitfall not in named][: _ROWS - len(named)]
            shown = [pitfall for pitfall in ranked if pitfall in named + others]
            rest = f" These are {_ROWS} of {len(ranked)}." if len(ranked) > _ROWS else ""
            yield Paragraph(f"On JAX {label}, {_answer(named, with_times)}. {_legend(run)}{rest}")
            yield _table(shown, run.has_reuse, with_times)
        if broken := dict.fromkeys(result.scenario for result in run.results if result.is_broken):
            yield Paragraph(f"On JAX {label}, some variant fails in {', '.join(broken)}.", "bad")
    if len({run.jax for run in runs}) > 1:
        lines = changes.between_releases(runs, with_times) or [_NOTHING[with_times]]
        yield from (Heading("What changed between releases"), Bullets(lines[:_CHANGES]))
        if more := lines[_CHANGES:]:
            yield Details(counted(len(more), "more change"), [Bullets(more)])


def _answer(worst: Sequence[Pitfall], with_times: bool) -> str:
    lines = [
        f"`{p.name}` loses most {_WHEN[p.key]}"
        + (f" ({seconds(p.loss(p.key))})" if with_times else "")
        for p in worst
    ]
    return ", and ".join(lines) or "no pitfall has a cost beyond the noise"


def _legend(run: Run) -> str:
    pad = ", with `--pad` for shapes" if any(map(run.is_padded, run.results)) else ""
    reuse = f" Reuse is the naive code under `jitonce reuse`{pad}." if run.has_reuse else ""
    return f"Naive has the pitfall, and fixed is its repair.{reuse}"


def _table(ranked: Sequence[Pitfall], has_reuse: bool, with_times: bool) -> Table:
    """Tabulates the pitfalls. The gains come first, as a narrow screen shows few columns."""
    timed = ["naive", "fixed"] if with_times else []
    remedies = ["fixed", REUSE] if has_reuse else ["fixed"]
    table = Table(
        ["pitfall", *(f"{name} buys" for name in remedies), "in the", *timed, "recompiles"]
    )
    for pitfall in ranked:
        key, naive = pitfall.key, pitfall.naive
        gains = [ratio_cell(within_run(naive, getattr(pitfall, name), key)) for name in remedies]
        times = [Cell(seconds(getattr(getattr(pitfall, name), key))) for name in timed]
        count = tables.recompiles_cell(naive)
        table.rows.append([Cell(pitfall.name), *gains, Cell(KEY_NAMES[key]), *times, count])
    return table


def _is_certain(pitfall: Pitfall) -> bool:
    gain = within_run(pitfall.naive, pitfall.fixed, pitfall.key)
    return gain is not None and judge.verdict(gain) == "slower"

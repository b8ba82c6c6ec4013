"""Compares two sides in turns, sampling each variant until the judge can decide."""

import time
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import Any

from jitonce.harness import intervals, judge, origins, outputs, turns
from jitonce.harness.processes import Answer
from jitonce.harness.scenario import Scenario
from jitonce.harness.side_runner import SideRunner
from jitonce.harness.verdicts import (
    COUNTED,
    PROGRAM_SIZES,
    TIMED,
    Comparison,
    KeyComparison,
    Skip,
)

DEFAULT_BUDGET = {"small": 25.0, "large": 120.0}

# Where every step compiles, each is a sample of the same thing, and a few are enough.
_STEPS_THAT_COMPILE = 3
_ROUNDS_TO_CONFIRM = 8


class Sampler:
    """Compares scenarios on two side runners, and gathers the verdicts in `outcome`.

    With `keys`, it samples only those and the outputs, which takes fewer samples.
    """

    def __init__(
        self,
        a: SideRunner,
        b: SideRunner,
        scenarios: Sequence[Scenario],
        size: str,
        threshold: float,
        keys: Sequence[str] = (),
    ) -> None:
        self.runners, self.size, self.threshold = (a, b), size, threshold
        keys = keys or (*TIMED, *judge.counted_keys(a.environment["jax"], b.environment["jax"]))
        self.timed, self.counted = ([k for k in kind if k in keys] for kind in (TIMED, COUNTED))
        self.rows = len(self.timed) * sum(len(scenario.variants) for scenario in scenarios)
        first, second = ({"name": x.side.name, **x.environment} for x in self.runners)
        self.outcome = Comparison((first, second), threshold)
        self._imports: list[dict[str, set[str]]] = [defaultdict(set), defaultdict(set)]

    def compare(self, scenario: Scenario, budget: float) -> list[KeyComparison]:
        """Samples and judges every variant of a scenario, and returns the new rows.

        Beyond `budget` seconds it takes only the first round, and samples of what seems changed.
        """
        start, cores = time.monotonic(), self.runners[0].choose_cores(self.size)
        variants = self._sample(scenario, scenario.variants, cores, start + budget)
        if min(len(cores), len(variants)) > 1:  # they may have spoilt a file that they share
            suspects = [name for name, variant in variants.items() if variant.has_bad_outputs]
            variants |= self._sample(scenario, suspects, cores[:1], start + budget)
        found = [row for variant in variants.values() for row in variant.final_rows()]
        for row in found:
            if row.needs_samples:
                spent = max(time.monotonic() - start, budget)
                row.note = judge.what_would_decide(row, self.threshold, spent)
        self.outcome.comparisons += found
        for variant in variants.values():
            self._record(variant)
        self.outcome.cautions = list(self._cautions())
        return found

    def _sample(
        self, scenario: Scenario, names: Sequence[str], cores: Sequence[int | None], end: float
    ) -> dict[str, "_VariantSamples"]:
        """Plays rounds until no variant needs another.

        Variants are not compared with each other here, so each core takes a different one.
        """
        variants = {name: _VariantSamples(self, scenario, name) for name in names}
        due = deque(variants.values())

        def lane(core: int | None) -> turns.Lane[None]:
            while due:
                variant = due.popleft()
                if (yield from variant.next_round(core, time.monotonic() + variant.seconds < end)):
                    due.append(variant)

        turns.play([lane(core) for core in cores])
        return variants

    def _record(self, variant: "_VariantSamples") -> None:
        """Records a finished variant's skip, imports and cores, and deletes its outputs."""
        self.outcome.skipped += [variant.skip] if variant.skip else []
        by_side = zip(*variant.rounds)
        for answers, side, imports in zip(by_side, self.outcome.sides, self._imports):
            answers[0]["outputs"].unlink(missing_ok=True)
            for kind, names in answers[0]["imports"].items():
                imports[kind].update(names)
            cores = set(side.get("cores_used", ())).union(*(a["cores"] for a in answers))
            side.update(cores_used=sorted(cores), pinned=answers[0]["pinned"])
            side["packages"] = sorted(imports["packages"])

    def _cautions(self) -> Iterator[str]:
        """Yields a warning for each sign that the two sides ran the same code after all."""
        sides = [runner.side for runner in self.runners]
        has_own = any(imports["packages"] for imports in self._imports)
        are_states = all(side.repository for side in sides) and sides[0].python == sides[1].python
        if self.outcome.has_timings and not has_own and are_states:
            yield "These files import nothing from the repository, so both sides ran the same code."
        a, b = ((side["jax"], side["commit"]) for side in self.outcome.sides)
        if a == b and any(side.release for side in sides) and sides[0].folder == sides[1].folder:
            yield f"Both sides have JAX {a[0]} and the same code."
        for side, imports in zip(sides, self._imports):
            if names := side.differing(imports["borrowed"]):
                listed = ", ".join(names[:5]) + (", ..." if len(names) > 5 else "")
                yield (
                    f"{side.name} ran the working tree's {listed}, which that revision lacks or "
                    "has in another form. A module beside a scenario counts as part of it."
                )
            if hidden := ", ".join(sorted(imports["hidden"])):
                yield f"{side.name} has its own {hidden}, but ran the one beside the scenario."


class _VariantSamples:
    """The samples of one variant on both sides, and their verdicts so far."""

    def __init__(self, sampler: Sampler, scenario: Scenario, name: str) -> None:
        self._sampler, self._scenario, self._name = sampler, scenario, name
        self.rounds: list[list[Answer]] = []
        self.rows: list[KeyComparison] = []
        self.skip: Skip | None = None
        self.seconds = 0.0  # how long the last round took
        self._unrepeatable: dict[str, str] = {}  # the outputs in which A's own processes differ
        self._differing: dict[str, str] = {}

    @property
    def has_bad_outputs(self) -> bool:
        return any(row.key == "outputs" and row.verdict != "same" for row in self.rows)

    def next_round(self, core: int | None, has_time: bool) -> turns.Lane[bool]:
        """Takes another pair of samples if one is needed, and says whether that went well."""
        start, size = time.monotonic(), self._sampler.size
        if size not in self._scenario.sizes:
            self._give_up(f"has no {size} size", {})
        if self.skip or (wanted := self._next_options(has_time)) is None:
            return False
        participants = [
            turns.Participant(runner, self._name, is_compared=True, **wanted)
            for runner in self._sampler.runners
        ]
        answers = yield from turns.one_round(
            self._scenario, size, participants, core, len(self.rounds)
        )
        self.seconds = time.monotonic() - start
        if not self._both_ran(answers):
            return False
        self.rounds.append(answers)
        self._check_outputs(*answers)
        self.rows = list(self._judged())
        return True

    def final_rows(self) -> list[KeyComparison]:
        """Returns the verdicts once sampling is over.

        With too few rounds, the turns within them can still show that warm steps agree.
        """
        for position, row in enumerate(self.rows):
            if row.key == "warm_step_s" and row.samples in range(judge.MINIMUM_PAIRS):
                pairs = [pair for a, b in self.rounds for pair in _turn_pairs(a, b)]
                found = judge.of_timings(pairs, self._sampler.threshold, self._sampler.rows)
                if found.get("verdict") == "same":
                    self.rows[position] = self._row(row.key, **{**found, "samples": row.samples})
        self._explain([row for row in self.rows if _shows_another_program(row)])
        return self.rows

    def _explain(self, rows: list[KeyComparison]) -> None:
        """Attaches to these rows the operations that were added and removed."""
        if rows and all("origins" in answer for answer in self.rounds[0]):
            changed = origins.differences(*(answer["origins"] for answer in self.rounds[0]))
            for row in rows:
                row.origins = changed

    def _next_options(self, has_time: bool) -> dict[str, Any] | None:
        """Returns the options of the next round's participants, or None if none is needed.

        The first round measures everything, and later ones only what is still undecided.
        """
        if not self.rounds:
            return {"imports": True, "origins": True}
        undecided = [row for row in self.rows if row.needs_samples]
        if not has_time:
            may_confirm = len(self.rounds) < _ROUNDS_TO_CONFIRM
            undecided = [
                r for r in undecided if may_confirm and _seems_changed(r, self._sampler.threshold)
            ]
        keys = {row.key for row in undecided}
        is_changed = any(row.key not in TIMED and row.verdict != "same" for row in self.rows)
        if "warm_step_s" in keys or (is_changed and len(self.rounds) == 1):  # which may be chance
            return {"warm": "warm_step_s" in keys}
        if "step_s" not in keys:
            return {"warm": False, "steps": 0} if keys else None
        always_compiles = all(answer["recompiles"] >= answer["steps"] for answer in self.rounds[0])
        return {"warm": False, "steps": _STEPS_THAT_COMPILE if always_compiles else None}

    def _both_ran(self, answers: list[Answer]) -> bool:
        """Whether both sides ran. If not, it records the skip or the failure.

        For `reuse` a skip comes first: a side that has it is not blamed against one that has none.
        """
        is_reuse = self._scenario.is_reuse(self._name)
        for status in ("skipped", "failed") if is_reuse else ("failed", "skipped"):
            if found := {name: x for name, x in zip("AB", answers) if x["status"] == status}:
                reasons = {name: answer["reason"] for name, answer in found.items()}
                is_alike = len(found) == 2 and reasons["A"] == reasons["B"]
                shown = {"both sides": reasons["A"]} if is_alike else reasons
                text = "; ".join(f"{status} on {name}: {why}" for name, why in shown.items())
                if status == "skipped":
                    self._give_up(text, reasons)
                else:
                    stack = [*found.values()][-1].get("stack")
                    fields = {"verdict": "differs", "note": text, "stack": stack}
                    self.rows = [self._row("outputs", **fields, by_side=reasons)]
                return False
        return True

    def _give_up(self, reason: str, by_side: dict[str, str]) -> None:
        self.skip = Skip(self._scenario.name, self._name, self._sampler.size, reason, by_side)
        self.rows = []

    def _check_outputs(self, a: Answer, b: Answer) -> None:
        """Compares both processes' outputs with those of A's first process."""
        reference, runner = self.rounds[0][0], self._sampler.runners[0]
        if a is not reference:
            self._unrepeatable = runner.differences(reference, a, "A") | self._unrepeatable
        self._differing = runner.differences(reference, b, "A") | self._differing
        for answer in (a, b) if a is not reference else ():
            answer["outputs"].unlink(missing_ok=True)

    def _outputs_row(self) -> KeyComparison:
        """Judges the outputs. B is not blamed for one in which A differs from itself."""
        for path, difference in self._differing.items():
            if path not in self._unrepeatable:
                return self._row("outputs", verdict="differs", note=difference)
        for difference in self._unrepeatable.values():
            return self._row("outputs", note=f"{outputs.unseeded('A')}: {difference}")
        return self._row("outputs", verdict="same")

    def _judged(self) -> Iterator[KeyComparison]:
        sampler = self._sampler
        yield self._outputs_row()
        whole = [pair for pair in self.rounds if pair[0]["steps"] == self.rounds[0][0]["steps"]]
        for key in sampler.counted:
            if pairs := _pairs(whole, key):
                of_a, of_b = zip(*pairs)
                # Most honest changes move the size of a program a little.
                threshold = sampler.threshold if key in PROGRAM_SIZES else 1.0
                yield self._row(key, **judge.of_counts(of_a, of_b, threshold))
        for key in sampler.timed:
            if pairs := _pairs(self.rounds, key):
                yield self._row(key, **judge.of_timings(pairs, sampler.threshold, sampler.rows))
        a, b = (answer.get("warm_step_s") for answer in self.rounds[0])
        if (a is None) != (b is None) and "warm_step_s" in sampler.timed:
            note = f"{'B' if a else 'A'} compiles or raises on every further step"
            yield self._row("warm_step_s", a=a, b=b, note=note)

    def _row(self, key: str, **fields: Any) -> KeyComparison:
        return KeyComparison(self._scenario.name, self._name, self._sampler.size, key, **fields)


def _seems_changed(row: KeyComparison, threshold: float) -> bool:
    """Whether an undecided row seems changed enough to be sampled beyond the budget.

    A few cold samples often cross the threshold by chance, so their bound is wider.
    """
    bound = threshold if row.key == "warm_step_s" else threshold**2
    return not 1 / bound <= (row.ratio or 1) <= bound


def _shows_another_program(row: KeyComparison) -> bool:
    return (
        row.a != row.b if row.key in PROGRAM_SIZES else row.key == "compile_s" and row.has_changed
    )


def _pairs(rounds: list[list[Answer]], key: str) -> list[intervals.Pair]:
    """Returns a key's (A, B) values, one pair a round. Warm steps are paired turn by turn."""
    both = [(a, b) for a, b in rounds if None not in (a.get(key), b.get(key))]
    if key == "warm_step_s":
        return [intervals.typical(_turn_pairs(a, b)) for a, b in both]
    return [(a[key], b[key]) for a, b in both]


def _turn_pairs(a: Answer, b: Answer) -> list[intervals.Pair]:
    return list(zip(a.get("turn_medians", ()), b.get("turn_medians", ())))

"""Measures the variants of scenarios in one environment, and turns the samples into records."""

import statistics
from typing import Any

from jitonce.harness import outputs, turns
from jitonce.harness.processes import Answer
from jitonce.harness.records import COUNTS, REUSE, SAMPLED, Result, Run
from jitonce.harness.scenario import Scenario
from jitonce.harness.side_runner import SideRunner


class Harness(SideRunner):
    """A bench that yields the records of a run."""

    _why_no_reuse: str | None = None  # once one process has found it, none need try again
    packages: set[str] | None = None  # imported from the side's folder, once a scenario has run

    def new_run(self) -> Run:
        return Run(self.environment)

    def measure(
        self, scenario: Scenario, size: str = "small", repeat: int = 1, warm: bool = True
    ) -> list[Result]:
        """Each variant in `repeat` fresh processes, which take turns with the other variants'.

        Without `warm` it takes only the steps that are counted, and finds no steady step.
        """
        samples: dict[str, list[Answer]] = {variant: [] for variant in scenario.variants}
        if size in scenario.sizes:
            self._sample(scenario, size, repeat, warm, samples)
        skipped = [{"status": "skipped", "reason": f"has no {size} size"}]
        return [
            Result(
                scenario.name,
                variant,
                size,
                version=scenario.version,
                device_name=self.environment["device_name"],
                **_summary(found or skipped),
            )
            for variant, found in samples.items()
        ]

    def _sample(
        self,
        scenario: Scenario,
        size: str,
        repeat: int,
        warm: bool,
        samples: dict[str, list[Answer]],
    ) -> None:
        core, leader = self.choose_cores(size)[0], scenario.variants[0]
        if scenario.gains_reuse and self._why_no_reuse:
            samples[REUSE] = [{"status": "skipped", "reason": self._why_no_reuse}]
        for number in range(repeat):
            entrants = [
                turns.Participant(
                    self,
                    variant,
                    warm=warm and (not taken or bool(taken[0]["bursts"])),
                    imports=not taken,
                )
                for variant, taken in samples.items()
                if not taken or taken[-1]["status"] == "ok"
            ]
            (answers,) = turns.play([turns.one_round(scenario, size, entrants, core, number)])
            for entrant, answer in zip(entrants, answers):
                samples[entrant.variant].append(answer)
                if answer.get("has_no_reuse"):
                    self._why_no_reuse = answer["reason"]
                if answer.get("imports"):
                    self.packages = {*(self.packages or ()), *answer["imports"]["packages"]}
                if answer is not samples[leader][0]:
                    if scenario.test is None:  # a test has its own assertions, and needs no seed
                        self._hold_against(samples[leader][0], leader, answer)
                    answer["outputs"].unlink(missing_ok=True)
        last = [taken[-1] for taken in samples.values()]
        differing, first = [answer for answer in last if answer.get("differs")], samples[leader][0]
        if differing and (last[0].get("differs") or self._is_unseeded(scenario, size, core, first)):
            for answer in differing:
                answer["reason"] = f"{outputs.unseeded(leader)}: {answer['reason']}"
        first["outputs"].unlink(missing_ok=True)

    def _is_unseeded(self, scenario: Scenario, size: str, core: int | None, first: Answer) -> bool:
        """Whether another run of the leading variant differs from its `first`."""
        entrant = turns.Participant(self, scenario.variants[0], warm=False)
        ((again,),) = turns.play([turns.one_round(scenario, size, [entrant], core, 0)])
        return again["status"] == "ok" and bool(self.differences(first, again, entrant.variant))

    def _hold_against(self, reference: Answer, leader: str, answer: Answer) -> None:
        if answer["status"] != "ok":
            return
        if reference["status"] != "ok":
            reason = f"{leader} gave no outputs to check these against"
            answer.update(status=reference["status"], reason=reason)
        elif where := outputs.all_nan(reference["outputs"]):
            reason = f"{where} is all NaN in {leader}, so nothing can agree with it"
            answer.update(status="mismatch", reason=reason)
        elif differences := self.differences(reference, answer, leader):
            answer.update(status="mismatch", reason=next(iter(differences.values())), differs=True)


def _summary(answers: list[Answer]) -> dict[str, Any]:
    """Medians over the repeats, with the samples. The last answer is the first that went wrong."""
    last = answers[-1]
    summary = {key: last.get(key) for key in ("status", "reason", "stack")}
    if "recompiles" not in last:
        return summary
    counts = [answer["recompiles"] for answer in answers]
    if len(set(counts)) > 1 and last["status"] == "ok":
        summary = {"status": "failed", "reason": f"recompiles differ between repeats: {counts}"}
    samples = {key: [a[key] for a in answers if a.get(key) is not None] for key in SAMPLED}
    medians = {key: statistics.median(values) for key, values in samples.items() if values}
    exact = {key: last[key] for key in (*COUNTS, "cores", "pinned")}
    return {**summary, **exact, **medians, "samples": samples}

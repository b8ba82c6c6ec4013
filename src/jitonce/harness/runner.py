"""Measures the variants of scenarios in one environment, and turns the samples into records."""

import statistics
from typing import Any

from jitonce.harness import outputs, turns
from jitonce.harness.processes import Answer
from jitonce.harness.records import COUNTS, REUSE, SAMPLED, Result, Run
from jitonce.harness.scenario import Scenario
from jitonce.harness.side_runner import SideRunner


class Harness(SideRunner):
    """A side runner that measures all the variants of a scenario, and returns their results."""

    _why_no_reuse: str | None = None  # once one process has found it, none need try again
    packages: set[str] | None = None  # imported from the side's folder, once a scenario has run

    def new_run(self) -> Run:
        return Run(self.environment)

    def measure(
        self, scenario: Scenario, size: str = "small", repeat: int = 1, warm: bool = True
    ) -> list[Result]:
        """Measures each variant in `repeat` fresh processes, in turns with the other variants.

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
        core, baseline = self.choose_cores(size)[0], scenario.variants[0]
        if scenario.adds_reuse and self._why_no_reuse:
            samples[REUSE] = [{"status": "skipped", "reason": self._why_no_reuse}]
        for number in range(repeat):
            participants = [
                turns.Participant(
                    self,
                    variant,
                    warm=warm and (not taken or bool(taken[0]["turn_medians"])),
                    imports=not taken,
                )
                for variant, taken in samples.items()
                if not taken or taken[-1]["status"] == "ok"
            ]
            (answers,) = turns.play([turns.one_round(scenario, size, participants, core, number)])
            for participant, answer in zip(participants, answers):
                samples[participant.variant].append(answer)
                if answer.get("has_no_reuse"):
                    self._why_no_reuse = answer["reason"]
                if answer.get("imports"):
                    self.packages = {*(self.packages or ()), *answer["imports"]["packages"]}
                if answer is not samples[baseline][0]:
                    if scenario.test is None:  # a test has its own assertions, and needs no seed
                        self._check_outputs(samples[baseline][0], baseline, answer)
                    answer["outputs"].unlink(missing_ok=True)
        last = [taken[-1] for taken in samples.values()]
        differing = [answer for answer in last if answer.get("differs")]
        first = samples[baseline][0]
        if differing and (last[0].get("differs") or self._is_unseeded(scenario, size, core, first)):
            for answer in differing:
                answer["reason"] = f"{outputs.unseeded(baseline)}: {answer['reason']}"
        first["outputs"].unlink(missing_ok=True)

    def _is_unseeded(self, scenario: Scenario, size: str, core: int | None, first: Answer) -> bool:
        """Whether another run of the first variant differs from its `first`."""
        participant = turns.Participant(self, scenario.variants[0], warm=False)
        ((again,),) = turns.play([turns.one_round(scenario, size, [participant], core, 0)])
        return again["status"] == "ok" and bool(self.differences(first, again, participant.variant))

    def _check_outputs(self, reference: Answer, baseline: str, answer: Answer) -> None:
        """Marks an answer as a mismatch unless its outputs agree with the reference's."""
        if answer["status"] != "ok":
            return
        if reference["status"] != "ok":
            reason = f"{baseline} gave no outputs to check these against"
            answer.update(status=reference["status"], reason=reason)
        elif where := outputs.all_nan(reference["outputs"]):
            reason = f"{where} is all NaN in {baseline}, so nothing can agree with it"
            answer.update(status="mismatch", reason=reason)
        elif differences := self.differences(reference, answer, baseline):
            answer.update(status="mismatch", reason=next(iter(differences.values())), differs=True)


def _summary(answers: list[Answer]) -> dict[str, Any]:
    """Returns the fields of a `Result`: medians over the repeats, with the samples.

    A variant is not repeated once it has gone wrong, so its last answer has the status.
    """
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

"""Schedules measuring processes that stay alive together, and take turns on the same cores.

A machine's speed drifts by tens of percent within seconds, and differs between cores. Two
timings can be compared only if both have met the same drift.
"""

import contextlib
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from jitonce.harness.processes import Answer, Child, await_turns
from jitonce.harness.scenario import Scenario
from jitonce.harness.side_runner import SideRunner

_PHASES = ("set-up", "steps", "warm")
_FOR_THE_PROBE = ("variant", "steps", "warm", "imports", "origins", "is_compared")

_T = TypeVar("_T")
# The work for one core. It yields each child whose turn is next, and goes on when that is over.
Lane = Generator[Child, None, _T]


@dataclass
class Participant:
    """One variant on one side, and how much of it is to be measured."""

    runner: SideRunner
    variant: str
    steps: int | None = None  # a limit on the number of later steps
    warm: bool = True
    imports: bool = False  # whether to list the repository's files that it uses
    origins: bool = False  # whether to list the lines that its operations come from
    is_compared: bool = False  # whether it is compared only with another side in this round


def play(lanes: Sequence[Lane[_T]]) -> list[_T]:
    """Runs the lanes side by side, and returns the result of each."""
    found: dict[Lane[_T], _T] = {}
    in_turn: dict[Child, Lane[_T]] = {}

    def advance(lane: Lane[_T]) -> None:
        try:
            child = next(lane)
        except StopIteration as end:
            found[lane] = end.value
        else:
            child.begin_turn()
            in_turn[child] = lane

    with contextlib.ExitStack() as stack:
        for lane in lanes:
            advance(stack.enter_context(contextlib.closing(lane)))
        while in_turn:
            for child in await_turns(in_turn):
                child.end_turn()
                advance(in_turn.pop(child))
    return [found[lane] for lane in lanes]


def one_round(
    scenario: Scenario,
    size: str,
    participants: Sequence[Participant],
    core: int | None,
    number: int,
) -> Lane[list[Answer]]:
    """Takes one sample of each participant, in a fresh process. Odd rounds go in reverse order."""
    job: dict[str, object] = {"task": "measure", "size": size, "core": core}
    job |= {"needs": scenario.needs, "min_jax": scenario.min_jax, "devices": scenario.devices}
    job["new_process"] = scenario.new_process
    with contextlib.ExitStack() as stack:
        children: list[Child] = []
        for participant in participants:
            own = {name: getattr(participant, name) for name in _FOR_THE_PROBE}
            if scenario.is_reuse(participant.variant):
                own |= {"variant": "naive", "reuse": True, "pad": scenario.lesson.reuse_pads}
            children.append(
                participant.runner.start({**job, **own, **participant.runner.provide(scenario)})
            )
            stack.callback(children[-1].close)
        order = children[:: -1 if number % 2 else 1]
        for phase in _PHASES:
            while waiting := [child for child in order if child.phase == phase]:
                yield from waiting
    if any(child.found.get("had_extra_calls") for child in children):  # retry with exact calls
        for participant in participants:
            participant.runner.exact_call_tests.add(scenario.name)
        return (yield from one_round(scenario, size, participants, core, number))
    return [child.found for child in children]

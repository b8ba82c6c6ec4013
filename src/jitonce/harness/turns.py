"""The one engine: processes that stay alive together, and take turns on the same cores.

A machine's speed drifts by tens of percent within seconds, and differs between cores. Two
timings can be compared only if both have met the same drift.
"""

import contextlib
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from jitonce.harness.processes import Answer, Child, await_turns
from jitonce.harness.scenario import Scenario
from jitonce.harness.side_runner import SideRunner

_PHASES = ("set-up", "steps", "warm")
_FOR_THE_PROBE = ("variant", "steps", "warm", "imports", "origins", "is_compared")

_Found = TypeVar("_Found")
# The work for one core. It yields each child whose turn is next, and goes on when that is over.
Lane = Generator[Child, None, _Found]


@dataclass
class Participant:
    """One variant on one side, and how much of it is to be measured."""

    bench: SideRunner
    variant: str
    steps: int | None = None  # the most later steps
    warm: bool = True
    imports: bool = False  # whether to list the repository's files that it uses
    origins: bool = False  # whether to list the lines that its operations come from
    is_compared: bool = False  # with another side, and so with no timing that was taken elsewhere


def play(lanes: Sequence[Lane[_Found]]) -> list[_Found]:
    """Runs the lanes side by side, and gives what each has found."""
    found: dict[Lane[_Found], _Found] = {}
    in_turn: dict[Child, Lane[_Found]] = {}

    def advance(lane: Lane[_Found]) -> None:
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
    scenario: Scenario, size: str, entrants: Sequence[Participant], core: int | None, number: int
) -> Lane[list[Answer]]:
    """One sample of each entrant, each from a fresh process. Odd rounds go in reverse order."""
    job: dict[str, Any] = {"task": "measure", "size": size, "core": core}
    job |= {"needs": scenario.needs, "min_jax": scenario.min_jax, "devices": scenario.devices}
    job["new_process"] = scenario.new_process
    with contextlib.ExitStack() as stack:
        children: list[Child] = []
        for entrant in entrants:
            own = {name: getattr(entrant, name) for name in _FOR_THE_PROBE}
            if scenario.is_reuse(entrant.variant):
                own |= {"variant": "naive", "reuse": True, "pad": scenario.lesson.reuse_pads}
            children.append(entrant.bench.start({**job, **own, **entrant.bench.provide(scenario)}))
            stack.callback(children[-1].close)
        order = children[:: -1 if number % 2 else 1]
        for phase in _PHASES:
            while waiting := [child for child in order if child.phase == phase]:
                yield from waiting
    if any(child.found.get("had_extra_calls") for child in children):  # and has failed
        for entrant in entrants:
            entrant.bench.counting_calls.add(scenario.name)
        return (yield from one_round(scenario, size, entrants, core, number))
    return [child.found for child in children]

"""The one engine: processes that stay alive together, and take turns on the same cores.

A machine's speed drifts by tens of percent within seconds, and differs between cores. Two
timings can be compared only if both have met the same drift.
"""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from jitonce.harness.bench import Bench
from jitonce.harness.processes import Answer, Child
from jitonce.harness.scenario import Scenario

_PHASES = ("set-up", "steps", "warm")


@dataclass
class Entrant:
    """One variant on one side, and how much of it is to be measured."""

    bench: Bench
    variant: str
    steps: int | None = None  # the most later steps
    warm: bool = True
    imports: bool = False  # whether to list the repository's files that it uses


def play_round(
    scenario: Scenario, size: str, entrants: Sequence[Entrant], core: int | None, number: int
) -> list[Answer]:
    """One sample of each entrant, each from a fresh process. Odd rounds go in reverse order."""
    job: dict[str, Any] = {
        "task": "measure",
        "path": str(scenario.path),
        "size": size,
        "core": core,
    }
    job |= {"needs": scenario.needs, "min_jax": scenario.min_jax, "devices": scenario.devices}
    with contextlib.ExitStack() as stack:
        children: list[Child] = []
        for e in entrants:
            own = {"variant": e.variant, "steps": e.steps, "warm": e.warm, "imports": e.imports}
            own["installed_first"] = e.bench.side.is_interpreter and scenario.lies_among_packages
            children.append(e.bench.start({**job, **own}))
            stack.callback(children[-1].close)
        order = children[:: -1 if number % 2 else 1]
        for phase in _PHASES:
            while waiting := [child for child in order if child.phase == phase]:
                for child in waiting:
                    child.take_turn()
    return [child.found for child in children]

"""What a run was measured on."""

from collections.abc import Sequence

from jitonce.harness.records import Run
from jitonce.observe.text import counted


def device_of(run: Run) -> str:
    return str(run.environment.get("device", "cpu"))


def card_of(run: Run) -> str | None:
    return None if device_of(run) == "cpu" else str(run.environment.get("device_name"))


def machine_of(run: Run, with_card: bool = True) -> str:
    found = run.environment
    parts = [found.get("processor") or (None if card_of(run) else found.get("device_name"))]
    cores = found.get("cores")
    parts += [isinstance(cores, int) and counted(cores, "core"), with_card and card_of(run)]
    text = ", ".join(str(part) for part in parts if part)
    return f"{found.get('machine', 'an unnamed machine')} ({text or 'unknown'})"


def share_a_machine(runs: Sequence[Run]) -> bool:
    """Whether runs have the same host, processor and kind of GPU, so that timings compare."""
    hosts = {machine_of(run, with_card=False) for run in runs}
    return len(hosts) <= 1 and len(set(map(card_of, runs)) - {None}) <= 1

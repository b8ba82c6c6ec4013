"""Reports that something ran that could not be observed. Any such finding fails a budget."""

from jitonce.observe.places import NOWHERE
from jitonce.observe.records import Evidence, clock
from jitonce.observe.results import UNWATCHED


def _evidence(detail: str, advice: str, name: str | None = None) -> Evidence:
    return Evidence(
        UNWATCHED, detail, NOWHERE, 0.0, detail, advice, clock(), name=name, noun="time"
    )


def failed(error: Exception) -> Evidence:
    return _evidence(
        "Watching failed $count, so recompiles may have gone unnoticed: $names",
        "This is a fault of jitonce's, or a JAX that it does not know. Please report it.",
        f"{type(error).__name__}: {error}"[:200],
    )


def listener_removed() -> Evidence:
    return _evidence(
        "JAX's compile events have stopped reaching the watch.",
        "Look for a call of jax.monitoring.clear_event_listeners(), and unregister only your own.",
    )


def never_started() -> Evidence:
    return _evidence(
        "JAX has been imported, and watching it never began.",
        "Import JAX before the watch, and before any import hook of your own.",
    )


def outliving(command: str) -> Evidence:
    return _evidence(
        "A process that has loaded JAX was still running when the script had ended: $names",
        "Have the script wait for it, or end it.",
        command[:120],
    )


def not_followed(command: str) -> Evidence:
    return _evidence(
        "A process that has loaded JAX could not be followed: $names",
        "Start it after the watch, without Python's -I, -E or -S, and let it inherit JITONCE_WATCH "
        "and PYTHONPATH. Add to PYTHONPATH rather than replace it.",
        command[:120],
    )


def lost(folder: str) -> Evidence:
    return _evidence(
        "What a process had observed could not be passed on through $names",
        "Leave that folder alone while watching, or set TMPDIR to a place that has room.",
        folder,
    )

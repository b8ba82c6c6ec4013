"""Why a program was not in JAX's disk cache, or was not stored there."""

import enum
import functools
import os
import time
from typing import NamedTuple

from jitonce._compat import disk, frames
from jitonce._compat.events import Event, Stage
from jitonce.observe.findings import eqn_sources
from jitonce.observe.findings.large_constant import named
from jitonce.observe.places import Place
from jitonce.observe.reading.compiled import ObservedCompile
from jitonce.observe.reading.source import first_mention
from jitonce.observe.reading.stack import Stack
from jitonce.observe.records import Evidence

MIN_SECONDS = 0.5  # before eager operations alone are worth a finding
_NAMED = 2  # constants of a program


class _MissText(NamedTuple):
    detail: str
    advice: str
    is_about_settings: bool = False  # It is reported at the line that makes the settings.


class DiskMiss(enum.Enum):
    """The reasons for a miss in JAX's disk cache, each with its text."""

    LATE = _MissText(
        "could not use the disk cache, which JAX had not opened",
        "Set jax_compilation_cache_dir before anything compiles, and look for a warning of JAX's.",
        is_about_settings=True,
    )
    CALLBACKS = _MissText(
        "cannot be stored in the disk cache, because of a host callback",
        "JAX's cache takes it only without that callback. The store of `jitonce reuse` may.",
    )
    QUICK = _MissText(
        "missed the disk cache and will again, being quicker to compile than its threshold, "
        "jax_persistent_cache_min_compile_time_secs={min_seconds}",
        "Set jax_persistent_cache_min_compile_time_secs to 0.",
        is_about_settings=True,
    )
    SMALL = _MissText(
        "missed the disk cache and will again, being smaller than its threshold, "
        "jax_persistent_cache_min_entry_size_bytes={min_bytes}",
        "Set jax_persistent_cache_min_entry_size_bytes to -1.",
        is_about_settings=True,
    )
    UNWRITTEN = _MissText(
        "missed the disk cache, and could not be written to {folder}",
        "Name a folder that can be written to, and look for a warning of JAX's.",
        is_about_settings=True,
    )
    CONSTANTS = _MissText(
        "missed the disk cache, which has another version, and had data compiled in",
        "If that data differs between runs, so does the program. Pass it as an argument.",
    )
    CHANGED = _MissText(
        "missed the disk cache, which has another version",
        "Its code, shapes, numbers or flags differ from the earlier run's. Pass numbers that vary "
        "as arguments.",
    )
    NEW = _MissText(
        "had no entry in the disk cache yet, and had one stored",
        "None is needed if the next run loads from it. Otherwise keep {folder} between runs.",
    )


def how_to_store(now: ObservedCompile) -> str | None:
    """Advises how to keep a program between runs.

    None if a disk cache is on, or if neither that nor `reuse` would take the program.
    """
    calls_back = now.digest is None or now.digest.calls_the_host
    options = ["run it under `jitonce reuse`"] if now.prediction.is_stored else []
    if not calls_back or disk.stores_callbacks():
        options.append("set jax_compilation_cache_dir")
    return (
        f"To keep it between runs, {' or '.join(options)}."
        if options and not disk.settings()
        else None
    )


class DiskMissFinder:
    def __init__(self) -> None:
        self._start = time.time()
        self._entries = functools.lru_cache(maxsize=1)(disk.entries)

    def evidence(
        self, now: ObservedCompile, stack: Stack, event: Event, module: object, at: float
    ) -> list[Evidence]:
        settings = disk.settings()
        if settings is None or event.stage is Stage.LOAD or not settings.is_writer:
            return []
        miss, name = self._miss(now, stack, event, module, settings), now.name
        if miss is DiskMiss.CONSTANTS and now.digest is not None:
            arrays = sorted(now.digest.arrays, key=lambda array: -array.nbytes)[:_NAMED]
            name += f" (with {', '.join(dict.fromkeys(n for _, n in named(arrays, now, stack)))})"
        detail, advice = (text.format(**settings._asdict()) for text in miss.value[:2])
        place = _place_for(miss, stack) or now.place
        weight = event.seconds / MIN_SECONDS if now.is_eager else 1.0
        detail = f"$count {detail}: $names"
        return [
            Evidence(
                "disk_cache", miss.name, place, event.seconds, detail, advice, at, weight, name
            )
        ]

    def _miss(
        self,
        now: ObservedCompile,
        stack: Stack,
        event: Event,
        module: object,
        settings: disk.Settings,
    ) -> DiskMiss:
        if not settings.is_open:
            return DiskMiss.LATE
        if not event.was_stored:
            if not disk.stores_callbacks() and stack.has(frames.has_host_callbacks):
                return DiskMiss.CALLBACKS
            if settings.min_seconds > 0 and event.seconds < settings.min_seconds * 1.1:
                return DiskMiss.QUICK  # The event's time is a little more than what JAX goes by.
            return DiskMiss.SMALL if settings.min_bytes > 0 else DiskMiss.UNWRITTEN
        if "://" not in settings.folder and not os.access(settings.folder, os.W_OK):
            return DiskMiss.UNWRITTEN
        files = self._entries(settings.folder).get(disk.entry_name(module), [])
        if not any(os.path.getmtime(file) < self._start for file in files if os.path.exists(file)):
            return DiskMiss.NEW
        return DiskMiss.CONSTANTS if now.digest and now.digest.arrays else DiskMiss.CHANGED


def _place_for(miss: DiskMiss, stack: Stack) -> Place | None:
    if miss is DiskMiss.CALLBACKS and (jaxpr := stack.innermost(frames.called_jaxpr)) is not None:
        return eqn_sources.line_of_callback(jaxpr)
    return first_mention(stack, *disk.FOLDER_SETTERS) if miss.value.is_about_settings else None

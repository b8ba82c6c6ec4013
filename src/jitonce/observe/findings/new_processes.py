"""A function that one process after another compiles, with no disk cache to hand it on."""

import os
from collections.abc import Hashable

from jitonce._compat import disk
from jitonce.observe.diagnosis.compiled import Compiled
from jitonce.observe.records import Clue, clock

MIN_PROCESSES = 3  # that began after the first had compiled
MAX_FUNCTIONS = 256  # which leaves a ledger room for other findings

_DETAIL = "$names was compiled anew in $count, with no disk cache to share."
_ADVICE = (
    "Keep the workers for all tasks. Or set jax_compilation_cache_dir, with "
    "jax_persistent_cache_min_compile_time_secs=0, which serves equal programs."
)

_began = clock()
_compiled: set[Hashable] = set()


def clues(now: Compiled, seconds: float, at: float) -> list[Clue]:
    key = now.place.key, now.name
    if now.is_eager or key in _compiled or len(_compiled) >= MAX_FUNCTIONS or disk.settings():
        return []
    _compiled.add(key)
    clue = Clue("disk_cache", key, now.place, seconds, _DETAIL, _ADVICE, at, 1 / MIN_PROCESSES)
    return [clue._replace(name=now.name, noun="later worker", since=_began)]


def _after_fork() -> None:
    global _began
    _began = clock()
    _compiled.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)

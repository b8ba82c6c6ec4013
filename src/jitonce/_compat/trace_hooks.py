"""Hooks for the end of a trace and for `jax.clear_caches`, for which JAX has no event."""

import contextlib
import functools
import sys
import threading
import time
from collections.abc import Callable, Iterator

from jax._src import core, util

from jitonce._compat import frames
from jitonce._compat.events import Event, Listener, Stage

_AROUND_A_TRACE = "ensure_no_leaks"


class _Tracing(threading.local):
    is_under_way = False


def time_traces(listener: Listener) -> Callable[[], None]:
    """Reports every outermost trace to `listener`, and returns a function that stops that.

    JAX reports only the traces of `jit`, and in recent releases only outside any transformation.
    """
    plain, tracing = vars(core).get(_AROUND_A_TRACE), _Tracing()
    if plain is None:
        return lambda: None

    @contextlib.contextmanager
    def timed(trace: object) -> Iterator[None]:
        tracing.is_under_way, start = True, time.perf_counter()
        try:
            with plain(trace):
                yield
        finally:
            tracing.is_under_way, end = False, time.perf_counter()
            listener(Event(Stage.TRACE, end - start, end))

    def around(trace: object) -> contextlib.AbstractContextManager[None]:
        is_wanted = not tracing.is_under_way and frames.is_trace(sys._getframe(1))
        return timed(trace) if is_wanted else plain(trace)

    def undo() -> None:
        if vars(core)[_AROUND_A_TRACE] is around:
            setattr(core, _AROUND_A_TRACE, plain)

    setattr(core, _AROUND_A_TRACE, around)
    return undo


class ClearCachesHook:
    """Has `jax.clear_caches` call `clear`, for as long as this object lives."""

    def __init__(self, name: str, clear: Callable[[], None]) -> None:
        self.cache_clear = clear
        if "cache_clearing_funs" in vars(util):
            vars(util)["cache_clearing_funs"].add(clear)
        else:
            util.register_cache(self, name)

    def cache_info(self) -> object:
        return _NOTHING_CACHED

    def cache_keys(self) -> list[object]:
        return []


_NOTHING_CACHED = functools.lru_cache(int).cache_info()

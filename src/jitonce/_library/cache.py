"""The bounded tables that keep compiled programs, and the first callable of each value, alive."""

import functools
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from types import FunctionType
from typing import Any, Generic, NamedTuple, TypeVar

MAX_SIZE = 256
MAX_GUARDS = 32

lock = threading.RLock()


class Entry:
    """Something cached. A hit only counts `calls` up: it takes no lock and reorders nothing."""

    calls = 0
    misses = 0
    is_retired = False

    def retire(self) -> None:
        """Lets go of whatever is large. Guards that still lead here then lead nowhere."""
        self.is_retired = True


E = TypeVar("E", bound=Entry)


class Table(Generic[E]):
    """Keeps up to `MAX_SIZE` entries, dropping the oldest that has not been used lately."""

    def __init__(self) -> None:
        self.entries: OrderedDict[Hashable, tuple[E, int]] = OrderedDict()
        self._past = Entry()

    def get(self, key: Hashable) -> E | None:
        with lock:
            found = self.entries.get(key)
        return None if found is None or found[0].is_retired else found[0]

    def setdefault(self, key: Hashable, make: Callable[[], E]) -> E:
        with lock:
            if (entry := self.get(key)) is None:
                entry = make()
                if key in self.entries:
                    self._drop(self.entries.pop(key)[0])
                self._make_room()
                self.entries[key] = entry, entry.calls + 1
            return entry

    def _make_room(self) -> None:
        chances = len(self.entries)
        while len(self.entries) >= MAX_SIZE:
            key, (entry, calls) = self.entries.popitem(last=False)
            if entry.calls > calls and chances and not entry.is_retired:
                self.entries[key] = entry, entry.calls
                chances -= 1
            else:
                self._drop(entry)

    def _drop(self, entry: E) -> None:
        self._past.calls += entry.calls
        self._past.misses += entry.misses
        entry.calls = entry.misses = 0
        entry.retire()

    def live(self) -> list[E]:
        with lock:
            return list({id(entry): entry for entry, _ in self.entries.values()}.values())

    def counts(self) -> tuple[int, int]:
        entries: list[Entry] = [self._past, *self.live()]
        return sum(entry.calls for entry in entries), sum(entry.misses for entry in entries)

    def clear(self) -> None:
        with lock:
            for entry in self.live():
                entry.retire()
            self.entries.clear()
            self._past = Entry()


Guards = tuple[tuple[Callable[..., Any], Any], ...]


def with_guard(guards: Guards, guard: Callable[..., Any], entry: Entry) -> Guards:
    """`guards` with a new one in front. A tuple, so that other threads can go on reading it."""
    kept = [pair for pair in guards if not pair[1].is_retired]
    return ((guard, entry), *kept[: MAX_GUARDS - 1])


class Site:
    """What is remembered of the callables that one piece of code has given rise to."""

    def __init__(self) -> None:
        self.guards: Guards = ()
        self.history: Any = None
        self.jitted: Any = None  # for control flow, which has no object of its own to keep


programs: Table[Any] = Table()
snapshots: Table[Any] = Table()
demands: dict[Hashable, Any] = {}
sites: dict[Hashable, Site] = {}


def remember(table: dict[Hashable, Any], key: Hashable, value: Any) -> None:
    """Stores into one of the plain tables, which forget their oldest item when full."""
    with lock:
        table[key] = value
        if len(table) > 2 * MAX_SIZE:
            del table[next(iter(table))]


def site_for(hint: Hashable) -> Site:
    with lock:
        site = sites.get(hint) or Site()
        remember(sites, hint, site)
        return site


def hint_for(function: Any, depth: int = 8) -> int:
    """A cheap guess at which callables are rebuilt versions of each other. It may be wrong."""
    if type(function) is FunctionType and not function.__dict__:
        return id(function.__code__)
    inner = (
        function.func
        if isinstance(function, functools.partial)
        else getattr(function, "__wrapped__", None)
    )
    if inner is not None and depth:
        return hint_for(inner, depth - 1)
    return id(getattr(function, "__code__", None) or type(function))


class CacheInfo(NamedTuple):
    """Calls that found their program, calls that traced, and the programs allowed and held."""

    hits: int
    misses: int
    maxsize: int
    currsize: int


def cache_info() -> CacheInfo:
    """Statistics on `jit` and the control-flow functions since the last `clear_cache()`."""
    calls, misses = programs.counts()
    size = sum(not program.is_retired for program in programs.live())
    return CacheInfo(max(calls - misses, 0), misses, MAX_SIZE, size)


def clear_cache() -> None:
    """Forgets every compiled program and stable value, and resets `cache_info()`."""
    with lock:
        programs.clear()
        snapshots.clear()
        demands.clear()
        sites.clear()

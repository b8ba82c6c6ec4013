"""What is remembered of traced calls, so that the next one need not be traced."""

import functools
import sys
import threading
import weakref
from collections.abc import Callable, Hashable, Iterable, Sequence
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, NamedTuple

from jitonce._capture.facts import ReadOptions
from jitonce._capture.guard import Guard
from jitonce._compat import core
from jitonce._jit import scope
from jitonce._programs.bounded_cache import BoundedCache, Item
from jitonce._programs.program import TABLES, CacheMiss, Program, programs

if TYPE_CHECKING:
    from jitonce._jit.specialisation import Specialisation

MAX_SHORTCUTS = 32  # for one function or site
MAX_VARIANTS = 256  # for one entry
MAX_SITES = 512

_DEPTH = range(8)  # of wrappers

lock = threading.RLock()


class _Counts:
    hits = misses = 0  # the hits of entries that are gone, and all misses


class FastPath:
    """A guard, and the entry that serves the calls which pass it."""

    __slots__ = ("__weakref__", "entry", "guard")

    def __init__(self, guard: Guard, entry: Any) -> None:
        self.guard, self.entry = guard, entry


def _never(*call: Any) -> None:
    return None


def with_shortcut(shortcuts: tuple[FastPath, ...], new: FastPath) -> tuple[FastPath, ...]:
    """`shortcuts` with one in front. A tuple, so that other threads can go on reading it."""
    kept = [old for old in shortcuts if old is not new and not old.entry.is_retired]
    return (new, *kept[: MAX_SHORTCUTS - 1])


class Guarded(Item):
    """An item that shortcuts lead to."""

    shortcuts: tuple[FastPath, ...] = ()

    def shortcut_for(self, call: Sequence[Any], make: Callable[[], Guard]) -> FastPath:
        """One whose guard `call` passes."""
        for shortcut in self.shortcuts:
            if shortcut.guard(*call) is not None:
                return shortcut
        shortcut = FastPath(make(), self)
        with lock:
            self.shortcuts = shortcut, *self.shortcuts
            self.disarm(keep=0 if self.is_retired else 8)
        return shortcut

    def disarm(self, keep: int = 0) -> None:
        dropped, self.shortcuts = self.shortcuts[keep:], self.shortcuts[:keep]
        for shortcut in dropped:
            shortcut.guard = _never

    def retire(self) -> None:
        super().retire()
        self.disarm()


Signature = tuple[Any, ...]  # the settings in force, and then the type of each leaf


def _settings() -> Hashable:
    return core.is_tracing(), core.trace_context()


def signature_of(leaves: Sequence[Any]) -> Signature:
    return _settings(), *map(core.aval_of, leaves)


class EntryKey(NamedTuple):
    graph: Hashable
    options: Hashable
    anchors: tuple[Any, ...] | None  # unless the entry serves every call of equal value


class CacheEntry(Guarded):
    """The traces of the calls that have one key: a variant for each signature."""

    def __init__(self, key: EntryKey, reading: ReadOptions) -> None:
        self.key, self.reading = key, reading
        self.variants: dict[Signature, Specialisation] = {}
        self.variant: Specialisation | None = None  # if there is just one
        self.targets: dict[int, Any] = {}  # node -> the very object that a callback or rule holds
        self.pick: Callable[[Sequence[Any]], Specialisation] = _missing
        self._watches: list[Any] = []

    def add(self, signature: Signature, variant: "Specialisation") -> None:
        others = [(s, v) for s, v in self.variants.items() if s != signature]
        self._set(dict([*others[1 - MAX_VARIANTS :], (signature, variant)]))
        variant.program.users.add(self)

    def forget(self, program: Program) -> None:
        self._set({s: v for s, v in self.variants.items() if v.program is not program})

    def _set(self, variants: dict[Signature, "Specialisation"]) -> None:
        self.variants = variants
        self.pick = _Picker(variants) if len(variants) > 1 else _missing
        self.variant = next(iter(variants.values())) if len(variants) == 1 else None

    def die_with(self, objects: Iterable[Any]) -> None:
        reference = weakref.ref(self)

        def discard(_: Any, is_finalizing: Any = sys.is_finalizing) -> None:
            if not is_finalizing() and (entry := reference()) is not None:
                entries.discard(entry.key, entry)

        self._watches = [weakref.ref(value, discard) for value in objects if value is not None]

    def retire(self) -> None:
        super().retire()
        _Counts.hits, self.calls = _Counts.hits + self.calls, 0
        self._set({})


def _missing(leaves: Sequence[Any]) -> Any:
    raise CacheMiss


class _Picker:
    """Finds the variant for some leaves by looking at as few of them as tell the variants apart."""

    def __init__(self, variants: dict[Signature, "Specialisation"]) -> None:
        self.variants = variants
        self.found: dict[Hashable, Specialisation] = {}
        self.places: list[int] | None = None  # in a signature

    def __call__(self, leaves: Sequence[Any]) -> "Specialisation":
        if self.places is None:
            self.places = self._telling_places()
        look = tuple([_look(leaves[place - 1]) if place else _settings() for place in self.places])
        variant = self.found.get(look)
        if variant is None:
            if (variant := self.variants.get(signature_of(leaves))) is None:
                raise CacheMiss
            self.found[look] = variant
        return variant

    def _telling_places(self) -> list[int]:
        places: list[int] = []
        groups: list[Any] = [()] * len(self.variants)
        for place, column in enumerate(zip(*self.variants)):
            if column.count(column[0]) < len(column):
                split = list(zip(groups, column))
                if len(set(split)) > len(set(groups)):
                    places, groups = [*places, place], split
        return places


def _look(leaf: Any) -> Any:
    return getattr(leaf, "aval", None) or (
        type(leaf),
        getattr(leaf, "shape", None),
        getattr(leaf, "dtype", None),
    )


class CodeCache:
    """What is remembered of the callables that one piece of code has given rise to."""

    def __init__(self) -> None:
        self.shortcuts: tuple[FastPath, ...] = ()
        self.entries: weakref.WeakSet[CacheEntry] = weakref.WeakSet()
        self.history: Any = None
        self.jitted: Any = None  # for control flow, which has no object of its own to keep


entries: BoundedCache[CacheEntry] = BoundedCache(max_items=1024, max_bytes=2**30)
snapshots: BoundedCache[Any] = BoundedCache(max_items=256, max_bytes=2**30)
sites: dict[Hashable, CodeCache] = {}


def site_for(hint: Hashable) -> CodeCache:
    with lock:
        site = sites[hint] = sites.pop(hint) if hint in sites else CodeCache()
        if len(sites) > MAX_SITES:
            del sites[next(iter(sites))]
        return site


def hint_for(function: Any) -> int:
    """A cheap guess at which callables are rebuilt versions of each other. It may be wrong."""
    for _ in _DEPTH:
        cls = type(function)
        if cls is FunctionType:
            if (inner := getattr(function, "__wrapped__", None)) is None:
                return id(function.__code__)
        elif cls is MethodType:
            inner = function.__func__
        elif issubclass(cls, functools.partial):
            inner = function.func
        elif "_is_jitted" in cls.__dict__:  # `hasattr` takes five times as long to fail
            inner = function.__wrapped__
        elif (inner := getattr(function, "__dict__", {}).get("__wrapped__")) is None:
            break
        function = inner
    return id(cls)


def count_miss() -> None:
    with lock:
        _Counts.misses += 1


class CacheInfo(NamedTuple):
    """Calls that took a shortcut, calls that traced, and the programs allowed and held."""

    hits: int
    misses: int
    maxsize: int
    currsize: int


def cache_info() -> CacheInfo:
    """Statistics on `jit` and the control-flow functions since the last `clear_cache()`.

    Returns a named tuple, as in `functools`: `hits` and `misses` count the calls that skipped the
    trace and those that traced, and `maxsize` and `currsize` are in programs.

    >>> jitonce.clear_cache()
    >>> results = [jitonce.jit(lambda x: x + 1)(1.0) for _ in range(3)]
    >>> jitonce.cache_info()
    CacheInfo(hits=2, misses=1, maxsize=256, currsize=1)
    """
    hits = _Counts.hits + sum(entry.calls for entry in entries.items())
    return CacheInfo(hits, _Counts.misses, programs.max_items, len(programs))


def clear_cache() -> None:
    """Forgets every trace, compiled program and stable value, and resets `cache_info()`.

    That includes the programs that `reuse` holds.

    >>> y = jitonce.jit(lambda x: x + 1)(1.0)
    >>> jitonce.clear_cache()
    >>> jitonce.cache_info().currsize
    0
    """
    for table in (entries, snapshots, *TABLES):
        table.clear()
    with lock:
        sites.clear()
        _Counts.hits = _Counts.misses = 0
    scope.renew()

"""The cache of traced calls, which lets an equal call run without tracing."""

import functools
import sys
import threading
import weakref
from collections.abc import Callable, Hashable, Iterable, Sequence
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from jitonce._capture.facts import ReadOptions
from jitonce._capture.guard import Guard
from jitonce._compat import core
from jitonce._compat.patches import Patches
from jitonce._jit import trace_scope
from jitonce._programs.bounded_cache import BoundedCache, CacheItem
from jitonce._programs.program import CACHES, CacheMiss, Program, programs
from jitonce._programs.tokens import Same, Token, WeakSame

if TYPE_CHECKING:
    from jitonce._jit.jit import Jitted
    from jitonce._jit.reasons import TraceHistory
    from jitonce._jit.specialisation import Specialisation

MAX_FAST_PATHS = 32  # for one function or `CodeCache`
MAX_SPECIALISATIONS = 256  # for one entry
MAX_CODE_CACHES = 512

_WRAPPER_DEPTH = range(8)  # how many nested wrappers `hint_for` looks through

lock = threading.RLock()


class _Counts:
    """The totals behind `cache_info`."""

    hits = misses = 0  # the hits of entries that are gone, and all misses


class FastPath:
    """A guard, and the entry that serves the calls which pass it."""

    __slots__ = ("__weakref__", "entry", "guard")

    def __init__(self, guard: Guard, entry: Any) -> None:
        # The entry is a `CacheEntry` for `jit`, and a `Snapshot` for `stable`.
        self.guard, self.entry = guard, entry


def _never(*call: object) -> None:
    """The guard of a fast path that has been dropped."""
    return None


def with_fast_path(fast_paths: tuple[FastPath, ...], new: FastPath) -> tuple[FastPath, ...]:
    """A copy of `fast_paths` with `new` first. Other threads may still read the old tuple."""
    kept = [old for old in fast_paths if old is not new and not old.entry.is_retired]
    return (new, *kept[: MAX_FAST_PATHS - 1])


class GuardedItem(CacheItem):
    """A cached item that fast paths lead to. They stop matching when it is retired."""

    fast_paths: tuple[FastPath, ...] = ()

    def fast_path_for(self, call: Sequence[object], make: Callable[[], Guard]) -> FastPath:
        """A fast path whose guard `call` passes. If there is none, `make` compiles a new guard."""
        for fast_path in self.fast_paths:
            if fast_path.guard(*call) is not None:
                return fast_path
        fast_path = FastPath(make(), self)
        with lock:
            self.fast_paths = fast_path, *self.fast_paths
            self.drop_fast_paths(keep=0 if self.is_retired else 8)
        return fast_path

    def drop_fast_paths(self, keep: int = 0) -> None:
        """Drops all but the newest `keep` fast paths, and makes their guards fail from now on."""
        dropped, self.fast_paths = self.fast_paths[keep:], self.fast_paths[:keep]
        for fast_path in dropped:
            fast_path.guard = _never

    def retire(self) -> None:
        super().retire()
        self.drop_fast_paths()


CallSignature = tuple[Any, ...]  # the settings in force, and then the type of each leaf


def _settings() -> Hashable:
    return core.is_tracing(), core.trace_context()


def signature_of(leaves: Sequence[object]) -> CallSignature:
    return _settings(), *map(core.aval_of, leaves)


class EntryKey(NamedTuple):
    """What a call is looked up by."""

    graph: Hashable
    options: Hashable
    identity_keys: tuple[Token, ...] | None  # None if it serves every call of equal value


class CacheEntry(GuardedItem):
    """The traces of the calls that have one key, with a specialisation for each signature."""

    def __init__(self, key: EntryKey, read_options: ReadOptions, patches: Patches) -> None:
        self.key, self.read_options, self.patches = key, read_options, patches
        self.specialisations: dict[CallSignature, Specialisation] = {}
        self.only_specialisation: Specialisation | None = None
        # Node -> the very object that a callback or a derivative rule holds
        self.held_objects: dict[int, Same | WeakSame] = {}
        self.pick: Callable[[Sequence[object]], Specialisation] = _missing
        self._watches: list[weakref.ref[object]] = []

    def add(self, signature: CallSignature, specialisation: "Specialisation") -> None:
        others = [(s, v) for s, v in self.specialisations.items() if s != signature]
        self._set(dict([*others[1 - MAX_SPECIALISATIONS :], (signature, specialisation)]))
        specialisation.program.users.add(self)

    def forget(self, program: Program) -> None:
        self._set({s: v for s, v in self.specialisations.items() if v.program is not program})

    def _set(self, specialisations: dict[CallSignature, "Specialisation"]) -> None:
        self.specialisations = specialisations
        self.pick = _SpecialisationPicker(specialisations) if len(specialisations) > 1 else _missing
        self.only_specialisation = (
            next(iter(specialisations.values())) if len(specialisations) == 1 else None
        )

    def discard_with(self, objects: Iterable[object]) -> None:
        """Has the entry removed from the cache as soon as any of these objects is collected."""
        reference = weakref.ref(self)

        def discard(_: object, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
            if not is_finalizing() and (entry := reference()) is not None:
                entries.discard(entry.key, entry)

        self._watches = [weakref.ref(value, discard) for value in objects if value is not None]

    def retire(self) -> None:
        super().retire()
        _Counts.hits, self.calls = _Counts.hits + self.calls, 0
        self._set({})


def _missing(leaves: Sequence[object]) -> NoReturn:
    raise CacheMiss


class _SpecialisationPicker:
    """Finds the specialisation for some leaves, by looking only at those that tell them apart."""

    def __init__(self, specialisations: dict[CallSignature, "Specialisation"]) -> None:
        self.specialisations = specialisations
        self.found: dict[Hashable, Specialisation] = {}
        self.positions: list[int] | None = None  # in a signature, where 0 is the settings

    def __call__(self, leaves: Sequence[object]) -> "Specialisation":
        if self.positions is None:
            self.positions = self._distinguishing_positions()
        types = tuple([_type_key(leaves[p - 1]) if p else _settings() for p in self.positions])
        specialisation = self.found.get(types)
        if specialisation is None:
            if (specialisation := self.specialisations.get(signature_of(leaves))) is None:
                raise CacheMiss
            self.found[types] = specialisation
        return specialisation

    def _distinguishing_positions(self) -> list[int]:
        positions: list[int] = []
        groups: Sequence[Hashable] = [()] * len(self.specialisations)
        for position, column in enumerate(zip(*self.specialisations)):
            if column.count(column[0]) < len(column):
                split = list(zip(groups, column))
                if len(set(split)) > len(set(groups)):
                    positions, groups = [*positions, position], split
        return positions


def _type_key(leaf: object) -> object:
    """A cheap stand-in for the abstract value of a leaf."""
    return getattr(leaf, "aval", None) or (
        type(leaf),
        getattr(leaf, "shape", None),
        getattr(leaf, "dtype", None),
    )


class CodeCache:
    """The fast paths, entries and trace history of all callables made from one piece of code."""

    def __init__(self) -> None:
        self.fast_paths: tuple[FastPath, ...] = ()
        self.entries: weakref.WeakSet[CacheEntry] = weakref.WeakSet()
        self.history: TraceHistory | None = None
        # For control flow, which has no object of its own to keep.
        self.jitted: Jitted[..., Any] | None = None


entries: BoundedCache[CacheEntry] = BoundedCache(max_items=1024, max_bytes=2**30)
snapshots: BoundedCache[Any] = BoundedCache(max_items=256, max_bytes=2**30)  # those of `stable`
code_caches: dict[Hashable, CodeCache] = {}


def code_cache_for(hint: Hashable) -> CodeCache:
    with lock:
        code_cache = code_caches[hint] = (
            code_caches.pop(hint) if hint in code_caches else CodeCache()
        )
        if len(code_caches) > MAX_CODE_CACHES:
            del code_caches[next(iter(code_caches))]
        return code_cache


def hint_for(function: Any) -> int:
    """A cheap key that rebuilt versions of one callable are likely to share. It may be wrong."""
    for _ in _WRAPPER_DEPTH:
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
    """Calls that skipped the trace, calls that traced, and the programs allowed and held."""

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
    for table in (entries, snapshots, *CACHES):
        table.clear()
    with lock:
        code_caches.clear()
        _Counts.hits = _Counts.misses = 0
    trace_scope.renew()

"""Shares executables among lowered programs whose modules are equal. Every compile passes here."""

import contextlib
import dataclasses
import enum
import hashlib
import threading
import time
from collections.abc import Iterator
from typing import Any

from jitonce._compat import events, hooks, lowering
from jitonce._programs.bounded_cache import BoundedCache, CacheItem
from jitonce._programs.callbacks import shared_callback_token
from jitonce._programs.program import BYTES_PER_PROGRAM
from jitonce._programs.tokens import Equal, Key
from jitonce._reuse.records import (
    CompileContext,
    DiskCacheLoad,
    Listeners,
    NewCompile,
    SharedExecutable,
)
from jitonce._reuse.store_client import StoreClient

# An executable's size is estimated from its module's. What is beyond a MiB is taken for constants.
_BYTES_PER_BYTE, _LARGEST_CODE = 64, 2**20


class ModuleLookup(enum.Enum):
    """How a module is looked up."""

    NONE = "its jaxpr has been, and will hold the executable"
    CODE = "by its code"
    LINES = "by its source lines too, since the caller of `.compile()` may read them"


@dataclasses.dataclass
class ExpectedModule:
    """A module that is about to be compiled."""

    lookup: ModuleLookup
    context: CompileContext
    stored_as: str | None = None  # afterwards, the key of its executable if the store has that


class _ExpectedByThread(threading.local):
    """Holds, for each thread, the module that it expects to compile next."""

    expected: ExpectedModule | None = None


class _CachedExecutable(CacheItem):
    def __init__(self, executable: Any, seconds: float) -> None:
        self.executable, self.seconds = executable, seconds


class ModuleCache:
    """Finds a lowered module's executable in memory or in the store, or else compiles it."""

    def __init__(self, cache: BoundedCache[Any], listeners: Listeners) -> None:
        self._cache, self._listeners, self._thread_state = cache, listeners, _ExpectedByThread()

    def executable_for(self, module: lowering.PendingCompile, client: StoreClient | None) -> Any:
        expected = self._thread_state.expected or ExpectedModule(
            ModuleLookup.LINES, CompileContext()
        )
        lookup = expected.lookup
        if lookup is ModuleLookup.LINES:
            client = None  # Its caller may serialise it, and a loaded executable loses its code.
        key, stored_key, size = None, None, 0
        if lookup is not ModuleLookup.NONE or client is not None:
            with contextlib.suppress(Exception):
                content = module.content(with_lines=lookup is ModuleLookup.LINES)
                if not lowering.names_python_objects(content):
                    digest, size = hashlib.sha256(content).digest(), _size(content)
                    key = None if lookup is ModuleLookup.NONE else _key(module, digest, lookup)
                    stored_key = client and client.module_key(module, digest)
                del content
        if key is not None and (found := self._cache.get(key)) is not None:
            found.calls += 1
            self._listeners.notify(SharedExecutable(found.seconds))
            return found.executable
        if client and stored_key and (loaded := client.load(stored_key, module)):
            made, expected.stored_as = _CachedExecutable(*loaded), stored_key
            self._listeners.notify(SharedExecutable(made.seconds, is_from_store=True))
        else:
            made, is_new = self._compile(module, expected.context)
            if is_new and client and stored_key:
                is_saved = client.save(stored_key, module.name, made.executable, made.seconds)
                expected.stored_as = stored_key if is_saved else None
        if key is not None:
            made.size = size
            self._cache.put(key, made)
        return made.executable

    def _compile(
        self, module: lowering.PendingCompile, context: CompileContext
    ) -> tuple[_CachedExecutable, bool]:
        """Compiles a module. Also returns whether XLA made it, and none of JAX's caches."""
        start = time.perf_counter()
        with events.stages() as stages:
            made = _CachedExecutable(module.compile(), time.perf_counter() - start)
        if events.Stage.LOAD in stages:
            self._listeners.notify(DiskCacheLoad())
        else:
            self._listeners.notify(NewCompile.here(module.name, made.seconds, context))
        return made, events.Stage.COMPILE in stages

    @contextlib.contextmanager
    def expecting(self, lookup: ModuleLookup, context: CompileContext) -> Iterator[ExpectedModule]:
        """Says how to look up and report the module that this thread compiles in the block."""
        earlier = self._thread_state.expected  # a lowering rule may run a program
        self._thread_state.expected = expected = ExpectedModule(lookup, context)
        try:
            yield expected
        finally:
            self._thread_state.expected = earlier


def _key(module: lowering.PendingCompile, digest: bytes, lookup: ModuleLookup) -> Key:
    context, options = hooks.settings()
    callbacks = map(shared_callback_token, module.callbacks)
    return Key(digest, lookup, module.signature, context, Equal(options), *callbacks)


def _size(content: bytes) -> int:
    return BYTES_PER_PROGRAM + _BYTES_PER_BYTE * min(len(content), _LARGEST_CODE) + len(content)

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
from jitonce._programs.bounded_cache import BoundedCache, Item
from jitonce._programs.callbacks import shared_callback_token
from jitonce._programs.program import BYTES_PER_PROGRAM
from jitonce._programs.tokens import Equal, Key
from jitonce._reuse.records import Listeners, Loaded, NewCompile, Occasion, Shared
from jitonce._reuse.storing import Storage

# An executable's size is estimated from its module's. What is beyond a MiB is taken for constants.
_BYTES_PER_BYTE, _LARGEST_CODE = 64, 2**20


class Lookup(enum.Enum):
    """How a module is looked up."""

    NONE = "its jaxpr has been, and will hold the executable"
    CODE = "by its code"
    LINES = "by its source lines too, since the caller of `.compile()` may read them"


@dataclasses.dataclass
class ExpectedModule:
    """A module that is about to be compiled."""

    lookup: Lookup
    occasion: Occasion
    stored_as: str | None = None  # afterwards, the key of its executable if the store has that


class _Next(threading.local):
    expected: ExpectedModule | None = None


class _CachedExecutable(Item):
    def __init__(self, executable: Any, seconds: float) -> None:
        self.executable, self.seconds = executable, seconds


class Modules:
    def __init__(self, table: BoundedCache[Any], listeners: Listeners) -> None:
        self._table, self._listeners, self._next = table, listeners, _Next()

    def executable_for(self, module: lowering.PendingCompile, storage: Storage | None) -> Any:
        expected = self._next.expected or ExpectedModule(Lookup.LINES, Occasion())
        lookup = expected.lookup
        if lookup is Lookup.LINES:
            storage = None  # Its caller may serialise it, and a loaded executable loses its code.
        key, stored_key, size = None, None, 0
        if lookup is not Lookup.NONE or storage is not None:
            with contextlib.suppress(Exception):
                content = module.content(with_lines=lookup is Lookup.LINES)
                if not lowering.names_python_objects(content):
                    digest, size = hashlib.sha256(content).digest(), _size(content)
                    key = None if lookup is Lookup.NONE else _key(module, digest, lookup)
                    stored_key = storage and storage.module_key(module, digest)
                del content
        if key is not None and (found := self._table.get(key)) is not None:
            found.calls += 1
            self._listeners.tell(Shared(found.seconds))
            return found.executable
        if storage and stored_key and (loaded := storage.load(stored_key, module)):
            made, expected.stored_as = _CachedExecutable(*loaded), stored_key
            self._listeners.tell(Shared(made.seconds, is_from_store=True))
        else:
            made, is_new = self._compile(module, expected.occasion)
            if is_new and storage and stored_key:
                is_saved = storage.save(stored_key, module.name, made.executable, made.seconds)
                expected.stored_as = stored_key if is_saved else None
        if key is not None:
            made.size = size
            self._table.put(key, made)
        return made.executable

    def _compile(
        self, module: lowering.PendingCompile, occasion: Occasion
    ) -> tuple[_CachedExecutable, bool]:
        """And whether XLA has just made it, so that it came from none of JAX's caches."""
        start = time.perf_counter()
        with events.stages() as stages:
            made = _CachedExecutable(module.compile(), time.perf_counter() - start)
        if events.Stage.LOAD in stages:
            self._listeners.tell(Loaded())
        else:
            self._listeners.tell(NewCompile.here(module.name, made.seconds, occasion))
        return made, events.Stage.COMPILE in stages

    @contextlib.contextmanager
    def expecting(self, lookup: Lookup, occasion: Occasion) -> Iterator[ExpectedModule]:
        earlier = self._next.expected  # a lowering rule may run a program
        self._next.expected = expected = ExpectedModule(lookup, occasion)
        try:
            yield expected
        finally:
            self._next.expected = earlier


def _key(module: lowering.PendingCompile, digest: bytes, lookup: Lookup) -> Key:
    context, options = hooks.settings()
    callbacks = map(shared_callback_token, module.callbacks)
    return Key(digest, lookup, module.signature, context, Equal(options), *callbacks)


def _size(content: bytes) -> int:
    return BYTES_PER_PROGRAM + _BYTES_PER_BYTE * min(len(content), _LARGEST_CODE) + len(content)

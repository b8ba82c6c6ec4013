"""Shares executables among lowered programs whose modules are equal. Every compile passes here."""

import contextlib
import enum
import hashlib
import threading
import time
from collections.abc import Iterator
from typing import Any

from jitonce._compat import events, hooks, lowering
from jitonce._programs.callbacks import shared_callback_token
from jitonce._programs.program import BYTES_PER_PROGRAM
from jitonce._programs.table import Item, Table
from jitonce._programs.tokens import Equal, Key
from jitonce._reuse.tally import Occasion, Tallies

# An executable's size is estimated from its module's. What is beyond a MiB is taken for constants.
_BYTES_PER_BYTE, _LARGEST_CODE = 64, 2**20


class Lookup(enum.Enum):
    """How a module is looked up."""

    NONE = "its jaxpr has been, and will hold the executable"
    CODE = "by its code"
    LINES = "by its source lines too, since the caller of `.compile()` may read them"


class _Next(threading.local):
    """What is known of the module that this thread is about to compile."""

    lookup, occasion = Lookup.LINES, Occasion()


class _Compiled(Item):
    def __init__(self, executable: Any, seconds: float, size: int) -> None:
        self.executable, self.seconds, self.size = executable, seconds, size


class Modules:
    def __init__(self, table: Table[Any], tallies: Tallies) -> None:
        self._table, self._tallies, self._next = table, tallies, _Next()

    def executable_for(self, module: lowering.Module) -> Any:
        key, size = None, 0
        if self._next.lookup is not Lookup.NONE:
            with contextlib.suppress(Exception):
                key, size = _key(module, with_lines=self._next.lookup is Lookup.LINES)
        if key is not None and (found := self._table.get(key)) is not None:
            found.calls += 1
            self._tallies.add_shared(found.seconds)
            return found.executable
        start = time.perf_counter()
        with events.stages() as stages:
            executable = module.compile()
        seconds = time.perf_counter() - start
        if events.Stage.LOAD in stages:
            self._tallies.add_loaded()
        else:
            self._tallies.add_compiled(module.name, seconds, self._next.occasion)
        if key is not None:
            self._table.put(key, _Compiled(executable, seconds, size))
        return executable

    @contextlib.contextmanager
    def expecting(self, lookup: Lookup, occasion: Occasion) -> Iterator[None]:
        earlier = self._next.lookup, self._next.occasion  # a lowering rule may run a program
        self._next.lookup, self._next.occasion = lookup, occasion
        try:
            yield
        finally:
            self._next.lookup, self._next.occasion = earlier


def _key(module: lowering.Module, with_lines: bool) -> tuple[Key | None, int]:
    content = module.content(with_lines)
    if lowering.names_python_objects(content):
        return None, 0
    digest, (context, options) = hashlib.sha256(content).digest(), hooks.settings()
    callbacks = map(shared_callback_token, module.callbacks)
    size = BYTES_PER_PROGRAM + _BYTES_PER_BYTE * min(len(content), _LARGEST_CODE) + len(content)
    return Key(digest, module.signature, context, Equal(options), *callbacks), size

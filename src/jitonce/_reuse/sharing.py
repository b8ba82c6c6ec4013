"""Answers JAX's requests for executables from a table.

A program is looked up by its jaxpr, which spares lowering as well. One whose jaxpr cannot vouch for
it is lowered, with its varying data as arguments all the same, and is looked up by its module.
"""

import contextlib
import enum
import hashlib
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any

import jax

from jitonce._compat import hooks
from jitonce._programs.callbacks import shared_callback_token
from jitonce._programs.datum import Datum, Kind
from jitonce._programs.lifting import lifted
from jitonce._programs.outline import Outline, outline_of
from jitonce._programs.program import BYTES_PER_EQUATION, BYTES_PER_PROGRAM
from jitonce._programs.table import Item, Table
from jitonce._programs.tokens import Equal, Key
from jitonce._reuse import family as families
from jitonce._reuse.family import Family, Pattern, Version
from jitonce._reuse.tally import Tally

_BYTES_PER_MODULE_BYTE = 16  # an executable's size, estimated from that of its module's code


class _Lookup(enum.Enum):
    """How the module that this thread is about to compile is looked up."""

    NONE = "its jaxpr has been, and will hold the executable"
    CODE = "by its code"
    LINES = "by its source lines too, since the caller of `.compile()` may read them"


class _Thread(threading.local):
    lookup = _Lookup.LINES
    is_first_lift = False


class _Compiled(Item):
    """The executable of a module."""

    def __init__(self, executable: Any, seconds: float, size: int) -> None:
        self.executable, self.seconds, self.size = executable, seconds, size


class Sharer:
    def __init__(self, table: Table[Any]) -> None:
        self.table = table
        self.tallies: tuple[Tally, ...] = ()
        self.is_exact = False
        self._thread = _Thread()

    def on_call(self, call: hooks.Call) -> hooks.Ready:
        if not call.note:
            with jax.transfer_guard("allow"):  # JAX reads a program's constants unguarded too
                call.note.append(self._prepare(call))
        return call.note[0]

    def on_module(self, module: hooks.Module) -> Any:
        key, size = self._module_key(module)
        if key is not None and (found := self.table.get(key)) is not None:
            found.calls += 1
            self._count_shared(found.seconds)
            return found.executable
        start = time.perf_counter()
        executable = module.compile()
        seconds = time.perf_counter() - start
        for tally in self.tallies:
            tally.add_compiled(module.name, seconds, self._thread.is_first_lift)
        if key is not None:
            self.table.put(key, _Compiled(executable, seconds, size))
        return executable

    def first_pattern(self, data: Sequence[Datum]) -> Pattern:
        return families.as_made(data)

    def _prepare(self, call: hooks.Call) -> hooks.Ready:
        try:
            outline = outline_of(call.jaxpr)
            key = self._family_key(call, outline)
        except Exception:
            key = None
        if key is None:
            return self._plain(call)
        if (family := self.table.get(key)) is None:
            version, ready = self._compile(call, outline, self.first_pattern(outline.data))
            family = Family(hooks.results_of(ready.executable))
            family.add(version)
            self.table.put(key, family)
            return ready
        family.calls += 1
        try:
            if found := self._from_family(call, outline, key, family):
                return found
        except Exception:  # If the fault is the program's own, JAX raises it again below.
            family.can_lift = False
        return self._plain(call)

    def _from_family(
        self, call: hooks.Call, outline: Outline, key: Key, family: Family
    ) -> hooks.Ready | None:
        known = family.find(outline.data)
        if known is not None and known.executable is not None:
            ready = _with_data(known.executable, families.arguments(known.pattern, outline.data))
            self._count_shared(known.seconds)
            return ready
        if not family.can_lift or (known is None and call.was_lowered()):
            return None
        pattern = family.widened(outline.data) if known is None else known.pattern
        is_first_lift = known is None and len(family.versions) == 1
        version, ready = self._compile(call, outline, pattern, is_first_lift)
        # XLA chooses the shardings of results, and may choose others when it has more inputs.
        if not outline.is_opaque or known is None:
            family.can_lift = hooks.results_of(ready.executable) == family.results
        if not family.can_lift:
            return None
        if known is None:
            family.add(version)
            self.table.put(key, family)
        return ready

    def _plain(self, call: hooks.Call) -> hooks.Ready:
        with self._compiling(_Lookup.CODE):
            return hooks.Ready(call.compile(call.jaxpr))

    def _compile(
        self, call: hooks.Call, outline: Outline, pattern: Pattern, is_first_lift: bool = False
    ) -> tuple[Version, hooks.Ready]:
        start = time.perf_counter()
        jaxpr, inputs = call.jaxpr, families.inputs_of(pattern)
        if data := families.arguments(pattern, outline.data):
            jaxpr = lifted(jaxpr, outline, inputs, data)
        with self._compiling(_Lookup.CODE if outline.is_opaque else _Lookup.NONE, is_first_lift):
            executable = call.compile(jaxpr, [datum.host for datum in data])
        seconds = time.perf_counter() - start
        version = Version(pattern, None, seconds, BYTES_PER_EQUATION * outline.equations // 16)
        if not outline.is_opaque:
            held = {id(d.host): d.host.nbytes for d, i in zip(outline.data, inputs) if i is None}
            size = BYTES_PER_PROGRAM + BYTES_PER_EQUATION * outline.equations + sum(held.values())
            version = Version(pattern, executable, seconds, size)
        return version, _with_data(executable, data)

    def _family_key(self, call: hooks.Call, outline: Outline) -> Key:
        devices = call.devices()
        free = set() if self.is_exact else {Kind.VALUE}
        if free and len(devices) == 1:  # Across devices, a moving slice gathers the whole array.
            free.add(Kind.START)
            if devices.pop().platform == "cpu":  # A GPU would ask the host about every turn.
                free.add(Kind.COUNT)
        fixed = [datum.content() for datum in outline.data if datum.kind not in free]
        context, options = hooks.settings()
        return Key(
            outline.key, outline.is_opaque, call.signature, context, Equal(options), len(free), *fixed
        )

    def _module_key(self, module: hooks.Module) -> tuple[Key | None, int]:
        if (lookup := self._thread.lookup) is not _Lookup.NONE:
            with contextlib.suppress(Exception):
                if (content := module.content(lookup is _Lookup.LINES)) is not None:
                    digest, (context, options) = hashlib.sha256(content).digest(), hooks.settings()
                    callbacks = map(shared_callback_token, module.callbacks)
                    key = Key(digest, module.signature, context, Equal(options), *callbacks)
                    code = _BYTES_PER_MODULE_BYTE * min(len(content), 2**22)
                    return key, BYTES_PER_PROGRAM + code + len(content)
        return None, 0

    @contextlib.contextmanager
    def _compiling(self, lookup: _Lookup, is_first_lift: bool = False) -> Iterator[None]:
        thread = self._thread
        earlier = thread.lookup, thread.is_first_lift  # a lowering rule may run a program
        thread.lookup, thread.is_first_lift = lookup, is_first_lift
        try:
            yield
        finally:
            thread.lookup, thread.is_first_lift = earlier

    def _count_shared(self, seconds: float) -> None:
        for tally in self.tallies:
            tally.add_shared(seconds)


def _with_data(executable: Any, data: Sequence[Datum]) -> hooks.Ready:
    leading = hooks.place(executable, [datum.host for datum in data]) if data else []
    return hooks.Ready(executable, leading)

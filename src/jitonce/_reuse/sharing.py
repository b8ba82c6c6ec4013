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

# Sizes are estimates: an executable's from its module's code, and a key's from its executable's.
_BYTES_PER_MODULE_BYTE, _LARGEST_CODE, _CODE_PER_KEY = 64, 2**20, 16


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
        ready = None if key is None else self._from_family(call, outline, key)
        if ready is None:
            with self._compiling(_Lookup.CODE):
                return call.compile(call.jaxpr)
        return ready

    def _from_family(self, call: hooks.Call, outline: Outline, key: Key) -> hooks.Ready | None:
        """None if the program is better compiled as it is."""
        family, data = self.table.setdefault(key, Family()), outline.data
        family.calls += 1
        if (known := family.find(data)) is None:
            pattern = family.widened(data) if family.versions else self.first_pattern(data)
        elif known.executable is None:
            pattern = known.pattern
        else:
            self._count_shared(known.seconds)
            return _with_data(
                hooks.Ready(known.executable), families.arguments(known.pattern, data)
            )
        arguments = families.arguments(pattern, data)
        if arguments and (not family.can_lift or (known is None and call.was_lowered())):
            return None
        is_first_lift = known is None and len(family.versions) == 1
        try:
            version, ready = self._compile(call, outline, pattern, is_first_lift)
        except Exception:
            if not arguments:
                raise
            family.can_lift = False  # If the fault is the program's own, JAX raises it again.
            return None
        # XLA chooses the shardings of results, and may choose others when it has more inputs.
        results = hooks.results_of(ready.executable)
        if family.versions and results != family.results:
            family.can_lift = False
            return None if arguments else ready
        if known is None and not family.is_retired:
            family.results = results
            family.add(version)
            self.table.put(key, family)
        return ready

    def _compile(
        self, call: hooks.Call, outline: Outline, pattern: Pattern, is_first_lift: bool
    ) -> tuple[Version, hooks.Ready]:
        start = time.perf_counter()
        jaxpr, inputs = call.jaxpr, families.inputs_of(pattern)
        if arguments := families.arguments(pattern, outline.data):
            jaxpr = lifted(jaxpr, outline, inputs, arguments)
        with self._compiling(_Lookup.CODE if outline.is_opaque else _Lookup.NONE, is_first_lift):
            ready = call.compile(jaxpr, [datum.array for datum in arguments])
        seconds, code = time.perf_counter() - start, BYTES_PER_EQUATION * outline.equations
        if outline.is_opaque or ready.leading:
            version = Version(pattern, None, seconds, code // _CODE_PER_KEY)
        else:
            held = {id(d.array): d.array.nbytes for d, i in zip(outline.data, inputs) if i is None}
            size = BYTES_PER_PROGRAM + code + sum(held.values())
            version = Version(pattern, ready.executable, seconds, size)
        return version, _with_data(ready, arguments)

    def _family_key(self, call: hooks.Call, outline: Outline) -> Key:
        hoisted = [hooks.placement_of(d.array) for d in outline.data if d.kind is Kind.HOISTED]
        free = self._free_kinds(call.devices())
        fixed = [datum.content() for datum in outline.data if datum.kind not in free]
        context, options = hooks.settings()
        surroundings = call.signature, context, Equal(options), free, outline.is_opaque
        return Key(outline.key, surroundings, *hoisted, *fixed)

    def _free_kinds(self, devices: set[Any]) -> tuple[Kind, ...]:
        """The kinds of data that may become arguments."""
        if self.is_exact:
            return (Kind.HOISTED,)
        if len(devices) > 1:  # A slice that can move would gather the whole array.
            return Kind.HOISTED, Kind.VALUE
        if devices.pop().platform != "cpu":  # The host would be asked about each turn of a loop.
            return Kind.HOISTED, Kind.VALUE, Kind.START
        return tuple(Kind)

    def _module_key(self, module: hooks.Module) -> tuple[Key | None, int]:
        if (lookup := self._thread.lookup) is not _Lookup.NONE:
            with contextlib.suppress(Exception):
                if (content := module.content(lookup is _Lookup.LINES)) is not None:
                    digest, (context, options) = hashlib.sha256(content).digest(), hooks.settings()
                    callbacks = map(shared_callback_token, module.callbacks)
                    key = Key(digest, module.signature, context, Equal(options), *callbacks)
                    code = _BYTES_PER_MODULE_BYTE * min(len(content), _LARGEST_CODE)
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


def _with_data(ready: hooks.Ready, data: Sequence[Datum]) -> hooks.Ready:
    return hooks.place(ready, [datum.array for datum in data]) if data else ready

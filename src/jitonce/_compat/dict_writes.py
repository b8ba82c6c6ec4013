"""Tells which of thousands of dicts have been written to, without going through their items.

Python has no way to ask, but CPython's C API has: a watcher from 3.12 on, and before that a version
number in each dict (PEP 509). A *stamp* changes whenever one of the dicts does.
"""

import atexit
import ctypes
import math
import sys
import types
from collections.abc import Sequence
from typing import Any

import numpy as np

AnyDict = dict[Any, Any]


class _Watcher:
    """Has CPython report each write, so a stamp costs nothing."""

    def __init__(self) -> None:
        self._dicts: list[AnyDict] = []  # kept alive, so that their ids stay theirs
        self._writes: float = 0
        self._last_write: dict[int, float] = {}
        # It is given the event and the dict. The key and the value follow, and are of no use here.
        callback_type = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.c_void_p)
        self._callback = callback_type(self._note)
        self._id: int | None = ctypes.pythonapi.PyDict_AddWatcher(self._callback)
        atexit.register(self._stop)

    def _stop(self) -> None:
        """Ends the reports, since no Python code can run late in a shutdown.

        For the exit handlers that follow, no stamp equals another and all counts as written to.
        """
        ctypes.pythonapi.PyDict_ClearWatcher(self._id)
        self._id, self._writes = None, math.nan

    def _note(self, event: int, address: int) -> int:
        self._last_write[address] = self._writes = self._writes + 1
        return 0

    def add(self, dicts: Sequence[AnyDict]) -> None:
        self._dicts += dicts
        for entries in () if self._id is None else dicts:
            ctypes.pythonapi.PyDict_Watch(self._id, ctypes.py_object(entries))

    def stamp(self) -> float:
        return self._writes

    def written_since(self, stamp: float) -> list[int]:
        """The ids of the dicts that have been written to since the stamp was taken."""
        if self._id is None:
            return list(map(id, self._dicts))
        return [address for address, write in self._last_write.copy().items() if write > stamp]


class _VersionReader:
    """Reads the version numbers of all the dicts in one NumPy call.

    A call of `jit` may pay for that, so it reads their low halves, and in `take`'s fastest mode.
    """

    _OFFSET = object.__basicsize__ + 8  # of `ma_version_tag`, which follows the dict's size

    def __init__(self) -> None:
        self._dicts: list[AnyDict] = []  # kept alive, so that their addresses can be read
        self.add([{}])

    def add(self, dicts: Sequence[AnyDict]) -> None:
        self._dicts += dicts
        addresses = np.array(list(map(id, self._dicts))) + self._OFFSET
        first = int(addresses.min())
        positions = (addresses - first) // 4
        # It spans all memory between the dicts. Nothing but those positions may be read from it.
        layout = {"data": (first, True), "shape": (int(positions.max()) + 1,), "typestr": "<u4"}
        memory = np.asarray(types.SimpleNamespace(__array_interface__=layout | {"version": 3}))
        self.stamp = lambda: memory.take(positions, None, None, "wrap").tobytes()

    def written_since(self, stamp: bytes) -> list[int]:
        """The ids of the dicts that have been written to, or added, since the stamp was taken."""
        old, new = (np.frombuffer(versions, np.uint32) for versions in (stamp, self.stamp()))
        written = [*np.flatnonzero(old != new[: len(old)]).tolist(), *range(len(old), len(new))]
        return [id(self._dicts[position]) for position in written]


# Both have `add`, `stamp` and `written_since`, with stamps of their own type.
DictWrites: Any = _Watcher if sys.version_info >= (3, 12) else _VersionReader

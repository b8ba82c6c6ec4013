"""Notices when Python or NumPy reads the content of a JAX array.

`x[: int(n)] * n` has `n` both in a shape and as a constant, and its jaxpr shows the second alone.
The content leaves an array through a few members of its class, or through the buffer protocol.
Those are wrapped while a thread is watching, and put back when the last one stops.
"""

import contextlib
import ctypes
import functools
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from jitonce._compat.core import ArrayImpl

_MEMBERS = ("_value", "__array__", "__buffer__", "__dlpack__", "unsafe_buffer_pointer")

_thread = threading.local()
_lock = threading.Lock()
_watchers = 0


def _record(array: object) -> None:
    for found in getattr(_thread, "lists", ()):
        found.append(array)


def _recording(member: Any) -> Any:
    """Wraps a method or a property so that each use records the array."""
    if isinstance(member, property):
        return property(_recording(member.fget))

    def method(array: object, *args: object, **kwargs: object) -> object:
        _record(array)
        return member(array, *args, **kwargs)

    return method


def _buffer_switch() -> Callable[[bool], None]:
    """Gives a function that turns the recording of reads through the buffer protocol on or off.

    Python 3.10 and 3.11 have no `__buffer__`, so there the slot in C is wrapped. The layout of a
    type will not change in those versions, and the slot is checked against what Python says it
    holds.
    """
    word = ctypes.c_void_p
    get_slot = ctypes.PYFUNCTYPE(word, ctypes.py_object, ctypes.c_int)(
        ("PyType_GetSlot", ctypes.pythonapi)
    )
    original = get_slot(ArrayImpl, 1)  # Py_bf_getbuffer
    table = word.from_address(id(ArrayImpl) + 20 * ctypes.sizeof(word)).value  # tp_as_buffer
    if not (original and table and (slot := word.from_address(table)).value == original):
        return lambda is_on: None
    prototype = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, word, ctypes.c_int)

    @prototype
    def get_buffer(array: object, view: int, flags: int) -> int:
        _record(array)
        try:
            return prototype(original)(array, view, flags)
        except BufferError:  # NumPy then asks `__array__`
            return -1

    def switch(is_on: bool) -> None:
        slot.value = ctypes.cast(get_buffer, word).value if is_on else original

    return switch


@functools.cache
def _switches() -> list[Callable[[bool], None]]:
    """For each way of reading an array, a function that installs or removes its wrapper."""

    def switch_for(name: str, member: Any) -> Callable[[bool], None]:
        wrapped = _recording(member)
        return lambda is_on: setattr(ArrayImpl, name, wrapped if is_on else member)

    members = vars(ArrayImpl)
    found = [switch_for(name, members[name]) for name in _MEMBERS if name in members]
    is_old_cpython = sys.version_info < (3, 12) and sys.implementation.name == "cpython"
    return [*found, _buffer_switch()] if is_old_cpython else found


def _count(change: int) -> None:
    """Counts the watchers: the first installs the wrappers, and the last removes them."""
    global _watchers
    with _lock:
        was_on, _watchers = bool(_watchers), _watchers + change
        if was_on != bool(_watchers):
            for switch in _switches():
                switch(not was_on)


@contextlib.contextmanager
def watch() -> Iterator[list[jax.Array]]:
    """Collects the arrays that this thread reads. Ask `can_watch` first."""
    found: list[jax.Array] = []
    outer = getattr(_thread, "lists", ())
    _count(1)
    _thread.lists = (*outer, found)
    try:
        yield found
    finally:
        _thread.lists = outer
        _count(-1)


@contextlib.contextmanager
def ignored() -> Iterator[None]:
    """Hides this thread's reads from `watch`. It is for our own, which no trace depends on."""
    outer, _thread.lists = getattr(_thread, "lists", ()), ()
    try:
        yield
    finally:
        _thread.lists = outer


@functools.cache
def can_watch() -> bool:
    """Whether each way of reading is noticed on this Python and this JAX."""

    def is_noticed(read: Callable[[Any], object]) -> bool:
        with jax.ensure_compile_time_eval(), jax.transfer_guard("allow"):
            array = jax.device_put(np.int8(1))
            with watch() as found:
                read(array)
        return any(item is array for item in found)

    try:
        reads: tuple[Callable[[Any], object], ...] = (
            np.asarray,
            bool,
            int,
            float,
            str,
            range,
            lambda a: a.item(),
            lambda a: a.tolist(),
        )
        with ignored():
            return all(map(is_noticed, reads))
    except (TypeError, AttributeError):  # the class cannot be changed
        return False

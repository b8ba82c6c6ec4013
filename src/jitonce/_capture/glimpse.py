"""A cheap look at things that cannot be read, to notice most changes in them all the same.

A glimpse proves nothing. It only serves a kept function, where `jax.jit` would notice nothing at
all. It remembers which objects the nearest few hundred others refer to, and small NumPy arrays.
"""

import collections
import contextlib
import gc
import io
import logging
import operator
import os
import sys
import threading
import weakref
from collections.abc import Collection, Sequence
from types import CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from jitonce._capture import purity
from jitonce._capture.bytecode import usage_of
from jitonce._capture.functions import is_dunder
from jitonce._capture.objects import sample_of
from jitonce._compat import core
from jitonce._origin import JAX_FAMILY, home_of
from jitonce._programs.tokens import ATOMS

MAX_REFERENCES = 600
MAX_FUNCTIONS = 24
MAX_BYTES = 2**16

# The globals of these hold caches, and no settings that a trace would follow.
_FRAMEWORKS = JAX_FAMILY | sys.stdlib_module_names | {"numpy", "scipy", "pandas", "xarray", "torch"}
_ENDS = (
    *(CodeType, FrameType, ModuleType, io.IOBase, logging.Logger, logging.Handler),
    *(threading.Thread, weakref.ref, np.generic, core.PyTreeDef, *core.MACHINERY),
)


class Glimpse:
    """`names` are those that the reachable code uses: what bears one is looked at first."""

    def __init__(self, roots: Sequence[Any], names: Collection[str]) -> None:
        self.roots = roots
        self._names = {*names, "__call__"}
        self.nbytes = 0  # of the arrays that it keeps alive, as far as it has seen
        self._holders: list[Any] = []
        self._namespaces: list[Any] = []
        self._keys: list[str] = []
        self._arrays: list[tuple[np.ndarray, int]] = []
        self._waiting = collections.deque(roots)
        self._room, self._functions, self._bytes = MAX_REFERENCES, MAX_FUNCTIONS, MAX_BYTES
        met: dict[int, Any] = {}
        while self._waiting and self._room > 0:
            item = self._waiting.popleft()
            if type(item) not in ATOMS and id(item) not in met:
                met[id(item)] = item
                self._visit(item)
        self._waiting.clear()
        self._references, self._contents = self._look()

    def __bool__(self) -> bool:
        return bool(self._holders or self._keys or self._arrays)

    def is_unchanged(self) -> bool:
        try:
            references, contents = self._look()
        except KeyError:
            return False
        return (
            len(references) == len(self._references)
            and all(map(operator.is_, references, self._references))
            and contents == self._contents
        )

    def _look(self) -> tuple[list[Any], list[bytes]]:
        references = gc.get_referents(*self._holders)
        references += map(operator.getitem, self._namespaces, self._keys)
        return references, [sample_of(array, limit) for array, limit in self._arrays]

    def _visit(self, item: Any) -> None:
        cls = type(item)
        if cls in weakref.ProxyTypes:
            with contextlib.suppress(ReferenceError, AttributeError):
                self._waiting.append(item.__init__.__self__)
        elif item is os.environ or item is os.getenv:
            self._holders.append(vars(os.environ)["_data"])
        elif cls is FunctionType:
            self._visit_function(item)
        elif cls is MethodType:
            self._waiting += item.__self__, item.__func__
        elif issubclass(cls, type):
            self._visit_class(item)
        elif core.is_array_type(cls):
            self.nbytes += item.nbytes if cls is core.ArrayImpl else 0
        elif not issubclass(cls, _ENDS):
            self._visit_data(item)

    def _visit_class(self, cls: type) -> None:
        namespaces = [vars(base) for base in cls.__mro__ if _has_settings(home_of(base))]
        for _ in range(2):  # the methods that are named, and those that these name
            for member in [n[name] for n in namespaces for name in self._names & n.keys()]:
                if type(member) is FunctionType:
                    self._names.update(member.__code__.co_names)
        for namespace in namespaces:
            self._watch(namespace, self._names)

    def _visit_function(self, function: Any) -> None:
        if self._functions > 0 and _has_settings(function.__globals__.get("__name__")):
            self._functions -= 1
            usage = usage_of(function.__code__)
            attributes = {name for _, name in usage.uses}
            self._names |= attributes
            self._watch(function.__globals__, usage.globals)
            for value in map(function.__globals__.get, usage.globals):
                if value is os:
                    self._waiting += [os.environ] * bool({"environ", "getenv"} & attributes)
                elif type(value) is ModuleType and _has_settings(value.__name__):
                    self._watch(vars(value), attributes)
            self._waiting += function.__closure__ or ()

    def _visit_data(self, item: Any) -> None:
        cls = type(item)
        if issubclass(cls, np.ndarray):
            self._arrays.append((item, max(self._bytes, 0)))
            self._bytes -= min(item.nbytes, MAX_BYTES)
            self._room -= 8
            self.nbytes += item.nbytes
        if cls.__dictoffset__:
            with contextlib.suppress(AttributeError, TypeError):
                self._waiting.appendleft(object.__getattribute__(item, "__dict__"))
        if cls is dict:
            self._waiting.extendleft(item[name] for name in self._names if name in item)
        if cls in (dict, list, tuple, set) and len(item) > self._room:
            if cls is dict:
                self._watch(item, self._names)
            return
        parts = gc.get_referents(item)
        if len(parts) <= self._room:
            if cls is not tuple and cls is not frozenset:
                self._holders.append(item)
            self._room -= len(parts)
            self._waiting += [part for part in parts if not _is_namespace(part)]

    def _watch(self, namespace: Any, names: Collection[str]) -> None:
        for name in sorted(name for name in names if name in namespace):
            if name == "__call__" or not is_dunder(name):
                self._namespaces.append(namespace)
                self._keys.append(name)
                self._waiting.append(namespace[name])
                self._room -= 1


def _is_namespace(item: Any) -> bool:
    return type(item) is dict and "__spec__" in item


def _has_settings(module: Any) -> bool:
    """Whether the globals and classes of a module are worth a look."""
    name = str(module)
    return name.partition(".")[0] not in _FRAMEWORKS and purity.doubt_about_name(name) is not None

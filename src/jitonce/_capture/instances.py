"""Chooses the node for an object that is neither a container nor code.

It is either read attribute by attribute, or compared as a whole, by `==` or by identity.
"""

import array
import contextvars
import dataclasses
import enum
import fractions
import inspect
import io
import math
import operator
import pathlib
import re
import socket
import sys
import threading
import types
import typing
import weakref
from collections.abc import Callable, MappingView, Sequence
from typing import Any

import numpy as np

from jitonce._caching import by_class
from jitonce._capture import objects
from jitonce._capture.codegen import FunctionWriter
from jitonce._capture.facts import CodeFacts
from jitonce._capture.frameworks import is_read_class
from jitonce._capture.node import CopyContext, Node
from jitonce._compat import core
from jitonce._origin import module_name_of

_BYTES_PER_ITEM = 16  # of an object that can be turned into an array

_RESOURCES = (
    *(type(threading.Lock()), type(threading.RLock()), threading.Thread, threading.Condition),
    *(io.IOBase, socket.socket),
)
_OPEN_MODULES = frozenset({"argparse", "collections", "functools", "types", "contextlib"})
_VALUE_PACKAGES = frozenset({"jax", "jaxlib", "numpy", "ml_dtypes"}) | sys.stdlib_module_names
_STATELESS = (
    *(np.dtype, fractions.Fraction, re.Pattern, pathlib.PurePath, types.CodeType),
    *(types.MethodDescriptorType, types.WrapperDescriptorType, types.MemberDescriptorType),
    *(type(NotImplemented), np.finfo, np.iinfo),
)


def node_for(value: Any, facts: CodeFacts) -> Node:
    cls, home = type(value), module_name_of(type(value))
    most = facts.read_options.max_bytes // _BYTES_PER_ITEM
    if cls is core.PyTreeDef:
        return objects.Opaque(value, True, core.treedef_contents, is_known=True)
    if issubclass(cls, (bytearray, array.array, memoryview)):
        return objects.Opaque(value, contents=bytes if len(value) <= most else None)
    if issubclass(cls, np.ndarray):
        return objects.Opaque(value, contents=_array_contents)
    is_immutable = cls.__hash__ is not None or home.startswith("jax.")
    is_value = is_immutable and cls.__eq__ is not object.__eq__
    if issubclass(cls, enum.Enum):
        return objects.Opaque(value, contents=_enum_contents, is_known=True)
    if is_read_class(cls):
        if _is_made_of_attributes(cls):
            return objects.Instance(value, facts)
        return objects.Opaque(value, is_value, _attributes)
    if _is_array_like(cls):
        return objects.Opaque(value, contents=_host_contents if _size(value) <= most else None)
    if is_record(value):
        return objects.Instance(value, facts)
    if cls is operator.methodcaller:
        facts.learn_name(cls.__name__)
    if issubclass(cls, weakref.ref):
        if value() is None:
            return _DeadReference(value)
        return objects.Opaque(value, is_value, operator.methodcaller("__call__"), is_known=True)
    if cls is contextvars.ContextVar:
        return objects.Opaque(value, contents=_current_value, is_known=True)
    if cls is inspect.Signature:
        return objects.Opaque(value, True, _defaults, is_known=True)
    if cls is range:
        return objects.Opaque(value, True, repr, is_known=True)
    return objects.Opaque(value, is_value, _contents_reader(value), _is_stateless(value, is_value))


def _is_stateless(value: Any, is_value: bool) -> bool:
    """Whether an object of a framework's class has no state that its `==` leaves out."""
    cls = type(value)
    package = module_name_of(cls).partition(".")[0]
    if cls is np.ufunc:
        return "vectorized" not in value.__name__  # which `np.frompyfunc` makes of any function
    if package == "typing" or cls in (types.GenericAlias, types.UnionType):
        parts = filter(None, (typing.get_origin(value), *typing.get_args(value)))
        return all(
            not is_read_class(p) if type(p) is type else _is_stateless(p, False) for p in parts
        )
    if package in ("jax", "jaxlib", "ml_dtypes"):
        return core.is_immutable(value, is_value)
    return cls is object or issubclass(cls, _STATELESS)


class _DeadReference(Node):
    """A weak reference whose object is gone. All of them count as equal."""

    token = "dead"

    def __init__(self, reference: "weakref.ref[object]") -> None:
        self.reference = reference

    def guard(self, name: str, writer: FunctionWriter) -> Sequence[str]:
        writer.require(
            f"type({name}) is {writer.constant(type(self.reference))} and {name}() is None"
        )
        return ()

    def make(self, ctx: CopyContext) -> object:
        return self.reference


def _size(value: Any) -> int:
    try:
        return math.prod(value.shape)
    except Exception:
        return 0


def _contents_reader(value: object) -> Callable[[Any], object] | None:
    """A function that gives the visible contents of an object that cannot be copied, or None."""
    if core.is_wrapped_function(value):
        return operator.attrgetter("f")
    if rule := core.pytree_rule(type(value)):  # such as a sparse matrix
        return lambda tree: list(rule[0](tree)[0])
    if isinstance(value, MappingView):
        return list
    if type(value).__name__ == "frozendict" and module_name_of(type(value)) == "builtins":
        return dict
    if isinstance(value, threading.local) or module_name_of(type(value)).startswith(
        "numpy.polynomial"
    ):
        return _attributes
    if callable(value) and callable(getattr(value, "__wrapped__", None)):
        return operator.attrgetter("__wrapped__")
    return None


def behind_proxy(proxy: Any) -> object:
    """The object behind a weak proxy, or None if it is gone or cannot be reached."""
    try:
        return proxy.__init__.__self__
    except (ReferenceError, AttributeError):
        return None


def _defaults(signature: inspect.Signature) -> tuple[object, ...]:
    return tuple(p.default for p in signature.parameters.values() if p.default is not p.empty)


def _current_value(variable: "contextvars.ContextVar[object]") -> list[object]:
    try:
        return [variable.get()]
    except LookupError:
        return []


def _enum_contents(member: enum.Enum) -> object:
    own = {n: item for n, item in vars(member).items() if not (n[:1] == n[-1:] == "_")}
    return (member._value_, own) if own else member._value_


def _attributes(value: object) -> dict[str, object]:
    return dict(getattr(value, "__dict__", {}))


def _array_contents(value: np.ndarray) -> object:
    plain = np.asarray(value)
    return plain.tolist() if plain.dtype.hasobject else plain, _attributes(value)


def _host_contents(value: object) -> object:
    try:
        return _array_contents(np.asarray(value))
    except Exception:  # such as a tensor on another device: then it is known by identity alone
        return None


@by_class
def _is_made_of_attributes(cls: type) -> bool:
    """Whether no base class written in C keeps state of its own, the known containers aside."""
    known = (object, types.SimpleNamespace, *objects.BASES)
    return all(
        base in known or not isinstance(vars(base).get("__new__"), types.BuiltinFunctionType)
        for base in cls.__mro__
    ) and bool(cls.__dictoffset__ or hasattr(cls, "__slots__") or cls in objects.BASES)


def _is_array_like(cls: type) -> bool:
    is_host_array = hasattr(cls, "__array__") and not hasattr(cls, "__jax_array__")
    return is_host_array and not core.pytree_rule(cls)


def is_record(value: object) -> bool:
    """Whether an instance of a framework's class is to be read attribute by attribute."""
    cls = type(value)
    if not _is_made_of_attributes(cls) or hasattr(cls, "__del__") or _is_array_like(cls):
        return False
    package = module_name_of(cls).partition(".")[0]
    if package in _OPEN_MODULES or cls in objects.BASES:
        return True
    if package == "jax":
        is_record = dataclasses.is_dataclass(cls) and cls.__hash__ is None
        return is_record or (callable(value) and "Mesh" not in cls.__name__)
    if package in _VALUE_PACKAGES:
        return False
    return not any(isinstance(item, _RESOURCES) for item in _attributes(value).values())

"""Chooses the kind of node for an object."""

import array
import contextvars
import dataclasses
import enum
import fractions
import functools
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

import jax
import numpy as np

from jitonce._caching import by_class
from jitonce._capture import classes, data, functions, modules, objects, purity
from jitonce._capture.bytecode import Use
from jitonce._capture.node import Edge, Facts, Mode, Node, Parts, Reading
from jitonce._capture.source import Source
from jitonce._compat import core, libraries
from jitonce._origin import home_of, is_installed
from jitonce._programs.tokens import ATOMS

MIN_BULK = 200  # leaves
MAX_CONTENTS = 2**16  # items of an object that can be turned into an array
NUMBERS = frozenset({bool, int, float, complex})

# Nodes for the library's own types, which register themselves.
registered: dict[type, Callable[[Any, Mode, Facts], Node]] = {}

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


def _arguments(getter: Any) -> Any:
    return getter.__reduce__()[1:]


# Type -> (take apart, put together, the labels of the parts)
_COMPOSITES: dict[type, tuple[Callable[[Any], Any], Callable[..., Any], tuple[str, ...]]] = {
    staticmethod: (lambda method: (method.__func__,), staticmethod, ("",)),
    classmethod: (lambda method: (method.__func__,), classmethod, ("",)),
    property: (operator.attrgetter("fget", "fset", "fdel"), property, ("", ".fset", ".fdel")),
    slice: (operator.attrgetter("start", "stop", "step"), slice, (".start", ".stop", ".step")),
    operator.itemgetter: (_arguments, lambda items: operator.itemgetter(*items), ("",)),
    operator.attrgetter: (_arguments, lambda names: operator.attrgetter(*names), ("",)),
    frozenset: (lambda items: (tuple(items),), frozenset, ("",)),
    types.MappingProxyType: (lambda view: (dict(view),), types.MappingProxyType, ("",)),
}


def is_traced(value: Any, mode: Mode) -> bool:
    """Whether `value` is handed to the compiled program when it stands in such a place."""
    cls = type(value)
    if cls in ATOMS:
        return cls in NUMBERS and (mode is Mode.PASSED or mode is Mode.BOUND)
    if core.is_array_type(cls):
        return mode is not Mode.STATIC
    if mode is Mode.CAPTURED or mode is Mode.STATIC:
        return False
    if issubclass(cls, (np.ndarray, np.generic)):
        return value.dtype.kind not in "OSUMmT" and value.dtype.names is None
    is_number = issubclass(cls, (int, float, complex)) and not issubclass(cls, enum.Enum)
    return (is_number and mode is Mode.PASSED) or core.is_other_argument_type(cls)


def leaf_for(edge: Edge, reading: Reading) -> data.Leaf | None:
    value, mode = edge.value, edge.mode
    if not is_traced(value, mode):
        # JAX traces an `IntEnum`. It is also good as a mode, so it stays static if code needs it.
        is_number = mode in (Mode.PASSED, Mode.BOUND) and issubclass(type(value), (int, float))
        if is_number and reading.binds_numbers and not reading.is_for_stable:
            return data.Leaf(value, Mode.BOUND)
        return None
    if reading.is_for_stable:
        is_plain = isinstance(value, (np.ndarray, np.generic, jax.ShapeDtypeStruct))
        is_leaf = is_plain or type(value) in NUMBERS or core.is_array(value)
        return data.Leaf(value, mode) if is_leaf else None
    if mode.is_passed:
        return data.Leaf(value, mode)
    if core.is_array(value):
        return data.Leaf(value, Mode.CAPTURED, is_any_type=False)
    return data.Leaf(value, mode) if reading.binds_numbers else None


def is_container(value: Any) -> bool:
    """Whether JAX takes `value` apart when it is passed."""
    return core.is_named_tuple(value) or core.pytree_rule(type(value)) is not None


def is_installed_module(value: Any) -> bool:
    return issubclass(type(value), types.ModuleType) and is_installed(vars(value))


def is_from_flax(value: Any) -> bool:
    cls = type(value)
    if cls is types.FunctionType or cls is types.ModuleType:
        namespace = value.__globals__ if cls is types.FunctionType else vars(value)
        return str(namespace.get("__name__")).startswith("flax")
    return libraries.is_flax_class(value if issubclass(cls, type) else cls)


def node_for(edge: Edge, facts: Facts, depth: int) -> Node:
    """Describes something that is no leaf, one level deep."""
    value, mode, use, cls = edge.value, edge.mode, edge.use, type(edge.value)
    if use is Use.SINK and cls in data.SINKS:
        return data.Sink(value)
    if cls in ATOMS or cls in core.JAXPR_TYPES or core.is_array_type(cls):
        return data.Constant(value)
    if cls is types.CellType:
        return functions.Cell(value, use)
    if cls is types.ModuleType and is_installed(vars(value)):
        return modules.InstalledModule(value, edge, facts)
    if cls is functions.Imported:
        return modules.Import(*value)
    if cls in registered:
        return registered[cls](value, mode, facts)
    if issubclass(cls, functools.partial):
        return functions.Partial(value, bound_mode(mode, facts))
    if (fields := libraries.equinox_fields(cls)) is not None:
        return objects.EquinoxModule(value, mode, fields, facts)
    if cls in weakref.ProxyTypes:
        return objects.Opaque(value)
    node = None
    if mode.is_passed:
        is_argument = depth <= 1 and mode is Mode.PASSED and not facts.reading.is_for_stable
        node = (is_argument and _bulk(value)) or _passed_container(value, mode)
    use = max(use, Use.ATTRIBUTES)
    return node or _container(value, mode) or _code(value, use, facts) or _object(value, use, facts)


def bound_mode(mode: Mode, facts: Facts) -> Mode:
    """The mode of the arguments that are bound in a pytree which stands in such a place."""
    return Mode.PASSED if mode.is_passed or facts.reading.is_for_stable else Mode.BOUND


def _bulk(value: Any) -> Node | None:
    if type(value) not in (list, tuple, dict) and not core.is_named_tuple(value):
        return None
    try:
        leaves, structure = jax.tree_util.tree_flatten(value)
    except (TypeError, ValueError, RecursionError):  # the walk will say what is wrong
        return None
    if len(leaves) < MIN_BULK or (named_tuples := core.plain_classes(structure)) is None:
        return None
    one_of_each = dict(zip(map(type, leaves), leaves)).values()
    is_plain = all(is_traced(leaf, Mode.PASSED) for leaf in one_of_each)
    hosts = [leaf for leaf in leaves if type(leaf) is np.ndarray]
    is_plain = is_plain and all(is_traced(leaf, Mode.PASSED) for leaf in hosts)
    return data.Bulk(leaves, structure, named_tuples) if is_plain else None


def _passed_container(value: Any, mode: Mode) -> Node | None:
    cls = type(value)
    if cls is tuple or cls is list:
        return data.Tuple(value, mode)
    if cls is dict and all(type(key) is str for key in value):
        return data.PassedDict(value, mode)
    if rule := core.pytree_rule(cls):
        return data.Pytree(value, mode, rule)
    return data.Tuple(value, mode) if core.is_named_tuple(value) else None


def _container(value: Any, mode: Mode) -> Node | None:
    cls, mode = type(value), mode if mode is Mode.BOUND else Mode.CAPTURED
    if mode is Mode.CAPTURED and cls is tuple and data.Scalars.accepts(value):
        return data.Scalars(value)
    may_be_frozen = cls is tuple or cls is core.PyTreeDef or cls.__name__ == "HashablePartial"
    if may_be_frozen and mode is Mode.CAPTURED and (token := data.frozen_token(value)):
        return data.Frozen(value, token)
    if cls is tuple or cls is list:
        if cls is list and mode is Mode.CAPTURED and data.Scalars.accepts(value):
            return data.ScalarList(value)
        return (data.Tuple if cls is tuple else data.List)(value, mode)
    if core.is_named_tuple(value):
        return data.Tuple(value, mode)
    if cls is dict:
        return data.Dict(value, mode)
    if cls is np.ndarray and not value.dtype.hasobject:
        return data.HostArray(value)
    if issubclass(cls, np.generic) and cls is not np.void:  # which is a view of an array
        return data.Constant(value)
    if cls in _COMPOSITES:
        return data.Composite(value, *_COMPOSITES[cls])
    return None


def _code(value: Any, use: Use, facts: Facts) -> Node | None:
    cls = type(value)
    if issubclass(cls, types.ModuleType):
        installed = is_installed(vars(value))
        return objects.Opaque(value) if installed else modules.Module(value, use, facts)
    if issubclass(cls, type):
        if data.is_users_class(value):
            return classes.Class(value, use, facts)
        return objects.Opaque(value, is_known=True)
    if cls is types.MethodType:
        return functions.Method(value)
    if purity.is_named_callable(value):
        facts.names.add(value.__name__)
        return objects.Opaque(value, is_known=True)
    if cls is types.FunctionType:
        return functions.Function(value, facts)
    if cls in (types.BuiltinMethodType, types.MethodWrapperType):
        owner = value.__self__
        if value.__name__ not in ("append", "extend", "add") and isinstance(owner, _BOUND_TO):
            return data.Composite(value, _BOUND_PARTS, getattr, (".__self__", ".__name__"))
        return objects.Opaque(value, by_value=True)
    return None


_BOUND_TO = (dict, list, tuple, set, str, int, float, np.ndarray)
_BOUND_PARTS = operator.attrgetter("__self__", "__name__")


def _object(value: Any, use: Use, facts: Facts) -> Node:
    cls, home = type(value), home_of(type(value))
    is_for_jit = not facts.reading.is_for_stable
    if cls is core.PyTreeDef:
        contents = core.treedef_contents if is_for_jit else core.treedef_metadata
        return objects.Opaque(value, True, contents, is_known=True)
    if issubclass(cls, (bytearray, array.array, memoryview)):
        is_small = len(value) <= MAX_CONTENTS or facts.reading.is_for_stable
        return objects.Opaque(value, contents=bytes) if is_small else objects.Large(value)
    if issubclass(cls, np.ndarray):
        return objects.Opaque(value, contents=_array_contents)
    is_immutable = cls.__hash__ is not None or home.startswith("jax.")
    is_value = is_immutable and cls.__eq__ is not object.__eq__
    if issubclass(cls, enum.Enum):
        contents = functools.partial(_enum_contents, with_private=is_for_jit)
        return objects.Opaque(value, contents=contents, is_known=True)
    if data.is_users_class(cls):
        if _is_made_of_attributes(cls):
            return objects.Instance(value, use, facts)
        return objects.Opaque(value, is_value, _attributes)
    is_array_like = hasattr(cls, "__array__") and not hasattr(cls, "__jax_array__")
    if is_array_like and not core.pytree_rule(cls):
        is_small = facts.reading.is_for_stable or _size(value) <= MAX_CONTENTS
        return objects.Opaque(value, contents=_host_contents if is_small else None)
    if _is_open(value):
        return objects.Instance(value, use, facts)
    if issubclass(cls, weakref.ref):
        if value() is None:
            return _DeadReference(value)
        return objects.Opaque(value, is_value, operator.methodcaller("__call__"), is_known=True)
    if cls is contextvars.ContextVar:
        return objects.Opaque(value, contents=_current_value, is_known=True)
    if cls is range:
        return objects.Opaque(value, True, repr, is_known=True)
    return objects.Opaque(value, is_value, _window_into(value), _is_stateless(value, is_value))


def _is_stateless(value: Any, is_value: bool) -> bool:
    """Whether an object of an installed class has no state that its `==` leaves out."""
    cls = type(value)
    package = home_of(cls).partition(".")[0]
    if cls is np.ufunc:
        return "vectorized" not in value.__name__  # which `np.frompyfunc` makes of any function
    if package == "typing" or cls in (types.GenericAlias, types.UnionType):
        parts = typing.get_origin(value), *typing.get_args(value)
        return all(p is None or (type(p) is type and not data.is_users_class(p)) for p in parts)
    if package in ("jax", "jaxlib", "ml_dtypes"):
        is_fixed = is_value or not cls.__dictoffset__ or issubclass(cls, core.MACHINERY)
        return is_fixed and not core.pytree_rule(cls) and not core.is_function(value)
    return cls is object or issubclass(cls, _STATELESS)


class _DeadReference(Node):
    """A weak reference whose object is gone. All such are alike."""

    token = "dead"

    def __init__(self, reference: Any) -> None:
        self.reference = reference

    def guard(self, name: str, source: Source) -> Sequence[str]:
        source.require(
            f"type({name}) is {source.constant(type(self.reference))} and {name}() is None"
        )
        return ()

    def make(self, parts: Parts) -> Any:
        return self.reference


def _size(value: Any) -> int:
    try:
        return math.prod(value.shape)
    except Exception:
        return 0


def _window_into(value: Any) -> Callable[[Any], Any] | None:
    """How to see what an object that cannot be copied leads to."""
    if core.is_wrapped_function(value):
        return operator.attrgetter("f")
    if isinstance(value, MappingView):
        return list
    if type(value).__name__ == "frozendict" and home_of(type(value)) == "builtins":
        return dict
    if isinstance(value, threading.local) or home_of(type(value)).startswith("numpy.polynomial"):
        return _attributes
    if callable(value) and callable(getattr(value, "__wrapped__", None)):
        return operator.attrgetter("__wrapped__")
    return None


def _current_value(variable: "contextvars.ContextVar[Any]") -> list[Any]:
    try:
        return [variable.get()]
    except LookupError:
        return []


def _enum_contents(member: enum.Enum, with_private: bool) -> Any:
    own = {
        name: item
        for name, item in vars(member).items()
        if not (name.startswith("_") and (name.endswith("_") or not with_private))
    }
    return (member._value_, own) if own else member._value_


def _attributes(value: Any) -> dict[str, Any]:
    return dict(getattr(value, "__dict__", {}))


def _array_contents(value: np.ndarray) -> Any:
    plain = np.asarray(value)
    return plain.tolist() if plain.dtype.hasobject else plain, getattr(value, "_mask", None)


def _host_contents(value: Any) -> Any:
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


def _is_open(value: Any) -> bool:
    """Whether an instance of an installed class is to be read attribute by attribute."""
    cls = type(value)
    if not _is_made_of_attributes(cls) or hasattr(cls, "__del__"):
        return False
    package = home_of(cls).partition(".")[0]
    if package in _OPEN_MODULES or cls in objects.BASES:
        return True
    if package == "jax":
        is_record = dataclasses.is_dataclass(cls) and cls.__hash__ is None
        return is_record or (callable(value) and "Mesh" not in cls.__name__)
    if package in _VALUE_PACKAGES:
        return False
    return not any(isinstance(item, _RESOURCES) for item in _attributes(value).values())

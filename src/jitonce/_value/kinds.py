"""Chooses the kind of node for an object."""

import array
import contextvars
import dataclasses
import enum
import functools
import io
import operator
import socket
import sys
import threading
import types
import weakref
from collections.abc import Callable, MappingView
from typing import Any

import jax
import numpy as np

from jitonce._compat import core
from jitonce._origin import is_installed, is_installed_class, is_installed_constant
from jitonce._value import data, functions, objects
from jitonce._value.bytecode import Use
from jitonce._value.node import Facts, Mode, Node
from jitonce._value.tokens import ATOMS

NUMBERS = frozenset({bool, int, float, complex})

# Nodes for the library's own types, which register themselves.
registered: dict[type, Callable[[Any, Mode, Use, Facts], Node]] = {}

_RESOURCES = (
    *(type(threading.Lock()), type(threading.RLock()), threading.Thread, threading.Condition),
    *(io.IOBase, socket.socket),
)
_OPEN_MODULES = frozenset({"argparse", "collections", "functools", "types", "contextlib"})
_VALUE_PACKAGES = frozenset({"jax", "jaxlib", "numpy", "ml_dtypes"}) | sys.stdlib_module_names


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


def is_host_array(value: Any) -> bool:
    """Whether `value` is a NumPy array or scalar of a type that JAX can trace."""
    return isinstance(value, (np.ndarray, np.generic)) and (
        value.dtype.kind not in "OSUMmT" and value.dtype.names is None
    )


def is_traced(value: Any, mode: Mode) -> bool:
    """Whether `value` is handed to the compiled program when it stands in such a place."""
    if type(value) in ATOMS:
        return mode is Mode.PASSED and type(value) in NUMBERS
    if core.is_array(value):
        return mode is not Mode.STATIC
    return mode.is_passed and (is_host_array(value) or isinstance(value, jax.ShapeDtypeStruct))


def is_container(value: Any) -> bool:
    """Whether JAX takes `value` apart when it is passed."""
    is_named_tuple = isinstance(value, tuple) and hasattr(value, "_fields")
    return is_named_tuple or core.pytree_rule(type(value)) is not None


def node_for(value: Any, mode: Mode, use: Use, facts: Facts) -> Node:
    """Describes `value`, one level deep."""
    cls = type(value)
    if is_traced(value, mode):
        return data.Leaf(value, mode)
    if use is Use.SINK and cls in data.SINKS:
        return data.Sink(value)
    if cls in ATOMS or cls in core.JAXPR_TYPES or core.is_array(value):
        return data.Constant(value)
    if cls is types.CellType:
        return functions.Cell(value, use)
    if cls in registered:
        return registered[cls](value, mode, use, facts)
    if isinstance(value, functools.partial):
        return functions.Partial(value)
    if (fields := core.equinox_fields(cls)) is not None:
        return objects.EquinoxModule(value, mode, fields)
    node = _passed_container(value, mode) if mode.is_passed else None
    use = max(use, Use.ATTRIBUTES)
    return node or _container(value) or _code(value, use, facts) or _object(value, use, facts)


def _passed_container(value: Any, mode: Mode) -> Node | None:
    cls = type(value)
    if cls is tuple or cls is list:
        return data.Tuple(value, mode)
    if cls is dict and all(type(key) is str for key in value):
        return data.PassedDict(value, mode)
    if rule := core.pytree_rule(cls):
        return data.Pytree(value, mode, rule)
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return data.Tuple(value, mode)
    return None


def _container(value: Any) -> Node | None:
    cls = type(value)
    if cls is tuple or cls is list:
        if data.Scalars.accepts(value):
            return data.Scalars(value) if cls is tuple else data.ScalarList(value)
        return (data.Tuple if cls is tuple else data.List)(value, Mode.CAPTURED)
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return data.Tuple(value, Mode.CAPTURED)
    if cls is dict:
        return data.Dict(value)
    if cls is np.ndarray and not value.dtype.hasobject:
        return data.HostArray(value)
    if isinstance(value, np.generic):
        return data.Constant(value)
    if cls in _COMPOSITES:
        return data.Composite(value, *_COMPOSITES[cls])
    return None


def _code(value: Any, use: Use, facts: Facts) -> Node | None:
    cls = type(value)
    if cls is functions.Imported:
        return functions.Import(value)
    if isinstance(value, types.ModuleType):
        installed = is_installed(vars(value))
        return objects.Opaque(value) if installed else functions.Module(value, use, facts)
    if isinstance(value, type):
        is_users = data.class_edges(value)
        return objects.Class(value, use, facts) if is_users else objects.Opaque(value)
    if cls is types.MethodType:
        return functions.Method(value)
    if callable(value) and is_installed_class(cls) and is_installed_constant(value):
        facts.names.add(value.__name__)
        return objects.Opaque(value)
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
    cls = type(value)
    if cls is core.PyTreeDef:
        return objects.Opaque(value, by_value=True, contents=core.treedef_metadata)
    if isinstance(value, (bytearray, array.array, memoryview)):
        return objects.Opaque(value, contents=bytes)
    if isinstance(value, np.ndarray):
        return objects.Opaque(value, contents=_array_contents)
    is_immutable = cls.__hash__ is not None or _home(cls).startswith("jax.")
    is_value = is_immutable and cls.__eq__ is not object.__eq__
    if isinstance(value, enum.Enum):
        return objects.Opaque(value, contents=_enum_contents)
    if data.class_edges(cls):
        if _is_made_of_attributes(cls):
            return objects.Instance(value, use, facts)
        return objects.Opaque(value, is_value, _attributes)
    if (
        hasattr(cls, "__array__")
        and not core.pytree_rule(cls)
        and not hasattr(cls, "__jax_array__")
    ):
        return objects.Opaque(value, contents=_host_contents)
    if _is_open(value):
        return objects.Instance(value, use, facts)
    return objects.Opaque(value, is_value, _window_into(value))


def _window_into(value: Any) -> Callable[[Any], Any] | None:
    """How to see what an object that cannot be copied leads to."""
    if core.is_wrapped_function(value):
        return operator.attrgetter("f")
    if isinstance(value, weakref.ref):
        return operator.methodcaller("__call__")
    if isinstance(value, contextvars.ContextVar):
        return _current_value
    if isinstance(value, MappingView):
        return list
    if isinstance(value, threading.local) or _home(type(value)).startswith("numpy.polynomial"):
        return _attributes
    if callable(value) and callable(getattr(value, "__wrapped__", None)):
        return operator.attrgetter("__wrapped__")
    return None


def _current_value(variable: "contextvars.ContextVar[Any]") -> list[Any]:
    try:
        return [variable.get()]
    except LookupError:
        return []


def _enum_contents(member: enum.Enum) -> Any:
    own = {name: item for name, item in vars(member).items() if not name.startswith("_")}
    return (member._value_, own) if own else member._value_


def _home(cls: type) -> str:
    return str(getattr(cls, "__module__", ""))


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


def _is_made_of_attributes(cls: type) -> bool:
    """Whether no base class written in C keeps state of its own, the known containers aside."""
    known = (object, types.SimpleNamespace, *objects.CONTAINERS)
    return all(
        base in known or not isinstance(vars(base).get("__new__"), types.BuiltinFunctionType)
        for base in cls.__mro__
    ) and bool(cls.__dictoffset__ or hasattr(cls, "__slots__") or cls in objects.CONTAINERS)


def _is_open(value: Any) -> bool:
    """Whether an instance of an installed class is to be read attribute by attribute."""
    cls = type(value)
    if not _is_made_of_attributes(cls) or hasattr(cls, "__del__"):
        return False
    package = _home(cls).partition(".")[0]
    if package in _OPEN_MODULES or cls in objects.CONTAINERS:
        return True
    if package == "jax":
        is_record = dataclasses.is_dataclass(cls) and cls.__hash__ is None
        return is_record or (callable(value) and "Mesh" not in cls.__name__)
    if package in _VALUE_PACKAGES:
        return False
    return not any(isinstance(item, _RESOURCES) for item in _attributes(value).values())

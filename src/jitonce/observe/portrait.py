"""Describes a static object in words, field by field, without holding on to it."""

import contextlib
import dataclasses
import enum
import functools
import hashlib
import re
import reprlib
from collections.abc import Iterator, Mapping
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from jitonce._compat import core
from jitonce._origin import is_installed_class, is_installed_constant

MAX_ENTRIES = 400
MAX_DEPTH = 8

_ATOMS = (type(None), bool, int, float, complex, str, bytes, np.generic)
_WRAPPED = ("__wrapped__", "func", "__func__", "_fun", "fun", "f")


class Portrait(NamedTuple):
    """`looks` is a text for each path. `identities` holds the ids of what compares by identity."""

    looks: dict[str, str]
    identities: dict[str, int]


def array_type(array: Any) -> str:
    return f"{array.dtype}[{','.join(map(str, array.shape))}]"


def portray(value: Any, path: str = "") -> Portrait:
    portrait = Portrait({}, {})
    _add(portrait, value, path, (), False)
    return portrait


def _add(portrait: Portrait, value: Any, path: str, above: tuple[int, ...], known: bool) -> None:
    """`known` says that something above compares by identity, so that nothing below matters."""
    if len(portrait.looks) >= MAX_ENTRIES:
        return
    portrait.looks[path], parts = _look(value)
    if core.is_array(value):
        portrait.identities[f"{path}<array>"] = id(value)
    elif _compares_by_identity(value) and not known:
        portrait.identities[path] = id(value)
        known = True
    if len(above) < MAX_DEPTH and id(value) not in above:
        for label, part in parts:
            _add(portrait, part, path + label, (*above, id(value)), known)


def _compares_by_identity(value: Any) -> bool:
    is_nan = isinstance(value, float) and value != value
    return is_nan or (value is not None and type(value).__eq__ is object.__eq__)


def _look(value: Any) -> tuple[str, Any]:
    """A text for `value` itself, and its labelled parts."""
    cls = type(value)
    parts: Any
    if isinstance(value, _ATOMS):
        text = repr(value)
        return text if len(text) <= 60 else f"{text[:50]}... #{_digest(text.encode())}", ()
    if isinstance(value, enum.Enum):
        return f"{cls.__name__}.{value.name}", ()
    if core.is_array(value):
        return array_type(value), ()
    if isinstance(value, np.ndarray):
        return f"{array_type(value)} #{_digest(value.flat[:100_000].tobytes())}", ()
    if isinstance(value, (type, ModuleType)) or (callable(value) and is_installed_constant(value)):
        return str(value.__name__), ()
    if isinstance(value, (tuple, list)):
        text = cls.__name__ if core.is_named_tuple(value) else f"{cls.__name__} of {len(value)}"
        return text, zip(core.item_labels(value), value)
    if isinstance(value, Mapping):
        return f"{cls.__name__} of {len(value)}", ((f"[{k!r}]", item) for k, item in value.items())
    if cls is FunctionType:
        return f"{value.__qualname__} (line {value.__code__.co_firstlineno})", _captures(value)
    if cls is MethodType:
        return f"method {name_of(value)}", [(".__self__", value.__self__)]
    if isinstance(value, functools.partial):
        parts = [(".func", value.func), (".args", value.args), (".keywords", value.keywords)]
        return cls.__name__, parts
    if cls is core.JitFunction:
        return f"jit({name_of(value)})", [(".__wrapped__", core.jit_function(value))]
    if cls is core.PyTreeDef:
        return f"tree of {value.num_leaves}", [(".<metadata>", core.treedef_metadata(value))]
    if cls in core.JAXPR_TYPES:
        return f"jaxpr #{_digest(str(value).encode())}", ()
    is_jax_value = cls.__module__.startswith("jax") and not callable(value)
    if not is_jax_value and (found := attributes(value)):
        fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
        ignored = {field.name for field in fields if not field.compare}
        return cls.__name__, ((f".{n}", item) for n, item in found.items() if n not in ignored)
    if not is_installed_class(cls) and cls.__repr__ is object.__repr__:
        return cls.__name__, ()
    return re.sub(r" at 0x\w+", "", _SHORT.repr(value)), ()


_SHORT = reprlib.Repr()
_SHORT.maxother = 120


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:6]


def attributes(value: Any) -> dict[str, Any]:
    """Instance attributes, from the dict and from slots."""
    found = dict(getattr(value, "__dict__", {}))
    for base in type(value).__mro__:
        slots = vars(base).get("__slots__", ())
        for name in [slots] if isinstance(slots, str) else slots:
            with contextlib.suppress(AttributeError):
                found[name] = object.__getattribute__(value, name)
    return {name: item for name, item in found.items() if not name.startswith("__")}


def _captures(function: FunctionType) -> Iterator[tuple[str, Any]]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        with contextlib.suppress(ValueError):
            yield f".<{name}>", cell.cell_contents
    if function.__defaults__:
        yield ".__defaults__", function.__defaults__


def _inner(function: Any) -> Any:
    if isinstance(function, FunctionType):
        return vars(function).get("__wrapped__")
    if not is_installed_class(type(function)):
        return None
    return next((f for name in _WRAPPED if callable(f := getattr(function, name, None))), None)


def innermost(function: Any) -> Any:
    """The function at the bottom of a stack of wrappers."""
    for _ in range(16):
        if (inner := _inner(function)) is None:
            break
        function = inner
    return function


def name_of(function: Any) -> str:
    function = innermost(function)
    return str(getattr(function, "__name__", type(function).__name__))


def lineage(function: Any, depth: int = 6) -> Iterator[CodeType | type | str]:
    """The code in a callable and in those that it wraps: the same for one that is rebuilt."""
    if isinstance(function, FunctionType):
        yield function.__code__
        yield function.__code__.co_filename
        inner = [item for _, item in _captures(function) if callable(item)]
    else:
        yield function if isinstance(function, type) else type(function)
        inner = [_inner(function)] if _inner(function) else []
        if not inner:
            yield str(getattr(function, "__name__", ""))
    for item in inner if depth else ():
        if item is not function:
            yield from lineage(item, depth - 1)

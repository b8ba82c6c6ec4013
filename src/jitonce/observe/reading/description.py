"""Describes an object and all that it reaches, without holding on to any of it."""

import collections
import contextlib
import dataclasses
import dis
import enum
import functools
import inspect
import itertools
import re
import reprlib
from collections.abc import Hashable, Iterable, Iterator, Mapping
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from jitonce._compat import core
from jitonce._origin import (
    home_of,
    is_installed,
    is_installed_class,
    is_installed_constant,
    is_our_class,
)
from jitonce._programs.content import Content, content_of
from jitonce.observe.reading import functions

MAX_OBJECTS = 600
MAX_PARTS = 100  # of one object

_NUMBERS = (int, float, complex, np.number)
_ATOMS = (type(None), str, bytes, np.generic, range, *_NUMBERS)
_SHORT = reprlib.Repr()
_SHORT.maxother = 120
_SHORT.maxstring = 60


class Sort(enum.Enum):
    NUMBER = enum.auto()
    FLAG = enum.auto()
    ARRAY = enum.auto()
    CODE = enum.auto()  # a function, or an instance, which looks different only if its code does
    JAXPR = enum.auto()
    OTHER = enum.auto()


class Way(enum.Enum):
    """What a step from an object to one of its parts means to the user."""

    VARIABLE = "a variable of a function of theirs"
    FIELD = "an attribute of a class of theirs"
    ITEM = "an item or a public attribute, which they know if they know its holder"
    INSIDE = "the private business of a library, which the label names"


class PathStep(NamedTuple):
    way: Way
    label: str
    key: str = ""  # the name of the attribute or the item


Parts = Iterable[tuple[PathStep, Any]]


@dataclasses.dataclass(eq=False, slots=True)
class Description:
    """Two objects look alike if their `look`s are equal, and those of their parts."""

    text: Any  # made a string when it is shown
    look: Any
    sort: Sort = Sort.OTHER
    identity: int = 0
    compares_by_identity: bool = False
    content: Content | None = None  # of an array
    number: Any = None
    mentions: tuple[str, ...] = ()  # the names and strings in a function of the user's
    written_at: tuple[str, int] | None = None  # of such a function: its file and line
    parts: dict[PathStep, "Description"] = dataclasses.field(default_factory=dict)


def describe(value: Any) -> Description:
    """The nearest parts come first, so a large object loses only its far ends."""
    root, parts = _look(value)
    seen = {id(value): (root, value)}  # holds the objects, so that their ids stay their own
    waiting, room = collections.deque([(root, parts)]), MAX_OBJECTS
    while waiting and room > 0:
        holder, parts = waiting.popleft()
        with contextlib.suppress(Exception):  # an object that cannot be read has fewer parts
            for step, part in itertools.islice(parts, MAX_PARTS):
                room -= 1
                if id(part) not in seen:
                    found, below = _look(part)
                    seen[id(part)] = found, part
                    waiting.append((found, below))
                holder.parts[step] = seen[id(part)][0]
    return root


class Fields(dict[str, Any]):
    """Some attributes of an object, to be described as if they were all of it."""


def _look(value: Any) -> tuple[Description, Parts]:
    cls = type(value)
    if issubclass(cls, _ATOMS) and not issubclass(cls, enum.Enum):
        if not issubclass(cls, _NUMBERS) or cls is bool:
            sort = Sort.FLAG if cls is bool else Sort.OTHER
            return Description(_SHORT.repr(value), (cls, hash(value)), sort), ()
        text, is_nan = repr(value), bool(value != value)
        return Description(text, (cls, text), Sort.NUMBER, id(value), is_nan, number=value), ()
    if core.is_array_type(cls) or issubclass(cls, np.ndarray):
        content = content_of(value)
        return Description(content, content, Sort.ARRAY, id(value), False, content), ()
    if cls in core.JAXPR_TYPES:
        return Description("jaxpr", cls, Sort.JAXPR, id(value), compares_by_identity=True), ()
    text, look, parts = _composite(value, cls)
    sort = Sort.OTHER if look is None else Sort.CODE
    if cls is MethodType:  # It is equal to one of the very same object.
        return Description(
            text, text, sort, hash((id(value.__func__), id(value.__self__))), True
        ), parts
    by_identity = cls.__eq__ is object.__eq__ or cls.__hash__ is object.__hash__
    found = Description(text, look or text, sort, id(value), by_identity)
    if cls is FunctionType and not is_installed(value.__globals__):
        code = value.__code__
        found.mentions = _names_in(code)[1]
        found.written_at = code.co_filename, code.co_firstlineno
    return found, parts


def _composite(value: Any, cls: type) -> tuple[str, Hashable, Parts]:
    """A text, what stands for the code if there is any, and the parts."""
    if issubclass(cls, enum.Enum):
        return f"{cls.__name__}.{value.name}", None, ()
    if cls is Fields:
        return (
            "fields",
            None,
            ((PathStep(Way.ITEM, f".{name}"), item) for name, item in value.items()),
        )
    if issubclass(cls, (tuple, list)):
        text = cls.__name__ if core.is_named_tuple(value) else f"{cls.__name__} of {len(value)}"
        return (
            text,
            None,
            zip((PathStep(Way.ITEM, label) for label in core.item_labels(value)), value),
        )
    if issubclass(cls, (dict, MappingProxyType)) or _is_frozen_mapping(cls):
        items = (
            (PathStep(Way.ITEM, f"[{_SHORT.repr(k)}]", k if type(k) is str else ""), item)
            for k, item in (dict.items(value) if issubclass(cls, dict) else value.items())
        )
        return f"{cls.__name__} of {len(value)}", None, items
    if issubclass(cls, (type, ModuleType)) or (callable(value) and is_installed_constant(value)):
        return str(value.__name__), (getattr(value, "__module__", ""), value.__name__), ()
    if cls is FunctionType:
        name = value.__qualname__.rpartition("<locals>.")[2]
        return name, functions.meaning_of(value.__code__), _function_parts(value)
    if cls is MethodType:
        owner = (
            PathStep(Way.ITEM, "", "self")
            if functions.package_of(value)
            else PathStep(Way.VARIABLE, "self")
        )
        parts = [(PathStep(Way.ITEM, ""), value.__func__), (owner, value.__self__)]
        return f"method {functions.name_of(value)}", None, parts
    if issubclass(cls, functools.partial):
        return f"partial({functions.name_of(value)})", None, _partial_parts(value)
    if cls is core.JitFunction:
        return (
            f"jit({functions.name_of(value)})",
            None,
            [(PathStep(Way.ITEM, ""), core.jit_function(value))],
        )
    if cls is core.PyTreeDef:
        parts = [(PathStep(Way.INSIDE, "jax"), core.treedef_metadata(value))]
        return f"tree of {value.num_leaves}", None, parts
    if is_our_class(cls):
        return _ours(value)
    return _instance(value, cls)


def _is_frozen_mapping(cls: type) -> bool:
    """Any other mapping may load its items from somewhere."""
    return issubclass(cls, Mapping) and cls.__hash__ is not None and "Frozen" in cls.__name__


def _ours(value: Any) -> tuple[str, Hashable, Parts]:
    """A stable or its metadata, a jitted function, or a marker."""
    snapshot = getattr(value, "_snapshot", value)
    if hasattr(type(snapshot), "captured_values"):
        return f"stable({snapshot.name})", None, _stable_parts(snapshot)
    inner = getattr(value, "__wrapped__", getattr(value, "value", None))
    return type(value).__name__, None, [(PathStep(Way.ITEM, ""), inner)]


def _stable_parts(snapshot: Any) -> Parts:
    for path, item, holder in snapshot.captured_values():
        package = functions.package_of(holder) if type(holder) is FunctionType else None
        yield (
            PathStep(Way.VARIABLE, path)
            if package is None
            else PathStep(Way.INSIDE, package, path),
            item,
        )


def _instance(value: Any, cls: type) -> tuple[str, Hashable, Parts]:
    is_jax_value = home_of(cls).startswith("jax") and not callable(value)
    if not is_jax_value and (found := attributes(value)):
        return cls.__name__, functions.class_source(cls), _attribute_parts(cls, found)
    if cls.__eq__ is object.__eq__ and not is_jax_value:
        return cls.__name__, functions.class_source(cls), _attribute_parts(cls, {})
    return re.sub(r" at 0x\w+", "", _SHORT.repr(value)), None, ()


def attributes(value: Any) -> dict[str, Any]:
    """Instance attributes, from the dict and from slots."""
    found = {}
    with contextlib.suppress(AttributeError):
        found.update(object.__getattribute__(value, "__dict__"))
    for base in type(value).__mro__:
        slots = vars(base).get("__slots__", ())
        for name in [slots] if isinstance(slots, str) else slots:
            with contextlib.suppress(AttributeError):
                found[name] = object.__getattribute__(value, name)
    return {name: item for name, item in found.items() if not name.startswith("__")}


def _attribute_parts(cls: type, found: dict[str, Any]) -> Parts:
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    ignored = {field.name for field in fields if not field.compare}
    is_users = not is_installed_class(cls)
    library = next(home_of(base) for base in cls.__mro__ if is_installed_class(base))
    for name, item in found.items():
        is_private = name.startswith("_") and library not in ("builtins", "abc", "typing")
        if name in ignored:
            continue
        if is_private:
            yield PathStep(Way.INSIDE, library.partition(".")[0], name), item
        else:
            yield PathStep(Way.FIELD if is_users else Way.ITEM, f".{name}", name), item
    if is_users and type(call := inspect.getattr_static(cls, "__call__", None)) is FunctionType:
        yield PathStep(Way.ITEM, "", "__call__"), call


def _function_parts(function: FunctionType) -> Parts:
    code, namespace = function.__code__, function.__globals__
    names = code.co_varnames[: code.co_argcount]
    defaults = zip(reversed(names), reversed(function.__defaults__ or ()))
    held = [*functions.closure_of(function), *defaults, *(function.__kwdefaults__ or {}).items()]
    if is_installed(namespace):
        package = str(namespace.get("__name__")).partition(".")[0]
        wrapped = functions.wrapped_by(function)
        for name, item in held:
            yield (
                PathStep(Way.ITEM, "") if item is wrapped else PathStep(Way.INSIDE, package, name),
                item,
            )
        return
    read, mentioned = _names_in(code)
    for name, item in [*held, *((name, namespace[name]) for name in read if name in namespace)]:
        if isinstance(item, (ModuleType, type)):
            yield from _namespace_parts(name, item, mentioned)
        else:
            yield PathStep(Way.VARIABLE, name), item


def _namespace_parts(name: str, holder: Any, mentioned: Iterable[str]) -> Parts:
    """What a function may read of one of the user's modules or classes."""
    found = vars(holder)
    if not (is_installed_class(holder) if isinstance(holder, type) else is_installed(found)):
        yield from (
            (PathStep(Way.VARIABLE, f"{name}.{n}"), found[n]) for n in mentioned if n in found
        )


@functools.lru_cache(maxsize=1024)
def _names_in(code: CodeType) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The globals that code reads, and the names and strings in it, nested code included."""
    read = [i.argval for i in dis.get_instructions(code) if i.opname == "LOAD_GLOBAL"]
    mentioned = [*code.co_names, *(c for c in code.co_consts if type(c) is str)]
    for constant in code.co_consts:
        if type(constant) is CodeType:
            inner = _names_in(constant)
            read += inner[0]
            mentioned += inner[1]
    return tuple(dict.fromkeys(read)), tuple(dict.fromkeys(mentioned))


def _partial_parts(partial: "functools.partial[Any]") -> Iterator[tuple[PathStep, Any]]:
    yield PathStep(Way.ITEM, ""), partial.func
    package, names = functions.package_of(partial), parameter_names(partial.func, len(partial.args))
    for name, item in [*zip(names, partial.args), *partial.keywords.items()]:
        yield (
            PathStep(Way.VARIABLE, name)
            if package is None
            else PathStep(Way.INSIDE, package, name),
            item,
        )


def parameter_names(function: Any, count: int) -> list[str]:
    """Of the first `count` positional arguments."""
    names: list[str] = []
    rest = "args"
    is_plain = type(function) is FunctionType and not vars(function)
    if is_plain and count <= function.__code__.co_argcount:  # the usual case, and much quicker
        return list(function.__code__.co_varnames[:count])
    with contextlib.suppress(TypeError, ValueError):
        for p in inspect.signature(function).parameters.values() if count else ():
            if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD):
                names.append(p.name)
            elif p.kind is p.VAR_POSITIONAL:
                rest = p.name
    return [*names, *(f"{rest}[{i}]" for i in range(count - len(names)))][:count]

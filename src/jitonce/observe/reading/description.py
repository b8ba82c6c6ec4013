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
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from jitonce._compat import core
from jitonce._origin import (
    is_installed,
    is_installed_class,
    is_installed_constant,
    is_our_class,
    module_name_of,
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


class ValueKind(enum.Enum):
    NUMBER = enum.auto()
    FLAG = enum.auto()
    ARRAY = enum.auto()
    CODE = enum.auto()  # a function, or an instance, which looks different only if its code does
    JAXPR = enum.auto()
    OTHER = enum.auto()


class StepKind(enum.Enum):
    """What a step from an object to one of its parts means to the user."""

    VARIABLE = "a variable of a function of theirs"
    FIELD = "an attribute of a class of theirs"
    ITEM = "an item or a public attribute, which they know if they know its holder"
    INSIDE = "the private business of a library, which the label names"


class PathStep(NamedTuple):
    """One step from an object to a part of it. `label` is how the step is written in a path."""

    kind: StepKind
    label: str
    key: str = ""  # the name of the attribute or the item


LabelledParts = Iterable[tuple[PathStep, object]]


@dataclasses.dataclass(eq=False, slots=True)
class Description:
    """A snapshot of an object and its parts, which holds no reference to them.

    Two objects look alike if their `shallow_key`s are equal, and those of their parts.
    """

    text: object  # made a string when it is shown
    shallow_key: object
    kind: ValueKind = ValueKind.OTHER
    identity: int = 0
    compares_by_identity: bool = False
    content: Content | None = None  # of an array
    number: Any = None
    mentions: tuple[str, ...] = ()  # the names and strings in a function of the user's
    written_at: tuple[str, int] | None = None  # of such a function: its file and line
    parts: dict[PathStep, "Description"] = dataclasses.field(default_factory=dict)


def describe(value: object) -> Description:
    """Describes a value breadth first, so that a large object loses only its deepest parts."""
    root, parts = _describe_one(value)
    seen = {id(value): (root, value)}  # holds the objects, so that their ids stay their own
    waiting, remaining = collections.deque([(root, parts)]), MAX_OBJECTS
    while waiting and remaining > 0:
        holder, parts = waiting.popleft()
        with contextlib.suppress(Exception):  # an object that cannot be read has fewer parts
            for step, part in itertools.islice(parts, MAX_PARTS):
                remaining -= 1
                if id(part) not in seen:
                    found, below = _describe_one(part)
                    seen[id(part)] = found, part
                    waiting.append((found, below))
                holder.parts[step] = seen[id(part)][0]
    return root


class Fields(dict[str, object]):
    """Some attributes of an object, to be described as if they were all of it."""


def _describe_one(value: Any) -> tuple[Description, LabelledParts]:
    """Describes a value without its parts, and returns those for the caller to describe."""
    cls = type(value)
    if issubclass(cls, _ATOMS) and not issubclass(cls, enum.Enum):
        if not issubclass(cls, _NUMBERS) or cls is bool:
            kind = ValueKind.FLAG if cls is bool else ValueKind.OTHER
            return Description(_SHORT.repr(value), (cls, hash(value)), kind), ()
        text, is_nan = repr(value), bool(value != value)
        return Description(text, (cls, text), ValueKind.NUMBER, id(value), is_nan, number=value), ()
    if core.is_array_type(cls) or issubclass(cls, np.ndarray):
        content = content_of(value)
        return Description(content, content, ValueKind.ARRAY, id(value), False, content), ()
    if cls in core.JAXPR_TYPES:
        return Description("jaxpr", cls, ValueKind.JAXPR, id(value), compares_by_identity=True), ()
    text, shallow_key, parts = _composite(value, cls)
    kind = ValueKind.OTHER if shallow_key is None else ValueKind.CODE
    if cls is MethodType:  # It is equal to one of the very same object.
        return Description(
            text, text, kind, hash((id(value.__func__), id(value.__self__))), True
        ), parts
    by_identity = cls.__eq__ is object.__eq__ or cls.__hash__ is object.__hash__
    found = Description(text, shallow_key or text, kind, id(value), by_identity)
    if cls is FunctionType and not is_installed(value.__globals__):
        code = value.__code__
        found.mentions = _names_in(code)[1]
        found.written_at = code.co_filename, code.co_firstlineno
    return found, parts


def _composite(value: Any, cls: type) -> tuple[str, Hashable, LabelledParts]:
    """Returns a value's text, a key for its code if it has any, and its parts."""
    if issubclass(cls, enum.Enum):
        return f"{cls.__name__}.{value.name}", None, ()
    if cls is Fields:
        return (
            "fields",
            None,
            ((PathStep(StepKind.ITEM, f".{name}"), item) for name, item in value.items()),
        )
    if issubclass(cls, (tuple, list)):
        text = cls.__name__ if core.is_named_tuple(value) else f"{cls.__name__} of {len(value)}"
        return (
            text,
            None,
            zip((PathStep(StepKind.ITEM, label) for label in core.item_labels(value)), value),
        )
    if issubclass(cls, (dict, MappingProxyType)) or _is_frozen_mapping(cls):
        items = (
            (PathStep(StepKind.ITEM, f"[{_SHORT.repr(k)}]", k if type(k) is str else ""), item)
            for k, item in (dict.items(value) if issubclass(cls, dict) else value.items())
        )
        return f"{cls.__name__} of {len(value)}", None, items
    if issubclass(cls, (type, ModuleType)) or (callable(value) and is_installed_constant(value)):
        return str(value.__name__), (getattr(value, "__module__", ""), value.__name__), ()
    if cls is FunctionType:
        name = value.__qualname__.rpartition("<locals>.")[2]
        return name, functions.behaviour_key(value.__code__), _function_parts(value)
    if cls is MethodType:
        owner = (
            PathStep(StepKind.ITEM, "", "self")
            if functions.package_of(value)
            else PathStep(StepKind.VARIABLE, "self")
        )
        parts = [(PathStep(StepKind.ITEM, ""), value.__func__), (owner, value.__self__)]
        return f"method {functions.name_of(value)}", None, parts
    if issubclass(cls, functools.partial):
        return f"partial({functions.name_of(value)})", None, _partial_parts(value)
    if cls is core.JitFunction:
        return (
            f"jit({functions.name_of(value)})",
            None,
            [(PathStep(StepKind.ITEM, ""), core.jit_function(value))],
        )
    if cls is core.PyTreeDef:
        parts = [(PathStep(StepKind.INSIDE, "jax"), core.treedef_metadata(value))]
        return f"tree of {value.num_leaves}", None, parts
    if is_our_class(cls):
        return _ours(value)
    return _instance(value, cls)


def _is_frozen_mapping(cls: type) -> bool:
    """Whether a class is a frozen mapping. Any other may load its items when they are read."""
    return issubclass(cls, Mapping) and cls.__hash__ is not None and "Frozen" in cls.__name__


def _ours(value: Any) -> tuple[str, Hashable, LabelledParts]:
    """As `_composite`, for a stable or its metadata, a jitted function, or a marker."""
    snapshot = getattr(value, "_snapshot", value)
    if hasattr(type(snapshot), "captured_values"):
        return f"stable({snapshot.name})", None, _stable_parts(snapshot)
    inner = getattr(value, "__wrapped__", getattr(value, "value", None))
    return type(value).__name__, None, [(PathStep(StepKind.ITEM, ""), inner)]


def _variable_step(name: str, package: str | None) -> PathStep:
    """Returns the step to a variable of the user's, or of the installed `package`."""
    return (
        PathStep(StepKind.VARIABLE, name)
        if package is None
        else PathStep(StepKind.INSIDE, package, name)
    )


def _stable_parts(snapshot: Any) -> LabelledParts:
    for path, item, holder in snapshot.captured_values():
        package = functions.package_of(holder) if type(holder) is FunctionType else None
        yield _variable_step(path, package), item


def _instance(value: Any, cls: type) -> tuple[str, Hashable, LabelledParts]:
    is_jax_value = module_name_of(cls).startswith("jax") and not callable(value)
    if not is_jax_value and (found := attributes(value)):
        return cls.__name__, functions.class_key(cls), _attribute_parts(cls, found)
    if cls.__eq__ is object.__eq__ and not is_jax_value:
        return cls.__name__, functions.class_key(cls), _attribute_parts(cls, {})
    return re.sub(r" at 0x\w+", "", _SHORT.repr(value)), None, ()


def attributes(value: object) -> dict[str, object]:
    """Returns the instance attributes, from the dict and from slots."""
    found = {}
    with contextlib.suppress(AttributeError):
        found.update(object.__getattribute__(value, "__dict__"))
    for base in type(value).__mro__:
        slots = vars(base).get("__slots__", ())
        for name in [slots] if isinstance(slots, str) else slots:
            with contextlib.suppress(AttributeError):
                found[name] = object.__getattribute__(value, name)
    return {name: item for name, item in found.items() if not name.startswith("__")}


def _attribute_parts(cls: type, found: dict[str, object]) -> LabelledParts:
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    ignored = {field.name for field in fields if not field.compare}
    is_users = not is_installed_class(cls)
    library = next(module_name_of(base) for base in cls.__mro__ if is_installed_class(base))
    for name, item in found.items():
        is_private = name.startswith("_") and library not in ("builtins", "abc", "typing")
        if name in ignored:
            continue
        if is_private:
            yield PathStep(StepKind.INSIDE, library.partition(".")[0], name), item
        else:
            yield PathStep(StepKind.FIELD if is_users else StepKind.ITEM, f".{name}", name), item
    if is_users and type(call := inspect.getattr_static(cls, "__call__", None)) is FunctionType:
        yield PathStep(StepKind.ITEM, "", "__call__"), call


def _function_parts(function: FunctionType) -> LabelledParts:
    code, namespace = function.__code__, function.__globals__
    names = code.co_varnames[: code.co_argcount]
    defaults = zip(reversed(names), reversed(function.__defaults__ or ()))
    held = [*functions.closure_of(function), *defaults, *(function.__kwdefaults__ or {}).items()]
    if is_installed(namespace):
        package = str(namespace.get("__name__")).partition(".")[0]
        wrapped = functions.wrapped_by(function)
        for name, item in held:
            yield (
                PathStep(StepKind.ITEM, "")
                if item is wrapped
                else PathStep(StepKind.INSIDE, package, name),
                item,
            )
        return
    read, mentioned = _names_in(code)
    for name, item in [*held, *((name, namespace[name]) for name in read if name in namespace)]:
        if isinstance(item, (ModuleType, type)):
            yield from _namespace_parts(name, item, mentioned)
        else:
            yield PathStep(StepKind.VARIABLE, name), item


def _namespace_parts(
    name: str, holder: ModuleType | type, mentioned: Iterable[str]
) -> LabelledParts:
    """Yields what a function may read of one of the user's modules or classes."""
    found = vars(holder)
    if not (is_installed_class(holder) if isinstance(holder, type) else is_installed(found)):
        yield from (
            (PathStep(StepKind.VARIABLE, f"{name}.{n}"), found[n]) for n in mentioned if n in found
        )


@functools.lru_cache(maxsize=1024)
def _names_in(code: CodeType) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Returns the globals that code and its nested code read, and all their names and strings."""
    read = [i.argval for i in dis.get_instructions(code) if i.opname == "LOAD_GLOBAL"]
    mentioned = [*code.co_names, *(c for c in code.co_consts if type(c) is str)]
    for constant in code.co_consts:
        if type(constant) is CodeType:
            inner = _names_in(constant)
            read += inner[0]
            mentioned += inner[1]
    return tuple(dict.fromkeys(read)), tuple(dict.fromkeys(mentioned))


def _partial_parts(partial: "functools.partial[object]") -> Iterator[tuple[PathStep, object]]:
    yield PathStep(StepKind.ITEM, ""), partial.func
    package, names = functions.package_of(partial), parameter_names(partial.func, len(partial.args))
    for name, item in [*zip(names, partial.args), *partial.keywords.items()]:
        yield _variable_step(name, package), item


def parameter_names(function: Callable[..., object], count: int) -> list[str]:
    """Returns the names of a function's first `count` positional arguments."""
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

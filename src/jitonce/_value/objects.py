"""Nodes for instances and classes."""

import abc
import collections
import contextlib
import dataclasses
import enum
import functools
import reprlib
import types
import typing
from collections.abc import Callable, Sequence
from typing import Any

from jitonce._compat import core
from jitonce._origin import is_installed_class
from jitonce._value.bytecode import Use, uses_of
from jitonce._value.data import class_edges
from jitonce._value.functions import argument_use, is_dunder, named_edges
from jitonce._value.node import ABSENT, Edge, Facts, Mode, Node, Parts, assign
from jitonce._value.source import Source
from jitonce._value.tokens import Equal, Same

# "module.Class" -> attributes of its instances that are book-keeping, and not part of their value.
ignored_fields: dict[str, frozenset[str]] = {
    "flax.linen.module.Module": frozenset({"_id"}),
    "flax.core.frozen_dict.FrozenDict": frozenset({"_hash"}),
}

CONTAINERS = (collections.OrderedDict, collections.defaultdict, dict, list, set, collections.deque)
_PASSIVE_BASES = (object, abc.ABC, typing.Generic, typing.Protocol, types.SimpleNamespace)
_CONSTRUCTORS = frozenset({"__init__", "__new__", "__post_init__", "__check_init__"})
_CONSTRUCTING = frozenset({"type", "__class__", "replace", "clone"})
_IMPLICIT = frozenset({"__setattr__", "__setitem__", "__iadd__", "__get__"})
_BOOKKEEPING = frozenset(
    {"__annotate__", "__annotate_func__", "__del__", "__subclasshook__", "_abc_impl"}
)
_DATACLASS_MADE = frozenset(
    {"__init__", "__eq__", "__hash__", "__repr__", "__setattr__", "__delattr__", "__replace__"}
)
_NAMEDTUPLE_MADE = frozenset(
    {"_make", "_replace", "_asdict", "_fields", "_field_defaults", "__new__", "__repr__"}
    | {"__getnewargs__", "__replace__"}
)


def attributes_of(value: Any) -> dict[str, Any]:
    """The instance dict, past any `__getattribute__`."""
    return object.__getattribute__(value, "__dict__")


def class_name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def _is_generated(cls: type, name: str, member: Any) -> bool:
    if name in _NAMEDTUPLE_MADE and "_fields" in vars(cls):
        return True
    if name in _DATACLASS_MADE and dataclasses.is_dataclass(cls):
        code = getattr(getattr(member, "__wrapped__", member), "__code__", None)
        return code is not None and code.co_filename == "<string>"
    if type(member).__name__ == "_tuplegetter" or name in _BOOKKEEPING:
        return True
    is_slot = isinstance(member, (types.MemberDescriptorType, types.GetSetDescriptorType))
    is_code = callable(member) or isinstance(member, (classmethod, property))
    return is_slot or (is_dunder(name) and not is_code)


def _functions_in(member: Any) -> list[Any]:
    """The functions that get the instance when `member` is looked up on it."""
    if isinstance(member, property):
        return [function for function in (member.fget, member.fset) if function]
    if isinstance(member, functools.cached_property):
        return [member.func]
    if isinstance(member, (staticmethod, classmethod, types.MemberDescriptorType)):
        return []
    return [member] if hasattr(type(member), "__get__") else []


def _keeps_to_named_attributes(cls: type, facts: Facts) -> bool:
    """Whether the methods that can be reached use `self` only to name attributes."""
    if core.pytree_rule(cls) or hasattr(cls, "__getattr__"):
        return False
    bases = [base for base in cls.__mro__ if base not in _PASSIVE_BASES]
    bases = [base for base in bases if base.__module__ != "argparse"]
    if any(is_installed_class(base) or "__getattribute__" in vars(base) for base in bases):
        return False
    named, done = facts.attributes(), set[str]()
    while waiting := (named.keys() | _IMPLICIT) - done:
        done |= waiting
        for base in bases:
            for name in waiting & vars(base).keys():
                if _is_generated(base, name, vars(base)[name]):
                    continue
                for function in _functions_in(vars(base)[name]):
                    if argument_use(function, 0) is Use.WHOLE:
                        return False
                    if isinstance(function, types.FunctionType):
                        facts.learn(uses_of(function))
    return "__class__" not in named


def _slots(cls: type) -> dict[str, Any]:
    return {
        name: member
        for base in reversed(cls.__mro__)
        if "__slots__" in vars(base) or base is collections.defaultdict
        for name, member in vars(base).items()
        if isinstance(member, types.MemberDescriptorType)
    }


class Instance(Node):
    """An object made of attributes, and of items too if it extends a built-in container."""

    shared = returnable = depends_on_use = mutable = True

    def __init__(self, value: Any, use: Use, facts: Facts) -> None:
        self.cls = cls = type(value)
        self.base = next((base for base in CONTAINERS if isinstance(value, base)), None)
        self.slots = _slots(cls)
        # A copy with a `__del__` would clean up after the original.
        self.uncopyable = hasattr(cls, "__del__") or core.is_own_tag(cls)
        if use is Use.CALLED:
            facts.learn({("attribute", "__call__"): Use.CALLED})
        if use is not Use.WHOLE and not _keeps_to_named_attributes(cls, facts):
            use = Use.WHOLE
        facts.names.add(cls.__name__)
        present = self.attributes(value)
        ignored = {n for base in cls.__mro__ for n in ignored_fields.get(class_name(base), ())}
        self.carried = {name: present[name] for name in ignored & present.keys()}
        edges = named_edges(present, use, facts)
        self.names = tuple(name for name in edges if name not in ignored)
        self.is_whole = use is Use.WHOLE or "__dict__" in facts.attributes()
        self.present = tuple(present)
        self.absent = frozenset(facts.attributes().keys() - present.keys())
        self.maxlen = value.maxlen if self.base is collections.deque else None
        self.token = cls, self.names, self.maxlen
        self.edges = [edges[name] for name in self.names]
        self.edges += [Edge(self.items(value), "")] if self.base else []
        self.class_position = len(self.edges)
        self.edges += class_edges(cls, Use.MEMBERS if self.is_whole else Use.ATTRIBUTES)

    def attributes(self, value: Any) -> dict[str, Any]:
        found = dict(attributes_of(value)) if self.cls.__dictoffset__ else {}
        for name, slot in self.slots.items():
            with contextlib.suppress(AttributeError):
                found[name] = slot.__get__(value)
        return found

    def items(self, value: Any) -> Any:
        base: Any = self.base
        return dict(base.items(value)) if issubclass(base, dict) else list(base.__iter__(value))

    def guard(self, name: str, source: Source) -> Sequence[str]:
        source.require_type(name, self.cls)
        if self.slots or not self.cls.__dictoffset__:
            found = source.let(source.call(self.attributes, name))
        else:
            found = source.let(dict_expression(self.cls, name, source))
        if self.is_whole:
            source.require(f"tuple({found}) == {source.constant(self.present)}")
        elif self.absent:
            source.require(f"{found}.keys().isdisjoint({source.constant(self.absent)})")
        if self.base is collections.deque:
            source.require(f"{name}.maxlen == {self.maxlen}")
        return [
            *(f"{found}[{source.constant(attribute)}]" for attribute in self.names),
            *([source.call(self.items, name)] if self.base else []),
            source.constant(self.cls),
        ]

    def make(self, parts: Parts) -> Any:
        has_class = self.class_position < len(self.children)
        cls = parts.child(self.class_position) if has_class else self.cls
        if self.base is None:
            base: Any = types.SimpleNamespace if issubclass(cls, types.SimpleNamespace) else object
            return base.__new__(cls)
        shell = self.base.__new__(cls)  # type: ignore[call-overload]
        if self.base is collections.deque:
            collections.deque.__init__(shell, (), self.maxlen)
        return shell

    def fill(self, shell: Any, values: list[Any]) -> None:
        for name, value in [*self.carried.items(), *zip(self.names, values)]:
            self.write(shell, name, value)
        if self.base:
            items = values[len(self.names)]
            self.write(shell, _KEYS, tuple(items))
            if isinstance(items, dict):
                for key, value in items.items():
                    self.write(shell, (_KEYS, key), value)

    def state(self, target: Any) -> dict[Any, Any]:
        found: dict[Any, Any] = self.attributes(target)
        items = self.items(target) if self.base else None
        if isinstance(items, dict):
            found.update({(_KEYS, key): value for key, value in items.items()})
        elif items is not None:
            found[_KEYS] = tuple(items)
        return found

    def write(self, target: Any, slot: Any, value: Any) -> None:
        base: Any = self.base
        if slot is _KEYS:
            if not issubclass(base, dict):
                base.clear(target)
                (base.update if base is set else base.extend)(target, value)
        elif type(slot) is tuple and value is ABSENT:
            base.pop(target, slot[1], None)
        elif type(slot) is tuple:
            base.__setitem__(target, slot[1], value)
        elif slot not in self.slots:
            assign(attributes_of(target), slot, value)
        elif value is ABSENT:
            self.slots[slot].__delete__(target)
        else:
            self.slots[slot].__set__(target, value)

    def describe(self) -> str:
        return f"a {self.cls.__name__} with {reprlib.repr(self.names)}"


_KEYS = object()  # the slot of a container's items, apart from those of its attributes


def dict_expression(cls: type, name: str, source: Source) -> str:
    """The fastest expression for the instance dict of the variable `name`."""
    if isinstance(cls.__getattribute__, types.FunctionType):
        return source.call(object.__getattribute__, name, "'__dict__'")
    return f"{name}.__dict__"


def module_fields(module: Any, fields: dict[str, bool]) -> dict[str, Any]:
    """What flattening an Equinox module keeps: its fields, and the names of what it wraps."""
    found = attributes_of(module)
    return {name: found[name] for name in [*fields, *filter(is_dunder, found)] if name in found}


def make_module(cls: type, fields: dict[str, Any]) -> Any:
    """An Equinox module with these fields, made as its own unflattening would."""
    module: Any = object.__new__(cls)
    object.__setattr__(module, "__dict__", fields)
    return module


class EquinoxModule(Node):
    """An Equinox module. Reading its fields directly is several times faster than flattening."""

    def __init__(self, module: Any, mode: Mode, fields: dict[str, bool]) -> None:
        self.cls, self.size = type(module), len(attributes_of(module))
        found = module_fields(module, fields)
        self.names = tuple(found)
        self.token = self.cls, self.names
        inner = Mode.MODULE if mode.is_passed else Mode.CAPTURED
        self.edges = [
            Edge(value, f".{name}", Mode.CAPTURED if fields.get(name, True) else inner)
            for name, value in found.items()
        ]
        self.edges += class_edges(self.cls)

    def guard(self, name: str, source: Source) -> Sequence[str]:
        source.require_type(name, self.cls)
        found = source.let(dict_expression(self.cls, name, source))
        source.require(f"len({found}) == {self.size}")
        return [*(f"{found}[{field!r}]" for field in self.names), source.constant(self.cls)]

    def make(self, parts: Parts) -> Any:
        return make_module(self.cls, dict(zip(self.names, self.copies(parts))))

    def describe(self) -> str:
        return f"a {self.cls.__name__}"


class Class(Node):
    """One of the user's classes: by identity, and by the members that code can reach.

    A class cannot be copied. Where only instances lead to it, a subclass stands in for it.
    """

    shared = depends_on_use = True

    def __init__(self, cls: type, use: Use, facts: Facts) -> None:
        self.cls = cls
        self.bases = [base for base in cls.__mro__ if not is_installed_class(base)]
        self.sizes = [len(vars(base)) for base in self.bases]
        named = facts.attributes()
        members = [
            (base, name, member)
            for base in self.bases
            for name, member in vars(base).items()
            if not _is_generated(base, name, member) and not _is_enum_machinery(cls, name)
        ]
        if any(isinstance(member, classmethod) and n in named for _, n, member in members):
            use = Use.WHOLE
        constructs = use >= Use.CALLED or bool(_CONSTRUCTING & facts.names)
        if use < Use.MEMBERS:
            members = [m for m in members if m[1] in named or m[1] in _IMPLICIT]
        elif not constructs:
            members = [m for m in members if m[1] in named or m[1] not in _CONSTRUCTORS]
        self.members = [(base, name) for base, name, _ in members]
        self.token = Same(cls), tuple(name for _, name in self.members)
        self.edges = [
            Edge(member, f".{name}", use=named.get(name, Use.WHOLE))
            if use < Use.MEMBERS or named.get(name) is Use.SINK
            else Edge(member, f".{name}")
            for _, name, member in members
        ]
        self.edges += class_edges(type(cls))
        self.factories = _default_factories(cls) if constructs else ()
        self.edges += [Edge(self.factories, ".<default factories>")] if self.factories else []
        self.uncopyable = (
            type(cls) not in (type, abc.ABCMeta)
            or core.pytree_rule(cls) is not None
            or any("__init_subclass__" in vars(b) for b in cls.__mro__ if b not in _PASSIVE_BASES)
        )

    def guard(self, name: str, source: Source) -> Sequence[str]:
        if name != source.constant(self.cls):
            source.require(f"{name} is {source.constant(self.cls)}")
        views = {base: source.constant(vars(base)) for base in self.bases}
        for view, size in zip(views.values(), self.sizes):
            source.require(f"len({view}) == {size}")
        found = [f"{views[base]}[{member!r}]" for base, member in self.members]
        found += [source.constant(edge.value) for edge in class_edges(type(self.cls))]
        return [*found, source.constant(self.factories)]

    def make(self, parts: Parts) -> Any:
        cls = self.cls
        names = {"__module__": cls.__module__, "__qualname__": cls.__qualname__, "__slots__": ()}
        return type(cls)(cls.__name__, (cls,), names)  # type: ignore[misc]

    def fill(self, shell: Any, values: list[Any]) -> None:
        for (base, name), value in zip(self.members, values):
            if base is next((b for b in self.cls.__mro__ if name in vars(b)), base):
                setattr(shell, name, value)

    def describe(self) -> str:
        return f"the class {self.cls.__qualname__}"


def _default_factories(cls: type) -> tuple[Any, ...]:
    """What a dataclass's generated `__init__`, which is not read, may call."""
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    return tuple(f.default_factory for f in fields if f.default_factory is not dataclasses.MISSING)


def _is_enum_machinery(cls: type, name: str) -> bool:
    is_private = name.startswith("_") and name.endswith("_") and name != "__call__"
    return issubclass(cls, enum.Enum) and (is_private or name in cls.__members__)


class Opaque(Node):
    """What cannot be copied. Compared by its own `==` if it is a value, else by identity.

    `contents` gives whatever can be seen of it all the same.
    """

    returnable = uncopyable = True

    def __init__(
        self, value: Any, by_value: bool = False, contents: Callable[[Any], Any] | None = None
    ) -> None:
        self.value, self.contents = value, contents
        self.token = Equal(value) if by_value else Same(value)
        self.edges = [Edge(contents(value), "")] if contents else []
        self.edges += class_edges(type(value))

    def guard(self, name: str, source: Source) -> Sequence[str]:
        same = f"{name} is {source.constant(self.value)}"
        if isinstance(self.token, Equal):
            same += f" or {source.call(self.token.matches, name)}"
        source.require(same)
        found = [source.call(self.contents, name)] if self.contents else []
        return [*found, source.constant(type(self.value))]

    def describe(self) -> str:
        return reprlib.repr(self.value)

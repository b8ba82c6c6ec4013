"""The node for a class, and what its methods can do with an instance."""

import abc
import dataclasses
import enum
import functools
import types
import typing
from collections.abc import Sequence
from typing import Any

from jitonce._capture.bytecode import CONSTRUCTORS, Use, uses_of
from jitonce._capture.data import class_edges, is_users_class
from jitonce._capture.functions import argument_use, is_dunder
from jitonce._capture.node import Doubt, Edge, Facts, Node, Parts, Risk
from jitonce._capture.source import Source
from jitonce._compat import core, libraries
from jitonce._origin import home_of, is_installed, is_installed_class
from jitonce._programs.tokens import Same

_PASSIVE_BASES = (object, abc.ABC, typing.Generic, typing.Protocol, types.SimpleNamespace)
_CONSTRUCTING = frozenset({"type", "__class__", "replace", "clone"})
_METHODS = (types.FunctionType, staticmethod, classmethod)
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


def keeps_to_named_attributes(cls: type, facts: Facts) -> bool:
    """Whether the methods that can be reached use `self` only to name attributes."""
    if core.pytree_rule(cls) or hasattr(cls, "__getattr__"):
        return False
    bases = [base for base in cls.__mro__ if base not in _PASSIVE_BASES]
    bases = [base for base in bases if home_of(base) != "argparse"]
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
    is_past_names = facts.mentions(["super"]) and facts.mentions(["getattr"])
    return "__class__" not in named and (facts.reading.is_for_stable or not is_past_names)


class Class(Node):
    """One of the user's classes: by identity, and by the members that code can reach.

    A class cannot be copied. Where a `stable` has a leaf behind one, a subclass stands in for it.
    """

    shared = depends_on_use = True

    def __init__(self, cls: type, use: Use, facts: Facts) -> None:
        self.cls = cls
        self.bases = [base for base in cls.__mro__ if not is_installed_class(base)]
        self.sizes = [len(vars(base)) for base in self.bases]
        named = facts.attributes()
        is_for_jit = not facts.reading.is_for_stable
        members = [
            (base, name, member)
            for base in self.bases
            for name, member in vars(base).items()
            if not (_is_generated(base, name, member) or _is_enum_machinery(cls, name))
            or (is_for_jit and _is_users_own(base, name, member))
        ]
        if any(isinstance(member, classmethod) and n in named for _, n, member in members):
            use = Use.WHOLE
        constructs = use >= Use.CALLED or facts.mentions(_CONSTRUCTING)
        constructs |= is_for_jit and "__new__" in vars(cls) and facts.mentions(["copy", "deepcopy"])
        is_pytree = core.pytree_rule(cls) is not None
        if is_for_jit and _is_made_by_installed_code(cls):
            use, constructs = max(use, Use.MEMBERS), True
        elif is_for_jit and ("__dict__" in named or _is_handed_to_own_code(cls, members)):
            use = max(use, Use.MEMBERS)
        if use < Use.MEMBERS:
            members = [m for m in members if m[1] in named or m[1] in _IMPLICIT]
        elif not constructs:
            members = [m for m in members if m[1] in named or m[1] not in CONSTRUCTORS]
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
        if is_for_jit:
            self.factories += _converters_and_defaults(cls) if constructs else ()
            self.factories += self._pytree_functions() if is_pytree else ()
        self.edges += [Edge(self.factories, ".<constructors>")] if self.factories else []
        self.uncopyable = (
            type(cls) not in (type, abc.ABCMeta)
            or is_pytree
            or any("__init_subclass__" in vars(b) for b in cls.__mro__ if b not in _PASSIVE_BASES)
        )

    def _pytree_functions(self) -> tuple[Any, ...]:
        """The user's own functions for flattening and unflattening."""
        cls, rule = self.cls, core.pytree_rule(self.cls) or ()
        if not core.KEEPS_PYTREE_RULES:
            if not (hasattr(cls, "tree_unflatten") or dataclasses.is_dataclass(cls)):
                self.doubt = Doubt(Risk.UNREAD, f"how {cls.__name__} is flattened")
            return ()
        return tuple(
            f for f in rule if type(f) is types.FunctionType and not is_installed(f.__globals__)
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
        names = {"__module__": home_of(cls), "__qualname__": cls.__qualname__, "__slots__": ()}
        return type(cls)(cls.__name__, (cls,), names)  # type: ignore[misc]

    def fill(self, shell: Any, values: list[Any], parts: Parts) -> None:
        for position, ((base, name), value) in enumerate(zip(self.members, values)):
            if parts.is_copied(position) and base is next(
                (b for b in self.cls.__mro__ if name in vars(b)), base
            ):
                setattr(shell, name, value)

    def describe(self) -> str:
        return f"the class {self.cls.__qualname__}"


def _default_factories(cls: type) -> tuple[Any, ...]:
    """What a dataclass's generated `__init__`, which is not read, may call."""
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    return tuple(f.default_factory for f in fields if f.default_factory is not dataclasses.MISSING)


def _converters_and_defaults(cls: type) -> tuple[Any, ...]:
    """What else a generated constructor uses: Equinox's converters, and defaults."""
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    converters = [f.metadata["converter"] for f in fields if "converter" in f.metadata]
    return *converters, *(f.default for f in fields if f.default is not dataclasses.MISSING)


def _is_users_own(cls: type, name: str, member: Any) -> bool:
    """Whether a member that looks generated can be the user's code or data all the same."""
    if name == "__match_args__" or (issubclass(cls, enum.Enum) and isinstance(member, cls)):
        return not dataclasses.is_dataclass(cls) and not issubclass(cls, tuple)
    function = getattr(member, "__func__", member) if type(member) in _METHODS else None
    if type(function) is not types.FunctionType or name in _BOOKKEEPING:
        return False
    if name == "__new__" and issubclass(cls, tuple):
        return bool(function.__defaults__)
    # What `dataclasses` generates was compiled under another name than it now has.
    # Python 3.10 does not keep that name, and there any `__init__` is read.
    unknown = function.__qualname__ if name == "__init__" else None
    own_name = getattr(function.__code__, "co_qualname", unknown)
    is_written = own_name == function.__qualname__ or issubclass(cls, enum.Enum)
    return is_written and not is_installed(function.__globals__)


def _is_made_by_installed_code(cls: type) -> bool:
    """Whether JAX makes instances as it unflattens, or an installed base as it copies."""
    if libraries.equinox_fields(cls) is not None or issubclass(cls, enum.Enum):
        return False
    bases = (base for base in cls.__mro__ if base not in _PASSIVE_BASES)
    return core.pytree_rule(cls) is not None or any(map(is_installed_class, bases))


def _is_handed_to_own_code(cls: type, members: list[tuple[type, str, Any]]) -> bool:
    """Whether a metaclass or a descriptor gets the class, and so any member of it."""
    if issubclass(cls, enum.Enum) or is_users_class(type(cls)):
        return True
    return any(is_users_class(type(m)) and hasattr(type(m), "__get__") for _, _, m in members)


def _is_enum_machinery(cls: type, name: str) -> bool:
    is_private = name.startswith("_") and name.endswith("_") and name != "__call__"
    return issubclass(cls, enum.Enum) and (is_private or name in cls.__members__)

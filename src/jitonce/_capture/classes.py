"""The node for a class."""

import abc
import dataclasses
import enum
import functools
import types
import typing
from collections.abc import Iterator, Sequence

from jitonce._caching import by_class
from jitonce._capture.codegen import FunctionWriter
from jitonce._capture.data import class_edges
from jitonce._capture.facts import AllAttributes, CodeFacts, Escapes
from jitonce._capture.frameworks import is_framework, is_framework_class, is_read_class
from jitonce._capture.names import CONSTRUCTORS, Trait, is_dunder
from jitonce._capture.node import CopyContext, Edge, Impurity, ImpurityKind, Node
from jitonce._compat import core, libraries
from jitonce._origin import module_name_of
from jitonce._programs.tokens import Same

PASSIVE_BASES = (object, abc.ABC, typing.Generic, typing.Protocol, types.SimpleNamespace)
_METHODS = (types.FunctionType, staticmethod, classmethod)
_FORMATTING = frozenset({"__repr__", "__str__", "__format__"})
_COPYING = CONSTRUCTORS | {"__copy__", "__deepcopy__", "__getstate__", "__setstate__", "__reduce__"}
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


def is_generated(cls: type, base: type, name: str, member: object) -> bool:
    """Whether a member that `cls` has from `base` looks as if Python had put it there."""
    is_private = name.startswith("_") and name.endswith("_") and name != "__call__"
    if issubclass(cls, enum.Enum) and (is_private or name in cls.__members__):
        return True
    if name in _NAMEDTUPLE_MADE and "_fields" in vars(base):
        return True
    if name in _DATACLASS_MADE and dataclasses.is_dataclass(base):
        code = getattr(getattr(member, "__wrapped__", member), "__code__", None)
        return code is not None and code.co_filename == "<string>"
    if type(member).__name__ == "_tuplegetter" or name in _BOOKKEEPING:
        return True
    is_slot = isinstance(member, (types.MemberDescriptorType, types.GetSetDescriptorType))
    is_code = callable(member) or isinstance(member, (classmethod, property))
    return is_slot or (is_dunder(name) and not is_code)


def active_bases(cls: type) -> list[type]:
    """The class and its bases, except those that are known to leave its attributes alone."""
    return [b for b in cls.__mro__ if b not in PASSIVE_BASES and module_name_of(b) != "argparse"]


@by_class
def is_plain_class(cls: type) -> bool:
    """Whether only code that we read can touch the attributes of the class or its instances."""
    bases = active_bases(cls)
    return not (
        is_read_class(type(cls))
        or any(map(is_framework_class, bases))
        or any(vars(base).keys() & {"__getattr__", "__getattribute__"} for base in bases)
    )


def reached_methods(cls: type, facts: CodeFacts) -> Iterator[object]:
    """The methods that may be called on an instance: those that code names, and special ones."""
    for base in filter(is_read_class, cls.__mro__):
        named = facts.known_among(vars(base))
        for name, member in vars(base).items():
            is_special = is_dunder(name) and name not in _COPYING and name != "__repr__"
            if (name in named or is_special) and not is_generated(cls, base, name, member):
                yield from functions_in(member)


def functions_in(member: object) -> list[object]:
    """The functions that receive the instance when the class member `member` is looked up on it."""
    if isinstance(member, property):
        return [function for function in (member.fget, member.fset) if function]
    if isinstance(member, functools.cached_property):
        return [member.func]
    is_bound = hasattr(type(member), "__get__") and not isinstance(
        member, (staticmethod, classmethod)
    )
    return [member] if is_bound else []


class Class(Node):
    """A class whose code is read, compared by identity and by the members that code can reach.

    A class cannot be copied. Where a `stable` has a leaf behind one, a subclass stands in for it.
    """

    shared = True

    def __init__(self, cls: type, facts: CodeFacts) -> None:
        self.cls = cls
        self.bases = [base for base in cls.__mro__ if not is_framework_class(base)]
        self.sizes = [len(vars(base)) for base in self.bases]
        members = [
            (base, name, member)
            for base in self.bases
            for name, member in vars(base).items()
            if not is_generated(cls, base, name, member) or _is_users_own(base, name, member)
        ]
        named = facts.known_among(name for _, name, _ in members)
        is_pytree = core.pytree_rule(cls) is not None
        self.constructs = constructs = (
            facts.has(Escapes(id(cls)), Trait.CONSTRUCTS)
            or any(isinstance(member, classmethod) and n in named for _, n, member in members)
            or _is_made_by_a_framework(cls)
        )
        reflects = facts.has(Trait.REFLECTS) and facts.has(Escapes(id(cls)))
        reads_all = is_pytree or not is_plain_class(cls) or reflects

        def counts(name: str) -> bool:
            if name in named or (name not in CONSTRUCTORS and facts.has(AllAttributes(id(cls)))):
                return True
            if name in _FORMATTING:
                return facts.has(Trait.FORMATS)
            return constructs if name in _COPYING else reads_all or is_dunder(name)

        members = [member for member in members if counts(member[1])]
        self.members = [(base, name) for base, name, _ in members]
        self.factories = _default_factories(cls) if constructs else ()
        others = _converters_and_defaults(cls) if constructs else ()
        others += (
            self._pytree_functions() if is_pytree and libraries.equinox_fields(cls) is None else ()
        )
        self.constructor_parts = [(self.factories, others)] if self.factories or others else []
        self.token = Same(cls), tuple(name for _, name in self.members)
        self.edges = [
            *(Edge(member, f".{name}") for _, name, member in members),
            *class_edges(type(cls)),
            *(
                Edge(constructor_parts, ".<constructors>")
                for constructor_parts in self.constructor_parts
            ),
        ]
        if vars(cls).get("_is_runtime_protocol"):  # `isinstance` looks for names that no code has
            self.impurity = Impurity(ImpurityKind.UNREAD, f"the protocol {cls.__name__}")
        self.uncopyable = (
            type(cls) not in (type, abc.ABCMeta)
            or is_pytree
            or any("__init_subclass__" in vars(b) for b in cls.__mro__ if b not in PASSIVE_BASES)
        )

    def _pytree_functions(self) -> tuple[object, ...]:
        """The user's own functions for flattening and unflattening."""
        cls, rule = self.cls, core.pytree_rule(self.cls) or ()
        if not core.KEEPS_PYTREE_RULES:
            if not (hasattr(cls, "tree_unflatten") or dataclasses.is_dataclass(cls)):
                self.impurity = Impurity(ImpurityKind.UNREAD, f"how {cls.__name__} is flattened")
            return ()
        return tuple(
            f for f in rule if type(f) is types.FunctionType and not is_framework(f.__globals__)
        )

    def guard(self, name: str, writer: FunctionWriter) -> Sequence[str]:
        if name != writer.constant(self.cls):
            writer.require(f"{name} is {writer.constant(self.cls)}")
        views = {base: writer.constant(vars(base)) for base in self.bases}
        for view, size in zip(views.values(), self.sizes):
            writer.require(f"len({view}) == {size}")
        found = [f"{views[base]}[{member!r}]" for base, member in self.members]
        found += [writer.constant(edge.value) for edge in class_edges(type(self.cls))]
        return [*found, *map(writer.constant, self.constructor_parts)]

    def make(self, ctx: CopyContext) -> type:
        cls = self.cls
        names = {
            "__module__": module_name_of(cls),
            "__qualname__": cls.__qualname__,
            "__slots__": (),
        }
        return type(cls)(cls.__name__, (cls,), names)  # type: ignore[misc]

    def fill(self, shell: object, values: list[object], ctx: CopyContext) -> None:
        for position, ((base, name), value) in enumerate(zip(self.members, values)):
            if ctx.is_copied(position) and base is next(
                (b for b in self.cls.__mro__ if name in vars(b)), base
            ):
                setattr(shell, name, value)

    def describe(self) -> str:
        return f"the class {self.cls.__qualname__}"


def _default_factories(cls: type) -> tuple[object, ...]:
    """The default factories of a dataclass, which its generated and unread `__init__` may call."""
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    return tuple(f.default_factory for f in fields if f.default_factory is not dataclasses.MISSING)


def _converters_and_defaults(cls: type) -> tuple[object, ...]:
    """The field defaults and Equinox converters that a dataclass's generated `__init__` uses."""
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    converters = [f.metadata["converter"] for f in fields if "converter" in f.metadata]
    return *converters, *(f.default for f in fields if f.default is not dataclasses.MISSING)


def _is_users_own(cls: type, name: str, member: object) -> bool:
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
    return is_written and not is_framework(function.__globals__)


def _is_made_by_a_framework(cls: type) -> bool:
    """Whether JAX makes instances as it unflattens, or a framework's base class as it copies."""
    if libraries.equinox_fields(cls) is not None or issubclass(cls, enum.Enum):
        return False
    bases = (base for base in cls.__mro__ if base not in PASSIVE_BASES)
    return core.pytree_rule(cls) is not None or any(map(is_framework_class, bases))

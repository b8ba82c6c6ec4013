"""Nodes for instances, and for what cannot be looked into."""

import collections
import contextlib
import inspect
import reprlib
import sys
import types
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jitonce._caching import by_class
from jitonce._capture import data
from jitonce._capture.classes import is_plain_class, reached_methods
from jitonce._capture.codegen import FunctionWriter
from jitonce._capture.data import class_edges
from jitonce._capture.facts import AllAttributes, CodeFacts, Escapes
from jitonce._capture.frameworks import is_read_class
from jitonce._capture.functions import argument_chains
from jitonce._capture.names import Trait, is_dunder
from jitonce._capture.node import CopyContext, Edge, Impurity, ImpurityKind, InputRole, Node
from jitonce._compat import core, libraries
from jitonce._origin import module_name_of
from jitonce._programs.tokens import Equal, Same, identity

# "module.Class" -> attributes of its instances that are book-keeping, and not part of their value.
ignored_fields: dict[str, frozenset[str]] = {
    "flax.linen.module.Module": frozenset({"_id"}),
    "flax.core.frozen_dict.FrozenDict": frozenset({"_hash"}),
}

# The built-in containers that an `Instance` may extend.
BASES = (collections.OrderedDict, collections.defaultdict, dict, list, set, collections.deque)

_NAMESPACES = (type, types.ModuleType)

# What the frameworks may read of an object that has one of these attributes.
_PROTOCOLS = {
    "shape": ("shape", "dtype", "ndim", "size", "weak_type"),
    "dtype": ("dtype",),
    "init": ("init", "update"),
    "__getitem__": ("keys",),
}


def attributes_of(value: object) -> dict[str, object]:
    """The instance dict, read without calling any `__getattribute__`."""
    return object.__getattribute__(value, "__dict__")


def class_name(cls: type) -> str:
    return f"{module_name_of(cls)}.{cls.__qualname__}"


@by_class
def _slots(cls: type) -> dict[str, types.MemberDescriptorType]:
    return {
        name: member
        for base in reversed(cls.__mro__)
        if "__slots__" in vars(base) or base is collections.defaultdict
        for name, member in vars(base).items()
        if isinstance(member, types.MemberDescriptorType)
    }


def all_attributes(value: object) -> dict[str, object]:
    """The attributes of an object, both in its instance dict and in its slots."""
    found = dict(attributes_of(value)) if type(value).__dictoffset__ else {}
    for name, slot in _slots(type(value)).items():
        with contextlib.suppress(AttributeError):
            found[name] = slot.__get__(value)
    return found


@by_class
def _sentinels(cls: type) -> dict[int, object]:
    """The instances of a framework's class that its module holds, and may compare by identity."""
    module = None if is_read_class(cls) else sys.modules.get(module_name_of(cls))
    values = list(getattr(module, "__dict__", {}).values())
    return {id(value): value for value in values if type(value) is cls}


def _is_made_by_python(method: object) -> bool:
    """Whether a special method goes through all attributes, as a dataclass's do."""
    code = getattr(getattr(method, "__wrapped__", method), "__code__", None)
    if code is None:
        return getattr(method, "__objclass__", None) is types.SimpleNamespace
    return code.co_filename == "<string>" or method.__module__ == "argparse"


def _may_be_compared(value: object, facts: CodeFacts) -> bool:
    """Whether code may compare all attributes of `value` with those of another object."""
    cls = type(value)
    if not _is_made_by_python(cls.__eq__):
        return False
    if facts.instances.setdefault(cls, id(value)) != id(value):
        facts.learn([Escapes(id(cls))])  # a second instance has the effect of an escaped class
    has_peer = facts.has(Escapes(id(cls)), Trait.CONSTRUCTS)
    return has_peer and (cls.__hash__ is not None or facts.has(Trait.COMPARES))


class Instance(Node):
    """An object made of attributes, and of items too if it extends a built-in container."""

    shared = returnable = mutable = True

    def __init__(self, value: Any, facts: CodeFacts) -> None:
        self.cls = cls = type(value)
        self.base = next((base for base in BASES if issubclass(cls, base)), None)
        self.slots = _slots(cls)
        # A copy with a `__del__` would clean up after the original.
        self.uncopyable = hasattr(cls, "__del__") or libraries.is_keyed_by_identity(cls)
        present = all_attributes(value)
        ignored = {n for base in cls.__mro__ for n in ignored_fields.get(class_name(base), ())}
        self.ignored_values = {name: present[name] for name in ignored & present.keys()}
        self.sentinel = id(value) if id(value) in _sentinels(cls) else None
        for mark, names in _PROTOCOLS.items():
            if mark in present or hasattr(cls, mark):
                facts.learn(names)
        self.reads_all = (
            not is_plain_class(cls)
            or core.pytree_rule(cls) is not None
            or facts.has(AllAttributes(id(value)))
            or (facts.has(Trait.REFLECTS) and self._escapes(value, facts))
            or _may_be_compared(value, facts)
        )
        named = present if self.reads_all else sorted(facts.known_among(present))
        self.names = tuple(name for name in named if name not in ignored)
        self.present, self.known = tuple(present), facts.known
        shows_more = len(named) < len(present) and _is_made_by_python(cls.__repr__)
        if shows_more and facts.has(Trait.FORMATS):
            self.impurity = Impurity(ImpurityKind.STATE, f"the text of a {cls.__name__}")
        self.maxlen = value.maxlen if self.base is collections.deque else None
        self.token = cls, self.names, self.maxlen, self.sentinel, self.impurity
        self.edges = [
            Edge(item, f".{name}", escapes=self.reads_all or issubclass(type(item), _NAMESPACES))
            for name, item in zip(self.names, map(present.get, self.names))
        ]
        self.edges += [Edge(self.items(value), "")] if self.base else []
        self.class_position = len(self.edges)
        self.edges += class_edges(cls)

    def _escapes(self, value: object, facts: CodeFacts) -> bool:
        """Whether the object escapes to code that computes names, which can reach any method."""
        for method in reached_methods(self.cls, facts):
            facts.note_escapes(value, argument_chains(method, 0))
        if escapes := bool(self.slots) or facts.has(Escapes(id(value))):
            facts.learn([AllAttributes(id(self.cls))])
        return escapes

    def items(self, value: object) -> dict[object, object] | list[object]:
        base: Any = self.base
        return dict(base.items(value)) if issubclass(base, dict) else list(base.__iter__(value))

    def guard(self, name: str, writer: FunctionWriter) -> Sequence[str]:
        writer.require_type(name, self.cls)
        if self.sentinel is not None:
            writer.require(f"id({name}) == {self.sentinel}")
        elif sentinels := _sentinels(self.cls):
            writer.require(f"id({name}) not in {writer.constant(sentinels)}")
        if self.slots or not self.cls.__dictoffset__:
            found = writer.let(writer.call(all_attributes, name))
        else:
            found = writer.let(dict_expression(self.cls, name, writer))
        if self.reads_all:
            writer.require(f"tuple({found}) == {writer.constant(self.present)}")
        else:
            absent = frozenset(self.known.difference(self.present))
            writer.require(f"{found}.keys().isdisjoint({writer.constant(absent)})")
        if self.base is collections.deque:
            writer.require(f"{name}.maxlen == {self.maxlen}")
        return [
            *(f"{found}[{writer.constant(attribute)}]" for attribute in self.names),
            *([writer.call(self.items, name)] if self.base else []),
            writer.constant(self.cls),
        ]

    def make(self, ctx: CopyContext) -> object:
        has_class = self.class_position < len(self.children)
        cls = ctx.child(self.class_position) if has_class else self.cls
        if self.base is None:
            base: Any = types.SimpleNamespace if issubclass(cls, types.SimpleNamespace) else object
            return base.__new__(cls)
        shell = self.base.__new__(cls)  # type: ignore[call-overload]
        if self.base is collections.deque:
            collections.deque.__init__(shell, (), self.maxlen)
        return shell

    def fill(self, shell: Any, values: list[Any], ctx: CopyContext) -> None:
        for name, value in [*self.ignored_values.items(), *zip(self.names, values)]:
            if name in self.slots:
                self.slots[name].__set__(shell, value)
            else:
                attributes_of(shell)[name] = value
        base: Any = self.base
        if base is not None and issubclass(base, dict):
            for key, value in values[len(self.names)].items():
                base.__setitem__(shell, key, value)
        elif base is not None:
            (base.update if base is set else base.extend)(shell, values[len(self.names)])

    def describe(self) -> str:
        return f"a {self.cls.__name__} with {reprlib.repr(self.names)}"


class DictSlot(NamedTuple):
    """Reads and replaces the instance dict, bypassing any `__getattribute__` or `__setattr__`."""

    get: Callable[[object], dict[str, object]]
    set: Callable[[object, dict[str, object]], None]


@by_class
def dict_slot(cls: type) -> DictSlot:
    slots: Any = (vars(base).get("__dict__") for base in cls.__mro__)
    slot: Any = next(
        slot
        for slot in slots
        if inspect.isgetsetdescriptor(slot) or inspect.ismemberdescriptor(slot)
    )
    return DictSlot(slot.__get__, slot.__set__)


def dict_expression(cls: type, name: str, writer: FunctionWriter) -> str:
    """The fastest expression for the instance dict of the variable `name`."""
    if isinstance(cls.__getattribute__, types.FunctionType):
        return writer.call(dict_slot(cls).get, name)
    return f"{name}.__dict__"


def module_fields(module: object, fields: dict[str, bool]) -> dict[str, object]:
    """What flattening an Equinox module keeps: its fields, and the names of what it wraps."""
    found = attributes_of(module)
    return {name: found[name] for name in [*fields, *filter(is_dunder, found)] if name in found}


class EquinoxModule(Node):
    """An Equinox module. Reading its fields directly is several times faster than flattening."""

    def __init__(self, module: object, role: InputRole, fields: dict[str, bool]) -> None:
        self.cls, self.size = type(module), len(attributes_of(module))
        found = module_fields(module, fields)
        if not role.is_passed:  # so the function sees the module itself, with all attributes
            found = {**found, **attributes_of(module)}
            found.pop("__annotations__", None)  # code that names them is impure anyway
        self.names = tuple(found)
        self.token = self.cls, self.names
        inner = InputRole.MODULE if role.is_passed else InputRole.CAPTURED
        self.edges = [
            Edge(value, f".{name}", InputRole.CAPTURED if fields.get(name, True) else inner)
            for name, value in found.items()
        ]
        self.edges += class_edges(self.cls)

    def guard(self, name: str, writer: FunctionWriter) -> Sequence[str]:
        writer.require_type(name, self.cls)
        found = writer.let(dict_expression(self.cls, name, writer))
        writer.require(f"len({found}) == {self.size}")
        return [*(f"{found}[{field!r}]" for field in self.names), writer.constant(self.cls)]

    def make(self, ctx: CopyContext) -> object:
        module = object.__new__(self.cls)  # as its own unflattening does
        dict_slot(self.cls).set(module, dict(zip(self.names, self.copies(ctx))))
        return module

    def describe(self) -> str:
        return f"a {self.cls.__name__}"


class Opaque(Node):
    """An object that cannot be copied, compared by its own `==` if `by_value`, else by identity.

    `contents` is a function that gives whatever parts of it can be read. The node has an impurity
    unless the object `is_known` to have no other state.
    """

    uncopyable = True

    def __init__(
        self,
        value: object,
        by_value: bool = False,
        contents: Callable[[Any], object] | None = None,
        is_known: bool = False,
    ) -> None:
        self.cls, self.contents, self.returnable = type(value), contents, by_value
        self.token = Equal(value) if by_value else Same(value)
        self.edges = [Edge(contents(value), "")] if contents else []
        self.edges += class_edges(self.cls)
        if not is_known:
            self.impurity = Impurity(ImpurityKind.UNREAD, f"a {self.cls.__name__}")

    def guard(self, name: str, writer: FunctionWriter) -> Sequence[str]:
        same = f"{name} is {writer.constant(self.token.value)}"
        if isinstance(self.token, Equal):
            same += f" or {writer.call(self.token.matches, name)}"
        writer.require(same)
        found = [writer.call(self.contents, name)] if self.contents else []
        return [*found, writer.constant(self.cls)]

    def describe(self) -> str:
        return (
            getattr(self.token.value, "__name__", "")
            if self.impurity is None
            else self.impurity.what
        )


SAMPLE_SIZE = 16  # items


def _sample_slice(array: np.ndarray) -> slice:
    return slice(None, None, array.size // SAMPLE_SIZE + 1)


def sample_of(array: np.ndarray) -> bytes:
    """A few items from all over an array."""
    return np.asarray(array).flat[_sample_slice(array)].tobytes()


class LargeObject(Node):
    """An object too large to read on every call, compared by identity, size and a sample."""

    returnable = uncopyable = is_one_object = True

    def __init__(self, value: Any, exceeded_limit: str) -> None:
        self.cls, self.identity, self.exceeded_limit = type(value), identity(value), exceeded_limit
        self.summary: Hashable = len(value) if self.cls in data.CONTAINERS else None
        if issubclass(self.cls, np.ndarray):
            self.summary, self.sample_slice = (value.shape, sample_of(value)), _sample_slice(value)
        self.token = self.identity, self.summary
        self.impurity = Impurity(ImpurityKind.UNREAD, self.describe())
        self.nbytes = sys.getsizeof(value) if type(self.identity) is Same else 0

    def guard(self, name: str, writer: FunctionWriter) -> Sequence[str]:
        writer.require(writer.is_same(name, self.identity))
        summary = writer.constant(self.summary)
        if self.cls in data.CONTAINERS:
            writer.require(f"len({name}) == {summary}")
        elif self.summary is not None:
            sample = f"{name}.flat[{writer.constant(self.sample_slice)}].tobytes()"
            sample = sample if self.cls is np.ndarray else writer.call(sample_of, name)
            writer.require(f"({name}.shape, {sample}) == {summary}")
        return ()

    def describe(self) -> str:
        return f"a large {self.cls.__name__}"

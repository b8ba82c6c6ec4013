"""Nodes for instances, and for what cannot be looked into."""

import collections
import contextlib
import inspect
import reprlib
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jitonce._caching import by_class
from jitonce._capture import data
from jitonce._capture.classes import is_plain_class, reached_methods
from jitonce._capture.data import class_edges
from jitonce._capture.facts import Facts, Handed, Whole
from jitonce._capture.frameworks import is_read_class
from jitonce._capture.functions import taken_from_argument
from jitonce._capture.names import Trait, is_dunder
from jitonce._capture.node import Edge, Impurity, ImpurityKind, Node, Parts, Position
from jitonce._capture.source import FunctionWriter
from jitonce._compat import core, libraries
from jitonce._origin import home_of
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


def attributes_of(value: Any) -> dict[str, Any]:
    """The instance dict, past any `__getattribute__`."""
    return object.__getattribute__(value, "__dict__")


def class_name(cls: type) -> str:
    return f"{home_of(cls)}.{cls.__qualname__}"


@by_class
def _slots(cls: type) -> dict[str, Any]:
    return {
        name: member
        for base in reversed(cls.__mro__)
        if "__slots__" in vars(base) or base is collections.defaultdict
        for name, member in vars(base).items()
        if isinstance(member, types.MemberDescriptorType)
    }


def all_attributes(value: Any) -> dict[str, Any]:
    """Those in the instance dict, and those in slots."""
    found = dict(attributes_of(value)) if type(value).__dictoffset__ else {}
    for name, slot in _slots(type(value)).items():
        with contextlib.suppress(AttributeError):
            found[name] = slot.__get__(value)
    return found


@by_class
def _sentinels(cls: type) -> dict[int, Any]:
    """The instances that a framework's module holds of its class, and may tell by identity."""
    module = None if is_read_class(cls) else sys.modules.get(home_of(cls))
    values = list(getattr(module, "__dict__", {}).values())
    return {id(value): value for value in values if type(value) is cls}


def _is_made_by_python(method: Any) -> bool:
    """Whether a special method goes through all attributes, as a dataclass's do."""
    code = getattr(getattr(method, "__wrapped__", method), "__code__", None)
    if code is None:
        return getattr(method, "__objclass__", None) is types.SimpleNamespace
    return code.co_filename == "<string>" or method.__module__ == "argparse"


def _may_be_compared(value: Any, facts: Facts) -> bool:
    """Whether code may hold all attributes of `value` against those of another object."""
    cls = type(value)
    if not _is_made_by_python(cls.__eq__):
        return False
    if facts.instances.setdefault(cls, id(value)) != id(value):
        facts.learn([Handed(id(cls))])  # which has the same effect: there can be a second
    has_peer = facts.has(Handed(id(cls)), Trait.CONSTRUCTS)
    return has_peer and (cls.__hash__ is not None or facts.has(Trait.COMPARES))


class Instance(Node):
    """An object made of attributes, and of items too if it extends a built-in container."""

    shared = returnable = mutable = True

    def __init__(self, value: Any, facts: Facts) -> None:
        self.cls = cls = type(value)
        self.base = next((base for base in BASES if issubclass(cls, base)), None)
        self.slots = _slots(cls)
        # A copy with a `__del__` would clean up after the original.
        self.uncopyable = hasattr(cls, "__del__") or libraries.is_own_tag(cls)
        present = all_attributes(value)
        ignored = {n for base in cls.__mro__ for n in ignored_fields.get(class_name(base), ())}
        self.carried = {name: present[name] for name in ignored & present.keys()}
        self.sentinel = id(value) if id(value) in _sentinels(cls) else None
        for mark, names in _PROTOCOLS.items():
            if mark in present or hasattr(cls, mark):
                facts.learn(names)
        self.is_whole = (
            not is_plain_class(cls)
            or core.pytree_rule(cls) is not None
            or facts.has(Whole(id(value)))
            or (facts.has(Trait.REFLECTS) and self._is_handed(value, facts))
            or _may_be_compared(value, facts)
        )
        named = present if self.is_whole else sorted(facts.among(present))
        self.names = tuple(name for name in named if name not in ignored)
        self.present, self.known = tuple(present), facts.known
        shows_more = len(named) < len(present) and _is_made_by_python(cls.__repr__)
        if shows_more and facts.has(Trait.FORMATS):
            self.doubt = Impurity(ImpurityKind.STATE, f"the text of a {cls.__name__}")
        self.maxlen = value.maxlen if self.base is collections.deque else None
        self.token = cls, self.names, self.maxlen, self.sentinel, self.doubt
        self.edges = [
            Edge(item, f".{name}", is_handed=self.is_whole or issubclass(type(item), _NAMESPACES))
            for name, item in zip(self.names, map(present.get, self.names))
        ]
        self.edges += [Edge(self.items(value), "")] if self.base else []
        self.class_position = len(self.edges)
        self.edges += class_edges(cls)

    def _is_handed(self, value: Any, facts: Facts) -> bool:
        """Whether code that computes names can get hold of it, and so reach any method too."""
        for method in reached_methods(self.cls, facts):
            facts.follow(value, taken_from_argument(method, 0))
        if is_handed := bool(self.slots) or facts.has(Handed(id(value))):
            facts.learn([Whole(id(self.cls))])
        return is_handed

    def items(self, value: Any) -> Any:
        base: Any = self.base
        return dict(base.items(value)) if issubclass(base, dict) else list(base.__iter__(value))

    def guard(self, name: str, source: FunctionWriter) -> Sequence[str]:
        source.require_type(name, self.cls)
        if self.sentinel is not None:
            source.require(f"id({name}) == {self.sentinel}")
        elif sentinels := _sentinels(self.cls):
            source.require(f"id({name}) not in {source.constant(sentinels)}")
        if self.slots or not self.cls.__dictoffset__:
            found = source.let(source.call(all_attributes, name))
        else:
            found = source.let(dict_expression(self.cls, name, source))
        if self.is_whole:
            source.require(f"tuple({found}) == {source.constant(self.present)}")
        else:
            absent = frozenset(self.known.difference(self.present))
            source.require(f"{found}.keys().isdisjoint({source.constant(absent)})")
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

    def fill(self, shell: Any, values: list[Any], parts: Parts) -> None:
        for name, value in [*self.carried.items(), *zip(self.names, values)]:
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
    """Reads and replaces the instance dict, past any `__getattribute__` or `__setattr__`."""

    get: Callable[[Any], dict[str, Any]]
    set: Callable[[Any, dict[str, Any]], None]


@by_class
def dict_slot(cls: type) -> DictSlot:
    slots: Any = (vars(base).get("__dict__") for base in cls.__mro__)
    slot: Any = next(
        slot
        for slot in slots
        if inspect.isgetsetdescriptor(slot) or inspect.ismemberdescriptor(slot)
    )
    return DictSlot(slot.__get__, slot.__set__)


def dict_expression(cls: type, name: str, source: FunctionWriter) -> str:
    """The fastest expression for the instance dict of the variable `name`."""
    if isinstance(cls.__getattribute__, types.FunctionType):
        return source.call(dict_slot(cls).get, name)
    return f"{name}.__dict__"


def module_fields(module: Any, fields: dict[str, bool]) -> dict[str, Any]:
    """What flattening an Equinox module keeps: its fields, and the names of what it wraps."""
    found = attributes_of(module)
    return {name: found[name] for name in [*fields, *filter(is_dunder, found)] if name in found}


class EquinoxModule(Node):
    """An Equinox module. Reading its fields directly is several times faster than flattening."""

    def __init__(self, module: Any, mode: Position, fields: dict[str, bool]) -> None:
        self.cls, self.size = type(module), len(attributes_of(module))
        found = module_fields(module, fields)
        if not mode.is_passed:  # so it is met as it is
            found = {**found, **attributes_of(module)}
            found.pop("__annotations__", None)  # code that names them is in doubt anyway
        self.names = tuple(found)
        self.token = self.cls, self.names
        inner = Position.MODULE if mode.is_passed else Position.CAPTURED
        self.edges = [
            Edge(value, f".{name}", Position.CAPTURED if fields.get(name, True) else inner)
            for name, value in found.items()
        ]
        self.edges += class_edges(self.cls)

    def guard(self, name: str, source: FunctionWriter) -> Sequence[str]:
        source.require_type(name, self.cls)
        found = source.let(dict_expression(self.cls, name, source))
        source.require(f"len({found}) == {self.size}")
        return [*(f"{found}[{field!r}]" for field in self.names), source.constant(self.cls)]

    def make(self, parts: Parts) -> Any:
        module = object.__new__(self.cls)  # as its own unflattening does
        dict_slot(self.cls).set(module, dict(zip(self.names, self.copies(parts))))
        return module

    def describe(self) -> str:
        return f"a {self.cls.__name__}"


class Opaque(Node):
    """What cannot be copied. Compared by its own `==` if it is a value, else by identity.

    `contents` gives whatever can be seen of it all the same. Unless it `is_known` to have no state
    besides that, it is in doubt.
    """

    uncopyable = True

    def __init__(
        self,
        value: Any,
        by_value: bool = False,
        contents: Callable[[Any], Any] | None = None,
        is_known: bool = False,
    ) -> None:
        self.cls, self.contents, self.returnable = type(value), contents, by_value
        self.token = Equal(value) if by_value else Same(value)
        self.edges = [Edge(contents(value), "")] if contents else []
        self.edges += class_edges(self.cls)
        if not is_known:
            self.doubt = Impurity(ImpurityKind.UNREAD, f"a {self.cls.__name__}")

    def guard(self, name: str, source: FunctionWriter) -> Sequence[str]:
        same = f"{name} is {source.constant(self.token.value)}"
        if isinstance(self.token, Equal):
            same += f" or {source.call(self.token.matches, name)}"
        source.require(same)
        found = [source.call(self.contents, name)] if self.contents else []
        return [*found, source.constant(self.cls)]

    def describe(self) -> str:
        return getattr(self.token.value, "__name__", "") if self.doubt is None else self.doubt.what


SAMPLE = 16  # items


def _spread(array: np.ndarray) -> slice:
    return slice(None, None, array.size // SAMPLE + 1)


def sample_of(array: np.ndarray) -> bytes:
    """A few items from all over an array."""
    return np.asarray(array).flat[_spread(array)].tobytes()


class Large(Node):
    """What is too large to compare on every call: by identity, its size and a small sample."""

    returnable = uncopyable = is_one_object = True

    def __init__(self, value: Any, excess: str) -> None:
        self.cls, self.identity, self.excess = type(value), identity(value), excess
        self.outline: Any = len(value) if self.cls in data.CONTAINERS else None
        if issubclass(self.cls, np.ndarray):
            self.outline, self.spread = (value.shape, sample_of(value)), _spread(value)
        self.token = self.identity, self.outline
        self.doubt = Impurity(ImpurityKind.UNREAD, self.describe())
        self.nbytes = sys.getsizeof(value) if type(self.identity) is Same else 0

    def guard(self, name: str, source: FunctionWriter) -> Sequence[str]:
        source.require(source.is_same(name, self.identity))
        outline = source.constant(self.outline)
        if self.cls in data.CONTAINERS:
            source.require(f"len({name}) == {outline}")
        elif self.outline is not None:
            sample = f"{name}.flat[{source.constant(self.spread)}].tobytes()"
            sample = sample if self.cls is np.ndarray else source.call(sample_of, name)
            source.require(f"({name}.shape, {sample}) == {outline}")
        return ()

    def describe(self) -> str:
        return f"a large {self.cls.__name__}"

"""When two jaxprs compute the same.

Equal keys must mean equal programs, whatever else is lost: a parameter that is not known to be a
plain value compares by its own `==`, and a function by identity.
"""

import abc
import dataclasses
import enum
import weakref
from collections.abc import Mapping, Sequence
from types import CodeType
from typing import Any, NamedTuple

import numpy as np

from jitonce._compat import core, jaxprs
from jitonce._programs.tokens import ATOMS, Equal, Key, Same, Token, array_token, atom_token

_NUMBERS = (int, float, complex)


class Role(enum.Enum):
    """When a Python function in an equation is called."""

    RULE = "when the program is differentiated or mapped"
    CALLBACK = "when the program runs"
    OTHER = "at any time"


class Deferred(NamedTuple):
    """A Python function that an equation holds, to be called after tracing has ended."""

    role: Role
    function: Any


class Fingerprint(NamedTuple):
    """A jaxpr's key, which leaves out its functions; those functions; its arrays; its size."""

    key: Key
    deferred: tuple[Deferred, ...]
    arrays: tuple[Any, ...]  # JAX's, which are part of the key
    equations: int
    constant_bytes: int


# Only jaxprs that hold no functions, since a function may lead back to its jaxpr.
_known: "weakref.WeakKeyDictionary[Any, Fingerprint]" = weakref.WeakKeyDictionary()


def holds_nothing(jaxpr: Any) -> bool:
    """Whether `jaxpr` is known to have neither constants nor functions, at any depth."""
    found = _known.get(jaxpr)
    return found is not None and not found.constant_bytes


def fingerprint(jaxpr: Any) -> Fingerprint:
    return _Printer({}).read(jaxpr)


def constant_token(value: Any) -> Token:
    """The token of something that does not change: a constant in code, or a captured jaxpr."""
    if type(value) in ATOMS:
        return atom_token(value)
    reader = _Printer({})
    token = reader.token(value, None)
    return (token, *[Same(d.function) for d in reader.deferred]) if reader.deferred else token


def code_token(code: CodeType) -> Token:
    """What code does, wherever it was written: a notebook cell that is run again is equal."""
    return (
        *(code.co_name, code.co_code, getattr(code, "co_exceptiontable", b""), code.co_flags),
        *(code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount),
        *(code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars),
        constant_token(code.co_consts),
    )


def role_in(primitive: Any) -> Role:
    if primitive.name in jaxprs.WITH_RULES:
        return Role.RULE
    return Role.CALLBACK if primitive.name in jaxprs.CALLBACKS else Role.OTHER


class Reader(abc.ABC):
    """Makes a key of one jaxpr. Subclasses say what stands for its constants and functions."""

    at = 0  # the number of the equation that is being read; for the results, one past the last

    @abc.abstractmethod
    def constants(self, variables: Sequence[Any], values: Sequence[Any]) -> Token: ...

    @abc.abstractmethod
    def literal(self, atom: Any, position: int) -> Token: ...

    @abc.abstractmethod
    def nested(self, jaxpr: Any, primitive: Any) -> Token: ...

    @abc.abstractmethod
    def function(self, value: Any, primitive: Any) -> Token: ...

    def equation(self, eqn: Any) -> Any:
        """What is read in place of `eqn`."""
        return eqn

    def context(self, eqn: Any) -> Token:
        return jaxprs.context_of(eqn)

    def types(self, avals: Sequence[Any]) -> Token:
        return tuple(avals)

    def parameters(self, eqn: Any) -> list[Token]:
        return [(name, self.token(value, eqn.primitive)) for name, value in eqn.params.items()]

    def array(self, value: Any) -> Token:
        return array_token(value)

    def other(self, value: Any, primitive: Any) -> Token:
        cls = type(value)
        if dataclasses.is_dataclass(cls) and cls.__dataclass_params__.eq:  # type: ignore[attr-defined]
            fields = [getattr(value, f.name) for f in dataclasses.fields(cls) if f.compare]
            return cls, self.token(fields, primitive)
        return Equal(value)

    def walk(self, closed: Any) -> Key:
        jaxpr, literal = jaxprs.opened(closed), self.literal
        numbers: dict[int, int] = {}
        types: list[Any] = []

        def bind(variables: Any) -> int:
            for variable in variables:
                numbers[id(variable)] = len(types)
                types.append(variable.aval)
            return len(variables)

        def use(atoms: Any) -> Token:
            return tuple(
                [
                    literal(atom, position) if type(atom) is core.Literal else numbers[id(atom)]
                    for position, atom in enumerate(atoms)
                ]
            )

        constants = self.constants(jaxpr.constvars, jaxprs.constants_of(closed))
        parts = [constants, bind(jaxpr.constvars), bind(jaxpr.invars)]
        for eqn in map(self.equation, jaxpr.eqns):
            head = eqn.primitive, self.context(eqn), use(eqn.invars), bind(eqn.outvars)
            parts.append((*head, *self.parameters(eqn)))
            self.at += 1
        effects = frozenset(map(type, jaxpr.effects))
        return Key(*parts, use(jaxpr.outvars), self.types(types), effects)

    def token(self, value: Any, primitive: Any) -> Token:
        """`primitive` is the one whose parameter `value` is, if any."""
        cls = type(value)
        if cls in ATOMS:
            return atom_token(value)
        if issubclass(cls, (tuple, list)):
            return cls, *[self.token(item, primitive) for item in value]
        if issubclass(cls, (np.dtype, enum.Enum, type)):
            return cls, value
        if cls in core.JAXPR_TYPES:
            return self.nested(value, primitive)
        if (hasattr(cls, "__array__") and hasattr(cls, "shape")) or core.is_array_type(cls):
            return self.array(value)
        if issubclass(cls, _NUMBERS):  # JAX's typed scalars
            return atom_token(value), getattr(value, "dtype", None)
        if cls is frozenset:
            return cls, frozenset([self.token(item, primitive) for item in value])
        if cls is CodeType:
            return code_token(value)
        if cls is core.PyTreeDef:
            return Equal(value), self.token(core.treedef_metadata(value), primitive)
        if issubclass(cls, Mapping):
            return cls, self.token(list(value.items()), primitive)
        if primitive is not None and core.is_function(value):
            return self.function(value, primitive)
        return self.other(value, primitive)


class _Printer(Reader):
    """Takes one jaxpr's fingerprint. `met` holds those inside it that have been read already."""

    def __init__(self, met: dict[Any, Fingerprint]) -> None:
        self.met = met
        self.deferred: list[Deferred] = []
        self.arrays: list[Any] = []
        self.equations = self.constant_bytes = 0

    def read(self, closed: Any) -> Fingerprint:
        key = self.walk(closed)
        equations = self.equations + self.at
        return Fingerprint(
            key, tuple(self.deferred), tuple(self.arrays), equations, self.constant_bytes
        )

    def constants(self, variables: Sequence[Any], values: Sequence[Any]) -> Token:
        self.constant_bytes += len(values)
        return self.token(tuple(values), None)

    def literal(self, atom: Any, position: int) -> Token:
        return self.token(atom.val, None), atom.aval

    def array(self, value: Any) -> Token:
        if is_from_jax := core.is_array(value):
            self.arrays.append(value)
        if is_from_jax or value.shape:
            self.constant_bytes += 1 + value.size * getattr(value.dtype, "itemsize", 8)
        return array_token(value)

    def function(self, value: Any, primitive: Any) -> Token:
        self.deferred.append(Deferred(role_in(primitive), value))
        return Deferred

    def nested(self, jaxpr: Any, primitive: Any) -> Token:
        if jaxpr not in self.met:
            found = _known.get(jaxpr) or _Printer(self.met).read(jaxpr)
            self.met[jaxpr] = found
            if not found.deferred:
                _known[jaxpr] = found
        found = self.met[jaxpr]
        self.deferred += found.deferred
        self.arrays += found.arrays
        self.equations += found.equations
        self.constant_bytes += found.constant_bytes
        return found.key

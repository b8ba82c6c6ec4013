"""Tokens for the parameters of equations.

Equal tokens must mean equal values, even if some equal values then get unequal tokens. What is not
a plain value leaves only a placeholder in the token, and is set aside for the caller to compare in
its own way.
"""

import dataclasses
import enum
from collections.abc import Mapping
from types import CodeType
from typing import Any, NamedTuple

import numpy as np

from jitonce._compat import core, jaxprs
from jitonce._compat.types import ClosedJaxpr, Jaxpr, Primitive
from jitonce._origin import is_jax_class
from jitonce._programs.tokens import ATOMS, Equal, Token, array_token, atom_token

_NUMBERS = (int, float, complex)


class FunctionRole(enum.Enum):
    """When a Python function in an equation is called."""

    RULE = "when the program is differentiated or mapped"
    CALLBACK = "when the program runs"
    OTHER = "at any time"


class DeferredFunction(NamedTuple):
    """A Python function that an equation holds, to be called after tracing has ended."""

    role: FunctionRole
    function: object


def _role_in(primitive: Primitive) -> FunctionRole:
    if primitive.name in jaxprs.WITH_RULES:
        return FunctionRole.RULE
    return FunctionRole.CALLBACK if primitive.name in jaxprs.CALLBACKS else FunctionRole.OTHER


class ParameterReader:
    """Makes tokens of parameters, and collects what those tokens leave out."""

    def __init__(self) -> None:
        self.jaxprs: list[Jaxpr | ClosedJaxpr] = []
        self.functions: list[DeferredFunction] = []
        self.objects: list[object] = []  # JAX's own, such as shardings
        self.foreign: list[object] = []  # any others, or the class of a dataclass that was read
        self.arrays: list[Any] = []  # whose content is in the token

    def token(self, value: Any, primitive: Primitive | None = None) -> Token:
        """Returns the token of `value`, which is a parameter of `primitive` if that is given."""
        cls = type(value)
        if cls in ATOMS:
            return "-1" if cls is int and value == -1 else atom_token(value)  # -1 hashes like -2
        if issubclass(cls, (tuple, list)):
            return cls, *[self.token(item, primitive) for item in value]
        if issubclass(cls, (np.dtype, enum.Enum, type)):
            return cls, value
        if cls in core.JAXPR_TYPES:
            self.jaxprs.append(value)
            return cls
        if (hasattr(cls, "__array__") and hasattr(cls, "shape")) or core.is_array_type(cls):
            self.arrays.append(value)
            return array_token(value)
        if issubclass(cls, _NUMBERS):  # JAX's typed scalars
            return atom_token(value), getattr(value, "dtype", None)
        if cls is frozenset:
            return cls, frozenset([self.token(item, primitive) for item in value])
        if cls is CodeType:
            return self.token(_behaviour(value))
        if cls is core.PyTreeDef:
            return Equal(value), self.token(core.treedef_metadata(value), primitive)
        if issubclass(cls, Mapping):
            return cls, self.token(list(value.items()), primitive)
        if (wrapped := jaxprs.unwrapped(value)) is not None:  # whose `==` takes -0.0 for 0.0
            return cls, self.token(wrapped, primitive)
        if primitive is not None and core.is_function(value):
            self.functions.append(DeferredFunction(_role_in(primitive), value))
            return DeferredFunction
        return self._object(value, primitive)

    def _object(self, value: object, primitive: Primitive | None) -> Token:
        cls = type(value)
        if dataclasses.is_dataclass(cls) and cls.__dataclass_params__.eq:  # type: ignore[attr-defined]
            if not is_jax_class(cls):
                self.foreign.append(cls)
            fields = [getattr(value, f.name) for f in dataclasses.fields(cls) if f.compare]
            return cls, self.token(fields, primitive)
        aside = self.objects if is_jax_class(cls) else self.foreign
        aside.append(value)
        return cls.__qualname__, len(aside)


def _behaviour(code: CodeType) -> tuple[object, ...]:
    """Returns what code does, without its location, so that a rerun notebook cell is equal."""
    return (
        *(code.co_name, code.co_code, getattr(code, "co_exceptiontable", b""), code.co_flags),
        *(code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount),
        *(code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars, code.co_consts),
    )

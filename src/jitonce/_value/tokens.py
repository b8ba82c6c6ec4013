"""Hashable stand-ins that are equal only for things of the same type and value."""

import hashlib
import weakref
from types import CodeType
from typing import Any

import numpy as np

from jitonce._compat import core, jaxprs

Token = Any  # hashable

ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, type(...)})


class Same:
    """Compares an object by identity, and keeps it alive so that its id stays its own."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return type(other) is Same and other.value is self.value


class Equal:
    """Compares an object by type and its own `==`. One that cannot answer is unequal."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return hash(type(self.value))

    def __eq__(self, other: object) -> bool:
        return type(other) is Equal and self.matches(other.value)

    def matches(self, value: Any) -> bool:
        if value is self.value:
            return True
        try:
            return type(value) is type(self.value) and (value == self.value) is True
        except Exception:
            return False


class Key:
    """The tokens of a whole value, hashed once."""

    __slots__ = ("_hash", "tokens")

    def __init__(self, *tokens: Token) -> None:
        self.tokens = tokens
        self._hash = hash(tokens)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (
            type(other) is Key and self._hash == other._hash and self.tokens == other.tokens
        )


def atom_token(value: Any) -> Token:
    """Tells 1 from 1.0 and True, and 0.0 from -0.0, and finds NaN equal to itself."""
    return type(value), repr(value) if type(value) in (float, complex) else value


def array_token(array: Any) -> Token:
    """The type and content of a JAX or NumPy array."""
    if not core.has_content(array):
        return Same(array)
    digest = hashlib.blake2b(core.to_host(array).tobytes()).digest()
    return type(array), str(array.dtype), array.shape, core.is_weak(array), digest


def code_token(code: CodeType) -> Token:
    """What code does, wherever it was written: a notebook cell that is run again is equal."""
    return (
        *(code.co_name, code.co_code, getattr(code, "co_exceptiontable", b""), code.co_flags),
        *(code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount),
        *(code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars),
        constant_token(code.co_consts),
    )


_jaxpr_tokens: "weakref.WeakKeyDictionary[Any, Key]" = weakref.WeakKeyDictionary()


def constant_token(value: Any) -> Token:
    """The token of something that does not change: a constant in code, or in a jaxpr."""
    cls = type(value)
    if cls in ATOMS:
        return atom_token(value)
    if cls is tuple or cls is list:
        return cls, tuple([constant_token(item) for item in value])
    if cls is frozenset:
        return cls, frozenset(map(constant_token, value))
    if cls is CodeType:
        return code_token(value)
    if cls in core.JAXPR_TYPES:
        token = _jaxpr_tokens.get(value)
        if token is None:
            token = _jaxpr_tokens[value] = Key(jaxprs.structure(value, constant_token))
        return token
    if isinstance(value, (np.ndarray, np.generic)) or core.is_array(value):
        return array_token(value)
    if isinstance(value, (float, complex)):  # JAX's typed scalars
        return cls, repr(value)
    return Equal(value)

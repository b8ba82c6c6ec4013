"""Hashable stand-ins that are equal only for things of the same type and value."""

import hashlib
import weakref
from typing import Any

from jitonce._compat import core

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

    def matches(self, value: object) -> bool:
        return value is self.value


class WeakSame:
    """Compares an object by identity, and lets it die. After that it equals nothing else."""

    __slots__ = ("_hash", "reference")

    def __init__(self, value: object) -> None:
        self.reference, self._hash = weakref.ref(value), id(value)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (type(other) is WeakSame and self.matches(other.reference()))

    def matches(self, value: object) -> bool:
        return value is self.reference() is not None


def identity(value: object) -> Same | WeakSame:
    """Compares `value` by identity, without keeping it alive if that can be done."""
    try:
        return WeakSame(value)
    except TypeError:
        return Same(value)


class Equal:
    """Compares an object by type and its own `==`. If that raises an error, they are unequal."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return hash(type(self.value))

    def __eq__(self, other: object) -> bool:
        return type(other) is Equal and self.matches(other.value)

    def matches(self, value: object) -> bool:
        if value is self.value:
            return True
        try:
            return type(value) is type(self.value) and (value == self.value) is True
        except Exception:
            return False


class Key:
    """A tuple of tokens whose hash is computed only once."""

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
    """Returns a token that tells 1 from 1.0 and True, and 0.0 from -0.0. NaN equals itself."""
    cls = type(value)
    if issubclass(cls, float):
        return cls, float.hex(value)
    return cls, complex.__repr__(value) if issubclass(cls, complex) else value


def array_token(array: Any) -> Token:
    """Returns a token of the type and content of a JAX or NumPy array."""
    if not core.has_content(array):
        return Same(array)
    content = core.to_host(array).tobytes()
    if len(content) > 64:
        content = hashlib.blake2b(content).digest()
    return type(array), array.dtype, array.shape, core.is_weak(array), content

"""A number or an array in a jaxpr that could be an argument instead."""

import enum
import hashlib
from collections.abc import Hashable
from typing import Any

import jax
import numpy as np

from jitonce._compat import core

_SMALL = 256  # bytes
_SAMPLES = 32


class Kind(enum.Enum):
    VALUE = "an operand, a result or a captured array"
    START = "where a slice starts"
    COUNT = "how often a loop runs"


class Datum:
    """Equal data have equal `mark`s. A large array is read in full only where those agree."""

    __slots__ = ("_content", "aval", "host", "is_small", "kind", "mark")

    def __init__(self, aval: Any, host: np.ndarray, kind: Kind = Kind.VALUE) -> None:
        self.aval, self.host, self.kind = aval, host, kind
        self.is_small = host.nbytes <= _SMALL
        self.mark = (host if self.is_small else host.flat[:: host.size // _SAMPLES or 1]).tobytes()
        self._content = (self.mark, b"") if self.is_small else None

    def content(self) -> tuple[bytes, bytes]:
        """Stands for the value, among data of one type, without keeping it."""
        if self._content is None:
            flat = np.ascontiguousarray(self.host).reshape(-1).view(np.uint8)
            self._content = self.mark, hashlib.sha256(flat.data).digest()
        return self._content

    def has(self, content: tuple[bytes, bytes]) -> bool:
        return self.mark == content[0] and self.content() == content

    def equals(self, other: "Datum") -> bool:
        return self.host is other.host or (self.mark == other.mark and self.has(other.content()))


def is_key(aval: Any) -> bool:
    return bool(jax.dtypes.issubdtype(aval.dtype, jax.dtypes.prng_key))


def datum_of(value: Any, aval: Any) -> Datum | Hashable:
    """A constant as a `Datum`, or a token of its content if it is better left where it is."""
    if not core.has_content(value):
        raise TypeError("a mutable reference has no fixed content")
    if not isinstance(aval.dtype, np.dtype) and is_key(aval):
        return Datum(aval, np.asarray(core.key_data(value)))
    if aval.dtype == jax.dtypes.float0 or not aval.size:
        return None
    host = np.asarray(value)
    if host.size > 1 and 0 in host.strides:  # JAX compiles this to a broadcast of one part
        part = host[tuple(slice(None if stride else 1) for stride in host.strides)]
        if part.size < host.size:
            return part.shape, Datum(aval, part.astype(aval.dtype)).content()
    return Datum(aval, host.astype(aval.dtype, copy=False))

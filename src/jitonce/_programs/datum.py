"""A number or an array in a jaxpr that could be an argument instead."""

import enum
import hashlib
import math
from collections.abc import Hashable
from typing import Any

import jax
import numpy as np

from jitonce._compat import core, jaxprs

_SMALL = 256  # bytes
_SAMPLES = 32
# Two floats between this and its inverse have a product and a quotient that are normal numbers.
_LEAST_MODERATE = {code: float(np.finfo(code).tiny) ** 0.5 for code in "efd"}


class Kind(enum.Enum):
    VALUE = "an operand, a result or a captured array"
    START = "where a slice starts"
    COUNT = "how often a loop runs"
    HOISTED = "a captured array that JAX too would pass as an argument"


class Datum:
    """Equal data have equal samples. A large array is read in full only where those agree.

    A hoisted one is never read: it stays on its device, and equals itself alone.
    """

    __slots__ = ("_content", "array", "aval", "kind", "sample")

    def __init__(self, aval: Any, array: Any, kind: Kind = Kind.VALUE) -> None:
        self.aval, self.array, self.kind = aval, array, kind
        if kind is Kind.HOISTED:
            self.sample, is_whole = str(id(array)).encode(), True
        elif is_whole := array.nbytes <= _SMALL:
            self.sample = array.tobytes()
        else:
            self.sample = array.flat[:: array.size // _SAMPLES or 1].tobytes()
        self._content = (self.sample, b"") if is_whole else None

    def content(self) -> tuple[bytes, bytes]:
        """Stands for the value, among data of one type, without keeping it."""
        if self._content is None:
            flat = np.ascontiguousarray(self.array).reshape(-1).view(np.uint8)
            self._content = self.sample, hashlib.sha256(flat.data).digest()
        return self._content

    def has(self, content: tuple[bytes, bytes]) -> bool:
        return self.sample == content[0] and self.content() == content

    def equals(self, other: "Datum") -> bool:
        return self.array is other.array or (
            self.sample == other.sample and self.has(other.content())
        )


def is_key(aval: Any) -> bool:
    return bool(jax.dtypes.issubdtype(aval.dtype, jax.dtypes.prng_key))


def datum_of(value: Any, aval: Any) -> Datum | Hashable:
    """A constant as a `Datum`, or a token of its content if it is empty or better left in place."""
    if aval.dtype == jax.dtypes.float0 or not aval.size:
        return None
    is_hoisted = jaxprs.is_hoisted(value)
    if not isinstance(aval.dtype, np.dtype) and is_key(aval):
        bits = core.key_data(value)
        return Datum(aval, bits, Kind.HOISTED) if is_hoisted else Datum(aval, np.asarray(bits))
    if is_hoisted:
        is_typed = value.dtype == aval.dtype
        return Datum(aval, value if is_typed else np.asarray(value, aval.dtype), Kind.HOISTED)
    host = np.asarray(value)
    if host.size > 1 and 0 in host.strides:  # JAX compiles this to a broadcast of one part
        part = host[tuple(slice(None if stride else 1) for stride in host.strides)]
        if part.size < host.size:
            return part.shape, Datum(aval, part.astype(aval.dtype)).content()
    datum = Datum(aval, host.astype(aval.dtype, copy=False))
    return datum.content() if _is_extreme(datum.array) else datum


def _is_extreme(array: np.ndarray) -> bool:
    """Whether a result may stay in range only because XLA folds this number with its neighbours.

    It computes `x * h / k` as `x * (h / k)`, and keeps a subnormal number only while it folds.
    """
    least = None if array.shape else _LEAST_MODERATE.get(array.dtype.char)
    if least is None:
        return False
    size = abs(array.item())
    return 0 < size < least or 1 / least < size < math.inf

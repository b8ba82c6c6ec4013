"""The values of a jaxpr's constants, as `reuse` compares them."""

import enum
import hashlib
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jitonce._compat import core, jaxprs
from jitonce._programs.content import unbroadcast
from jitonce._programs.lifting import CallPath
from jitonce._programs.outline import Constant, OperandIndex, Outline

MAX_DATA = 200_000  # A jaxpr that is called from several places counts at each of them.
_SMALL = 256  # bytes
_SAMPLES = 32

Checksum = tuple[bytes, bytes]


class DatumKind(enum.Enum):
    """How JAX gets a constant into a program."""

    VALUE = "a number or an array that JAX compiles in"
    HOISTED = "a captured array that JAX too would pass as an argument"
    BROADCAST = "an array that is empty, or that JAX compiles to a broadcast of one part"
    LEFT_TO_JAX = "a reference or a sharded array, which JAX passes in ways of its own"


class Datum:
    """The value of one constant, with a sample of its bytes for quick comparison.

    A large array is read in full only if the samples agree. A hoisted one is never read: it stays
    on its device, and is compared by identity.
    """

    __slots__ = ("_checksum", "array", "aval", "kind", "sample")

    def __init__(self, aval: Any, array: Any, kind: DatumKind = DatumKind.VALUE) -> None:
        self.aval, self.array, self.kind = aval, array, kind
        if kind is DatumKind.HOISTED:
            self.sample, is_whole = str(id(array)).encode(), True
        elif is_whole := array.nbytes <= _SMALL:
            self.sample = array.tobytes()
        else:
            self.sample = array.flat[:: array.size // _SAMPLES or 1].tobytes()
        self._checksum = (self.sample, b"") if is_whole else None

    def checksum(self) -> Checksum:
        """Identifies the value among data of one type, without keeping the array alive."""
        if self._checksum is None:
            flat = np.ascontiguousarray(self.array).reshape(-1).view(np.uint8)
            self._checksum = self.sample, hashlib.sha256(flat.data).digest()
        return self._checksum

    def has(self, checksum: Checksum) -> bool:
        return self.sample == checksum[0] and self.checksum() == checksum

    def equals(self, other: "Datum") -> bool:
        return self.array is other.array or (
            self.sample == other.sample and self.has(other.checksum())
        )


def data_of(outline: Outline) -> list[Datum]:
    """Lists the outline's own constants, and then the data of each inner jaxpr in turn."""
    if outline.data_count > MAX_DATA:
        raise OverflowError("the program has too many constants")
    found: dict[Outline, list[Datum]] = {}
    for part in outline.each():
        data = found[part] = list(map(_datum, part.constants))
        for inner in part.inner:
            data += found[inner.outline]
    return found[outline]


def places_of(
    outline: Outline, path: CallPath = ()
) -> Iterator[tuple[CallPath, OperandIndex] | None]:
    """Yields the position of each datum of `data_of`, or None if no new input can reach it."""
    yield from ((path, constant.place) for constant in outline.constants)
    for number, inner in enumerate(outline.inner):
        if inner.parameter is None:
            yield from [None] * inner.outline.data_count
        else:
            yield from places_of(inner.outline, (*path, number))


_NOTHING = np.empty(0)


def _datum(constant: Constant) -> Datum:
    value, aval = constant.value, constant.aval
    if isinstance(value, (int, float)) and aval.dtype != jax.dtypes.float0:
        return Datum(aval, np.asarray(value).astype(aval.dtype))
    is_hoisted = jaxprs.is_hoisted(value)
    if not core.has_content(value) or (is_hoisted and core.is_spread(value)):
        return Datum(aval, _NOTHING, DatumKind.LEFT_TO_JAX)
    if aval.dtype == jax.dtypes.float0 or not aval.size:
        return Datum(aval, _NOTHING, DatumKind.BROADCAST)
    if not isinstance(aval.dtype, np.dtype) and jaxprs.is_key(aval):
        bits = core.key_data(value)
        return Datum(aval, bits, DatumKind.HOISTED) if is_hoisted else Datum(aval, np.asarray(bits))
    if is_hoisted:
        is_typed = value.dtype == aval.dtype
        return Datum(aval, value if is_typed else np.asarray(value, aval.dtype), DatumKind.HOISTED)
    host = np.asarray(value)
    if (part := unbroadcast(host)).size < host.size:
        return Datum(aval, part.astype(aval.dtype), DatumKind.BROADCAST)
    return Datum(aval, host.astype(aval.dtype, copy=False))

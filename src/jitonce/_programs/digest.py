"""A jaxpr's key, hashed, beside its constants: enough to say later how two programs differ.

Unlike a key it holds none of the user's objects, and reading it runs none of their code. Nor does
it keep JAX's types, meshes and contexts alive, which hash by identity, so it goes by their values.
"""

import dataclasses
import enum
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jitonce._compat import core, jaxprs
from jitonce._origin import is_jax_class
from jitonce._programs.content import Content, content_of
from jitonce._programs.key import Reader, Role, role_in
from jitonce._programs.tokens import Token


class Likeness(enum.Enum):
    SAME = "same"
    DATA = "data"  # they differ in constants only
    OTHER = "other"


class Digest(NamedTuple):
    structure: int
    constants: tuple[Any, ...]  # numbers, the `Content` of arrays, and a tuple for each inner jaxpr
    arrays: tuple[Content, ...]  # that are compiled in, at any depth
    results: frozenset[tuple[int, ...]]  # their shapes
    width: int  # the number of its inputs or of its results, whichever is more
    equations: int
    is_opaque: bool  # It holds functions or objects that may differ unseen.

    def likeness(self, other: "Digest") -> Likeness:
        if self.structure != other.structure:
            return Likeness.OTHER
        return Likeness.SAME if self.constants == other.constants else Likeness.DATA


def digest_of(jaxpr: Any) -> Digest:
    return _Digester({}, {}, {}).read(jaxpr)


def differing(old: Sequence[Any], new: Sequence[Any]) -> Iterator[tuple[Any, Any]]:
    """The constants that differ between two digests of one structure."""
    for before, after in zip(old, new):
        if before != after:
            if type(before) is tuple:
                yield from differing(before, after)
            else:
                yield before, after


def as_content(constant: Any) -> Content:
    if type(constant) is Content:
        return constant
    return content_of(float(constant) if type(constant) is str else constant)


class _Digester(Reader):
    def __init__(
        self, met: dict[Any, Digest], arrays: dict[int, Content], texts: dict[int, tuple[Any, str]]
    ) -> None:
        self.met, self.arrays, self.texts = met, arrays, texts
        self.found: list[Any] = []
        self.equations, self.is_opaque = 0, False

    def read(self, jaxpr: Any) -> Digest:
        structure, opened = hash(self.walk(jaxpr)), jaxprs.opened(jaxpr)
        return Digest(
            structure,
            tuple(self.found),
            tuple(self.arrays.values()),
            frozenset([getattr(result.aval, "shape", ()) for result in opened.outvars]),
            max(len(opened.invars), len(opened.outvars)),
            self.equations + self.at,
            self.is_opaque,
        )

    def constants(self, variables: Sequence[Any], values: Sequence[Any]) -> Token:
        self.found += map(self._constant, values)
        return None

    def literal(self, atom: Any, position: int) -> Token:
        self.found.append(self._constant(atom.val))
        return jaxprs.type_by_value(atom.aval)

    def types(self, avals: Sequence[Any]) -> Token:
        ids = list(map(id, avals))
        hashes = {key: hash(jaxprs.type_by_value(a)) for key, a in dict(zip(ids, avals)).items()}
        return tuple(map(hashes.__getitem__, ids))

    def context(self, eqn: Any) -> Token:
        return self._text(getattr(eqn, "ctx", None))

    def _text(self, value: Any) -> str:
        if id(value) not in self.texts:
            self.texts[id(value)] = value, re.sub(r" at 0x\w+", "", repr(value))
        return self.texts[id(value)][1]

    def _constant(self, value: Any) -> Any:
        if getattr(value, "shape", None) == () and not core.is_array(value):
            value = np.asarray(value).item()
        if isinstance(value, (int, float, complex)):
            return value if value == value else "nan"
        if id(value) in self.arrays:
            return self.arrays[id(value)]
        content = content_of(value, is_whole=True)
        if content.shape and not jaxprs.is_hoisted(value):
            self.arrays[id(value)] = content
        return content

    def equation(self, eqn: Any) -> Any:
        if (copies := jaxprs.copies_of_body(eqn)) > 1:
            self.equations += (copies - 1) * jaxprs.size(eqn.params["jaxpr"])
        return jaxprs.for_running(eqn)

    def token(self, value: Any, primitive: Any) -> Token:
        if type(value) is int and value == -1:
            return "-1"  # which Python hashes like -2
        return super().token(value, primitive)

    def nested(self, jaxpr: Any, primitive: Any) -> Token:
        if jaxpr not in self.met:
            self.met[jaxpr] = _Digester(self.met, self.arrays, self.texts).read(jaxpr)
        inner = self.met[jaxpr]
        self.found.append(inner.constants)
        self.equations += inner.equations
        self.is_opaque |= inner.is_opaque
        return inner.structure

    def function(self, value: Any, primitive: Any) -> Token:
        self.is_opaque |= role_in(primitive) is not Role.RULE
        return None

    def other(self, value: Any, primitive: Any) -> Token:
        cls = type(value)
        if dataclasses.is_dataclass(cls) and cls.__dataclass_params__.eq:  # type: ignore[attr-defined]
            return super().other(value, primitive)
        if not is_jax_class(cls):
            self.is_opaque = True
            return cls.__qualname__
        return self._text(value)

"""Summarises a jaxpr well enough to say later how two programs differ.

Unlike a key, a digest holds none of the user's objects, and reading it runs none of their code. Nor
does it keep JAX's types, meshes and contexts alive. Those hash by identity, so it hashes their
values instead.
"""

import enum
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jitonce._compat import core, jaxprs
from jitonce._compat.types import AbstractValue, ClosedJaxpr, Jaxpr
from jitonce._programs.content import Content, content_of
from jitonce._programs.outline import KeyPurpose, Outline, outline_of
from jitonce._programs.parameters import FunctionRole


class Similarity(enum.Enum):
    """How alike two programs are."""

    SAME = "same"
    DATA = "data"  # they differ in constants only
    OTHER = "other"


class Digest(NamedTuple):
    """A hash of a jaxpr's structure, with its constants and some measures of its size."""

    structure: int
    constants: tuple[object, ...]  # numbers, arrays' `Content`, and a tuple for each inner jaxpr
    arrays: tuple[Content, ...]  # that are compiled in, at any depth
    results: frozenset[tuple[int, ...]]  # their shapes
    width: int  # the number of its inputs or of its results, whichever is more
    equations: int
    distinct: int  # equations, with each inner jaxpr counted once
    largest: int  # the elements of any array in it
    calls_the_host: bool
    is_opaque: bool  # It holds functions or objects that may differ unseen.

    def similarity(self, other: "Digest") -> Similarity:
        if self.structure != other.structure:
            return Similarity.OTHER
        return Similarity.SAME if self.constants == other.constants else Similarity.DATA


def digest_of(jaxpr: Any) -> Digest:
    return _Digester().digest(jaxpr, outline_of(jaxpr, KeyPurpose.RUN))


def differing(old: Sequence[Any], new: Sequence[Any]) -> Iterator[tuple[Any, Any]]:
    """Yields the pairs of constants that differ between two digests of one structure."""
    for before, after in zip(old, new):
        if before != after:
            if type(before) is tuple:
                yield from differing(before, after)
            else:
                yield before, after


def as_content(constant: object) -> Content:
    """Converts one of a digest's constants, which may be a bare number, to a `Content`."""
    if type(constant) is Content:
        return constant
    return content_of(float(constant) if type(constant) is str else constant)


class _Digester:
    """Makes the digest of one program, visiting each inner jaxpr and each array once."""

    def __init__(self) -> None:
        self._met: dict[Outline, Digest] = {}
        self._arrays: dict[int, Content] = {}
        self._texts: dict[int, str] = {}
        self._equations = 0

    def digest(self, jaxpr: Jaxpr | ClosedJaxpr, outline: Outline) -> Digest:
        if outline in self._met:
            return self._met[outline]
        inner = [self.digest(found.jaxpr, found.outline) for found in outline.inner]
        opened, held = jaxprs.opened(jaxpr), outline.parameters
        types = dict(zip(map(id, outline.types), outline.types))
        structure = (
            outline.skeleton,
            _by_value(outline.types, types),
            repr(outline.fixed_sizes),
            *map(self._text, (*outline.contexts, *held.objects)),
            *[str(constant.value) for constant in outline.constants if constant.is_parameter],
            *[found.structure for found in inner],
        )
        own = [self._constant(c.value) for c in outline.constants if not c.is_parameter]
        copies = [jaxprs.copies_of_body(outline.eqns[found.equation]) for found in outline.inner]
        is_opaque = any(deferred.role is not FunctionRole.RULE for deferred in held.functions)
        is_opaque |= not all(isinstance(value, type) for value in held.foreign)
        self._equations += len(outline.eqns)
        self._met[outline] = Digest(
            hash(structure),
            (*own, *[found.constants for found in inner]),
            tuple(self._arrays.values()),
            frozenset([getattr(result.aval, "shape", ()) for result in opened.outvars]),
            max(len(opened.invars), len(opened.outvars)),
            len(outline.eqns) + sum(max(n, 1) * found.equations for n, found in zip(copies, inner)),
            self._equations,
            max(
                [*(getattr(a, "size", 0) for a in types.values()), *(d.largest for d in inner)],
                default=0,
            ),
            any(map(jaxprs.calls_the_host, outline.eqns)) or any(d.calls_the_host for d in inner),
            is_opaque or any(found.is_opaque for found in inner),
        )
        return self._met[outline]

    def _text(self, value: object) -> str:
        if id(value) not in self._texts:
            self._texts[id(value)] = re.sub(r" at 0x\w+", "", repr(value))
        return self._texts[id(value)]

    def _constant(self, value: object) -> complex | str | Content:
        if getattr(value, "shape", None) == () and not core.is_array(value):
            value = np.asarray(value).item()
        if isinstance(value, (int, float, complex)):
            return value if value == value else "nan"
        if id(value) in self._arrays:
            return self._arrays[id(value)]
        content = content_of(value, is_whole=True)
        if content.shape and not jaxprs.is_hoisted(value):
            self._arrays[id(value)] = content
        return content


def _by_value(avals: Sequence[AbstractValue], by_id: dict[int, AbstractValue]) -> tuple[int, ...]:
    """Hashes each of `avals` by its value. `by_id` holds the distinct ones."""
    hashes = {key: hash(jaxprs.type_by_value(aval)) for key, aval in by_id.items()}
    return tuple(map(hashes.__getitem__, map(id, avals)))

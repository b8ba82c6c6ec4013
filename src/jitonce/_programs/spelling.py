"""A key, spelt out so that it means the same in another process.

Only what is known to be a plain value is spelt in full. All else leaves the name of its class, and
makes the spelling *unsure*: that may find hints, but never an executable.
"""

import enum
import hashlib
from types import CodeType, FunctionType
from typing import Any, NamedTuple

import numpy as np

from jitonce._compat import core, primitives, values
from jitonce._origin import home_of, is_jax_class
from jitonce._programs.tokens import ATOMS, Equal, Key, Same, Token

_KNOWN_PACKAGES = ("builtins", "numpy", "ml_dtypes", "jax", "jaxlib", "equinox", "jitonce")


class Spelling(NamedTuple):
    digest: str
    is_sure: bool


def spelling_of(*tokens: Token) -> Spelling:
    speller = _Speller()
    return Spelling(_hashed(speller.spell(tokens)), speller.is_sure)


def _hashed(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()


class _Speller:
    def __init__(self) -> None:
        self.is_sure = True
        self._met: dict[int, tuple[str, Any]] = {}  # It keeps each object, so that its id stays.

    def spell(self, token: Token) -> str:
        cls = type(token)
        if cls in ATOMS:
            return repr(token)
        if cls is tuple:
            return f"({','.join(map(self.spell, token))})"
        if (met := self._met.get(id(token))) is None:
            met = self._met[id(token)] = self._object(token), token
        return met[0]

    def _object(self, token: Token) -> str:
        cls = type(token)
        if cls is Key:
            return _hashed(self.spell(token.tokens))
        if cls in (Equal, Same):
            return self.spell(token.value)
        if isinstance(token, type):
            self.is_sure &= home_of(token).partition(".")[0] in _KNOWN_PACKAGES
            return f"<{home_of(token)}.{token.__qualname__}>"
        if (parts := self._parts(token)) is None:
            self.is_sure = False
            parts = (values.without_addresses(repr(token)),) if is_jax_class(cls) else ()
        return self.spell(cls) + self.spell(parts)

    def _parts(self, value: Any) -> tuple[Any, ...] | None:
        cls = type(value)
        if isinstance(value, enum.Enum):
            return (value.name,)
        if isinstance(value, (tuple, list)):
            return tuple(value)
        if cls in (frozenset, dict):
            return tuple(sorted(map(self.spell, value.items() if cls is dict else value)))
        if isinstance(value, np.dtype):
            return str(value), value.str
        if isinstance(value, np.generic):
            return value.dtype, value.tobytes()
        if isinstance(value, core.Primitive):
            self.is_sure &= primitives.is_trusted(value)
            return value.name, *primitives.rules_of(value)
        if cls is FunctionType:
            return primitives.released_function(value)
        if cls is CodeType:  # What it does depends on its globals.
            self.is_sure = False
            return value.co_name, value.co_code
        return values.parts_of(value)

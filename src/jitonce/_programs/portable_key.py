"""Writes a key out as text and hashes that, so that it means the same in another process.

Only what is known to be a plain value is written in full. Anything else is written as the name of
its class, and makes the key incomplete. Such a key may find hints, but never an executable.
"""

import enum
import functools
import hashlib
from collections.abc import Hashable
from types import CodeType, FunctionType, MethodType
from typing import Any, NamedTuple

import numpy as np

from jitonce._compat import core, primitives, sources, values
from jitonce._origin import is_jax_class, module_name_of
from jitonce._programs.tokens import ATOMS, Equal, Key, Same, Token

_KNOWN_PACKAGES = (
    "builtins",
    "functools",
    "numpy",
    "ml_dtypes",
    "jax",
    "jaxlib",
    "equinox",
    "jitonce",
)


class PortableKey(NamedTuple):
    """The hash of a key, which is the same in every process."""

    digest: str
    is_complete: bool  # Every part was written in full, so equal digests mean equal keys.


def portable_key_of(*tokens: Token, is_rule: bool = False) -> PortableKey:
    """Makes the portable key of `tokens`.

    A primitive is written with its lowering rules, unless `is_rule` says that this is one.
    """
    writer = _KeyWriter(is_rule)
    return PortableKey(_hashed(writer.write(tokens)), writer.is_complete)


@functools.lru_cache(maxsize=2048)
def _of_rule(rule: Hashable) -> PortableKey:
    return portable_key_of(rule, is_rule=True)


def _function(function: FunctionType) -> tuple[object, ...] | None:
    """Returns the parts that identify a function, or None if it cannot be identified.

    The whole source of its package has to be in the key, since it may call any of that.
    """
    home, code = str(function.__globals__.get("__name__")), function.__code__
    if (package := sources.name_of(home.partition(".")[0])) is None:
        return None
    held = [cell.cell_contents for cell in function.__closure__ or ()]
    defaults = function.__defaults__, function.__kwdefaults__
    return package, home, code.co_name, code.co_firstlineno, *held, *defaults


def _hashed(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()


class _KeyWriter:
    """Writes tokens as text, and notes whether all of them could be written in full."""

    def __init__(self, is_in_rule: bool) -> None:
        self.is_complete, self._is_in_rule = True, is_in_rule
        self._met: dict[int, tuple[str, object]] = {}  # It keeps each object, so that its id stays.

    def write(self, token: Token) -> str:
        cls = type(token)
        if cls in ATOMS:
            return repr(token)
        if cls is tuple:
            return f"({','.join(map(self.write, token))})"
        if (met := self._met.get(id(token))) is None:
            self._met[id(token)] = f"<cycle {len(self._met)}>", token
            met = self._met[id(token)] = self._object(token), token
        return met[0]

    def _object(self, token: Token) -> str:
        cls = type(token)
        if cls is Key:
            return _hashed(self.write(token.tokens))
        if cls in (Equal, Same):
            return self.write(token.value)
        if isinstance(token, type):
            self.is_complete &= module_name_of(token).partition(".")[0] in _KNOWN_PACKAGES
            return f"<{module_name_of(token)}.{token.__qualname__}>"
        if (parts := self._parts(token)) is None:
            self.is_complete = False
            parts = values.approximate_parts_of(token) if is_jax_class(cls) else ()
        return self.write(cls) + self.write(parts)

    def _parts(self, value: Any) -> tuple[object, ...] | None:
        """Returns the values that fully describe `value`, or None if its class is unknown."""
        cls = type(value)
        if isinstance(value, enum.Enum):
            return (value.name,)
        if isinstance(value, (tuple, list)):
            return tuple(value)
        if cls in (frozenset, dict):
            return tuple(sorted(map(self.write, value.items() if cls is dict else value)))
        if isinstance(value, np.dtype):
            return str(value), value.str
        if isinstance(value, np.generic):
            return value.dtype, value.tobytes()
        if isinstance(value, core.Primitive):
            if self._is_in_rule:
                return (value.name,)
            rules = [(name, _of_rule(rule)) for name, rule in primitives.rules_of(value).items()]
            self.is_complete &= all(key.is_complete for _, key in rules)
            return value.name, frozenset((name, key.digest) for name, key in rules)
        if cls is functools.partial:
            return value.func, value.args, value.keywords
        if cls is MethodType:
            return value.__func__, value.__self__
        if cls is FunctionType:
            return _function(value)
        if cls is core.JitFunction:
            return (core.jit_function(value),)
        if cls is CodeType:  # What it does depends on its globals.
            self.is_complete = False
            return value.co_name, value.co_code
        return values.parts_of(value)

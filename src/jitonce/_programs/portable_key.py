"""A key, spelt out so that it means the same in another process.

Only what is known to be a plain value is spelt in full. All else leaves the name of its class, and
makes the spelling *unsure*: that may find hints, but never an executable.
"""

import enum
import functools
import hashlib
from types import CodeType, FunctionType, MethodType
from typing import Any, NamedTuple

import numpy as np

from jitonce._compat import core, primitives, sources, values
from jitonce._origin import home_of, is_jax_class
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
    digest: str
    is_sure: bool


def spelling_of(*tokens: Token, is_rule: bool = False) -> PortableKey:
    """A primitive is spelt with its lowering rules, unless it is met inside one."""
    speller = _KeyWriter(is_rule)
    return PortableKey(_hashed(speller.spell(tokens)), speller.is_sure)


@functools.lru_cache(maxsize=2048)
def _of_rule(rule: Any) -> PortableKey:
    return spelling_of(rule, is_rule=True)


def _function(function: FunctionType) -> tuple[Any, ...] | None:
    """Only for a package whose whole source is in the key, since it may call any of that."""
    home, code = str(function.__globals__.get("__name__")), function.__code__
    if (package := sources.name_of(home.partition(".")[0])) is None:
        return None
    held = [cell.cell_contents for cell in function.__closure__ or ()]
    defaults = function.__defaults__, function.__kwdefaults__
    return package, home, code.co_name, code.co_firstlineno, *held, *defaults


def _hashed(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()


class _KeyWriter:
    def __init__(self, is_in_rule: bool) -> None:
        self.is_sure, self._is_in_rule = True, is_in_rule
        self._met: dict[int, tuple[str, Any]] = {}  # It keeps each object, so that its id stays.

    def spell(self, token: Token) -> str:
        cls = type(token)
        if cls in ATOMS:
            return repr(token)
        if cls is tuple:
            return f"({','.join(map(self.spell, token))})"
        if (met := self._met.get(id(token))) is None:
            self._met[id(token)] = f"<cycle {len(self._met)}>", token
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
            parts = values.likeness_of(token) if is_jax_class(cls) else ()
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
            if self._is_in_rule:
                return (value.name,)
            rules = [(name, _of_rule(rule)) for name, rule in primitives.rules_of(value).items()]
            self.is_sure &= all(spelling.is_sure for _, spelling in rules)
            return value.name, frozenset((name, spelling.digest) for name, spelling in rules)
        if cls is functools.partial:
            return value.func, value.args, value.keywords
        if cls is MethodType:
            return value.__func__, value.__self__
        if cls is FunctionType:
            return _function(value)
        if cls is core.JitFunction:
            return (core.jit_function(value),)
        if cls is CodeType:  # What it does depends on its globals.
            self.is_sure = False
            return value.co_name, value.co_code
        return values.parts_of(value)

"""Tokens for derivative rules, which are equal if the rules do the same.

JAX wraps a rule anew on every trace. The user's rule may read anything, so it equals no other. One
of JAX's own, such as that of `relu`, is made of JAX's code and plain values, which can be compared.
"""

import functools
import gc
from collections.abc import Sequence
from types import CellType, FunctionType, MethodType
from typing import Any

import numpy as np

from jitonce._compat import core
from jitonce._origin import is_installed_class, is_installed_constant
from jitonce._programs.callbacks import is_from_jax
from jitonce._programs.key import constant_token
from jitonce._programs.tokens import ATOMS, Same, Token

MAX_OBJECTS = 400

_HOLDERS = (tuple, list, CellType, MethodType, functools.partial)


def rule_token(rule: object) -> Token | None:
    """Returns a token of all that `rule` holds, or None if any of that may change."""
    tokens: list[Token] = []
    waiting, met = [rule], dict[int, tuple[int, object]]()
    while waiting:
        item = waiting.pop()
        cls = type(item)
        if cls in ATOMS or cls is core.PyTreeDef or issubclass(cls, (np.dtype, core.AbstractValue)):
            tokens.append(constant_token(item))
        elif id(item) in met:
            tokens.append(met[id(item)][0])
        elif len(met) > MAX_OBJECTS or (found := _token_and_parts(item)) is None:
            return None
        else:
            met[id(item)] = len(met), item
            tokens.append((found[0], len(found[1])))
            waiting += found[1]
    return tuple(tokens)


def _token_and_parts(item: Any) -> tuple[Token, Sequence[object]] | None:
    """Returns a token for one object and the objects that it holds, or None if it may change."""
    cls = type(item)
    if cls is FunctionType:
        parts = [item.__closure__, item.__defaults__, item.__kwdefaults__]
        return (Same(item.__code__), parts) if is_from_jax(item) else None
    if cls is dict:
        return cls, list(item.items())
    if issubclass(cls, type):
        return (Same(item), []) if is_installed_class(item) else None
    if issubclass(cls, _HOLDERS) or core.is_rule_wrapping(cls):
        return Same(cls), gc.get_referents(item)
    if cls is object or core.leads_back_to_trace(item):  # sentinels that are new on every trace
        return cls, []
    if cls is core.JitFunction:
        return Same(item), [core.jit_function(item)]
    is_fixed = is_from_jax(cls) and not core.is_array_type(cls)
    return (
        (Same(item), [])
        if is_fixed and (not callable(item) or is_installed_constant(item))
        else None
    )

"""Tokens for host callbacks, which are equal if the callbacks do the same.

JAX wraps a callback anew on every trace, and a `lambda` in the traced function is new each time.
Two functions are the same here if they have the same code and act on the very same objects.
"""

import dataclasses
import dis
import functools
from collections.abc import Callable, Sequence
from types import BuiltinMethodType, CellType, CodeType, FunctionType, MethodType
from typing import Any

from jitonce._compat import core, libraries
from jitonce._origin import JAX_ECOSYSTEM, module_name_of
from jitonce._programs.key import constant_token
from jitonce._programs.tokens import ATOMS, Equal, Same, Token

IsPrivate = Callable[[CellType], bool]  # whether no code outside the trace can rebind a variable

MAX_DEPTH = 12


def callback_token(value: Any, is_private: IsPrivate, depth: int = MAX_DEPTH) -> Token:
    cls = type(value)

    def tokens(*parts: object) -> Token:
        return cls, *[callback_token(part, is_private, depth - 1) for part in parts]

    if cls in ATOMS or cls is core.PyTreeDef:
        return constant_token(value)
    if not depth or core.is_array_type(cls):
        return Same(value)
    if (error := libraries.equinox_error(value)) is not None:
        return _error_token(*error)
    if cls is tuple:
        return tokens(*value)
    if cls is functools.partial:
        return tokens(value.func, value.args, *value.keywords.items())
    if cls is MethodType:
        return tokens(value.__func__), Same(value.__self__)
    if cls is FunctionType and all(name.startswith("__") for name in vars(value)):
        variables = [_variable(value, cell, is_private) for cell in value.__closure__ or ()]
        defaults = value.__defaults__, *(value.__kwdefaults__ or {}).items()
        return Same(value.__code__), Same(value.__globals__), tokens(*variables, *defaults)
    if is_from_jax(cls) and dataclasses.is_dataclass(cls):
        return tokens(*[getattr(value, field.name) for field in dataclasses.fields(cls)])
    return Equal(value) if cls is BuiltinMethodType or is_from_jax(cls) else Same(value)


def shared_callback_token(value: object) -> Token:
    """Returns the token of a callback whose closure variables any code may rebind."""
    return callback_token(value, lambda _: False)


def _error_token(code: CodeType, messages: tuple[str, ...], stack: Sequence[str | bytes]) -> Token:
    """Keys an Equinox error by what it shows: its message, and the frames inside `filter_jit`."""
    end = max((i for i, frame in enumerate(stack) if type(frame) is bytes), default=1)
    return constant_token((code, messages, [frame for frame in stack[:end] if type(frame) is str]))


def is_from_jax(thing: Any) -> bool:
    home = (
        thing.__globals__.get("__name__") if type(thing) is FunctionType else module_name_of(thing)
    )
    return str(home).partition(".")[0] in JAX_ECOSYSTEM


def _variable(function: FunctionType, cell: CellType, is_private: IsPrivate) -> object:
    """Returns a closure variable's value if that cannot be rebound, or else the cell itself."""
    try:
        value = cell.cell_contents
    except ValueError:
        return cell
    if is_from_jax(function):  # whose wrappers never change their lists and dicts
        items = value.items() if type(value) is dict else value
        return tuple(items) if type(value) in (list, dict) else value
    rebinds = any(i.opname == "STORE_DEREF" for i in dis.get_instructions(function))
    return value if is_private(cell) and not rebinds else cell

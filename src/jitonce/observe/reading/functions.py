"""Looks through the wrappers around a function, and recognises one that was built again."""

import contextlib
import functools
from collections.abc import Hashable, Iterator
from types import CodeType, FunctionType

from jitonce._origin import is_installed, is_installed_class, module_name_of
from jitonce._programs.key import constant_token
from jitonce.observe.places import is_cell

_WRAPPED = ("__wrapped__", "func", "__func__", "_fun", "fun", "f")
_MAX_WRAPPERS = 16
_MAX_CALLABLES = 64


def wrapped_by(function: object) -> object:
    if isinstance(function, FunctionType):
        return vars(function).get("__wrapped__")
    if not is_installed_class(type(function)):
        return None
    return next((f for name in _WRAPPED if callable(f := getattr(function, name, None))), None)


def innermost(function: object) -> object:
    """Returns the function at the bottom of a stack of wrappers."""
    for _ in range(_MAX_WRAPPERS):
        if (inner := wrapped_by(function)) is None:
            break
        function = inner
    return function


def name_of(function: object) -> str:
    function = innermost(function)
    return str(getattr(function, "__name__", type(function).__name__))


def package_of(function: object) -> str | None:
    """The installed package that the innermost function belongs to. None for the user's own."""
    function = innermost(function)
    if type(function) is FunctionType:
        is_users, home = (
            not is_installed(function.__globals__),
            function.__globals__.get("__name__"),
        )
    else:
        is_users, home = not is_installed_class(type(function)), module_name_of(type(function))
    return None if is_users else str(home).partition(".")[0]


def closure_of(function: FunctionType) -> Iterator[tuple[str, object]]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        with contextlib.suppress(ValueError):  # not yet assigned
            yield name, cell.cell_contents


def source_key(code: CodeType) -> Hashable:
    """Returns a key that is equal for code from one place in the source.

    A notebook gives a cell another file on each run, so its code is keyed by what it does.
    """
    if is_cell(code.co_filename):
        return behaviour_key(code)
    return code.co_filename, code.co_firstlineno, code.co_name, hash(code)


@functools.lru_cache(maxsize=1024)
def behaviour_key(code: CodeType) -> int:
    """Returns a key that is equal for code that does the same, wherever it was written."""
    return hash(constant_token(code))


def class_key(cls: type) -> Hashable:
    """Returns a key that is equal for a class that is defined again, as when a cell is rerun."""
    return module_name_of(cls), cls.__qualname__


def code_key(function: object) -> tuple[Hashable, ...]:
    """Returns a key for the code in a callable and in those it wraps, which survives rebuilding."""
    found: list[Hashable] = []
    waiting, seen = [function], {id(function)}
    for item in waiting:
        if isinstance(item, FunctionType):
            found.append(source_key(item.__code__))
            inner: list[object] = [value for _, value in closure_of(item) if callable(value)]
        else:
            found.append(class_key(item if isinstance(item, type) else type(item)))
            inner = [] if (wrapped := wrapped_by(item)) is None else [wrapped]
            if not inner:
                found.append(str(getattr(item, "__name__", "")))
        for value in inner:
            if id(value) not in seen and len(waiting) < _MAX_CALLABLES:
                seen.add(id(value))
                waiting.append(value)
    return tuple(found)

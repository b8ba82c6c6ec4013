"""Caches for functions that take a class, which can all be cleared at once."""

import functools
from collections.abc import Callable
from typing import TypeVar

R = TypeVar("R")

_caches: list[Callable[[], None]] = []


def by_class(function: Callable[[type], R]) -> Callable[[type], R]:
    """Memoises a function of one class, until `forget_classes` is called."""
    cached = functools.lru_cache(maxsize=2048)(function)
    _caches.append(cached.cache_clear)
    return cached


def forget_classes() -> None:
    for clear in _caches:
        clear()

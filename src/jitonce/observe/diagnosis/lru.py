"""Bounds a table by dropping the entry that was used least recently."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import TypeVar

T = TypeVar("T")


def get_or_add(table: OrderedDict[Hashable, T], key: Hashable, default: T, limit: int) -> T:
    """As `setdefault`, but marks the entry as just used, and keeps at most `limit` entries."""
    value = table[key] = table.pop(key, default)
    if len(table) > limit:
        table.popitem(last=False)
    return value

"""A cache that is bounded in entries and in bytes."""

import collections
import threading
from collections.abc import Hashable
from typing import Generic, TypeVar


class CacheItem:
    """A value in a `BoundedCache`. A use only increments `calls`, so it needs no lock."""

    calls = 0
    size = 0  # in bytes
    is_retired = False

    def uses(self) -> int:
        return self.calls

    def retire(self) -> None:
        """Called when the item leaves the cache, to release whatever is large."""
        self.is_retired = True


T = TypeVar("T", bound=CacheItem)


class BoundedCache(Generic[T]):
    """Evicts the oldest item that has not been used lately. The newest always stays."""

    def __init__(self, max_items: int, max_bytes: int) -> None:
        self.max_items, self.max_bytes = max_items, max_bytes
        self.bytes = 0
        # Key -> (the item, its uses when it was last passed over, its size when it was put in)
        self._rows: collections.OrderedDict[Hashable, tuple[T, int, int]] = (
            collections.OrderedDict()
        )
        self._lock = threading.RLock()
        self._busy = 0
        self._unwanted: list[tuple[Hashable, T]] = []  # discarded, and not yet removed

    def __len__(self) -> int:
        return len(self._rows)

    def get(self, key: Hashable) -> T | None:
        with self:
            row = self._rows.get(key)
        return None if row is None or row[0].is_retired else row[0]

    def put(self, key: Hashable, item: T) -> None:
        """Adds `item` in place of any other under that key, or records its new size."""
        with self:
            if (old := self._take(key)) is not None and old is not item:
                old.retire()
            self._make_room(item.size)
            self._rows[key] = item, item.uses() + 1, item.size
            self.bytes += item.size

    def setdefault(self, key: Hashable, item: T) -> T:
        with self:
            if (found := self.get(key)) is None:
                self.put(key, item)
            return found or item

    def discard(self, key: Hashable, item: T) -> None:
        """Retires `item` and removes it. This never waits, so a finalizer may call it."""
        item.retire()
        self._unwanted.append((key, item))
        if self._lock.acquire(blocking=False):
            try:
                with self:
                    pass
            finally:
                self._lock.release()

    def items(self) -> list[T]:
        with self:
            return [item for item, _, _ in self._rows.values() if not item.is_retired]

    def clear(self) -> None:
        with self:
            for item in self.items():
                item.retire()
            self._rows.clear()
            self.bytes = 0

    def __enter__(self) -> None:
        self._lock.acquire()
        self._busy += 1

    def __exit__(self, *_: object) -> None:
        try:
            while self._busy == 1 and self._unwanted:
                key, item = self._unwanted.pop()
                if self._rows.get(key, (None,))[0] is item:
                    self._take(key)
        finally:
            self._busy -= 1
            self._lock.release()

    def _take(self, key: Hashable) -> T | None:
        item, _, size = self._rows.pop(key, (None, 0, 0))
        self.bytes -= size
        return item

    def _make_room(self, size: int) -> None:
        """Evicts items until `size` more bytes fit. One that was used gets a second chance."""
        rows, chances = self._rows, len(self._rows)
        while rows and (len(rows) >= self.max_items or self.bytes + size > self.max_bytes):
            key, (item, uses, held) = rows.popitem(last=False)
            if chances and not item.is_retired and item.uses() > uses:
                rows[key] = item, item.uses(), held
                chances -= 1
            else:
                self.bytes -= held
                item.retire()

"""Keeps a store within its limit, without listing it for every write.

Each writer makes the file `usage` one byte longer for each block that it adds. Whoever finds it
over the limit lists the folder, drops the oldest entries and corrects the length. NFS may lose one
of two appends that come at once, which only puts that off a little.
"""

import contextlib
import math
import os
from pathlib import Path
from typing import BinaryIO, NamedTuple

from jitonce._store import entries

DEFAULT_LIMIT = 2 * 10**9
_BLOCK = 4096
_KEPT = 0.8  # of the limit after a trim, so that the next is far off
_USAGE, _LIMIT = "usage", "limit"


class StoredFile(NamedTuple):
    """A file in the store, with its size rounded up to blocks. Files sort by their last use."""

    last_used: float
    size: int
    path: Path


def files_in(folder: Path) -> list[StoredFile]:
    """Lists the entries, and what killed writers have left, with the least recently used first."""
    found = []
    for name in set(os.listdir(folder)) - {_USAGE, _LIMIT}:
        with contextlib.suppress(OSError):  # Another process has dropped it.
            status = (folder / name).lstat()
            found.append(
                StoredFile(status.st_mtime, _blocks(status.st_size or 1) * _BLOCK, folder / name)
            )
    return sorted(found)


def limit_of(folder: Path) -> int:
    try:
        return int((folder / _LIMIT).read_bytes())
    except (OSError, ValueError):
        return DEFAULT_LIMIT


def set_limit(folder: Path, limit: int) -> None:
    with entries.replacing(folder / _LIMIT) as file:
        file.write(b"%d\n" % limit)
    trim(folder, limit)


def make_room(folder: Path, size: int) -> bool:
    """Makes room for a new entry. Returns False if it would push too many others out."""
    limit, blocks = limit_of(folder), _blocks(size) + 1  # one for its label
    if blocks * _BLOCK > (1 - _KEPT) * limit:
        return False
    if not blocks < (used := _add_usage(folder, blocks)) or used * _BLOCK > limit:
        trim(folder, int(_KEPT * limit))  # also if there was no count, which may have been lost
        _add_usage(folder, blocks)
    return True


def trim(folder: Path, size: int) -> None:
    """Drops files until they take at most `size` bytes."""
    files = files_in(folder)
    total = sum(file.size for file in files)
    for file in files:
        if total > size:
            with contextlib.suppress(OSError):  # NFS holds on to a file that is open.
                file.path.unlink()
            total -= file.size
    with _usage(folder) as usage:
        usage.truncate(_blocks(total))


def _add_usage(folder: Path, blocks: int) -> int:
    """Adds `blocks` to the count of used blocks, and returns the new count."""
    with _usage(folder) as usage:
        usage.write(bytes(blocks))
        return usage.tell()


def _usage(folder: Path) -> BinaryIO:
    return open(os.open(folder / _USAGE, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "ab")


def _blocks(size: int) -> int:
    return math.ceil(size / _BLOCK)

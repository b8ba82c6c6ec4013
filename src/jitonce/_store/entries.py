"""One file of the store: a checksum, a line of JSON that describes it, and the content.

The checksum covers the file's name too. So a file that is cut short, damaged or renamed is a miss,
and nothing has to be flushed to disk.
"""

import contextlib
import hashlib
import json
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

_CHECKSUM_BYTES = hashlib.sha256().digest_size


class EntryLabel(NamedTuple):
    """The line of JSON that describes an entry."""

    program: str  # its name
    jax: str
    seconds: float = 0.0  # that it took to compile


class StoreEntry(NamedTuple):
    label: EntryLabel
    content: bytes


def is_private(status: os.stat_result) -> bool:
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def read(path: Path) -> StoreEntry | None:
    """Returns an entry, or None if it is damaged or another user could have written it."""
    with contextlib.suppress(OSError), _opened(path) as file:
        checksum, label, content = file.read(_CHECKSUM_BYTES), file.readline(), file.read()
        if is_private(os.fstat(file.fileno())) and checksum == _checksum(path, label, content):
            return StoreEntry(EntryLabel(*json.loads(label)), content)
    return None


def label_of(path: Path) -> EntryLabel | None:
    """Returns an entry's label, without reading or checking its content."""
    with contextlib.suppress(OSError, ValueError, TypeError), _opened(path) as file:
        file.seek(_CHECKSUM_BYTES)
        return EntryLabel(*json.loads(file.readline()))
    return None


def write(path: Path, entry: StoreEntry) -> None:
    label = json.dumps(entry.label).encode() + b"\n"
    with replacing(path) as file:
        file.writelines([_checksum(path, label, entry.content), label, entry.content])


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Opens a private temporary file, and renames it to `path` once it is complete."""
    # Process ids repeat across machines.
    unfinished = path.with_name(f"{os.urandom(16).hex()}.unfinished")
    try:
        with open(os.open(unfinished, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            yield file
        os.replace(unfinished, path)
    except BaseException:
        unfinished.unlink(missing_ok=True)
        raise


def _opened(path: Path) -> BinaryIO:
    return open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb")


def _checksum(path: Path, label: bytes, content: bytes) -> bytes:
    digest = hashlib.sha256(path.name.encode() + label)
    digest.update(content)
    return digest.digest()

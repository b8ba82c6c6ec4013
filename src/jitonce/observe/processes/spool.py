"""Carries records between processes, as files in a private folder.

A file gets its final name only when it is complete, so a process may be killed at any time, and a
writer never waits for the reader.
"""

import builtins
import contextlib
import itertools
import os
import pickle
from collections.abc import Iterator, Sequence
from os import listdir, rename, unlink  # Bound now, since this runs beside a test's mocks.

from jitonce.observe.findings import unwatched
from jitonce.observe.processes.unfollowed import ProcessIdentity, identity_of
from jitonce.observe.records import Evidence, StageTime, WatchRecord, clock

_INTACT = "intact"  # A writer that fails removes this file, which even a full disk allows.
_COMPLETE = ".records"
_HOLD_S = 0.2

_numbers = itertools.count()


def prepare(folder: str) -> None:
    with builtins.open(os.path.join(folder, _INTACT), "w"):
        pass


def is_intact(folder: str) -> bool:
    return os.path.exists(os.path.join(folder, _INTACT))


def send(folder: str, records: Sequence[object]) -> None:
    """Writes records to the spool. An empty list announces that this process is being followed."""
    name = os.path.join(folder, f"{clock():020.9f}-{os.getpid()}-{next(_numbers):09}")
    try:
        with builtins.open(name, "wb") as file:
            pickle.dump((identity_of(os.getpid()), records), file, protocol=4)
        rename(name, name + _COMPLETE)
    except Exception:
        with contextlib.suppress(OSError):
            unlink(os.path.join(folder, _INTACT))


class Writer:
    """Sends a process's records to one spool.

    What a budget or a count depends on goes at once. Traces can be many, and are sent in batches.
    """

    def __init__(self, folder: str) -> None:
        self.folder, self._sent = folder, 0.0
        self._held: list[WatchRecord] = []

    def __call__(self, records: Sequence[WatchRecord]) -> None:
        self._held += records
        if not all(map(_may_wait, records)) or clock() - self._sent > _HOLD_S:
            self.flush()

    def flush(self) -> None:
        held, self._held, self._sent = self._held, [], clock()
        if held:
            send(self.folder, held)

    def begin(self) -> None:
        """Announces a new process, and drops what a fork has inherited, which its parent sends."""
        self._held = []
        send(self.folder, [])


def _may_wait(record: WatchRecord) -> bool:
    if isinstance(record, StageTime):
        return record.stage in ("trace", "lower")
    return isinstance(record, Evidence) and record.weight < 1


def take(folder: str) -> Iterator[tuple[ProcessIdentity, Sequence[WatchRecord]]]:
    """Yields each sender with its records, oldest first, and removes their files."""
    names: list[str] = []
    with contextlib.suppress(OSError):
        names = sorted(listdir(folder))
    is_complete = _INTACT in names
    for name in names:
        if name.endswith(_COMPLETE):
            try:
                with builtins.open(path := os.path.join(folder, name), "rb") as file:
                    content = file.read()
                unlink(path)  # Windows refuses that while it is open.
                batch = pickle.loads(content)
            except Exception:
                is_complete = False
            else:
                yield batch
    if not is_complete:
        yield identity_of(os.getpid()), [unwatched.lost(folder)]

"""Carries records between processes, as files in a private folder.

A file is whole once it has its name, so a process may be killed at any time, and a writer never
waits for the reader.
"""

import contextlib
import itertools
import os
import pickle
import time
from collections.abc import Iterator, Sequence

from jitonce.observe.findings import unwatched
from jitonce.observe.records import Clue, Record, Spent

_INTACT = "intact"  # A writer that fails removes this file, which even a full disk allows.
_WHOLE = ".records"
_HOLD_S = 0.2

_numbers = itertools.count()


def prepare(folder: str) -> None:
    with open(os.path.join(folder, _INTACT), "w"):
        pass


def send(folder: str, records: Sequence[Record]) -> None:
    """No records at all say that this process is being followed."""
    name = os.path.join(folder, f"{time.time_ns()}-{os.getpid()}-{next(_numbers):09}")
    try:
        with open(name, "wb") as file:
            pickle.dump((os.getpid(), records), file, protocol=4)
        os.rename(name, name + _WHOLE)
    except Exception:
        with contextlib.suppress(OSError):
            os.unlink(os.path.join(folder, _INTACT))


class Writer:
    """Sends at once what a budget or a count depends on. Traces can be many, and may wait."""

    def __init__(self, folder: str) -> None:
        self.folder, self._sent = folder, 0.0
        self._held: list[Record] = []

    def __call__(self, records: Sequence[Record]) -> None:
        self._held += records
        if not all(map(_may_wait, records)) or time.monotonic() - self._sent > _HOLD_S:
            self.flush()

    def flush(self) -> None:
        held, self._held, self._sent = self._held, [], time.monotonic()
        if held:
            send(self.folder, held)

    def begin(self) -> None:
        """In a new process. What a fork has inherited is its parent's to send."""
        self._held = []
        send(self.folder, [])


def _may_wait(record: Record) -> bool:
    if isinstance(record, Spent):
        return record.stage in ("trace", "lower")
    return isinstance(record, Clue) and record.kind == "retraces"


def take(folder: str) -> Iterator[tuple[int, Sequence[Record]]]:
    """Each process's id with its records, oldest first. The files are removed."""
    names: list[str] = []
    with contextlib.suppress(OSError):
        names = sorted(os.listdir(folder))
    is_intact = _INTACT in names
    for name in names:
        if name.endswith(_WHOLE):
            try:
                with open(path := os.path.join(folder, name), "rb") as file:
                    os.unlink(path)
                    batch = pickle.load(file)
            except Exception:
                is_intact = False
            else:
                yield batch
    if not is_intact:
        yield os.getpid(), [unwatched.lost(folder)]

"""Where a store lies, and who may use it."""

import contextlib
import enum
import os
import re
import stat
from pathlib import Path

from jitonce._files import cache_folder
from jitonce._store import entries, size_limit
from jitonce._store.entries import StoreEntry

FORMAT = 1  # Each has a folder of its own, so releases that differ in it can share a store.


class EntryKind(enum.Enum):
    """What an entry holds. The value ends its file's name."""

    EXECUTABLE = ".executable"  # under its lowered module
    SHORTCUT = ".shortcut"  # from a jaxpr to an executable
    HISTORY = ".history"  # of a family: which data or sizes have varied
    SELF_TEST = ".proof"  # that a self-test has passed


def default_path() -> Path:
    return cache_folder() / "store"


class Store:
    """The folder of a store, which is created on the first write.

    For a folder that must not be used, the constructor raises an `OSError` that says why.
    """

    def __init__(self, path: "str | os.PathLike[str]") -> None:
        if not hasattr(os, "geteuid"):
            raise PermissionError("a store holds code, and on Windows its owner cannot be checked")
        if not os.fspath(path):
            raise FileNotFoundError("the name of the store's folder is empty")
        self.path = Path(os.path.expanduser(path)).absolute()
        # Only this one is ours. The folder around it may hold the user's other files.
        self.folder = self.path / f"jitonce-format-{FORMAT}"
        self.check()

    def check(self) -> None:
        for folder in filter(os.path.exists, (self.path, self.folder)):
            status = folder.stat()
            if not stat.S_ISDIR(status.st_mode):
                raise NotADirectoryError(f"{folder}: is a file, and the store needs a folder")
            if folder == self.folder and status.st_uid != os.geteuid():
                raise PermissionError(f"{folder}: belongs to another user, and a store holds code")
            is_open = folder == self.folder and not entries.is_private(status)
            if is_open or status.st_mode & stat.S_IWOTH:
                who = "any user" if status.st_mode & stat.S_IWOTH else "its group"
                is_public = status.st_mode & stat.S_ISVTX  # on purpose, as /tmp is
                advice = "Name a folder inside it" if is_public else "`chmod go-w` ends that"
                raise PermissionError(
                    f"{folder}: {who} can write to it, and a store holds code. {advice}"
                )

    def create(self) -> None:
        if not self.folder.is_dir():
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.folder.mkdir(mode=0o700, exist_ok=True)
            self.check()

    def read(self, kind: EntryKind, key: str) -> StoreEntry | None:
        path = self.folder / (key + kind.value)
        if (entry := entries.read(path)) is not None:
            with contextlib.suppress(OSError):  # A store may be read-only.
                os.utime(path)
        return entry

    def write(self, kind: EntryKind, key: str, entry: StoreEntry) -> bool:
        """Writes an entry, or returns False if it is too large. A full disk raises `OSError`."""
        self.create()
        if has_room := size_limit.make_room(self.folder, len(entry.content)):
            with contextlib.suppress(FileNotFoundError):  # The store was cleared meanwhile.
                entries.write(self.folder / (key + kind.value), entry)
        return has_room

    def folders(self) -> list[Path]:
        """Lists the store's folders for every format, including those of other releases."""
        named = (p for p in self.path.glob("*") if re.fullmatch(r"jitonce-format-\d+", p.name))
        return sorted(p for p in named if p.is_dir() and (p == self.folder or not p.is_symlink()))

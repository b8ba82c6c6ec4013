"""Reading and writing the user's files, with errors that name them."""

import codecs
import contextlib
import itertools
import json
import os
import shutil
import tempfile
import tokenize
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from jitonce._errors import InputError

# A socket's path has about 100 bytes, of which asv and multiprocessing take some 35 each.
_LONGEST_SCRATCH = 32


def cache_folder() -> Path:
    usual = os.path.join(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "jitonce")
    return Path(os.path.expanduser(os.environ.get("JITONCE_CACHE_DIR") or usual)).absolute()


@contextlib.contextmanager
def short_scratch() -> Iterator[Path]:
    """Makes a temporary folder whose path is short enough to hold sockets.

    Under a long `TMPDIR`, it yields a link to that folder from /tmp.
    """
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if len(os.fsencode(folder)) > _LONGEST_SCRATCH and os.access("/tmp", os.W_OK):
            link = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp")), "t")
            link.symlink_to(folder)
            folder = link
        yield folder


def read_text(path: Path) -> str:
    """The text of a file. A byte-order mark and the kind of line end change nothing."""
    try:
        data = path.read_bytes()
        is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = data.decode("utf-16" if is_wide else "utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: not a text file in UTF-8") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_source(path: Path) -> str:
    """The text of a Python file, in the encoding that it declares."""
    with tokenize.open(path) as file:
        return file.read()


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}: truncated, or not JSON (line {error.lineno}: {error.msg})"
        ) from None
    except (RecursionError, ValueError):
        raise InputError(f"{path}: is nested too deeply, or holds too long a number") from None


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Holds a lock on a file's folder, so that the file is read and rewritten as one step."""
    try:
        import fcntl
    except ImportError:  # on Windows
        yield
        return
    folder = os.open(path.resolve().parent, os.O_RDONLY)  # the file itself is replaced
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        yield
    finally:
        os.close(folder)


def check_writable(path: Path) -> None:
    """Raises InputError now if `path` cannot be written, rather than after the work is done."""
    if path.is_dir():
        raise InputError(f"{path}: is a folder, and a file is needed")
    if path.suffix == ".py":
        raise InputError(f"{path}: is named like Python source, which this output would replace")
    if not path.parent.is_dir():
        raise InputError(f"{path}: the folder {path.parent} does not exist")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise InputError(f"{path}: cannot be written")


def write_text(path: Path, text: str) -> None:
    """Replaces a file in one step, so that an interruption leaves the old one whole."""
    try:
        if path.exists() and not path.is_file():  # such as /dev/stdout
            path.write_text(text, encoding="utf-8")
            return
        target = path.resolve()
        temporary = target.with_name(f".{target.name}.{os.getpid()}.tmp")
        temporary.write_text(text, encoding="utf-8", errors="replace")
        temporary.replace(target)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


class JsonFile:
    """The output file of a `--json` option, if one was named.

    An interrupted or failed run never destroys the results that the file already holds.
    """

    def __init__(self, path: Path | None, warn: Callable[[str], None]) -> None:
        if path is not None:
            check_writable(path)
        self._path, self._warn = path and path.absolute(), warn
        is_taken = path is not None and path.is_file() and path.stat().st_size > 0
        self._partial = self._unused("partial") if is_taken else None

    def resume(self, with_copy: bool) -> None:
        """Prepares to resume the run in the file, so that saving may overwrite it.

        `with_copy` first copies the file, for when some of its results are to be replaced.
        """
        self._partial = None
        if with_copy and self._path is not None:
            previous = self._copied(self._path)
            self._warn(f"some results are measured again, so {previous.name} keeps the old ones")

    def keep(self, text: str) -> None:
        """Saves the results so far: in a `.partial` file, if the file holds an earlier run."""
        if self._path is not None and (self._path.is_file() or not self._path.exists()):
            write_text(self._partial or self._path, text)

    def finish(self, text: str, has_figures: bool, has_failures: bool) -> None:
        """Saves the final results, and keeps the earlier run if this one is empty or failed."""
        if self._path is None:
            return
        if self._partial and not has_figures:
            self.keep(text)
            self._warn(
                f"nothing was measured, so {self._path.name} is left as it was. "
                f"This run is in {self._partial.name}"
            )
            return
        if self._partial and has_failures and self._path.exists():
            previous = self._copied(self._path)
            self._warn(f"this run has failures, so the earlier one is kept in {previous.name}")
        write_text(self._path, text)
        if self._partial:
            self._partial.unlink(missing_ok=True)

    def _copied(self, path: Path) -> Path:
        return Path(shutil.copy2(path, self._unused("previous")))

    def _unused(self, ending: str) -> Path:
        """Returns a free name with this ending, since an earlier run may have left a file."""
        names = (Path(f"{self._path}.{ending}{number or ''}") for number in itertools.count())
        return next(name for name in names if not name.exists())

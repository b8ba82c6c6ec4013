"""Reading and writing the user's files, with errors that name them."""

import codecs
import json
import os
from pathlib import Path
from typing import Any

from jitonce._errors import InputError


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


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}: truncated, or not JSON (line {error.lineno}: {error.msg})"
        ) from None


def check_writable(path: Path) -> None:
    """Fails now, rather than after the work whose result is to go there."""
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

"""JAX's disk cache: its settings, and its entries."""

import os
import sys
from typing import Any, NamedTuple

import jax

FOLDER_SETTERS = ("jax_compilation_cache_dir", "JAX_COMPILATION_CACHE_DIR", "set_cache_dir")


class Settings(NamedTuple):
    """The settings of JAX's disk cache, as they apply to this process."""

    folder: str
    min_seconds: float
    min_bytes: int
    is_open: bool  # False if JAX had settled on having no cache before the folder was named
    is_writer: bool  # Of several processes, only the first writes.


def settings() -> Settings | None:
    """The disk cache's settings, or None unless the user has asked for one."""
    values = jax.config.values
    folder = values.get("jax_compilation_cache_dir")
    if not folder or not values.get("jax_enable_compilation_cache", True):
        return None
    return Settings(
        str(folder),
        values["jax_persistent_cache_min_compile_time_secs"],
        values.get("jax_persistent_cache_min_entry_size_bytes", 0),
        vars(sys.modules["jax._src.compilation_cache"])["_cache"] is not None,
        vars(sys.modules["jax._src.distributed"])["global_state"].process_id == 0,
    )


def stores_callbacks() -> bool:
    """Whether this release stores a program that has host callbacks."""
    write = vars(sys.modules["jax._src.compiler"])["_cache_write"]
    return "host_callbacks" not in write.__code__.co_varnames


def entry_name(module: Any) -> str:
    """The part of an entry's file name that its program's name decides."""
    return str(module.operation.attributes["sym_name"].value)


def entries(folder: str) -> dict[str, list[str]]:
    """The files in a cache, by `entry_name`. Nothing for one that cannot be listed."""
    found: dict[str, list[str]] = {}
    try:
        names = os.listdir(folder)
    except OSError:
        return found
    for name in names:
        if not name.endswith("-atime"):
            program = name.removesuffix("-cache").rpartition("-")[0]
            found.setdefault(program, []).append(os.path.join(folder, name))
    return found

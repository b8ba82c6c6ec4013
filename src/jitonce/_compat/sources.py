"""Identifies the code that lowers a program, so that an edit or a patch of it is noticed."""

import functools
import os
import sys
import zlib

# Package -> its folders whose source counts. jaxlib's is generated, so its version will do.
_FOLDERS = {
    "jax": ["_src"],
    "equinox": [""],
    "jaxlib": [],
    "jitonce": ["_compat", "_programs", "_reuse"],
}
_SKIPPED = {"__pycache__", "internal_test_util"}


@functools.cache
def name_of(package: str) -> tuple[str, int] | None:
    """A package's version, and a checksum of its source. None for a package that is not known."""
    if package not in _FOLDERS:
        return None
    module, checksum = sys.modules[package], 0
    for top in _FOLDERS[package]:
        for folder, inner, names in os.walk(os.path.join(module.__path__[0], top)):
            inner[:] = sorted(set(inner) - _SKIPPED)
            for name in sorted(name for name in names if name.endswith(".py")):
                with open(os.path.join(folder, name), "rb", buffering=0) as file:
                    checksum = zlib.crc32(file.read(), checksum)
    return module.__version__, checksum

"""Compile once: stable callables for JAX, and a watch on recompilation.

Names load on first use. Importing this package therefore does not import JAX, which lets
`jitonce why` run a script's own JAX settings first and keeps the pytest plugin free.
"""

import importlib
from typing import TYPE_CHECKING, Any

from jitonce._errors import CaptureError, RecompileError, RecompileWarning

if TYPE_CHECKING:
    from jitonce._library.cache import cache_info, clear_cache
    from jitonce._library.control import cond, fori_loop, scan, switch, while_loop
    from jitonce._library.jit import jit
    from jitonce._library.markers import dynamic, static
    from jitonce._library.padding import bucket, pad
    from jitonce._library.rules import follow, ignore_fields, trust
    from jitonce._library.stable import Stable, partial, stable
    from jitonce.observe.watching import Recompile, Watch, watch

__version__ = "0.1.0"

_MODULES = {
    "_library.cache": ("cache_info", "clear_cache"),
    "_library.control": ("cond", "fori_loop", "scan", "switch", "while_loop"),
    "_library.jit": ("jit",),
    "_library.markers": ("dynamic", "static"),
    "_library.padding": ("bucket", "pad"),
    "_library.rules": ("follow", "ignore_fields", "trust"),
    "_library.stable": ("Stable", "partial", "stable"),
    "observe.watching": ("Recompile", "Watch", "watch"),
}

__all__ = [
    "CaptureError",
    "Recompile",
    "RecompileError",
    "RecompileWarning",
    "Stable",
    "Watch",
    "bucket",
    "cache_info",
    "clear_cache",
    "cond",
    "dynamic",
    "follow",
    "fori_loop",
    "ignore_fields",
    "jit",
    "pad",
    "partial",
    "scan",
    "stable",
    "static",
    "switch",
    "trust",
    "watch",
    "while_loop",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        for module, names in _MODULES.items():
            if name in names:
                value = getattr(importlib.import_module(f"jitonce.{module}"), name)
                globals()[name] = value
                return value
        raise AttributeError(f"module 'jitonce' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]

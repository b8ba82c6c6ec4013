"""Compile once: stable callables for JAX, and a watch on recompilation.

Names load on first use. Importing this package therefore does not import JAX, which lets
`jitonce why` run a script's own JAX settings first and keeps the pytest plugin free.
"""

import importlib
from typing import TYPE_CHECKING, Any

from jitonce._errors import CaptureError, RecompileError, RecompileWarning, ReuseWarning

if TYPE_CHECKING:
    from jitonce._jit.cache import cache_info, clear_cache
    from jitonce._jit.control import cond, fori_loop, scan, switch, while_loop
    from jitonce._jit.jit import jit
    from jitonce._jit.markers import dynamic, static
    from jitonce._jit.overrides import follow, ignore_fields, trust
    from jitonce._jit.padding import bucket, pad
    from jitonce._jit.reasons import TraceReason, trace_reasons
    from jitonce._reuse.handle import Reuse, reuse
    from jitonce._stable.stable import Stable, partial, stable
    from jitonce.observe.results import Difference, Finding, Recompile, Site, Verdict
    from jitonce.observe.watching import Watch, end_warmup, watch

__version__ = "0.1.0"

_MODULES = {
    "_jit.cache": ("cache_info", "clear_cache"),
    "_jit.control": ("cond", "fori_loop", "scan", "switch", "while_loop"),
    "_jit.jit": ("jit",),
    "_jit.markers": ("dynamic", "static"),
    "_jit.padding": ("bucket", "pad"),
    "_jit.reasons": ("TraceReason", "trace_reasons"),
    "_jit.overrides": ("follow", "ignore_fields", "trust"),
    "_stable.stable": ("Stable", "partial", "stable"),
    "_reuse.handle": ("Reuse", "reuse"),
    "observe.results": ("Difference", "Finding", "Recompile", "Site", "Verdict"),
    "observe.watching": ("Watch", "end_warmup", "watch"),
}

__all__ = [
    "CaptureError",
    "Difference",
    "Finding",
    "Recompile",
    "RecompileError",
    "RecompileWarning",
    "Reuse",
    "ReuseWarning",
    "Site",
    "Stable",
    "TraceReason",
    "Verdict",
    "Watch",
    "bucket",
    "cache_info",
    "clear_cache",
    "cond",
    "dynamic",
    "end_warmup",
    "follow",
    "fori_loop",
    "ignore_fields",
    "jit",
    "pad",
    "partial",
    "reuse",
    "scan",
    "stable",
    "static",
    "switch",
    "trace_reasons",
    "trust",
    "watch",
    "while_loop",
]


def load_ipython_extension(shell: Any) -> None:
    """Called by `%load_ext jitonce`."""
    importlib.import_module("jitonce.observe.notebook").load(shell)


def unload_ipython_extension(shell: Any) -> None:
    importlib.import_module("jitonce.observe.notebook").unload(shell)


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

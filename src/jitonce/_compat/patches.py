"""Notices code that is patched into JAX or Equinox, which a checksum of their source misses."""

import contextlib
import functools
import itertools
import operator
import sys
from types import FunctionType, MethodType

_LOWERING = ("jax.", "jaxlib.", "equinox.")
# The packages whose functions lie in those modules as they are shipped, and our hooks.
_EXPECTED = {
    *("jax", "jaxlib", "equinox", "jitonce", "numpy", "scipy", "ml_dtypes", "opt_einsum"),
    *("typing_extensions", "jaxtyping", "wadler_lindig", "nanobind", "absl", "etils"),
    *(sys.stdlib_module_names - {"unittest"}),
}


class _Scan:
    """One look into the modules of JAX, jaxlib and Equinox, and into their classes."""

    def __init__(self) -> None:
        modules = [m for name, m in list(sys.modules.items()) if m and name.startswith(_LOWERING)]
        classes = {
            value
            for module in modules
            for value in list(vars(module).values())
            if isinstance(value, type) and value.__module__.startswith(_LOWERING)
        }
        self._views = [vars(owner).values() for owner in (*modules, *classes)]
        self._values, self._modules = self._read(), len(sys.modules)
        self.has_patch = any(map(_is_foreign, self._values))

    def is_current(self) -> bool:
        """Returns whether `has_patch` still holds, judging only the values that are new."""
        now, before = self._read(), self._values
        if len(sys.modules) != self._modules or len(now) != len(before):
            return False
        with contextlib.suppress(Exception):  # A new value may be an array, with no truth value.
            if now == before:  # by identity first, and far faster than what follows
                return True
        new = itertools.compress(now, map(operator.is_not, now, before))
        if self.has_patch or any(map(_is_foreign, new)):
            return False
        self._values = now
        return True

    def _read(self) -> list[object]:
        return functools.reduce(operator.iadd, self._views, [])


_last: _Scan | None = None


def is_jax_patched() -> bool:
    """Returns whether a module or class of JAX, jaxlib or Equinox now holds foreign code."""
    global _last
    if _last is None or not _last.is_current():
        _last = _Scan()
    return _last.has_patch


def _is_foreign(value: object) -> bool:
    """Returns whether a value is, or wraps, code from outside the expected packages."""
    if type(value) is functools.partial:
        return any(map(_is_foreign, (value.func, *value.args)))
    if type(value) in (MethodType, staticmethod, classmethod):
        return _is_foreign(getattr(value, "__func__", None))
    if not callable(value):
        return False
    if type(value) is FunctionType:
        module = str(value.__globals__.get("__name__"))
    else:
        module = value.__module__ if isinstance(value, type) else type(value).__module__
    # The methods of a named tuple are generated in a namespace of their own.
    if module.partition(".")[0] not in _EXPECTED and not module.startswith("namedtuple_"):
        return True
    return not isinstance(value, type) and _is_foreign(getattr(value, "__wrapped__", None))

"""Notices where JAX and the libraries around it are no longer as they are shipped.

The first look goes through all their code. Later ones go only through what has been written to.
"""

import sys
import threading
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from jitonce._compat.dict_writes import DictWrites
from jitonce._compat.namespaces import (
    LISTED_PACKAGES,
    Namespace,
    Patch,
    is_jax_module,
    namespaces_of,
)
from jitonce._origin import module_name_of

Patches = frozenset[Patch]

# These have no say in a trace of listed code. Tools wrap the first four to count compiles, and the
# others have hundreds of classes, each of which would add to the cost of a call.
_NOT_TRACING = (
    *("jax._src.compiler", "jax._src.compilation_cache", "jax._src.monitoring"),
    *("jax._src.profiler", "jax._src.debugger", "jax._src.clusters", "jax._src.pallas"),
    *("jax._src.cudnn", "jax._src.export", "jaxlib.mlir", "jaxlib.mosaic", "jaxlib.triton"),
    *("numpy.random", "numpy.testing", "numpy._typing"),
)


class PatchWatch:
    """Follows the patches in the modules whose names it `covers`."""

    def __init__(self, covers: Callable[[str], bool]) -> None:
        self._covers, self._lock = covers, threading.RLock()
        self._writes: Any = None  # a `DictWrites`, from the first look on
        self._namespaces: dict[int, Namespace] = {}  # by the id of their dict
        self._suspects: dict[Namespace, list[Patch]] = {}
        # The number of modules and the stamp at the last look, and what it has found.
        self._last: tuple[int, object, Patches] = 0, None, frozenset()

    def patches(self) -> Patches:
        """The patches that are in force. Once one is undone, the earlier answer holds again."""
        modules, stamp, patches = self._last
        if modules == len(sys.modules) and stamp == self._writes.stamp():
            return patches
        with self._lock:
            return self._look()

    def _look(self) -> Patches:
        self._writes = self._writes or DictWrites()
        modules, earlier, patches = self._last
        due: set[int] = set()
        if modules != len(sys.modules):
            modules, due = self._add_modules()
        stamp = self._writes.stamp()  # first, so that a write during the search shows next time
        due.update(() if earlier is None else self._writes.written_since(earlier))
        for namespace in filter(None, map(self._namespaces.get, due)):
            if suspects := list(namespace.search(self._namespaces)):
                self._suspects[namespace] = suspects
            else:
                self._suspects.pop(namespace, None)
        found = frozenset(self._without_imports())
        self._last = modules, stamp, patches if found == patches else found
        return self._last[2]

    def _add_modules(self) -> tuple[int, set[int]]:
        """Starts to watch the modules that are new.

        Returns the number of modules, or 0 while one is still being imported, and the ids of the
        dicts to search.
        """
        everything, known = sys.modules.copy(), self._namespaces
        modules = {
            name: module
            for name, module in everything.items()
            if self._covers(name) and issubclass(type(module), ModuleType)
        }
        # A package's modules fill in one another's classes, so it waits until all are imported.
        importing = {
            name.partition(".")[0]
            for name, module in modules.items()
            if getattr(vars(module).get("__spec__"), "_initializing", False)
        }
        count, before = 0 if importing else len(everything), set(known)
        for name, module in modules.items():
            if id(vars(module)) not in known and name.partition(".")[0] not in importing:
                for namespace in namespaces_of(name, module, self._covers, known):
                    known[id(namespace.entries)] = namespace
        if not (new := known.keys() - before):
            return count, new
        self._writes.add([known[address].entries for address in new])
        tables = {address for address in before if known[address].is_table}
        for address in tables:
            known[address].adopt_rules(new)
        return count, new | tables

    def _without_imports(self) -> Iterator[Patch]:
        """The suspects, but for foreign code that is there because its framework imports it."""
        found = [
            (patch, space, (space.place.partition(".")[0], str(patch.author).partition(".")[0]))
            for space, suspects in self._suspects.items()
            for patch in suspects
        ]
        imported = {pair for patch, space, pair in found if patch.author and space.imports(patch)}
        for patch, space, pair in found:
            is_mock = module_name_of(type(patch.value)) == "unittest.mock"
            if is_mock or pair not in imported or not space.held_at_first(patch):
                yield patch


def _is_tracing_module(name: str) -> bool:
    return name.partition(".")[0] in LISTED_PACKAGES and not name.startswith(_NOT_TRACING)


# Each returns the patches in force: in all that a trace may run, and in all that lowering may.
in_frameworks = PatchWatch(_is_tracing_module).patches
in_jax = PatchWatch(is_jax_module).patches


def is_jax_patched() -> bool:
    """Whether the code of JAX, jaxlib or Equinox is patched. `LoweringRules` follows the rules."""
    return not all(patch.is_rule for patch in in_jax())


def lax_aliases() -> list[tuple[str, str, str]]:
    """The functions that `lax`'s modules hold under another name than their own.

    One of JAX's functions in another's place looks shipped if it was put there before the first
    look. So processes must agree on these before they share what `lax` has lowered.
    """
    modules = [(n, m) for n, m in sys.modules.copy().items() if n.startswith("jax._src.lax.")]
    return sorted(
        (name, key, own)
        for name, module in modules
        for key, value in vars(module).copy().items()
        if callable(value)
        and not isinstance(value, type)  # Loops over sets leave those behind, in any order.
        and (own := str(getattr(value, "__name__", key))) != key
    )

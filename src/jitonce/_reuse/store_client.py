"""Keeps executables in a store, under their lowered modules, and hints beside them.

Nothing that goes wrong here reaches the program: a read that fails is a miss, and a write that
fails is named in the summary.
"""

import contextlib
import functools
import logging
import pickle
import sys
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jitonce._compat import hooks, serialisation, sources
from jitonce._compat.lowering import PendingCompile
from jitonce._programs.portable_key import PortableKey, portable_key_of
from jitonce._programs.tokens import Token
from jitonce._reuse.records import Limitation, LimitKind, Listeners
from jitonce._store.entries import EntryLabel, StoreEntry
from jitonce._store.folder import EntryKind, Store

_log = logging.getLogger("jitonce.reuse")


@contextlib.contextmanager
def ignoring_errors() -> Iterator[None]:
    """Logs and suppresses any exception, so that a fault of the store never reaches the program."""
    try:
        yield
    except Exception:
        _log.debug("the store is passed over, after this error", exc_info=True)


class StoreClient:
    """Serialises executables and other objects into a `Store`, and reports failed writes."""

    def __init__(self, store: Store, listeners: Listeners) -> None:
        self.store, self._listeners = store, listeners
        # Hashed now, before an edit can make the files differ from the imported code.
        with ignoring_errors():
            for package in ("jax", "jitonce"):
                sources.name_of(package)

    def module_key(self, module: PendingCompile, digest: bytes) -> str | None:
        """Returns the key of a module's executable, or None if that cannot be stored.

        `digest` is the hash of the module's code.
        """
        if module.callbacks and not serialisation.takes_callbacks(module.devices):
            return None
        machines = dict.fromkeys(map(_machine, module.devices))
        parts = digest, module.signature, len(module.callbacks), hooks.settings()[1], *machines
        key = portable_key_of(*parts)
        return key.digest if key.is_complete else None

    def load(self, key: str, module: PendingCompile) -> tuple[Any, float] | None:
        """Returns an executable that calls the module's own callbacks, and its compile time."""
        with ignoring_errors():
            if (entry := self.store.read(EntryKind.EXECUTABLE, key)) is not None:
                executable = serialisation.from_bytes(
                    entry.content, module.devices, module.callbacks
                )
                return executable, entry.label.seconds
        return None

    def save(self, key: str, name: str, executable: Any, seconds: float) -> bool:
        with ignoring_errors():
            return self._write(
                EntryKind.EXECUTABLE, key, name, serialisation.to_bytes(executable), seconds
            )
        return False

    def versioned_key(self, device: jax.Device, *tokens: Token) -> PortableKey:
        """Makes a key that holds only for this source of jitonce, on the machine of `device`."""
        code = sources.name_of("jitonce"), sys.version_info[:2], np.__version__
        return portable_key_of(code, _machine(device), *tokens)

    def load_object(self, kind: EntryKind, key: str) -> Any:
        with ignoring_errors():
            if (entry := self.store.read(kind, key)) is not None:
                return pickle.loads(entry.content)
        return None

    def save_object(self, kind: EntryKind, key: str, name: str, value: object) -> None:
        with ignoring_errors():
            self._write(kind, key, name, serialisation.pickled(value))

    def _write(
        self, kind: EntryKind, key: str, name: str, content: bytes, seconds: float = 0
    ) -> bool:
        try:
            if self.store.write(
                kind, key, StoreEntry(EntryLabel(name, jax.__version__, seconds), content)
            ):
                return True
            reason = "a program is too large for the limit, which `jitonce cache --limit` sets"
        except OSError as error:
            reason = f"{self.store.path}: {error.strerror}" if error.strerror else str(error)
        self._listeners.notify(Limitation(LimitKind.UNSTORED, reason))
        return False


@functools.cache
def _machine(device: jax.Device) -> str:
    return portable_key_of(serialisation.machine_of(device)).digest

"""The one set of hooks that all of a process's handles share."""

import os
import threading
from collections.abc import Callable
from typing import Any

from jitonce._compat import backend, core, hooks, lowering, trace_hooks
from jitonce._programs.program import executables
from jitonce._programs.self_test import SelfTest, lifting_failure
from jitonce._reuse.mode import ReuseMode
from jitonce._reuse.records import Limit, Limited, Listener
from jitonce._reuse.self_test import HooksSelfTest, hooks_failure
from jitonce._reuse.sharing import Sharer
from jitonce._reuse.storing import Storage, forgiven
from jitonce._store.folder import EntryKind, Store

core.hide_frames(os.path.dirname(__file__))
for _module in (hooks, lowering):
    core.hide_frames(os.path.abspath(_module.__file__ or ""))


class Switch:
    """Hooks JAX while it has a listener. `warn` is told what it cannot do."""

    def __init__(self, warn: Callable[[str], None]) -> None:
        self._failure: str | None = None  # of the proof, which is final
        self._obstacle: str | None = None  # that the latest program met
        self._warn = warn
        self._sharer = Sharer(executables, self._can_lift_on)
        self._cache = trace_hooks.Cache("jitonce.reuse", executables.clear)
        self._wishes: dict[Listener, tuple[ReuseMode, Store | None]] = {}
        self._tried: set[Any] = set()  # the devices that the hooks have been proved on
        self._limits: dict[tuple[str, str], str | None] = {}  # for each kind of device
        self._undo: Callable[[], None] | None = None
        self._lock = threading.RLock()

    @property
    def reason(self) -> str | None:
        return self._failure or self._obstacle

    def join(self, listener: Listener, mode: ReuseMode, store: Store | None) -> None:
        with self._lock:
            self._wishes[listener] = mode, store
            self._update()
        if backend.has_started():  # Starting it here would come before the user's settings.
            self._current()

    def leave(self, listener: Listener) -> None:
        with self._lock:
            self._wishes.pop(listener, None)
            self._update()

    def _update(self) -> None:
        sharer, wishes = self._sharer, self._wishes.values()
        stores = [store for _, store in wishes if store is not None]
        sharer.listeners.each = tuple(self._wishes)
        sharer.mode = max((mode for mode, _ in wishes), default=ReuseMode.DEFAULT)
        sharer.storage = Storage(stores[-1], sharer.listeners) if stores else None
        is_wanted = bool(wishes) and self._failure is None
        if is_wanted and self._undo is None:
            self._undo = hooks.install(self._on_call, self._on_module)
        elif not is_wanted and self._undo is not None:
            self._undo()
            self._undo = None

    def _current(self, device: Any = None) -> Sharer | None:
        """The sharer for this thread's programs. The first for a device waits for its proof."""
        if isinstance(thread := threading.current_thread(), SelfTest):
            return thread.sharer if isinstance(thread, HooksSelfTest) else None
        self._obstacle = hooks.obstacle()
        if device is not None and device not in self._tried and self._obstacle is None:
            with self._lock:
                if device not in self._tried and self._undo is not None:
                    self._failure = self._failure_of(hooks_failure, device)
                    self._tried.add(device)
                    self._update()
        if (reason := self.reason) is not None:
            self._sharer.listeners.tell(Limited(Limit.OFF, reason))
            self._warn(f"is off, and plain JAX runs: {reason}")
        return (
            self._sharer if reason is None and (device is None or device in self._tried) else None
        )

    def _can_lift_on(self, device: Any) -> bool:
        kind = device.platform, device.device_kind
        with self._lock:
            if kind not in self._limits:
                self._limits[kind] = self._failure_of(lifting_failure, device)
        if (failure := self._limits[kind]) is not None:
            self._sharer.listeners.tell(Limited(Limit.EXACT, failure))
            self._warn(f"shares only programs whose data are equal too: {failure}")
        return failure is None

    def _failure_of(self, proof: Callable[[Any], str | None], device: Any) -> str | None:
        """A self-test that has passed on this machine is not run again in each process."""
        if (storage := self._sharer.storage) is None:
            return proof(device)
        key = None
        with forgiven():
            key = storage.own_key(device, proof.__name__, device, hooks.settings()[1]).digest
        if key and storage.recall(EntryKind.PROOF, key):
            return None
        if (failure := proof(device)) is None and key:
            storage.remember(EntryKind.PROOF, key, "(self-test)", True)
        return failure

    def _on_call(
        self, call: lowering.PendingLowering
    ) -> lowering.Ready | lowering.HostWrapper | None:
        sharer = self._current(call.device)
        return None if sharer is None else sharer.ready_for(call)

    def _on_module(self, module: lowering.PendingCompile) -> Any:
        sharer = self._current()
        return module.compile() if sharer is None else sharer.executable_for(module)

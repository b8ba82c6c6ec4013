"""The one set of hooks that all of a process's handles share."""

import os
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from jitonce._compat import backend, core, hooks, lowering, trace_hooks
from jitonce._programs.program import executables
from jitonce._programs.self_test import SelfTest, lifting_failure
from jitonce._reuse.mode import ReuseMode
from jitonce._reuse.records import Limitation, LimitKind, Listener
from jitonce._reuse.self_test import HooksSelfTest, hooks_failure
from jitonce._reuse.sharing import ExecutableSharer
from jitonce._reuse.store_client import StoreClient, ignoring_errors
from jitonce._store.folder import EntryKind, Store

if TYPE_CHECKING:
    import jax

core.hide_frames(os.path.dirname(__file__))
for _module in (hooks, lowering):
    core.hide_frames(os.path.abspath(_module.__file__ or ""))


class HookSwitch:
    """Keeps the hooks installed in JAX for as long as any handle is open.

    `warn` is called with a message whenever it cannot do all that was asked.
    """

    def __init__(self, warn: Callable[[str], None]) -> None:
        self._failure: str | None = None  # of the self-test, which is final
        self._obstacle: str | None = None  # that the latest program met
        self._warn = warn
        self._sharer = ExecutableSharer(executables, self._can_lift_on)
        self._cache = trace_hooks.ClearCachesHook("jitonce.reuse", executables.clear)
        self._requests: dict[Listener, tuple[ReuseMode, Store | None]] = {}
        self._tested_devices: set[jax.Device] = set()  # where the hooks have been tested
        self._lifting_failures: dict[tuple[str, str], str | None] = {}  # for each kind of device
        self._undo: Callable[[], None] | None = None
        self._lock = threading.RLock()

    @property
    def reason(self) -> str | None:
        return self._failure or self._obstacle

    def join(self, listener: Listener, mode: ReuseMode, store: Store | None) -> None:
        with self._lock:
            self._requests[listener] = mode, store
            self._update()
        if backend.has_started():  # Starting it here would come before the user's settings.
            self._current()

    def leave(self, listener: Listener) -> None:
        with self._lock:
            self._requests.pop(listener, None)
            self._update()

    def _update(self) -> None:
        """Applies the open handles' options to the sharer, and installs or removes the hooks."""
        sharer, requests = self._sharer, self._requests.values()
        stores = [store for _, store in requests if store is not None]
        sharer.listeners.each = tuple(self._requests)
        sharer.mode = max((mode for mode, _ in requests), default=ReuseMode.DEFAULT)
        sharer.client = StoreClient(stores[-1], sharer.listeners) if stores else None
        is_wanted = bool(requests) and self._failure is None
        if is_wanted and self._undo is None:
            self._undo = hooks.install(self._on_call, self._on_module)
        elif not is_wanted and self._undo is not None:
            self._undo()
            self._undo = None

    def _current(self, device: "jax.Device | None" = None) -> ExecutableSharer | None:
        """Returns the sharer for this thread's programs, or None if plain JAX is to run.

        The first program on a device waits for the self-test of the hooks there.
        """
        if isinstance(thread := threading.current_thread(), SelfTest):
            return thread.sharer if isinstance(thread, HooksSelfTest) else None
        self._obstacle = hooks.obstacle()
        if device is not None and device not in self._tested_devices and self._obstacle is None:
            with self._lock:
                if device not in self._tested_devices and self._undo is not None:
                    self._failure = self._failure_of(hooks_failure, device)
                    self._tested_devices.add(device)
                    self._update()
        if (reason := self.reason) is not None:
            self._sharer.listeners.notify(Limitation(LimitKind.OFF, reason))
            self._warn(f"is off, and plain JAX runs: {reason}")
        return (
            self._sharer
            if reason is None and (device is None or device in self._tested_devices)
            else None
        )

    def _can_lift_on(self, device: "jax.Device") -> bool:
        kind = device.platform, device.device_kind
        with self._lock:
            if kind not in self._lifting_failures:
                self._lifting_failures[kind] = self._failure_of(lifting_failure, device)
        if (failure := self._lifting_failures[kind]) is not None:
            self._sharer.listeners.notify(Limitation(LimitKind.EXACT, failure))
            self._warn(f"shares only programs whose data are equal too: {failure}")
        return failure is None

    def _failure_of(
        self, self_test: Callable[["jax.Device"], str | None], device: "jax.Device"
    ) -> str | None:
        """Runs a self-test, unless the store says that it has passed on this machine."""
        if (client := self._sharer.client) is None:
            return self_test(device)
        key = None
        with ignoring_errors():
            key = client.versioned_key(
                device, self_test.__name__, device, hooks.settings()[1]
            ).digest
        if key and client.load_object(EntryKind.SELF_TEST, key):
            return None
        if (failure := self_test(device)) is None and key:
            client.save_object(EntryKind.SELF_TEST, key, "(self-test)", True)
        return failure

    def _on_call(
        self, call: lowering.PendingLowering
    ) -> lowering.ReadyExecutable | lowering.HostWrapper | None:
        sharer = self._current(call.device)
        return None if sharer is None else sharer.ready_for(call)

    def _on_module(self, module: lowering.PendingCompile) -> Any:
        sharer = self._current()
        return module.compile() if sharer is None else sharer.executable_for(module)

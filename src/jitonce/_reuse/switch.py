"""The one set of hooks that all of a process's handles share."""

import os
import threading
from collections.abc import Callable
from typing import Any

from jitonce._compat import backend, core, hooks, lowering, moments
from jitonce._programs.program import executables
from jitonce._programs.proof import Proof, lifting_failure
from jitonce._reuse.mode import Mode
from jitonce._reuse.proof import HooksProof
from jitonce._reuse.sharing import Sharer
from jitonce._reuse.tally import Tally

for _module in (hooks, lowering):
    core.hide_frames(os.path.abspath(_module.__file__ or ""))


class Switch:
    """Hooks JAX while there is a tally to count for. `warn` is told what it cannot do."""

    def __init__(self, warn: Callable[[str], None]) -> None:
        self._failure: str | None = None  # of the proof, which is final
        self._obstacle: str | None = None  # that the latest program met
        self._warn = warn
        self._sharer = Sharer(executables, self._can_lift_on)
        self._cache = moments.Cache("jitonce.reuse", executables.clear)
        self._modes: dict[Tally, Mode] = {}
        self._tried: set[Any] = set()  # the devices that the hooks have been proved on
        self._limits: dict[tuple[str, str], str | None] = {}  # for each kind of device
        self._undo: Callable[[], None] | None = None
        self._lock = threading.RLock()

    @property
    def reason(self) -> str | None:
        return self._failure or self._obstacle

    @property
    def limits(self) -> list[str]:
        """Why no constant becomes an argument, for each kind of device where none does."""
        return list(filter(None, self._limits.values()))

    def join(self, tally: Tally, mode: Mode) -> None:
        with self._lock:
            self._modes[tally] = mode
            self._update()
        if backend.has_started():  # Starting it here would come before the user's settings.
            self._current()

    def leave(self, tally: Tally) -> None:
        with self._lock:
            self._modes.pop(tally, None)
            self._update()

    def _update(self) -> None:
        self._sharer.tallies.each = tuple(self._modes)
        self._sharer.mode = max(self._modes.values(), default=Mode.DEFAULT)
        is_wanted = bool(self._modes) and self._failure is None
        if is_wanted and self._undo is None:
            self._undo = hooks.install(self._on_call, self._on_module)
        elif not is_wanted and self._undo is not None:
            self._undo()
            self._undo = None

    def _current(self, device: Any = None) -> Sharer | None:
        """The sharer for this thread's programs. The first for a device waits for its proof."""
        if isinstance(thread := threading.current_thread(), Proof):
            return thread.sharer if isinstance(thread, HooksProof) else None
        self._obstacle = hooks.obstacle()
        if device is not None and device not in self._tried and self._obstacle is None:
            with self._lock:
                if device not in self._tried and self._undo is not None:
                    self._failure = HooksProof(device).failure()
                    self._tried.add(device)
                    self._update()
        if (reason := self.reason) is not None:
            self._warn(f"is off, and plain JAX runs: {reason}")
        return (
            self._sharer if reason is None and (device is None or device in self._tried) else None
        )

    def _can_lift_on(self, device: Any) -> bool:
        kind = device.platform, device.device_kind
        with self._lock:
            if kind not in self._limits:
                self._limits[kind] = lifting_failure(device)
        if (failure := self._limits[kind]) is not None:
            self._warn(f"shares only programs whose data are equal too: {failure}")
        return failure is None

    def _on_call(self, call: lowering.Call) -> lowering.Ready | lowering.Detour | None:
        sharer = self._current(call.device)
        return None if sharer is None else sharer.ready_for(call)

    def _on_module(self, module: lowering.Module) -> Any:
        sharer = self._current()
        return module.compile() if sharer is None else sharer.modules.executable_for(module)

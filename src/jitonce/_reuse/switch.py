"""The one set of hooks that all of a process's handles share."""

import os
import threading
from collections.abc import Callable
from typing import Any

from jitonce._compat import backend, core, hooks, lowering, moments
from jitonce._programs.program import executables
from jitonce._reuse.proof import Proof
from jitonce._reuse.sharing import Sharer
from jitonce._reuse.tally import Tally

for _module in (hooks, lowering):
    core.hide_frames(os.path.abspath(_module.__file__ or ""))


class Switch:
    """Hooks JAX while there is a tally to count for. `on_aside` is told why it steps aside."""

    def __init__(self, on_aside: Callable[[str], None]) -> None:
        self._failure: str | None = None  # of the proof, which is final
        self._obstacle: str | None = None  # that the latest program met
        self._on_aside = on_aside
        self._sharer = Sharer(executables)
        self._cache = moments.Cache("jitonce.reuse", executables.clear)
        self._exact: dict[Tally, bool] = {}
        self._is_tried = False
        self._undo: Callable[[], None] | None = None
        self._lock = threading.RLock()

    @property
    def reason(self) -> str | None:
        return self._failure or self._obstacle

    def join(self, tally: Tally, exact: bool) -> None:
        with self._lock:
            self._exact[tally] = exact
            self._update()
        if backend.has_started():  # Starting it here would come before the user's settings.
            self._current()

    def leave(self, tally: Tally) -> None:
        with self._lock:
            self._exact.pop(tally, None)
            self._update()

    def _update(self) -> None:
        self._sharer.tallies.each = tuple(self._exact)
        self._sharer.is_exact = any(self._exact.values())
        is_wanted = bool(self._exact) and self._failure is None
        if is_wanted and self._undo is None:
            self._undo = hooks.install(self._on_call, self._on_module)
        elif not is_wanted and self._undo is not None:
            self._undo()
            self._undo = None

    def _current(self) -> Sharer | None:
        """The sharer for this thread's programs. The first to ask waits for the proof."""
        if isinstance(thread := threading.current_thread(), Proof):
            return thread.sharer
        self._obstacle = hooks.obstacle()
        if not self._is_tried and self._obstacle is None:
            with self._lock:
                if not self._is_tried and self._undo is not None:
                    self._failure, self._is_tried = Proof().failure(), True
                    self._update()
        if (reason := self.reason) is not None:
            self._on_aside(reason)
        return self._sharer if self._is_tried and reason is None else None

    def _on_call(self, call: lowering.Call) -> lowering.Ready | None:
        sharer = self._current()
        return None if sharer is None else sharer.ready_for(call)

    def _on_module(self, module: lowering.Module) -> Any:
        sharer = self._current()
        return module.compile() if sharer is None else sharer.modules.executable_for(module)

"""The one set of hooks that all of a process's handles share."""

import os
import threading
from collections.abc import Callable
from typing import Any

from jitonce._compat import backend, core, hooks
from jitonce._programs.program import executables
from jitonce._reuse.proof import Proof
from jitonce._reuse.sharing import Sharer
from jitonce._reuse.tally import Tally

core.hide_frames(os.path.abspath(hooks.__file__))


class Switch:
    """Hooks JAX while there is a tally to count for. `on_failure` is told if the proof fails."""

    def __init__(self, on_failure: Callable[[str], None]) -> None:
        self.failure: str | None = None
        self._on_failure = on_failure
        self._sharer = Sharer(executables)
        self._cache = hooks.Cache("jitonce.reuse", executables.clear)
        self._exact: dict[Tally, bool] = {}
        self._is_tried = False
        self._undo: Callable[[], None] | None = None
        self._lock = threading.RLock()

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
        self._sharer.tallies, self._sharer.is_exact = tuple(self._exact), any(self._exact.values())
        is_wanted = bool(self._exact) and self.failure is None
        if is_wanted and self._undo is None:
            self._undo = hooks.install(self._on_call, self._on_module)
        elif not is_wanted and self._undo is not None:
            self._undo()
            self._undo = None

    def _current(self) -> Sharer | None:
        """The sharer for this thread's programs. The first to ask waits for the proof."""
        if isinstance(thread := threading.current_thread(), Proof):
            return thread.sharer
        if not self._is_tried:
            with self._lock:
                if not self._is_tried and self._undo is not None:
                    self.failure, self._is_tried = Proof().failure(), True
                    self._update()
                    if self.failure is not None:
                        self._on_failure(self.failure)
        is_usable = self._is_tried and self.failure is None and not hooks.obstacle()
        return self._sharer if is_usable else None

    def _on_call(self, call: hooks.Call) -> hooks.Ready | None:
        sharer = self._current()
        return None if sharer is None else sharer.on_call(call)

    def _on_module(self, module: hooks.Module) -> Any:
        sharer = self._current()
        return module.compile() if sharer is None else sharer.on_module(module)

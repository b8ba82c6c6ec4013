"""`jitonce.reuse`, and the handle that it returns."""

import functools
import os
import threading
import warnings
from typing import TYPE_CHECKING

import jax

from jitonce._compat import backend
from jitonce._errors import ReuseWarning
from jitonce._origin import user_stacklevel
from jitonce._reuse.mode import ReuseMode
from jitonce._reuse.records import Limitation, LimitKind, Listener
from jitonce._reuse.summary import ReuseSummary
from jitonce._store.folder import Store

if TYPE_CHECKING:
    from jitonce._reuse.switch import HookSwitch

Folder = str | os.PathLike[str]

_NOTHING = (
    "this process compiled nothing while it was on.\n"
    "A process that it spawns needs its own call of `jitonce.reuse()`, or the command around both."
)
_lock = threading.Lock()


class Reuse:
    """What `reuse` returns. `str()` of it says what was saved, and what still recompiled."""

    def __init__(
        self, *, exact: bool = False, pad: bool = False, store: Folder | None = None
    ) -> None:
        for name, value in (("exact", exact), ("pad", pad)):
            if not isinstance(value, bool):
                raise TypeError(f"{name} must be True or False, but got {value!r}")
        if exact and pad:
            raise ValueError("exact and pad exclude each other: padding makes arguments of data")
        if not (store is None or isinstance(store, (str, os.PathLike))):
            raise TypeError(f"store must be the path of a folder, but got {store!r}")
        self._summary, self._mode = ReuseSummary(), ReuseMode.of(exact, pad)
        self._store = None if store is None else Store(store)
        self._reason_at_close: str | None = None
        self._switch: HookSwitch | str | None = turn_on(self._summary.add, self._mode, self._store)

    @property
    def reason(self) -> str | None:
        """Why plain JAX runs instead, if it does."""
        if self._switch is None:
            return self._reason_at_close
        return self._switch if isinstance(self._switch, str) else self._switch.reason

    @property
    def is_on(self) -> bool:
        """Whether it is open and at work."""
        return self._switch is not None and self.reason is None

    @property
    def shared(self) -> int:
        """How many programs ran on an executable that was there already, in memory or the store."""
        return self._summary.shared

    @property
    def from_store(self) -> int:
        """How many of those were loaded from the store."""
        return self._summary.from_store

    @property
    def compiled(self) -> int:
        """How many programs were compiled, or loaded from JAX's disk cache."""
        return self._summary.compiled + self._summary.loaded

    @property
    def loaded(self) -> int:
        """How many of those were loaded."""
        return self._summary.loaded

    @property
    def saved_seconds(self) -> float:
        """An estimate: for each shared program, the time that its executable took to make."""
        return self._summary.saved_seconds

    def close(self) -> None:
        """Restores JAX, unless another handle is open. Functions made meanwhile keep working.

        Leaving its `with` block does the same, and another `with` opens it again.
        """
        self._reason_at_close, switch, self._switch = self.reason, self._switch, None
        if not (switch is None or isinstance(switch, str)):
            switch.leave(self._summary.add)

    def summary(self, why: str = "jitonce why") -> str:
        """A few lines. They point to the command `why` for what still recompiled."""
        return self._summary.text(why, self._mode, _NOTHING)

    def __getstate__(self) -> dict[str, object]:
        """A copy is closed. Dask's `client.run` sends one back from each worker."""
        return {**vars(self), "_switch": None, "_reason_at_close": self.reason}

    def __str__(self) -> str:
        return self.summary()

    def __repr__(self) -> str:
        state = "on" if self.is_on else "off"
        return f"<jitonce.Reuse {state}: {self.shared} shared, {self.compiled} compiled>"

    def __enter__(self) -> "Reuse":
        if self._switch is None:
            self._switch = turn_on(self._summary.add, self._mode, self._store)
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def reuse(*, exact: bool = False, pad: bool = False, store: Folder | None = None) -> Reuse:
    """From here on, programs that are equal apart from their data share one executable.

    It holds for all threads, until the handle is closed or its `with` block is left. A captured
    array or a number that is seen to vary becomes an argument wherever every bit of the results
    stays plain JAX's. Elsewhere it is compiled in as usual, and the summary names it. It needs
    JAX 0.7.2 to 0.12, and otherwise gives a `ReuseWarning`.

    - `exact`: make no constant an argument, and so share only programs whose data are equal too.
    - `pad`: also share among programs whose sizes differ, by padding them. Floats may then differ
      from plain JAX's by rounding, as a sum in another order does.
    - `store`: a folder through which to share with other processes, now and later. Without it,
      nothing is written. One that any user can write to raises `PermissionError`.

    Returns a `Reuse`, which is also a context manager.

    >>> with jitonce.reuse() as reusing:
    ...     for rate in (0.1, 0.2, 0.3, 0.4, 0.5):
    ...         y = jax.jit(lambda x: x - rate * x)(1.0)
    >>> reusing.compiled, reusing.shared
    (2, 3)
    """
    return Reuse(exact=exact, pad=pad, store=store)


def turn_on(listener: Listener, mode: ReuseMode, store: Store | None) -> "HookSwitch | str":
    """Adds `listener` to the process's switch. Returns the switch, or why there is none."""
    with _lock:
        switch = _switch()
    if isinstance(switch, str):
        listener(Limitation(LimitKind.OFF, switch))
        _warn_once(f"is off, and plain JAX runs: {switch}")
    else:
        switch.join(listener, mode, store)
    return switch


@functools.cache
def _switch() -> "HookSwitch | str":
    """Returns the process's switch, or why there is none."""
    if not backend.can_reuse():
        known = backend.REUSE_OLDEST, backend.REUSE_NEWEST
        oldest, newest = (".".join(map(str, version)) for version in known)
        return f"it knows JAX {oldest} to {newest}, and this is {jax.__version__}"
    try:
        from jitonce._reuse.switch import HookSwitch

        return HookSwitch(_warn_once)
    except Exception as error:
        return f"JAX {jax.__version__} lacks a private name that it needs ({error})"


@functools.cache
def _warn_once(what: str) -> None:
    warnings.warn(f"jitonce.reuse {what}.", ReuseWarning, stacklevel=user_stacklevel())

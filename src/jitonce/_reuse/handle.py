"""`jitonce.reuse`."""

import functools
import threading
import warnings
from typing import TYPE_CHECKING

import jax

from jitonce._compat import backend
from jitonce._errors import ReuseWarning
from jitonce._origin import distance_to_user
from jitonce._reuse.mode import Mode
from jitonce._reuse.tally import Tally

if TYPE_CHECKING:
    from jitonce._reuse.switch import Switch

_lock = threading.Lock()


class Reuse:
    """What `reuse` returns. `str()` of it says what was saved, and what still recompiled."""

    def __init__(self, *, exact: bool = False, pad: bool = False) -> None:
        for name, value in (("exact", exact), ("pad", pad)):
            if not isinstance(value, bool):
                raise TypeError(f"{name} must be True or False, but got {value!r}")
        if exact and pad:
            raise ValueError("exact and pad exclude each other: padding makes arguments of data")
        self._tally = Tally()
        self._mode = Mode.EXACT if exact else Mode.PAD if pad else Mode.DEFAULT
        self._reason_at_close: str | None = None
        with _lock:
            self._switch = _switch()
        self._open()

    def _open(self) -> None:
        self._is_open = True
        if isinstance(self._switch, str):
            _warn_once(f"is off, and plain JAX runs: {self._switch}")
        else:
            self._switch.join(self._tally, self._mode)

    @property
    def reason(self) -> str | None:
        """Why plain JAX runs instead, if it does."""
        if not self._is_open:
            return self._reason_at_close
        return self._switch if isinstance(self._switch, str) else self._switch.reason

    @property
    def is_on(self) -> bool:
        """Whether it is open and at work."""
        return self._is_open and self.reason is None

    @property
    def shared(self) -> int:
        """How many programs ran on an executable that was there already."""
        return self._tally.shared

    @property
    def compiled(self) -> int:
        """How many programs were compiled, or loaded from JAX's disk cache."""
        return self._tally.compiled + self._tally.loaded

    @property
    def loaded(self) -> int:
        """How many of those were loaded."""
        return self._tally.loaded

    @property
    def saved_seconds(self) -> float:
        """An estimate: for each shared program, the time that its executable took to make."""
        return self._tally.saved_seconds

    def close(self) -> None:
        """Restores JAX, unless another handle is open. Functions made meanwhile keep working.

        Leaving its `with` block does the same, and another `with` opens it again.
        """
        self._reason_at_close, self._is_open = self.reason, False
        if not isinstance(self._switch, str):
            self._switch.leave(self._tally)

    def summary(self, why: str = "jitonce why") -> str:
        """A few lines. They point to the command `why` for what still recompiled."""
        if self.reason is None:
            limits = [] if isinstance(self._switch, str) else self._switch.limits
            if self._mode is Mode.EXACT:
                limits = [*limits, "`exact` was asked for"]
            said = [
                f"It shared only programs whose data are equal too: {limit}." for limit in limits
            ]
            return "\n".join([self._tally.summary(why, self._mode is Mode.PAD), *said])
        if self.shared or self.compiled:
            return f"{self._tally.summary(why)}\nIn the end it was off: {self.reason}."
        return f"jitonce reuse was off: {self.reason}."

    def __str__(self) -> str:
        return self.summary()

    def __repr__(self) -> str:
        state = "on" if self.is_on else "off"
        return f"<jitonce.Reuse {state}: {self.shared} shared, {self.compiled} compiled>"

    def __enter__(self) -> "Reuse":
        if not self._is_open:
            self._open()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def reuse(*, exact: bool = False, pad: bool = False) -> Reuse:
    """From here on, programs that are equal apart from their data share one executable.

    It holds for all threads, until the handle is closed or its `with` block is left. A captured
    array or a number that is seen to vary becomes an argument wherever every bit of the results
    stays plain JAX's. Elsewhere it is compiled in as usual, and the summary names it. It needs
    JAX 0.7.2 to 0.12, and otherwise gives a `ReuseWarning`.

    - `exact`: make no constant an argument, and so share only programs whose data are equal too.
    - `pad`: also share among programs whose sizes differ, by padding them. Floats may then differ
      from plain JAX's by rounding, as a sum in another order does.

    Returns a `Reuse`, which is also a context manager.

    >>> with jitonce.reuse() as reusing:
    ...     for rate in (0.1, 0.2, 0.3, 0.4, 0.5):
    ...         y = jax.jit(lambda x: x - rate * x)(1.0)
    >>> reusing.compiled, reusing.shared
    (2, 3)
    """
    return Reuse(exact=exact, pad=pad)


@functools.cache
def _switch() -> "Switch | str":
    """The process's switch, or why there is none."""
    if not backend.can_reuse():
        known = backend.REUSE_OLDEST, backend.REUSE_NEWEST
        oldest, newest = (".".join(map(str, version)) for version in known)
        return f"it knows JAX {oldest} to {newest}, and this is {jax.__version__}"
    try:
        from jitonce._reuse.switch import Switch

        return Switch(_warn_once)
    except Exception as error:
        return f"JAX {jax.__version__} lacks a private name that it needs ({error})"


@functools.cache
def _warn_once(what: str) -> None:
    warnings.warn(f"jitonce.reuse {what}.", ReuseWarning, stacklevel=distance_to_user())

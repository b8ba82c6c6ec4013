"""One compiled program, and the process's caches of programs, families and executables."""

import contextlib
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

import jax

from jitonce._compat import backend, core, jaxprs
from jitonce._compat.types import ClosedJaxpr
from jitonce._programs.bounded_cache import BoundedCache, CacheItem
from jitonce._programs.key import Fingerprint

# XLA does not tell how much memory an executable takes, so it is estimated from the jaxpr.
BYTES_PER_PROGRAM = 2**19
BYTES_PER_EQUATION = 2**14

programs: BoundedCache["Program"] = BoundedCache(max_items=256, max_bytes=2**31)
# Those of `reuse`. Every eager operation lands here, and would push the others out of one cache.
executables: BoundedCache[Any] = BoundedCache(max_items=512, max_bytes=2**30)
# The `programs` that differ in their numbers alone.
number_families: BoundedCache[Any] = BoundedCache(max_items=256, max_bytes=2**28)
# The programs that differ in their sizes, with their padded executables.
size_families: BoundedCache[Any] = BoundedCache(max_items=512, max_bytes=2**30)
CACHES = programs, executables, number_families, size_families


class CacheMiss(Exception):
    """Raised when a fast path does not serve a call, which then has to be traced."""


class ProgramUser(Protocol):
    """Something that runs a program without tracing first, and must be told when to stop."""

    calls: int

    def forget(self, program: "Program") -> None: ...


_thread = threading.local()


class Program(CacheItem):
    """A `jax.jit` of a jaxpr. It returns a tuple, or the result itself if there is just one.

    `run` is JAX's own fast path, which knows the types and settings that `run_traced` has been
    called with. For any others it raises `CacheMiss`, so our fast path need not check them.
    """

    def __init__(
        self, name: str, jaxpr: ClosedJaxpr, size: Fingerprint, options: dict[str, Any]
    ) -> None:
        self.size = BYTES_PER_PROGRAM + BYTES_PER_EQUATION * size.equations + size.constant_bytes
        self.users: weakref.WeakSet[ProgramUser] = weakref.WeakSet()
        self._is_new = True
        # For a watch: the jaxpr as it was traced, if this one takes its numbers as arguments.
        self.as_traced: ClosedJaxpr | None = None
        reference = weakref.ref(self)

        def evaluate(*inputs: jax.Array) -> jax.Array | tuple[jax.Array, ...]:
            if (program := reference()) is not None and vars(_thread).pop("traced", 0) is program:
                program._note_compile()
            elif core.is_tracing() or core.jit_is_disabled():
                raise CacheMiss  # otherwise JAX is looking for the operation that made a NaN
            outputs = jaxprs.evaluate(jaxpr, inputs)
            return outputs[0] if len(outputs) == 1 else tuple(outputs)

        evaluate.__name__ = evaluate.__qualname__ = name
        self.run: Callable[..., Any] = jax.jit(evaluate, **options)

    def run_traced(self, inputs: Sequence[object]) -> Any:
        """Runs it for a call that has just been traced to this very jaxpr."""
        self.calls += 1
        with self._traced():
            return self.run(*inputs)

    def executable(self, inputs: Sequence[object]) -> Any:
        with self._traced():
            return backend.executable_of(self.run, inputs)

    @contextlib.contextmanager
    def _traced(self) -> Iterator[None]:
        """Lets JAX trace `run` once in this thread, where that would raise `CacheMiss`."""
        _thread.traced = self
        try:
            yield
        finally:
            vars(_thread).pop("traced", None)

    def _note_compile(self) -> None:
        # A second time, JAX's caches have been cleared, and everyone has to trace again.
        if not self._is_new:
            self._drop_users()
        self._is_new = False

    def _drop_users(self) -> None:
        for user in list(self.users):
            user.forget(self)

    def uses(self) -> int:
        return self.calls + sum(user.calls for user in list(self.users))

    def retire(self) -> None:
        super().retire()
        self._drop_users()

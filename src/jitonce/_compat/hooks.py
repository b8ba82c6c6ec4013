"""The two places where `jitonce.reuse` steps between a traced program and XLA.

One is where a `jit` that has missed its caches is about to be lowered. Eager operations, control
flow and transformations all end there. The other is where a lowered module is about to be compiled.
The warnings of lowering are recorded too, so that a shared program can warn again.
"""

import contextlib
import functools
import warnings
from collections.abc import Callable, Hashable
from typing import Any

from jax._src import config, pjit, util, xla_bridge
from jax._src.interpreters import mlir, pxla

from jitonce._compat import core
from jitonce._compat.lowering import (
    WARNINGS,
    HostWrapper,
    PendingCompile,
    PendingLowering,
    ReadyExecutable,
)
from jitonce._compat.types import ClosedJaxpr

_CALL, _COMPILE = "_pjit_call_impl_python", "_cached_compilation"
_ = vars(pjit)[_CALL], vars(pxla)[_COMPILE]  # so that the import fails if one has moved
_IRRELEVANT_OPTIONS = ("jax_log", "jax_explain", "jax_transfer_guard", "jax_traceback_filtering")
_UNSUPPORTED_OPTIONS = {
    "jax_enable_pgle": config.enable_pgle,
    "jax_distributed_debug": config.distributed_debug,
}


def install(
    on_call: Callable[[PendingLowering], ReadyExecutable | HostWrapper | None],
    on_module: Callable[[PendingCompile], object],
) -> Callable[[], None]:
    """Hooks JAX, and returns what undoes that. If `on_call` gives None, JAX goes on by itself."""
    plain_call, plain_compile = vars(pjit)[_CALL], vars(pxla)[_COMPILE]
    is_on = True

    def call(*arguments: object, jaxpr: ClosedJaxpr, **params: object) -> object:
        pending = None
        if is_on:
            with contextlib.suppress(Exception):  # JAX says below what is wrong with the call
                pending = PendingLowering(arguments, jaxpr, params)
        if pending is None or (ready := on_call(pending)) is None:
            return plain_call(*arguments, jaxpr=jaxpr, **params)
        util.test_event("jit_cpp_cache_miss")
        if not isinstance(
            ready, ReadyExecutable
        ):  # With no executable, JAX comes here again on every call.
            return ready(arguments), None, None, []
        # JAX's fast path passes the last item ahead of the arguments of every later call.
        executable, leading = ready.executable, ready.leading
        return executable.unsafe_call(*leading, *arguments), executable, None, leading

    @functools.wraps(plain_compile)
    def compile_module(*arguments: object) -> object:
        pending = None
        if is_on:
            with contextlib.suppress(Exception):
                pending = PendingCompile(plain_compile, arguments)
        return plain_compile(*arguments) if pending is None else on_module(pending)

    def undo() -> None:
        nonlocal is_on
        is_on = False  # in case somebody else has wrapped the hooks since
        if vars(pjit)[_CALL] is call:
            setattr(pjit, _CALL, plain_call)
        if vars(pxla)[_COMPILE] is compile_module:
            setattr(pxla, _COMPILE, plain_compile)
        vars(mlir)["warnings"] = warnings

    for name in ("cache_clear", "cache_info", "cache_keys"):
        setattr(compile_module, name, getattr(plain_compile, name))
    setattr(pjit, _CALL, call)
    setattr(pxla, _COMPILE, compile_module)
    vars(mlir)["warnings"] = WARNINGS
    return undo


def obstacle() -> str | None:
    """What makes JAX compile in a way that the hooks do not follow, if anything does."""
    for name, setting in _UNSUPPORTED_OPTIONS.items():
        if setting.value:
            return f"{name} is set"
    return "JAX runs in several processes" if xla_bridge.process_count() > 1 else None


def settings() -> tuple[Hashable, dict[str, Any]]:
    """The context that JAX keys its own caches on, and every option that lowering may read."""
    values = config.config.values.items()
    return core.trace_context(), {k: v for k, v in values if not k.startswith(_IRRELEVANT_OPTIONS)}

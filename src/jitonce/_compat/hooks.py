"""The two places where `jitonce.reuse` steps between a traced program and XLA.

One is where a `jit` that has missed its caches is about to be lowered. Eager operations, control
flow and transformations all end there. The other is where a lowered module is about to be compiled.
"""

import contextlib
import functools
import inspect
import io
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax._src import compiler, config, dispatch, pjit, util, xla_bridge
from jax._src.interpreters import mlir, pxla
from jax._src.lib import xla_client
from jax._src.lib.mlir import passmanager

from jitonce._compat import core, jaxprs

_CALL, _COMPILE = "_pjit_call_impl_python", "_cached_compilation"
_PER_INPUT = {"in_shardings": jaxprs.UNSPECIFIED, "in_layouts": None, "donated_invars": False}
_NO_BEARING = ("jax_log", "jax_explain", "jax_transfer_guard", "jax_traceback_filtering")

# Looked up at once, so that importing this fails on a JAX that has moved one of them.
_ = vars(pjit)[_CALL], vars(pxla)[_COMPILE]
_lower, _lowerings = pjit._resolve_and_lower, pxla._dce_jaxpr
_shardings, _layouts = pjit._resolve_in_shardings, pjit._resolve_in_layouts
_type_of = vars(pjit).get("convert_to_metaty", lambda argument: argument)
_ASIDE = (config.enable_pgle, config.distributed_debug)


class Ready(NamedTuple):
    """An executable, and the arguments that it takes ahead of the caller's."""

    executable: Any
    leading: Sequence[Any] = ()


@util.weakref_lru_cache
def _note_on(jaxpr: Any, signature: Hashable) -> list[Ready]:
    return []


class Call:
    """A traced program with its arguments, about to be lowered."""

    def __init__(self, arguments: Sequence[Any], jaxpr: Any, params: dict[str, Any]) -> None:
        self.jaxpr, self.name, self._params = jaxpr, params["name"], params
        self._types = [_type_of(argument) for argument in arguments]
        shardings = _shardings(self._types, params["in_shardings"])
        layouts = _layouts(self._types, params["in_layouts"], shardings, jaxpr.in_avals)
        self._resolved = {**params, "in_shardings": shardings, "in_layouts": layouts}
        self.signature = tuple(self._resolved.values())  # all that counts besides the jaxpr
        # A list that lives as long as JAX would keep this call's executable.
        self.note = _note_on(jaxpr, self.signature)

    def devices(self) -> set[Any]:
        """Those that the arguments, the results or the mesh name, or else the default one."""
        shardings = *self._resolved["in_shardings"], *self._resolved["out_shardings"]
        found = {d for sharding in shardings for d in getattr(sharding, "device_set", ())}
        if not (mesh := self._params["ctx_mesh"]).empty:
            found.update(mesh.devices.flat)
        return found or {pxla.get_default_device()}

    def was_lowered(self) -> bool:
        """Whether JAX has a module for this jaxpr already, as after `.lower()`."""
        return any(key[0]() is self.jaxpr for key in _lowerings.cache_keys())

    def compile(self, jaxpr: Any, leading: Sequence[Any] = ()) -> Ready:
        """Compiles the call's own jaxpr, or one that takes `leading` ahead of the arguments.

        The result leads with the constants that JAX has hoisted. `place` adds `leading` to those.
        """
        params = dict(self._params)
        for name, blank in _PER_INPUT.items():
            params[name] = (blank,) * len(leading) + tuple(params[name])
        lowered = _lower(
            [*map(_type_of, leading), *self._types],
            jaxpr=jaxpr,
            **params,
            lowering_platforms=None,
            lowering_parameters=mlir.LoweringParameters(),
            pgle_profiler=None,
        )
        executable = lowered.compile()
        return Ready(executable, getattr(executable, "shard_const_args", list)(lowered.const_args))


class Module:
    """A lowered program, about to be compiled."""

    def __init__(self, original: Callable[..., Any], arguments: Sequence[Any]) -> None:
        self.compile = functools.partial(original, *arguments)
        self._module, name, *others = arguments
        self.name = name.removeprefix("jit(").removesuffix(")")
        # The arguments vary between releases, but the callbacks come just before the backend.
        backend = [isinstance(other, xla_client.Client) for other in others].index(True)
        self.callbacks = others.pop(backend - 1)
        self.signature = tuple(others)

    def content(self, with_lines: bool) -> bytes | None:
        """None if the module names Python functions that the compiler is going to call."""
        stream = io.BytesIO()
        with self._module.context:
            operation = self._module.operation
            if not with_lines:
                operation = operation.clone()
                passmanager.PassManager.parse("builtin.module(strip-debuginfo)").run(operation)
            operation.write_bytecode(file=stream)
        content = stream.getvalue()
        return None if b"CustomSPMDPartitioning" in content else content


def install(
    on_call: Callable[[Call], Ready | None], on_module: Callable[[Module], Any]
) -> Callable[[], None]:
    """Hooks JAX, and returns what undoes that. If `on_call` gives None, JAX goes on by itself."""
    plain_call, plain_compile = vars(pjit)[_CALL], vars(pxla)[_COMPILE]
    is_on = True

    def call(*arguments: Any, jaxpr: Any, **params: Any) -> Any:
        asked = None
        if is_on:
            with contextlib.suppress(Exception):  # JAX says below what is wrong with the call
                asked = Call(arguments, jaxpr, params)
        if asked is None or (ready := on_call(asked)) is None:
            return plain_call(*arguments, jaxpr=jaxpr, **params)
        util.test_event("jit_cpp_cache_miss")
        # JAX's fast path passes the last item ahead of the arguments of every later call.
        executable, leading = ready
        return executable.unsafe_call(*leading, *arguments), executable, None, leading

    @functools.wraps(plain_compile)
    def compile_module(*arguments: Any) -> Any:
        if not is_on:
            return plain_compile(*arguments)
        return on_module(Module(plain_compile, arguments))

    def undo() -> None:
        nonlocal is_on
        is_on = False  # in case somebody else has wrapped the hooks since
        if vars(pjit)[_CALL] is call:
            setattr(pjit, _CALL, plain_call)
        if vars(pxla)[_COMPILE] is compile_module:
            setattr(pxla, _COMPILE, plain_compile)

    for name in ("cache_clear", "cache_info", "cache_keys"):
        setattr(compile_module, name, getattr(plain_compile, name))
    setattr(pjit, _CALL, call)
    setattr(pxla, _COMPILE, compile_module)
    return undo


def obstacle() -> str | None:
    """What makes JAX compile in a way that the hooks do not follow, if anything does."""
    for setting in _ASIDE:
        if setting.value:
            return f"{setting.name} is set"
    return "JAX runs in several processes" if xla_bridge.process_count() > 1 else None


def settings() -> tuple[Hashable, dict[str, Any]]:
    """The context that JAX keys its own caches on, and every option that lowering may read."""
    values = config.config.values.items()
    return core.trace_context(), {k: v for k, v in values if not k.startswith(_NO_BEARING)}


def results_of(executable: Any) -> Any:
    """Where and how an executable leaves its results."""
    is_committed = executable._unloaded_executable.committed
    return list(executable._out_shardings), list(executable._xla_out_layouts), is_committed


def placement_of(array: Any) -> Hashable:
    """All that an argument's whereabouts mean for its program."""
    types = [_type_of(array)]
    shardings = _shardings(types, [jaxprs.UNSPECIFIED])
    return *shardings, *_layouts(types, [None], shardings, [core.aval_of(array)])


def place(ready: Ready, more: Sequence[Any]) -> Ready:
    """`ready` with more leading arguments, put where it expects them. NumPy's are copied."""
    executable, start = ready.executable, len(ready.leading)
    used = [i for i in range(len(more)) if start + i in executable._kept_var_idx]
    with config.enable_x64(True):  # their types were settled while tracing
        arrays = pxla.shard_args(
            executable._in_shardings[start : start + len(used)],
            executable._dispatch_in_layouts[start : start + len(used)],
            [xla_client.ArrayCopySemantics.REUSE_INPUT] * len(used),
            [more[i] if core.is_array(more[i]) else np.array(more[i], order="C") for i in used],
        )
    placed = dict(zip(used, arrays))
    return Ready(
        executable, [*ready.leading, *[placed.get(i, np.False_) for i in range(len(more))]]
    )


class Cache:
    """Has `jax.clear_caches` call `clear`, for as long as this object lives."""

    def __init__(self, name: str, clear: Callable[[], None]) -> None:
        self.cache_clear = clear
        util.register_cache(self, name)

    def cache_info(self) -> Any:
        return _note_on.cache_info()

    def cache_keys(self) -> list[Any]:
        return []


@contextlib.contextmanager
def unobserved() -> Iterator[None]:
    """Keeps this thread's compiles out of JAX's events, its logs and its disk cache.

    JAX decides once, on its first compile, whether it has a disk cache.
    """
    thread, timer, cached = (
        threading.get_ident(),
        dispatch.log_elapsed_time,
        compiler.compile_or_get_cached,
    )

    def time(*args: Any, **kwargs: Any) -> Any:
        is_ours = threading.get_ident() == thread
        return contextlib.nullcontext() if is_ours else timer(*args, **kwargs)

    def compile_module(*args: Any, **kwargs: Any) -> Any:
        if threading.get_ident() != thread:
            return cached(*args, **kwargs)
        named = inspect.signature(cached).bind(*args, **kwargs).arguments
        order = "backend", "computation", "executable_devices", "compile_options", "host_callbacks"
        return compiler.backend_compile_and_load(*[named[name] for name in order])

    vars(dispatch)["log_elapsed_time"] = time
    vars(compiler)["compile_or_get_cached"] = compile_module
    try:
        with jax.log_compiles(False), config.explain_cache_misses(False):
            yield
    finally:
        vars(dispatch)["log_elapsed_time"] = timer
        vars(compiler)["compile_or_get_cached"] = cached

"""A program on its way from a jaxpr to an executable, as the hooks of `reuse` meet it."""

import contextlib
import functools
import io
import threading
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jax._src import config, pjit, util
from jax._src.interpreters import mlir, pxla
from jax._src.lib import xla_client
from jax._src.lib.mlir import passmanager

from jitonce._compat import core, frames, jaxprs

_PER_INPUT = {"in_shardings": jaxprs.UNSPECIFIED, "in_layouts": None, "donated_invars": False}

# Looked up at once, so that importing this fails on a JAX that has moved one of them.
_lower, _lowerings = pjit._resolve_and_lower, pxla._dce_jaxpr
_shardings, _layouts = pjit._resolve_in_shardings, pjit._resolve_in_layouts
_type_of = vars(pjit).get("convert_to_metaty", lambda argument: argument)


class Ready(NamedTuple):
    """An executable, and the arguments that it takes ahead of the caller's."""

    executable: Any
    leading: Sequence[Any] = ()
    warnings: Sequence[tuple[Any, ...]] = ()  # those of its lowering, as arguments of `warn`


# Takes a call's arguments and gives its results, in place of one executable.
HostWrapper = Callable[[Sequence[Any]], list[Any]]


class Memo:
    ready: Ready | None = None
    detour: Any = None


@util.weakref_lru_cache
def remembered(jaxpr: Any, signature: Hashable) -> Memo:
    """Lives as long as JAX would keep the executable of such a call."""
    return Memo()


class PendingLowering:
    """A traced program with its arguments, about to be lowered."""

    def __init__(self, arguments: Sequence[Any], jaxpr: Any, params: dict[str, Any]) -> None:
        self.jaxpr, self.name, self._params = jaxpr, params["name"], params
        self.arguments = arguments
        self._types = [_type_of(argument) for argument in arguments]
        shardings = _shardings(self._types, params["in_shardings"])
        layouts = _layouts(self._types, params["in_layouts"], shardings, jaxpr.in_avals)
        self._resolved = {**params, "in_shardings": shardings, "in_layouts": layouts}
        self.signature = tuple(self._resolved.values())  # all that counts besides the jaxpr
        self.memo = remembered(jaxpr, self.signature)
        self.devices = self._devices()
        self.device = min(self.devices, key=lambda device: device.id)

    def is_operation(self) -> bool:
        """Whether it is one of JAX's own functions on arrays."""
        return jaxprs.is_jaxs_own(self.jaxpr) and self.name not in frames.CONTROL_PRIMITIVES

    def _devices(self) -> set[Any]:
        """Those that the arguments, the results or the mesh name, or else the default one."""
        shardings = *self._resolved["in_shardings"], *self._resolved["out_shardings"]
        found = {d for sharding in shardings for d in getattr(sharding, "device_set", ())}
        if not (mesh := self._params["ctx_mesh"]).empty:
            found.update(mesh.devices.flat)
        return found or {pxla.get_default_device()}

    def donated(self) -> tuple[int, ...]:
        return tuple(at for at, is_given in enumerate(self._params["donated_invars"]) if is_given)

    def places_itself(self) -> bool:
        """Whether its options name a sharding, a layout or a mesh."""
        return jaxprs.is_constrained(self._params) or not self._params["ctx_mesh"].empty

    def has_compiler_options(self) -> bool:
        return bool(self._params["compiler_options_kvs"])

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
        with WARNINGS.listening() as heard:
            lowered = _lower(
                [*map(_type_of, leading), *self._types],
                jaxpr=jaxpr,
                **params,
                lowering_platforms=None,
                lowering_parameters=mlir.LoweringParameters(),
                pgle_profiler=None,
            )
        executable = lowered.compile()
        hoisted = getattr(executable, "shard_const_args", list)(lowered.const_args)
        return Ready(executable, hoisted, heard)


class PendingCompile:
    """A lowered program, about to be compiled."""

    def __init__(self, original: Callable[..., Any], arguments: Sequence[Any]) -> None:
        self.compile = functools.partial(original, *arguments)
        self._module, name, *others = arguments
        self.name = name.removeprefix("jit(").removesuffix(")")
        # The arguments vary between releases, but the callbacks come just before the backend.
        backend = [isinstance(other, xla_client.Client) for other in others].index(True)
        self.callbacks = others.pop(backend - 1)
        self.signature = tuple(others)
        self.devices = next(tuple(o) for o in others if isinstance(o, xla_client.DeviceList))

    def content(self, with_lines: bool) -> bytes:
        stream = io.BytesIO()
        with self._module.context:
            operation = self._module.operation
            if not with_lines:
                operation = operation.clone()
                passmanager.PassManager.parse("builtin.module(strip-debuginfo)").run(operation)
            operation.write_bytecode(file=stream)
        return stream.getvalue()


def names_python_objects(content: bytes) -> bool:
    """Whether a module refers, by address, to Python functions that the compiler will call."""
    return b"CustomSPMDPartitioning" in content or b"InspectSharding" in content


def placement_of(array: Any) -> Hashable:
    """All that an argument's whereabouts mean for its program."""
    types = [_type_of(array)]
    shardings = _shardings(types, [jaxprs.UNSPECIFIED])
    return *shardings, *_layouts(types, [None], shardings, [core.aval_of(array)])


def place(ready: Ready, more: Sequence[Any]) -> Ready:
    """`ready` with more leading arguments, put where it expects them. NumPy's are copied."""
    if not more:
        return ready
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
    added = [placed.get(i, np.False_) for i in range(len(more))]
    return ready._replace(leading=[*ready.leading, *added])


class _Warnings(threading.local):
    """Stands in for the `warnings` of JAX's lowering. `catch_warnings` is unsafe in threads."""

    heard: list[tuple[Any, ...]] | None = None

    def warn(self, message: Any, category: Any = None, stacklevel: int = 1) -> None:
        if self.heard is not None:
            self.heard.append((message, category))
        warnings.warn(message, category, stacklevel + 1)

    def __getattr__(self, name: str) -> Any:
        return getattr(warnings, name)

    @contextlib.contextmanager
    def listening(self) -> Iterator[list[tuple[Any, ...]]]:
        earlier, self.heard = self.heard, []
        try:
            yield self.heard
        finally:
            self.heard = earlier


WARNINGS = _Warnings()

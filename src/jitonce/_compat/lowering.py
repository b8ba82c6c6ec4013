"""A program between its jaxpr and its executable, as the hooks of `reuse` see it."""

import contextlib
import functools
import io
import threading
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax._src import config, pjit, util
from jax._src.interpreters import mlir, pxla
from jax._src.lib import xla_client
from jax._src.lib.mlir import passmanager

from jitonce._compat import core, frames, jaxprs
from jitonce._compat.types import ClosedJaxpr, Device

_PER_INPUT = {"in_shardings": jaxprs.UNSPECIFIED, "in_layouts": None, "donated_invars": False}

# Looked up at once, so that importing this fails on a JAX that has moved one of them.
_lower, _lowerings = pjit._resolve_and_lower, pxla._dce_jaxpr
_shardings, _layouts = pjit._resolve_in_shardings, pjit._resolve_in_layouts
_type_of = vars(pjit).get("convert_to_metaty", lambda argument: argument)


class ReadyExecutable(NamedTuple):
    """An executable, and the arguments that it takes ahead of the caller's."""

    executable: Any
    leading: Sequence[object] = ()
    warnings: Sequence[tuple[Any, ...]] = ()  # those of its lowering, as arguments of `warn`


# A Python function that runs a call in place of an executable, such as to pad its arguments.
HostWrapper = Callable[[Sequence[object]], list[jax.Array]]


class CallMemo:
    """What `reuse` last answered for a call: an executable, or a host wrapper."""

    ready: ReadyExecutable | None = None
    host_wrapper: Any = None


@util.weakref_lru_cache
def _memo_for(jaxpr: ClosedJaxpr, signature: Hashable) -> CallMemo:
    """The memo for a call. It lives as long as JAX would keep the executable of such a call."""
    return CallMemo()


class PendingLowering:
    """A traced program with its arguments, about to be lowered."""

    def __init__(
        self, arguments: Sequence[object], jaxpr: ClosedJaxpr, params: dict[str, Any]
    ) -> None:
        self.jaxpr, self.name, self._params = jaxpr, params["name"], params
        self.arguments = arguments
        self._types = [_type_of(argument) for argument in arguments]
        shardings = _shardings(self._types, params["in_shardings"])
        layouts = _layouts(self._types, params["in_layouts"], shardings, jaxpr.in_avals)
        self._resolved = {**params, "in_shardings": shardings, "in_layouts": layouts}
        self.signature = tuple(self._resolved.values())  # all that counts besides the jaxpr
        self.memo = _memo_for(jaxpr, self.signature)
        self.devices = self._devices()
        self.device = min(self.devices, key=lambda device: device.id)

    def is_operation(self) -> bool:
        """Whether it is one of JAX's own functions on arrays."""
        return jaxprs.is_jaxs_own(self.jaxpr) and self.name not in frames.CONTROL_PRIMITIVES

    def _devices(self) -> set[Device]:
        """The devices that the arguments, the results or the mesh name, or else the default one."""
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

    def compile(self, jaxpr: ClosedJaxpr, leading: Sequence[object] = ()) -> ReadyExecutable:
        """Compiles the call's own jaxpr, or one that takes `leading` ahead of the arguments.

        The result's leading arguments are the constants that JAX has hoisted. `place` appends
        `leading` to those.
        """
        params = dict(self._params)
        for name, default in _PER_INPUT.items():
            params[name] = (default,) * len(leading) + tuple(params[name])
        with WARNINGS.recording() as recorded:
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
        return ReadyExecutable(executable, hoisted, recorded)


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
        """The module's bytecode, with or without its source locations."""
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


def placement_of(array: object) -> Hashable:
    """The sharding and the layout that a program is compiled for when `array` is passed to it."""
    types = [_type_of(array)]
    shardings = _shardings(types, [jaxprs.UNSPECIFIED])
    return *shardings, *_layouts(types, [None], shardings, [core.aval_of(array)])


def place(ready: ReadyExecutable, more: Sequence[object]) -> ReadyExecutable:
    """`ready` with more leading arguments, placed as it expects them. NumPy arrays are copied."""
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
    """Replaces the `warnings` module in JAX's lowering, to record what each thread is warned of.

    `catch_warnings` would be unsafe in threads.
    """

    recorded: list[tuple[Any, ...]] | None = None

    def warn(
        self, message: Warning | str, category: type[Warning] | None = None, stacklevel: int = 1
    ) -> None:
        if self.recorded is not None:
            self.recorded.append((message, category))
        warnings.warn(message, category, stacklevel + 1)

    def __getattr__(self, name: str) -> object:
        return getattr(warnings, name)

    @contextlib.contextmanager
    def recording(self) -> Iterator[list[tuple[Any, ...]]]:
        earlier, self.recorded = self.recorded, []
        try:
            yield self.recorded
        finally:
            self.recorded = earlier


WARNINGS = _Warnings()

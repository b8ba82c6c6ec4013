"""Serialises executables, and describes the machine that they were built for."""

import contextlib
import dataclasses
import functools
import io
import itertools
import os
import pickle
import platform
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jaxlib
from jax._src import callback
from jax._src.interpreters import pxla
from jax._src.lib import lapack, xla_client

from jitonce._compat import core, jaxprs, libraries, values
from jitonce._compat.types import Device, LoadedExecutable, MeshExecutable

# What the compiler reads besides its options. The last two set how many threads it plans for.
_VARIABLES = ("XLA_FLAGS", "LIBTPU_INIT_ARGS", "NVIDIA_TF32_OVERRIDE", "PJRT_NPROC", "NPROC")
_PROCESSOR = ("vendor_id", "cpu family", "model", "flags", "Features", "CPU part")
# The custom calls that work without having been lowered. Others may be set up by their lowering.
_ALWAYS_READY = ("lapack_", "xla_ffi_python_", "TopK", "__")


@functools.cache
def machine_of(device: Device) -> Hashable:
    """All that an executable for `device` depends on, besides its module and JAX's options."""
    topology = xla_client.get_topology_for_devices([device])
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return (
        *(jax.__version__, jaxlib.__version__, device.client.platform_version),
        *(device.platform, device.device_kind, getattr(device, "compute_capability", None)),
        topology.fingerprint() if hasattr(topology, "fingerprint") else topology.serialize(),
        *(platform.system(), platform.machine(), *_processor(), cores),
        xla_client.CompileOptions().SerializeAsString(),  # with the flags as XLA has read them
        *map(os.environ.get, _VARIABLES),
    )


def _processor() -> list[str]:
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as lines:
        first = itertools.takewhile(str.strip, lines)
        return [line for line in first if line.partition(":")[0].strip() in _PROCESSOR]
    return []


def takes_callbacks(devices: Sequence[Device]) -> bool:
    """Whether a loaded executable can be given host callbacks. On several devices it crashes."""
    return len(devices) == 1 and "Callable" in devices[0].client.deserialize_executable.__doc__


def to_bytes(executable: LoadedExecutable) -> bytes:
    """Serialises an executable that was compiled here. One that was loaded would lose its code."""
    return executable.client.serialize_executable(executable)


def from_bytes(
    content: bytes, devices: Sequence[Device], callbacks: Sequence[object]
) -> LoadedExecutable:
    load, listed = devices[0].client.deserialize_executable, xla_client.DeviceList(tuple(devices))
    return load(content, listed, None, list(callbacks)) if callbacks else load(content, listed)


@dataclasses.dataclass
class CallMetadata:
    """What JAX has learnt by lowering a program, and needs to call XLA's executable for it."""

    fields: dict[str, Any]
    errors: list[int]  # for each host callback, its index among the program's functions
    uses_lapack: bool

    def around(self, content: bytes, device: Device, functions: Sequence[object]) -> MeshExecutable:
        """Loads XLA's executable from `content`, and wraps it as one that JAX can call.

        `functions` are those of the present trace, so that an error shows its own stack.
        """
        if self.uses_lapack:  # Lowering would have done it, and the call crashes without.
            lapack._lapack.initialize()
        callbacks = [_raising(functions[at]) for at in self.errors]
        return pxla.UnloadedMeshExecutable(
            **self.fields,
            xla_executable=from_bytes(content, [device], callbacks),
            device_list=xla_client.DeviceList((device,)),
            backend=device.client,
            host_callbacks=callbacks,
            all_args_info=None,  # Only a program that is compiled ahead of time reads it.
        ).load()


def call_metadata_of(
    executable: Any, calls: Sequence[str], functions: Sequence[object]
) -> CallMetadata | None:
    """The metadata to store with an executable, or None if only lowering can make it ready to run.

    `calls` are its custom calls.
    """
    unloaded = executable._unloaded_executable
    fields = {field.name: getattr(unloaded, field.name) for field in dataclasses.fields(unloaded)}
    held = [_called_by(wrapper) for wrapper in fields.pop("host_callbacks")]
    places = {id(function): at for at, function in enumerate(functions)}
    if (
        len(fields.pop("device_list")) > 1
        or any(
            fields[name] for name in ("keepalive", "mut", "ordered_effects", "unordered_effects")
        )
        or not all(name.startswith(_ALWAYS_READY) for name in calls)
        or not all(id(one) in places and libraries.equinox_error(one) for one in held)
    ):
        return None
    del fields["xla_executable"], fields["backend"], fields["all_args_info"]
    uses_lapack = any(name.startswith("lapack_") for name in calls)
    return CallMetadata(fields, [places[id(one)] for one in held], uses_lapack)


def _called_by(wrapper: Any) -> object:
    """The parameter of a `pure_callback`, inside the closures that lowering has put around it."""
    while "callback" in (names := getattr(getattr(wrapper, "__code__", None), "co_freevars", ())):
        wrapper = wrapper.__closure__[names.index("callback")].cell_contents
    return wrapper


def _raising(error: Any) -> Callable[..., Any]:
    """A host callback for one of Equinox's errors.

    It never returns, so it needs none of JAX's checks on a callback's results.
    """
    unused = dict.fromkeys(("result_avals", "sharding", "vmap_method"))
    return functools.partial(callback.pure_callback_impl, callback=error, **unused)


def pickled(value: object) -> bytes:
    """Pickles a value that may hold devices and JAX's plain types.

    Those are unpickled as the reading process's own objects.
    """
    _Pickler(stream := io.BytesIO()).dump(value)
    return stream.getvalue()


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: object) -> Any:
        if isinstance(value, xla_client.Device):
            return _device, (value.platform, value.id)
        if isinstance(value, core.AbstractValue):  # which on JAX 0.12 would not equal its copy
            if not jaxprs.is_array_aval(value) or (parts := values.parts_of(value)) is None:
                raise pickle.PicklingError(f"{value} is no plain type")
            return type(value), parts
        name = values.key_type_name(value)
        return NotImplemented if name is None else (_key_type, (name,))


def _device(backend: str, number: int) -> Device:
    return next(device for device in jax.local_devices(backend=backend) if device.id == number)


def _key_type(name: str) -> object:
    return values.key_types()[name]

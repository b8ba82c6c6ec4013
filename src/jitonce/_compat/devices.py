"""Where arrays lie, and where a program will run."""

import sys
from collections.abc import Iterable, Sequence
from typing import Any

import jax

from jitonce._compat import core
from jitonce._compat.core import ArrayImpl
from jitonce._compat.types import Device

_PLACING = ("Mesh", "Sharding", "Device")


def has_several() -> bool:
    """Whether there are several devices. Beside an accelerator, there is always the CPU."""
    return jax.device_count() > 1 or jax.default_backend() != "cpu"


def _data(value: object) -> Any:
    """The array behind a typed random key, or anything else as it is."""
    is_key = type(value) is not ArrayImpl and core.is_array(value) and core.has_content(value)
    return core.key_data(value) if is_key and hasattr(value, "_base_array") else value


def committed_sharding(arguments: Sequence[object]) -> jax.sharding.Sharding | None:
    """The sharding of the first committed argument, which decides where a program runs, or None."""
    for argument in arguments:
        data = argument if type(argument) is ArrayImpl else _data(core.under_tracers(argument))
        if type(data) is ArrayImpl and data._committed:
            return data.sharding
    return None


def committed_among(arguments: Sequence[object]) -> list[jax.Array]:
    arrays = (a if type(a) is ArrayImpl else _data(a) for a in arguments)
    return [array for array in arrays if type(array) is ArrayImpl and array._committed]


def platform(device: Device) -> str:
    """A platform as JAX's tables of lowering rules name it: "cuda" where a device says "gpu"."""
    return sys.modules["jax._src.xla_bridge"].canonicalize_platform(device.platform)


def default_device() -> Device:
    chosen: Any = jax.config.jax_default_device  # type: ignore[attr-defined]
    return jax.local_devices(backend=chosen)[0] if chosen is None or type(chosen) is str else chosen


def is_at(value: object, target: jax.sharding.Sharding | None) -> bool:
    """Whether `value` can be passed as it is to a program that runs on `target`.

    That is, the program accepts its placement and takes no sharding from it, or it cannot be moved.
    A `target` of None stands for the default device.
    """
    data = value if type(value) is ArrayImpl else _data(value)
    if type(data) is not ArrayImpl:
        return True
    if target is None:
        return not data._committed or not _may_move(data)
    sharding: Any = data.sharding
    is_there = sharding is target or sharding._device_assignment == target._device_assignment
    return (is_there and data.is_fully_replicated) or not _may_move(data)


def _may_move(array: Any) -> bool:
    """False if its sharding is part of its type, or some of it lies with other processes."""
    spec = getattr(getattr(array.aval, "sharding", None), "spec", ())
    return not any(spec) and array.is_fully_addressable


def devices_of(target: jax.sharding.Sharding | None) -> tuple[Device, ...]:
    """The devices of a sharding, or the default device for None."""
    return (default_device(),) if target is None else tuple(target._device_assignment)


def moved(value: jax.Array, target: jax.sharding.Sharding | None) -> jax.Array:
    """A copy on each device of `target`. On a single device it is not committed."""
    data = _data(value)
    if data is not value:
        return jax.random.wrap_key_data(moved(data, target), impl=jax.random.key_impl(value))
    with jax.ensure_compile_time_eval(), jax.transfer_guard("allow"):
        first, *others = devices_of(target)
        if not others:
            copy = jax.device_put(data, first)
            return ArrayImpl(copy.aval, copy.sharding, copy._arrays, False, True)
        if (mesh := getattr(target, "mesh", None)) is None:
            return data
        return jax.device_put(data, jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec()))


def names_devices(objects: Iterable[object]) -> bool:
    """Whether any of these is a mesh, a sharding or a device. An empty mesh stands for none."""
    named = (item for item in objects if type(item).__name__.endswith(_PLACING))
    return any(not getattr(getattr(item, "mesh", item), "empty", False) for item in named)


def is_under_mesh() -> bool:
    lib: Any = sys.modules.get("jax._src.mesh")
    if lib is None:
        return False
    concrete = getattr(lib, "get_concrete_mesh", lambda: None)()
    return not (lib.thread_resources.env.physical_mesh.empty and getattr(concrete, "empty", True))


def is_spread(value: object) -> bool:
    return type(data := _data(value)) is ArrayImpl and core.is_spread(data)


def device_for(arguments: Sequence[object]) -> Device:
    """One of the devices that a program with these arguments runs on."""
    return devices_of(committed_sharding(arguments))[0]

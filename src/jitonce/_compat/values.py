"""JAX's objects as plain values, which mean the same in another process."""

import functools
import re
import sys
from typing import Any

import jax
from jax._src import config, core, mesh
from jax._src.lib import xla_client

from jitonce._compat.core import PyTreeDef
from jitonce._origin import is_jax_class

_GENERATORS = ("threefry2x32", "rbg", "unsafe_rbg")
# The classes whose `repr` says all that bears on a program.
_IDENTIFIED_BY_REPR = ("UnspecifiedValue", "JaxprEqnContext", "FTTuple", "AbstractToken")


@functools.cache
def key_types() -> dict[str, object]:
    """The dtypes of the random keys of JAX's own generators, by name.

    They hold functions, and compare by those.
    """
    prng = sys.modules.get("jax._src.random.prng") or sys.modules["jax._src.prng"]
    return {name: prng.KeyTy(prng.prngs[name]) for name in _GENERATORS}


def key_type_name(value: object) -> str | None:
    if type(value) is type(key_types()[_GENERATORS[0]]):
        return next((name for name, known in key_types().items() if known == value), None)
    return None


def parts_of(value: Any) -> tuple[object, ...] | None:
    """The values that distinguish `value` from others of its class. None if they are not known."""
    cls = type(value)
    if cls is core.ShapedArray:
        plain = cls(value.shape, value.dtype, value.weak_type)
        is_plain = value == plain and value.sharding.mesh.empty
        return (value.shape, value.dtype, value.weak_type) if is_plain else None
    if cls is PyTreeDef:  # What its nodes hold has a token of its own.
        return (value.node_data() or [None])[0], *value.children()
    if cls is xla_client.Device:
        return value.platform, value.id
    if cls is xla_client.DeviceList:
        return tuple(value)
    if cls is xla_client.Client:
        return (value.platform,)
    if is_jax_class(cls) and cls.__name__ == "SingleDeviceSharding":  # whose public name warns
        return *value.device_set, value.memory_kind
    if cls in (mesh.Mesh, mesh.AbstractMesh):
        return () if value.empty else None
    if cls is config.StateContextManager:  # around a lowering rule
        return value.state.name, value.new_val
    if cls is jax.custom_jvp:  # as which a rule may be lowered
        return (value.fun,)
    if cls is core.AxisEnv:
        return () if value == core.top_axis_env else None
    if is_jax_class(cls) and cls.__name__ in _IDENTIFIED_BY_REPR:
        return None if (text := repr(value)) != _without_addresses(text) else (text,)
    return None if (name := key_type_name(value)) is None else (name,)


def approximate_parts_of(value: object) -> tuple[str | int, ...]:
    """Values that usually distinguish one of JAX's objects, where `parts_of` knows none.

    A mesh's devices are added, since its `repr` does not show their order.
    """
    held = getattr(value, "mesh", value)
    devices = held.device_ids.ravel().tolist() if type(held) is mesh.Mesh else ()
    return _without_addresses(repr(value)), *devices


def _without_addresses(text: str) -> str:
    return re.sub(r" at 0x\w+", "", text)

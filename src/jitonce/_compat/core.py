"""Arrays, pytrees, traces and jitted functions, across JAX releases."""

import contextlib
import dataclasses
import functools
import types
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax._src import core, tree_util

Tracer = core.Tracer
JitFunction = type(jax.jit(abs))
PyTreeDef = type(jax.tree_util.tree_structure(0))
JAXPR_TYPES = (core.Jaxpr, getattr(core, "ClosedJaxpr", core.Jaxpr))
Literal = core.Literal
MACHINERY = (core.Trace, core.Primitive, *JAXPR_TYPES)

_LEAF: Any = jax.tree_util.tree_structure(0)
_RULES = getattr(tree_util, "_registry", None)  # from 0.12.2 on, they are kept in C++ alone
_REFERENCES = tuple({getattr(jax, name) for name in ("Ref", "ArrayRef") if name in vars(jax)})
_PLACEMENT_OPTIONS = (
    *("device", "backend", "in_shardings", "out_shardings", "compiler_options_kvs"),
    *("in_shardings_leaves", "out_shardings_leaves", "in_layouts_leaves", "out_layouts_leaves"),
)


def is_array(value: object) -> bool:
    """Whether `value` is a JAX array, a tracer or a mutable array reference."""
    return isinstance(value, (jax.Array, Tracer, *_REFERENCES))


def has_content(array: object) -> bool:
    """Whether a JAX array has a fixed content that can be read now."""
    return not isinstance(array, (Tracer, *_REFERENCES))


def to_host(array: Any) -> np.ndarray:
    """The content of an array, typed random keys included."""
    if str(array.dtype).startswith("key<"):
        array = jax.random.key_data(array)
    return np.asarray(array)


def is_weak(array: object) -> bool:
    """Whether an array is weakly typed."""
    return bool(getattr(getattr(array, "aval", None), "weak_type", False))


def type_of(value: Any) -> Any:
    """The abstract value of an array or a number."""
    while isinstance(value, Tracer) and (inner := _below(value)) is not None:
        value = inner  # under `vmap`, the whole batch
    typeof = vars(jax).get("typeof") or vars(core)["get_aval"]
    return typeof(value)


def placement(value: Any) -> str:
    """Where an array is held to lie, in words."""
    while isinstance(value, Tracer) and (inner := _below(value)) is not None:
        value = inner
    if isinstance(value, Tracer) or not getattr(value, "_committed", False):
        return "not committed to a device"
    sharding = value.sharding
    if isinstance(sharding, jax.sharding.SingleDeviceSharding):
        return f"committed to {next(iter(sharding.device_set))} ({sharding.memory_kind})"
    devices = sorted(device.id for device in sharding.device_set)
    return f"{sharding} on devices {devices}"


def transformations(value: Any) -> list[str]:
    """The kinds of tracer that wrap a value."""
    found = []
    while isinstance(value, Tracer):
        axis = value.batch_dim if "batch_dim" in getattr(type(value), "__slots__", ()) else ""
        found.append(f"{type(value).__name__}{axis}")
        value = _below(value)
    return found


def _below(tracer: Any) -> Any:
    slots = getattr(type(tracer), "__slots__", ())
    return next((getattr(tracer, name) for name in ("primal", "val") if name in slots), None)


def child_labels(node: Any) -> list[str | None]:
    """How to reach each child of a registered pytree node, where it was registered with keys."""
    keyed = jax.tree_util.tree_flatten_with_path(node, is_leaf=lambda child: child is not node)[0]
    unnamed = jax.tree_util.FlattenedIndexKey
    return [None if isinstance(path[0], unnamed) else str(path[0]) for path, _ in keyed]


def pytree_rule(cls: type) -> tuple[Callable[..., Any], Callable[..., Any]] | None:
    """The flatten and unflatten functions with which `cls` was registered, if it was."""
    if _RULES is not None:
        entry = _RULES.get(cls)
        return None if entry is None else (entry.to_iter, entry.from_iter)
    registry = tree_util.default_registry
    # A named tuple is a node without being registered, and then it keeps no metadata.
    if not registry.is_node(cls) or (
        issubclass(cls, tuple) and cls is not tuple and _node(cls, (), 0).node_data()[1] is None
    ):
        return None
    return registry.flatten_one_level, functools.partial(_unflatten, cls)


def _node(cls: type, metadata: Any, length: int) -> Any:
    """The structure of one node with `length` leaves."""
    make = type(_LEAF).from_node_data_and_children
    return make(tree_util.default_registry, (cls, metadata), [_LEAF] * length)


def _unflatten(cls: type, metadata: Any, children: Any) -> Any:
    return _node(cls, metadata, len(children)).unflatten(children)


def treedef_metadata(treedef: Any) -> list[Any]:
    """The auxiliary data of every node of a tree structure that has any."""
    state = treedef.__getstate__()
    nodes = state if isinstance(state, list) else state[1]
    return [node[2] for node in nodes if node[2] is not None]


def is_wrapped_function(value: object) -> bool:
    """Whether `value` is JAX's own wrapper around a function, as `jax.pmap` holds one."""
    return type(value).__name__ == "WrappedFun" and hasattr(value, "f")


def is_own_tag(cls: type) -> bool:
    """Whether instances look themselves up by identity, as Flax's NNX transformations do."""
    return str(cls.__module__).startswith("flax.nnx.transforms")


def is_tracing() -> bool:
    """Whether a JAX transformation is under way in this thread."""
    return not core.trace_state_clean()


def jit_is_disabled() -> bool:
    """Whether `jax.disable_jit` is in force."""
    return bool(jax.config.jax_disable_jit)  # type: ignore[attr-defined]


def private_trace_caches(name: str) -> contextlib.AbstractContextManager[Any]:
    """Makes JAX miss every trace that was not made under the same `name`.

    The named axes in scope are part of each of JAX's cache keys, so an unused axis does it.
    """
    if hasattr(core, "extend_axis_env"):
        return core.extend_axis_env(name, 1, None)
    return core.extend_axis_env_nd([(name, 1)])


def jit_options(jitted: Any) -> tuple[Any, ...]:
    """A `jax.jit`'s static positions, its static names, and any options on placement."""
    state = jitted.__getstate__()
    found = dict(_closure_options(state["cache_miss"], state["fun"]))
    placement = tuple((name, value) for name, value in found.items() if _is_set(value))
    return tuple(state["static_argnums"]), tuple(state["static_argnames"]), placement


def jit_function(jitted: Any) -> Callable[..., Any]:
    """The function inside `jax.jit`."""
    return jitted._fun


def _closure_options(function: Any, user: object, depth: int = 3) -> Iterator[tuple[str, Any]]:
    """JAX keeps a jitted function's options only in the closures that handle a cache miss."""
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        value = cell.cell_contents
        if name == "jit_info":
            for option in _PLACEMENT_OPTIONS:
                yield option, getattr(value, option, None)
        elif name in _PLACEMENT_OPTIONS:
            yield name, value
        elif isinstance(value, types.FunctionType) and value is not user and depth:
            yield from _closure_options(value, user, depth - 1)


def _is_set(option: Any) -> bool:
    if type(option) is tuple:
        return any(map(_is_set, option))
    return option is not None and "Unspecified" not in type(option).__name__


def equinox_fields(cls: type) -> dict[str, bool] | None:
    """Field name -> whether it is static, if `cls` is an Equinox module."""
    for base in cls.__mro__:
        if base.__name__ == "Module" and str(base.__module__).startswith("equinox"):
            return {f.name: bool(f.metadata.get("static")) for f in dataclasses.fields(cls)}
    return None


def is_device_clash(error: Exception) -> bool:
    """Whether JAX refused a call because its arguments lie on different devices."""
    text = str(error)
    return isinstance(error, ValueError) and (
        "incompatible devices" in text or "colocated on the same device" in text
    )


def needs_concrete_value(error: Exception) -> bool:
    """Whether tracing failed because a traced value was needed as a Python or NumPy one."""
    errors = jax.errors
    known = (
        errors.ConcretizationTypeError,
        errors.TracerArrayConversionError,
        errors.TracerIntegerConversionError,
        errors.NonConcreteBooleanIndexError,
    )
    mentions_tracer = "Traced<" in str(error) or "Tracer" in str(error)
    return isinstance(error, known) or (
        isinstance(error, (TypeError, IndexError, ValueError)) and mentions_tracer
    )

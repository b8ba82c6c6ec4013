"""Arrays, pytrees, traces and jitted functions, across JAX releases."""

import contextlib
import dataclasses
import functools
import types
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jax._src import array, config, core, source_info_util, traceback_util, tree_util

from jitonce._caching import by_class
from jitonce._compat.types import PyTree
from jitonce._origin import module_name_of

Tracer = core.Tracer
JitFunction = type(jax.jit(abs))
# What JAX puts into the dict of a `jax.jit`, and `functools.wraps` copies from there.
JIT_INFO = "_jit_info"
JIT_MEMBERS = ("_fun", JIT_INFO, "lower", "trace", "eval_shape")
if TYPE_CHECKING:
    from jax.tree_util import PyTreeDef as PyTreeDef
else:
    PyTreeDef = type(jax.tree_util.tree_structure(0))
JAXPR_TYPES = (core.Jaxpr, getattr(core, "ClosedJaxpr", core.Jaxpr))
Literal = core.Literal
AbstractValue = core.AbstractValue
Primitive = core.Primitive
MACHINERY = (core.Trace, core.Primitive, AbstractValue)  # JAX's internals, not the user's state
ArrayImpl = array.ArrayImpl
INLINE = vars(jax)["Inline"].JAX_EARLY if "Inline" in vars(jax) else True  # inlines while tracing

_TRACES = vars(core).get("trace_ctx")
_LEAF: Any = jax.tree_util.tree_structure(0)
_RULES = getattr(tree_util, "_registry", None)  # from 0.12.2 on, they are kept in C++ alone
KEEPS_PYTREE_RULES = _RULES is not None
_REFERENCES = tuple({getattr(jax, name) for name in ("Ref", "ArrayRef") if name in vars(jax)})
_DONATION_OPTIONS = ("donate_argnums", "donate_argnames")
_PLACEMENT_OPTIONS = (
    *("device", "backend", "in_shardings", "out_shardings", "compiler_options_kvs"),
    *("in_shardings_leaves", "out_shardings_leaves", "in_layouts_leaves", "out_layouts_leaves"),
)


def is_array(value: object) -> bool:
    """Whether `value` is a JAX array, a tracer or a mutable array reference."""
    return is_array_type(type(value))


@by_class
def is_array_type(cls: type) -> bool:
    # By the class alone: `isinstance(value, jax.Array)` may look up attributes of the value.
    is_key = module_name_of(cls).startswith("jax.") and cls.__name__.startswith("PRNGKeyArray")
    return is_key or not {ArrayImpl, Tracer, *_REFERENCES}.isdisjoint(cls.__mro__)


def is_other_argument_type(cls: type) -> bool:
    """Whether `jax.jit` takes it in place of an array: a token, or a shape and a dtype."""
    is_literal = module_name_of(cls) == "jax._src.literals" and cls.__name__.endswith("Array")
    return is_literal or issubclass(cls, (core.Token, core.AbstractValue, jax.ShapeDtypeStruct))


def has_content(array: object) -> bool:
    """Whether a JAX array has a fixed content that can be read now."""
    return not isinstance(array, (Tracer, *_REFERENCES))


def is_deleted(value: Any) -> bool:
    """Whether `value` is a JAX array that has been deleted or donated."""
    is_concrete = is_array(value) and has_content(value) and hasattr(value, "is_deleted")
    return is_concrete and value.is_deleted()


def to_host(array: Any) -> np.ndarray:
    """The content of an array, typed random keys included."""
    if not isinstance(array.dtype, np.dtype) and str(array.dtype).startswith("key<"):
        array = jax.random.key_data(array)
    return np.asarray(array)


def key_data(key: Any) -> jax.Array:
    """The numbers in a typed random key, without running an operation."""
    return key._base_array


def is_spread(array: Any) -> bool:
    """Whether an array lies on a mesh, or on several devices."""
    return is_array(array) and not _is_single(array.sharding)


def _is_single(sharding: object) -> bool:
    """Whether a sharding is on a single device.

    A release that has a function for this warns if the class is used.
    """
    test = getattr(jax.sharding, "is_single_device_sharding", None)
    return test(sharding) if test else isinstance(sharding, jax.sharding.SingleDeviceSharding)


def is_inexact(array: Any) -> bool:
    return bool(jax.numpy.issubdtype(array.dtype, np.inexact))


def is_weak(array: object) -> bool:
    """Whether an array is weakly typed."""
    return bool(getattr(getattr(array, "aval", array), "weak_type", False))


def aval_of(value: object) -> Any:
    """The type that `jax.jit` gives to an argument."""
    if type(value) is ArrayImpl:
        return value.aval
    return value if isinstance(value, core.AbstractValue) else _abstractify(value)


def _find_abstractify() -> Callable[[object], AbstractValue]:
    from jax._src import api_util

    return vars(core).get("shaped_abstractify") or vars(api_util)["shaped_abstractify"]


_abstractify = _find_abstractify()

# The settings, meshes and named axes in force: all that JAX keys a trace on, besides its arguments.
trace_context: Callable[[], tuple[Hashable, ...]] = (
    vars(config).get("trace_context") or config.config._trace_context  # type: ignore[attr-defined]
)


def under_tracers(value: object) -> Any:
    """The array that `grad` or `vmap` has wrapped: under `vmap`, the whole batch."""
    while isinstance(value, Tracer) and (inner := _wrapped_by(value)) is not None:
        value = inner
    return value


def type_of(value: object) -> Any:
    """The abstract value of an array or a number."""
    typeof = vars(jax).get("typeof") or vars(core)["get_aval"]
    return typeof(under_tracers(value))


def placement(value: Any) -> str:
    """Says in words whether an array is committed, and to which devices."""
    value = under_tracers(value)
    if isinstance(value, Tracer) or not getattr(value, "_committed", False):
        return "not committed to a device"
    sharding = value.sharding
    if _is_single(sharding):
        return f"committed to {next(iter(sharding.device_set))} ({sharding.memory_kind})"
    devices = sorted(device.id for device in sharding.device_set)
    return f"{sharding} on devices {devices}"


def commitment(array: Any) -> int:
    """A number that is equal only for arrays with one `placement`, while they are alive."""
    return array._committed and id(array.sharding)


def transformations(value: object) -> tuple[tuple[str, ...], tuple[int, ...]]:
    """The kinds of tracer around a value besides those of `vmap`, and the axes that those map."""
    kinds, axes = [], []
    while isinstance(value, Tracer):
        if "batch_dim" not in getattr(type(value), "__slots__", ()):
            kinds.append(type(value).__name__)
        elif value.batch_dim is not None:
            axes.append(value.batch_dim)
        value = _wrapped_by(value)
    return tuple(kinds), tuple(axes)


def _wrapped_by(tracer: object) -> object:
    """The value that a tracer of `grad` or `vmap` wraps, or None."""
    slots = getattr(type(tracer), "__slots__", ())
    return next((getattr(tracer, name) for name in ("primal", "val") if name in slots), None)


def child_labels(node: object) -> list[str | None]:
    """How to reach each child of a registered pytree node, where it was registered with keys."""
    if not hasattr(jax.tree_util, "FlattenedIndexKey"):
        return []
    keyed = jax.tree_util.tree_flatten_with_path(node, is_leaf=lambda child: child is not node)[0]
    unnamed = jax.tree_util.FlattenedIndexKey
    return [None if isinstance(path[0], unnamed) else str(path[0]) for path, _ in keyed]


def key_paths(tree: PyTree) -> list[str]:
    """How to reach each leaf of a tree."""
    if not hasattr(jax.tree_util, "keystr"):
        return [f"[<leaf {i}>]" for i in range(len(jax.tree_util.tree_leaves(tree)))]
    return [jax.tree_util.keystr(path) for path, _ in jax.tree_util.tree_flatten_with_path(tree)[0]]


def hide_frames(folder: str) -> None:
    """Leaves the code in `folder` out of JAX's tracebacks and source lines, as JAX's own is."""
    traceback_util.register_exclusion(folder)
    source_info_util.register_exclusion(folder)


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


def _node(cls: type, metadata: object, length: int) -> PyTreeDef:
    """The structure of one node with `length` leaves."""
    make = type(_LEAF).from_node_data_and_children
    return make(tree_util.default_registry, (cls, metadata), [_LEAF] * length)


def _unflatten(cls: type, metadata: object, children: Sequence[object]) -> object:
    return _node(cls, metadata, len(children)).unflatten(children)


def _nodes(treedef: Any) -> list[Any]:
    state = treedef.__getstate__()
    return state if isinstance(state, list) else state[1]


def treedef_metadata(treedef: PyTreeDef) -> list[Any]:
    """The auxiliary data of every node of a tree structure. A named tuple's is its class."""
    return [node[2] for node in _nodes(treedef) if node[2] is not None]


def treedef_contents(treedef: PyTreeDef) -> tuple[list[Any], list[type]]:
    """The metadata of a tree structure, and the classes of its registered nodes."""
    classes = dict.fromkeys(node[3] for node in _nodes(treedef) if node[3] is not None)
    return treedef_metadata(treedef), list(classes)


def plain_classes(treedef: PyTreeDef) -> list[type] | None:
    """The named tuples' classes in a tree structure, or None if it has a registered node."""
    nodes = [node for node in _nodes(treedef) if node[0]]  # the others are leaves
    if any(node[3] is not None for node in nodes):
        return None
    return list(dict.fromkeys(node[2] for node in nodes if isinstance(node[2], type)))


def is_named_tuple(value: object) -> bool:
    return issubclass(type(value), tuple) and hasattr(type(value), "_fields")


def item_labels(items: Any) -> Iterator[str]:
    """How to reach each item of a list, a tuple or a named tuple."""
    if is_named_tuple(items):
        return (f".{name}" for name in items._fields)
    return (f"[{index}]" for index in range(len(items)))


def is_wrapped_function(value: object) -> bool:
    """Whether `value` is JAX's own wrapper around a function, as `jax.pmap` holds one."""
    return type(value).__name__ == "WrappedFun" and hasattr(value, "f")


def is_partial_shim(value: object) -> bool:
    """Whether `value` is what a `Partial` puts around a function that is a partial itself."""
    return type(value).__name__ == "_HashableCallableShim" and hasattr(value, "func")


def parts_of_own_partial(value: Any) -> tuple[Any, ...] | None:
    """What one of JAX's internal partial functions holds. JAX never changes these."""
    cls = type(value)
    if cls.__name__ != "HashablePartial" or not module_name_of(cls).startswith("jax."):
        return None
    return value.f, value.args, *value.kwargs.items()


def is_unravelling(value: Any) -> bool:
    """Whether `value` is one of the functions behind `ravel_pytree`, which capture nothing."""
    is_plain = type(value) is types.FunctionType and not value.__closure__
    return is_plain and value.__globals__.get("__name__") == "jax._src.flatten_util"


def is_rule_wrapping(cls: type) -> bool:
    """Whether `cls` is one of the classes that JAX wraps a derivative rule in."""
    return module_name_of(cls).endswith("linear_util") and module_name_of(cls).startswith("jax.")


def leads_back_to_trace(value: object) -> bool:
    """Whether `value` is what a derivative rule keeps of the trace that it was made in."""
    if type(value) is weakref.ref:
        return type(value()).__name__ in ("MainTrace", "NoneType")
    return issubclass(type(value), core.Trace) or type(value) is vars(core).get("TraceState")


def is_function(value: object) -> bool:
    """Whether a parameter of an equation is code. A mesh can be called too, but is not."""
    return (callable(value) and "Mesh" not in type(value).__name__) or is_wrapped_function(value)


def is_immutable(value: object, compares_by_value: bool) -> bool:
    """Whether an instance of one of JAX's classes neither changes nor holds anything that may."""
    cls = type(value)
    is_sentinel = dataclasses.is_dataclass(cls) and not dataclasses.fields(cls)
    if is_sentinel or cls.__name__ == "UnspecifiedValue":
        return True
    is_fixed = compares_by_value or not cls.__dictoffset__ or cls.__name__.endswith("Mesh")
    is_fixed |= issubclass(cls, MACHINERY)
    return is_fixed and not pytree_rule(cls) and not is_function(value)


def is_tracing() -> bool:
    """Whether a JAX transformation is under way in this thread."""
    return not core.trace_state_clean()


def is_staging() -> bool:
    """Whether operations end up in a jaxpr, so that nothing is compiled."""
    if _TRACES is not None:
        trace = _TRACES.trace
        while trace is not None and type(trace).__name__ != "DynamicJaxprTrace":
            trace = getattr(trace, "parent_trace", None)
        return trace is not None
    state = vars(core)["thread_local_state"].trace_state
    return state.trace_stack.dynamic.trace_type.__name__ == "DynamicJaxprTrace"


def jit_is_disabled() -> bool:
    """Whether `jax.disable_jit` is in force."""
    return bool(jax.config.jax_disable_jit)  # type: ignore[attr-defined]


def private_trace_caches(name: str) -> contextlib.AbstractContextManager[object]:
    """Hides from JAX's caches every trace that was not made under the same `name`.

    The named axes in scope are part of each of JAX's cache keys, so an unused axis does it.
    """
    if hasattr(core, "extend_axis_env"):
        return core.extend_axis_env(name, 1, None)
    return core.extend_axis_env_nd([(name, 1)])


def jit_options(jitted: Any) -> tuple[dict[str, Any], tuple[tuple[str, object], ...]]:
    """A `jax.jit`'s static and donated arguments, and any options on placement."""
    state = jitted.__getstate__()
    found = dict(_closure_options(state["cache_miss"], state["fun"]))
    chosen = {name: tuple(state[name]) for name in ("static_argnums", "static_argnames")}
    # Releases that have no `donate_argnames` count the positions without the static ones.
    if "donate_argnames" in found or not chosen["static_argnums"]:
        chosen.update((name, tuple(found.get(name) or ())) for name in _DONATION_OPTIONS)
    placement = tuple((n, found[n]) for n in _PLACEMENT_OPTIONS if _is_set(found.get(n)))
    return {name: value for name, value in chosen.items() if value}, placement


def jit_function(jitted: Any) -> Callable[..., Any]:
    """The function inside `jax.jit`."""
    return jitted._fun


def _closure_options(function: Any, user: object, depth: int = 3) -> Iterator[tuple[str, Any]]:
    """Finds a jitted function's options, which JAX keeps only in the closures for a cache miss."""
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        value = cell.cell_contents
        if name == "jit_info":
            for option in _PLACEMENT_OPTIONS + _DONATION_OPTIONS:
                yield option, getattr(value, option, None)
        elif name in _PLACEMENT_OPTIONS + _DONATION_OPTIONS:
            yield name, value
        elif isinstance(value, types.FunctionType) and value is not user and depth:
            yield from _closure_options(value, user, depth - 1)


def _is_set(option: object) -> bool:
    if type(option) is tuple:
        return any(map(_is_set, option))
    return option is not None and "Unspecified" not in type(option).__name__


def is_device_clash(error: Exception) -> bool:
    """Whether JAX refused a call because its arguments lie on different devices."""
    text = str(error)
    return isinstance(error, ValueError) and (
        "incompatible devices" in text or "colocated on the same device" in text
    )


def is_use_of_deleted(error: Exception) -> bool:
    return isinstance(error, (RuntimeError, ValueError)) and "has been deleted" in str(error)


def is_nan_found(error: Exception) -> bool:
    """Whether `jax.debug_nans` or `jax.debug_infs` has stopped a program."""
    is_on = jax.config.jax_debug_nans or jax.config.jax_debug_infs  # type: ignore[attr-defined]
    return is_on and isinstance(error, FloatingPointError) and not is_tracing()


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

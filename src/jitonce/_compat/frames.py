"""What JAX, Equinox and Flax call their own modules, functions and local variables.

Each reader takes one frame, and none reads the variables of a frame of the user's.
"""

import contextlib
import gc
import weakref
from collections.abc import Container, Iterator, Sequence
from types import FrameType
from typing import Any, NamedTuple

import jax

from jitonce._compat import core

# Before this, a frame does not say which arguments are static.
CAN_EXPLAIN = jax.__version_info__ >= (0, 4, 38)

CONTROL_PRIMITIVES = ("scan", "while", "cond")

_CONTROL_FLOW = frozenset({"scan", "while_loop", "fori_loop", "cond", "_cond", "switch", "map"})
_CONTROL_STATICS = frozenset({"length", "reverse", "unroll", "lower", "upper", "batch_size"})
_SAMPLING = ("jax._src.random", "jax._src.nn.initializers")
_OPERATIONS = (
    "jax._src.numpy",
    "jax._src.random",
    "jax._src.lax.lax",
    "jax._src.nn",
    "jax._src.ops",
)
_JIT_ENTRIES = frozenset({"cache_miss", "jit_trace", "trace"})
_WRAPPER_ENTRIES = frozenset({"__call__", "lower", "jit_wrapper"})


class Passed(NamedTuple):
    """What a frame's variables say was passed to it."""

    function: Any
    args: Sequence[Any]
    kwargs: dict[str, Any]
    static: set[int | str]
    handle: Any = None
    name: str | None = None


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def is_stage(frame: FrameType) -> bool:
    return module_of(frame) == "jax._src.stages"


def is_stage_compile(frame: FrameType) -> bool:
    return is_stage(frame) and frame.f_code.co_name == "compile"


def is_jit_entry(frame: FrameType) -> bool:
    """Whether a jitted function is being called, lowered or traced here."""
    return frame.f_code.co_name in _JIT_ENTRIES and module_of(frame) == "jax._src.pjit"


def is_cache_miss(entry: FrameType) -> bool:
    return entry.f_code.co_name == "cache_miss"


def is_backward_pass(frame: FrameType) -> bool:
    return frame.f_code.co_name.startswith("backward_pass")


def is_sampling(frame: FrameType) -> bool:
    return module_of(frame).startswith(_SAMPLING)


def is_operation(frame: FrameType) -> bool:
    """Whether this is one of JAX's operations on arrays, such as those of `jax.numpy`."""
    module = module_of(frame)
    return module.startswith(_OPERATIONS) or (
        module.startswith("jax") and frame.f_code.co_name == "apply_primitive"
    )


def stage_shapes(stage: FrameType) -> list[tuple[int, ...]]:
    return [info.shape for info in jax.tree_util.tree_leaves(stage.f_locals["self"].args_info)]


def program_name(frame: FrameType) -> str | None:
    if module_of(frame).startswith("jax._src") and "name" in frame.f_code.co_varnames:
        name = frame.f_locals.get("name")
        if isinstance(name, str):
            return name.removeprefix("jit(").removesuffix(")").removeprefix("jit_")
    return None


def read_jit(frame: FrameType) -> Passed | None:
    if not _is_in(frame, _JIT_ENTRIES, "jax._src.pjit", "jax._src.api"):
        return None
    found = frame.f_locals
    jitted = found.get("jit_func")
    function = found.get("fun") if jitted is None else core.jit_function(jitted)
    if function is None or "args" not in found:
        return None
    info = found.get("jit_info")
    static = {*info.static_argnums, *info.static_argnames} if info else _static_of(jitted)
    return Passed(function, found["args"], found.get("kwargs", {}), static, function)


def read_filter_jit(frame: FrameType) -> Passed | None:
    if not _is_in(frame, _WRAPPER_ENTRIES, "equinox._jit", "equinox.jit"):
        return None
    found = frame.f_locals
    wrapper = found.get("self", found.get("__self"))
    function = getattr(wrapper, "__wrapped__", None)
    if function is None or "args" not in found:
        return None
    return Passed(function, found["args"], found["kwargs"], set(), wrapper)


def read_nnx_jit(frame: FrameType) -> Passed | None:
    if not _is_in(frame, _WRAPPER_ENTRIES, "flax.nnx.transforms.compilation"):
        return None
    found = frame.f_locals
    wrapper = found.get("self")
    function = getattr(wrapper, "fun", found.get("fun"))
    if function is None or "args" not in found:
        return None
    static = _static_of(getattr(wrapper, "jitted_fn", found.get("jitted_fn")))
    return Passed(function, found["args"], found["kwargs"], static, wrapper)


def read_primitive(frame: FrameType) -> Passed | None:
    if not _is_in(frame, {"apply_primitive"}, "jax._src.dispatch"):
        return None
    found = frame.f_locals
    params = dict(found["params"])
    return Passed(None, found["args"], params, {*params}, name=found["prim"].name)


def read_control_flow(frame: FrameType) -> Passed | None:
    code = frame.f_code
    is_control_flow = module_of(frame).startswith("jax._src.lax.control_flow")
    if not is_control_flow or code.co_name not in _CONTROL_FLOW:
        return None
    found = frame.f_locals
    count = code.co_argcount + code.co_kwonlyargcount + bool(code.co_flags & 4)  # with *operands
    given = {name: found[name] for name in code.co_varnames[:count] if name in found}
    for name in {"init", "xs"} - given.keys():  # later releases keep only their flattened form
        if hasattr(found.get(f"{name}_flat"), "unflatten"):
            given[name] = found[f"{name}_flat"].unflatten()
    bodies: list[Any] = []
    for name, value in list(given.items()):
        if name in ("f", "branches") or name.endswith("_fun"):
            bodies += value if name == "branches" else [value]
        if name in ("f", "branches") or name.endswith("_fun") or type(value) is object:
            del given[name]
    if not bodies:
        return None  # a wrapper that only passes its arguments on
    static: set[int | str] = {
        n for n in _CONTROL_STATICS & given.keys() if not core.is_array(given[n])
    }
    return Passed(tuple(bodies), (), given, static, name=code.co_name.lstrip("_"))


def _is_in(frame: FrameType, functions: Container[str], *modules: str) -> bool:
    return frame.f_code.co_name in functions and module_of(frame) in modules


def _static_of(jitted: Any) -> set[int | str]:
    if not isinstance(jitted, core.JitFunction):
        return set()
    chosen, _ = core.jit_options(jitted)
    return {*chosen.get("static_argnums", ()), *chosen.get("static_argnames", ())}


def settings() -> tuple[list[str], dict[str, str]]:
    """The settings that are part of JAX's cache keys, as they stand; and all settings, by name."""
    from jax._src import config

    keyed = [str(value) for value in config.trace_context()]
    return keyed, {name: str(value) for name, value in jax.config.values.items()}


def compiled_functions() -> dict[int, "weakref.ref[Any]"]:
    """The functions under `jax.jit` that have a compiled program already, by their id."""
    found = {}
    for jitted in gc.get_objects():
        if type(jitted) is core.JitFunction:
            with contextlib.suppress(AttributeError, TypeError):
                if jitted._cache_size():  # type: ignore[attr-defined]
                    function = core.jit_function(jitted)
                    found[id(function)] = weakref.ref(function)
    return found


def earlier_types(function: Any) -> Iterator[Sequence[Any]]:
    """The types of the traced arguments in each call of `function` that JAX still remembers."""
    from jax._src import pjit

    for key in pjit._infer_params_cached.cache_keys():  # type: ignore[attr-defined]
        if key[0]() is function:
            yield next(part for part in key[2] if type(part) is tuple)

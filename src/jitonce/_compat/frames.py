"""Recognises JAX's stack frames, and reads their variables, by the names that JAX gives them."""

import contextlib
import gc
import weakref
from collections.abc import Callable, Iterator, Sequence
from types import CodeType, FrameType
from typing import Any

import jax

from jitonce._compat import core
from jitonce._compat.types import ClosedJaxpr, LoadedExecutable

# Before this, a frame does not say which arguments are static.
CAN_EXPLAIN = jax.__version_info__ >= (0, 4, 38)

CONTROL_PRIMITIVES = ("scan", "while", "cond")

_SAMPLING = ("jax._src.random", "jax._src.nn.initializers")
_OPERATIONS = (
    "jax._src.numpy",
    "jax._src.random",
    "jax._src.lax.lax",
    "jax._src.nn",
    "jax._src.ops",
)
_SOLVERS = ("jax._src.scipy", "jax._src.lax.control_flow.solves", "jax.experimental.ode")
# Our own module and function -> the attribute of its `self` that holds the jaxpr as it was traced.
_AS_TRACED = {
    ("jitonce._compat.lowering", "compile"): "jaxpr",
    ("jitonce._programs.program", "run_traced"): "as_traced",
    ("jitonce._programs.program", "executable"): "as_traced",
}
# JAX's function -> its variable that holds the jaxpr.
_LOWERING = {
    **dict.fromkeys(("_cached_lowering_to_hlo", "lower_parallel_callable"), "closed_jaxpr"),
    "_resolve_and_lower": "jaxpr",
}
_OPTIONS = {
    **{name: name for name in ("in_shardings", "out_shardings", "in_layouts", "out_layouts")},
    **{"donated_invars": "donate_argnums", "keep_unused": "keep_unused"},
}
JIT_ENTRIES = frozenset({"cache_miss", "jit_trace", "jit_lower", "trace"})


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def is_stage(frame: FrameType) -> bool:
    """Whether a program is being lowered or compiled ahead of time here."""
    return module_of(frame) == "jax._src.stages" and frame.f_code.co_name in ("lower", "compile")


def is_trace(frame: FrameType) -> bool:
    return is_trace_code(frame.f_code)


def is_trace_code(code: CodeType) -> bool:
    """Whether this function makes a jaxpr of all that it calls."""
    return code.co_name.startswith("trace_to_jaxpr") and not code.co_name.endswith("nounits")


def is_eager_shard_map(frame: FrameType) -> bool:
    return frame.f_code.co_name == "_shard_map_impl"


def is_reuse_hook(frame: FrameType) -> bool:
    return module_of(frame) == "jitonce._compat.hooks"


def is_solver(frame: FrameType) -> bool:
    """Whether this is a part of JAX that builds loops for the user, as a library would."""
    return module_of(frame).startswith(_SOLVERS)


def is_jit_entry(frame: FrameType) -> bool:
    """Whether a jitted function is being called, lowered or traced here."""
    return frame.f_code.co_name in JIT_ENTRIES and module_of(frame) == "jax._src.pjit"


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


def lowered_jaxpr(frame: FrameType) -> ClosedJaxpr | None:
    """The jaxpr that is being lowered here, if any."""
    name = _LOWERING.get(frame.f_code.co_name)
    if name is not None and module_of(frame).startswith("jax."):
        return frame.f_locals.get(name)
    # Our own frames give it as it was before its data became arguments.
    name = _AS_TRACED.get((module_of(frame), frame.f_code.co_name))
    return getattr(frame.f_locals["self"], name) if name else None


def called_jaxpr(frame: FrameType) -> ClosedJaxpr | None:
    """The jaxpr that a call is having lowered and compiled here, if any."""
    return frame.f_locals.get("jaxpr") if frame.f_code.co_name == "_pjit_call_impl_python" else None


def jit_call(frame: FrameType) -> tuple[Sequence[object], ClosedJaxpr, dict[str, Any]] | None:
    """The arguments, the jaxpr and the parameters of a call that is being compiled here, if any."""
    if (jaxpr := called_jaxpr(frame)) is None:
        return None
    code, found = frame.f_code, frame.f_locals
    params = {name: found[name] for name in code.co_varnames[: code.co_kwonlyargcount]}
    del params["jaxpr"]
    return found["args"], jaxpr, params


def executable(frame: FrameType) -> LoadedExecutable | None:
    """The executable that XLA has just made here, if any."""
    is_here = frame.f_code.co_name == "_cached_compilation"
    return frame.f_locals.get("xla_executable") if is_here else None


def lowering_options(frame: FrameType) -> dict[str, Any] | None:
    """What a program is lowered with here, besides its jaxpr. Most have an entry for each leaf."""
    if frame.f_code.co_name != "_resolve_and_lower":
        return None
    found = frame.f_locals
    return {name: found[local] for local, name in _OPTIONS.items() if local in found}


def compiler_options(frame: FrameType) -> dict[str, Any] | None:
    """The options that a module is compiled with here, in the form of `lowering_options`."""
    if frame.f_code.co_name != "from_hlo":
        return None
    return {"compiler_options": dict(frame.f_locals.get("compiler_options_kvs") or ())}


def lowered_module(frame: FrameType) -> Any:
    """The module that has just been made here, or that is being compiled, if any."""
    if frame.f_code.co_name == "from_hlo":
        return frame.f_locals.get("hlo")
    has_result = "lowering_result" in frame.f_code.co_varnames
    return getattr(frame.f_locals.get("lowering_result"), "module", None) if has_result else None


def has_host_callbacks(frame: FrameType) -> bool:
    return frame.f_code.co_name == "from_hlo" and bool(frame.f_locals.get("host_callbacks"))


def program_name(frame: FrameType) -> str | None:
    if module_of(frame).startswith("jax._src") and "name" in frame.f_code.co_varnames:
        name = frame.f_locals.get("name")
        if isinstance(name, str):
            return name.removeprefix("jit(").removesuffix(")").removeprefix("jit_")
    return None


def settings() -> tuple[list[str], dict[str, Any]]:
    """The settings that are part of JAX's cache keys, as they stand; and all settings, by name."""
    return [str(value) for value in core.trace_context()], dict(jax.config.values)


def compiled_functions() -> dict[int, "weakref.ref[Callable[..., Any]]"]:
    """The functions under `jax.jit` that have a compiled program already, by their id."""
    found = {}
    for jitted in gc.get_objects():
        if type(jitted) is core.JitFunction:
            with contextlib.suppress(AttributeError, TypeError):
                if jitted._cache_size():  # type: ignore[attr-defined]
                    function = core.jit_function(jitted)
                    found[id(function)] = weakref.ref(function)
    return found


def earlier_types(function: object) -> Iterator[Sequence[Any]]:
    """The types of the traced arguments in each call of `function` that JAX still remembers."""
    from jax._src import pjit

    for key in pjit._infer_params_cached.cache_keys():  # type: ignore[attr-defined]
        if key[0]() is function:
            yield next(part for part in key[2] if type(part) is tuple)

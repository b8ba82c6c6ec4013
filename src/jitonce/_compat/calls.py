"""What was passed to JAX, Equinox or Flax, read from the local variables of their frames.

Each reader takes one frame, and gives None for a frame that is not its own.
"""

from collections.abc import Container, Sequence
from types import FrameType
from typing import Any, NamedTuple

from jitonce._compat import core
from jitonce._compat.frames import JIT_ENTRIES, module_of

_CONTROL_FLOW = frozenset({"scan", "while_loop", "fori_loop", "cond", "_cond", "switch", "map"})
_CONTROL_STATICS = frozenset({"length", "reverse", "unroll", "lower", "upper", "batch_size"})
_WRAPPER_ENTRIES = frozenset({"__call__", "lower", "jit_wrapper"})

# The names of all the functions that a reader may know.
FUNCTIONS = JIT_ENTRIES | _CONTROL_FLOW | _WRAPPER_ENTRIES | {"wrapped", "apply_primitive"}


class CallArguments(NamedTuple):
    """The function and the arguments of a call, as read from a frame's variables."""

    function: Any  # or a tuple of them for control flow, or None for a primitive
    args: Sequence[Any]
    kwargs: dict[str, Any]
    static: set[int | str]  # the positions and names of the static arguments
    handle: object = None  # the object whose death shows that the user has let go of the function
    name: str | None = None


def read_jit(frame: FrameType) -> CallArguments | None:
    if not _is_in(frame, JIT_ENTRIES, "jax._src.pjit", "jax._src.api"):
        return None
    found = frame.f_locals
    jitted = found.get("jit_func")
    function = found.get("fun") if jitted is None else core.jit_function(jitted)
    if function is None or "args" not in found or "static_broadcasted_tuple" in found:
        return None
    info = found.get("jit_info")
    static = {*info.static_argnums, *info.static_argnames} if info else _static_of(jitted)
    return CallArguments(function, found["args"], found.get("kwargs", {}), static, function)


def read_pmap(frame: FrameType) -> CallArguments | None:
    if not _is_in(frame, {"wrapped", "cache_miss"}, "jax._src.pmap", "jax._src.api"):
        return None
    found = dict(frame.f_locals)
    # Later releases keep the options in a helper.
    if (helper := found.get("prepare_pmap_fn")) is not None:
        found.update(fun=helper.args[0], static_broadcasted_tuple=helper.args[3])
    elif (helper := found.get("infer_params")) is not None:
        cells = zip(helper.__code__.co_freevars, helper.__closure__)
        found.update((name, cell.cell_contents) for name, cell in cells)
    function = found.get("fun") or getattr(found.get("wrapped_fun"), "f", None)
    if function is None or "static_broadcasted_tuple" not in found:
        return None
    static = set(found["static_broadcasted_tuple"])
    return CallArguments(function, found["args"], found["kwargs"], static, function)


def read_filter_jit(frame: FrameType) -> CallArguments | None:
    if not _is_in(frame, _WRAPPER_ENTRIES, "equinox._jit", "equinox.jit"):
        return None
    found = frame.f_locals
    wrapper = found.get("self", found.get("__self"))
    function = getattr(wrapper, "__wrapped__", None)
    if function is None or "args" not in found:
        return None
    return CallArguments(function, found["args"], found["kwargs"], set(), wrapper)


def read_nnx_jit(frame: FrameType) -> CallArguments | None:
    if not _is_in(frame, _WRAPPER_ENTRIES, "flax.nnx.transforms.compilation"):
        return None
    found = frame.f_locals
    wrapper = found.get("self")
    function = getattr(wrapper, "fun", found.get("fun"))
    if function is None or "args" not in found:
        return None
    static = _static_of(getattr(wrapper, "jitted_fn", found.get("jitted_fn")))
    return CallArguments(function, found["args"], found["kwargs"], static, wrapper)


def read_primitive(frame: FrameType) -> CallArguments | None:
    if not _is_in(frame, {"apply_primitive"}, "jax._src.dispatch"):
        return None
    found = frame.f_locals
    params = dict(found["params"])
    return CallArguments(None, found["args"], params, {*params}, name=found["prim"].name)


def read_control_flow(frame: FrameType) -> CallArguments | None:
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
    bodies: list[object] = []
    for name, value in list(given.items()):
        is_body = name in ("f", "branches") or name.endswith("_fun")
        if is_body:
            bodies += value if name == "branches" else [value]
        if is_body or type(value) is object:
            del given[name]
    if not bodies:
        return None  # a wrapper that only passes its arguments on
    static: set[int | str] = {
        n for n in _CONTROL_STATICS & given.keys() if not core.is_array(given[n])
    }
    return CallArguments(tuple(bodies), (), given, static, name=code.co_name.lstrip("_"))


def read_solver(frame: FrameType) -> CallArguments | None:
    """Reads a call of one of JAX's solvers, which runs a loop traced from the user's functions."""
    code, found = frame.f_code, frame.f_locals
    given = [found.get(name) for name in code.co_varnames[: code.co_argcount]]
    functions = tuple(filter(callable, given))
    return CallArguments(functions, (), {}, set(), name=code.co_name) if functions else None


def _is_in(frame: FrameType, functions: Container[str], *modules: str) -> bool:
    return frame.f_code.co_name in functions and module_of(frame) in modules


def _static_of(jitted: object) -> set[int | str]:
    if not isinstance(jitted, core.JitFunction):
        return set()
    chosen, _ = core.jit_options(jitted)
    return {*chosen.get("static_argnums", ()), *chosen.get("static_argnames", ())}

"""Finds, on the stack of a compile event, the call that caused it.

This reads the local variables of JAX's, Equinox's and Flax's own frames, and never the user's.
"""

import contextlib
import enum
import gc
import os
import sys
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any

import jax

from jitonce._compat import core
from jitonce._origin import is_installed

# Before this, a frame does not say which arguments are static.
CAN_EXPLAIN = jax.__version_info__ >= (0, 4, 38)

_CONTROL_FLOW = frozenset({"scan", "while_loop", "fori_loop", "cond", "_cond", "switch", "map"})
_LOOPS = ("scan", "while", "cond")
_CONTROL_STATICS = frozenset({"length", "reverse", "unroll", "lower", "upper", "batch_size"})
_SAMPLING = ("jax._src.random", "jax._src.nn.initializers")
_JIT_ENTRIES = frozenset({"cache_miss", "jit_trace", "trace"})


class Via(enum.Enum):
    """The door that a call came in by, which decides what is static in its arguments."""

    JIT = enum.auto()
    FILTER_JIT = enum.auto()
    NNX = enum.auto()
    JITONCE = enum.auto()
    CONTROL_FLOW = enum.auto()
    PRIMITIVE = enum.auto()


@dataclass
class Call:
    """A call as the user wrote it. It holds the user's arrays, so must not be kept."""

    via: Via
    function: Any
    args: Sequence[Any]
    kwargs: dict[str, Any]
    static: set[int | str] = field(default_factory=set)
    handle: Any = None  # the object whose death shows that the user has let go of the function
    inner: Any = None  # what `jax.jit` itself was given
    name: str | None = None


class Stack:
    """The frames below the user's innermost, and the user's own."""

    def __init__(self) -> None:
        self.library: list[FrameType] = []  # innermost first
        self.user: list[FrameType] = []
        self.outermost: FrameType | None = None  # of JAX's own frames
        frame: FrameType | None = sys._getframe(1)
        while frame is not None:
            code = frame.f_code
            is_generated = code.co_filename == "<string>" and code.co_name.startswith("__")
            if not (is_generated or is_installed(frame.f_globals)):
                self.user.append(frame)
            elif not self.user:
                self.library.append(frame)
            if _module(frame).startswith("jax."):
                self.outermost = frame
            frame = frame.f_back

    def place(self) -> tuple[str, int]:
        """The user's file and line."""
        if not self.user:
            return "<no frame of the user's>", 0
        name = self.user[0].f_code.co_filename
        return name if name.startswith("<") else os.path.abspath(name), self.user[0].f_lineno

    def site(self) -> tuple[tuple[CodeType, int], ...]:
        """Tells apart the ways in which one line can be reached."""
        return tuple((frame.f_code, frame.f_lineno) for frame in self.user[:16])

    def execution(self) -> object:
        """The same object for all that one call into JAX, such as a `grad`, compiles.

        Frames cannot be kept or weakly referred to, so JAX's outermost one is marked.
        """
        frame = self.outermost or self.library[-1]
        if "locals" in frame.f_code.co_names or not frame.f_code.co_flags & 1:
            return object()  # its variables are somebody's business
        return frame.f_locals.setdefault("<jitonce>", object())

    def has(self, module: str, *names: str) -> bool:
        return any(
            _module(f).startswith(module) and f.f_code.co_name in names for f in self.library
        )

    def is_ahead_of_time(self) -> bool:
        return self.has("jax._src.stages", "compile")

    def is_backward_pass(self) -> bool:
        return any(frame.f_code.co_name.startswith("backward_pass") for frame in self.library)

    def is_in_another_library(self) -> bool:
        """Whether the user's call was to a package other than JAX."""
        return not _module(self.library[-1]).startswith("jax.")

    def lowered_shapes(self) -> list[tuple[int, ...]]:
        """The shapes of the arguments of what is being compiled ahead of time."""
        stage = next(f.f_locals["self"] for f in self.library if _module(f) == "jax._src.stages")
        return [info.shape for info in jax.tree_util.tree_leaves(stage.args_info)]

    def is_sampling(self) -> bool:
        """Whether the user is drawing random numbers or initial weights."""
        return any(_module(frame).startswith(_SAMPLING) for frame in self.library)

    def is_inside_jax_numpy(self) -> bool:
        """Whether JAX itself, rather than the user or another library, made the innermost call."""
        modules = [_module(frame) for frame in self.library]
        eager = (
            "jax._src.numpy",
            "jax._src.random",
            "jax._src.lax.lax",
            "jax._src.nn",
            "jax._src.ops",
        )
        return any(module.startswith(eager) for module in modules) or self.has(
            "jax", "apply_primitive"
        )

    def compiled_name(self) -> str:
        """JAX's name for the program that is being compiled."""
        for frame in self.library:
            if _module(frame).startswith("jax._src") and "name" in frame.f_code.co_varnames:
                name = frame.f_locals.get("name")
                if isinstance(name, str):
                    return name.removeprefix("jit(").removesuffix(")").removeprefix("jit_")
        return "<unnamed>"

    def call(self) -> Call | None:
        """The outermost call that we can read."""
        calls = [call for call in map(_read, self.library) if call is not None]
        # Control flow also runs small operations of its own, such as clamping an index.
        if not any(call.via is Via.PRIMITIVE and call.name in _LOOPS for call in calls):
            calls = [call for call in calls if call.via is not Via.CONTROL_FLOW]
        if not calls:
            return None
        jits = [call for call in calls if call.via is Via.JIT]
        calls[-1].inner = jits[-1].function if jits else None
        return calls[-1]


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _read(frame: FrameType) -> Call | None:
    module, name = _module(frame), frame.f_code.co_name
    if module in ("jax._src.pjit", "jax._src.api") and name in _JIT_ENTRIES:
        return _jit_call(frame.f_locals)
    if module.startswith("jax._src.lax.control_flow") and name in _CONTROL_FLOW:
        return _control_flow_call(frame)
    if module == "jax._src.dispatch" and name == "apply_primitive":
        found = frame.f_locals
        params = dict(found["params"])
        return Call(Via.PRIMITIVE, None, found["args"], params, {*params}, name=found["prim"].name)
    if name not in ("__call__", "lower", "jit_wrapper"):
        return None
    if module in ("equinox._jit", "equinox.jit", "jitonce._library.jit"):
        return _wrapper_call(frame.f_locals, module.startswith("jitonce"))
    if module == "flax.nnx.transforms.compilation":
        found = frame.f_locals
        wrapper = found.get("self")
        function = getattr(wrapper, "fun", found.get("fun"))
        if function is not None and "args" in found:
            static = _static_of(getattr(wrapper, "jitted_fn", found.get("jitted_fn")))
            return Call(Via.NNX, function, found["args"], found["kwargs"], static, wrapper)
    return None


def _static_of(jitted: Any) -> set[int | str]:
    if not isinstance(jitted, core.JitFunction):
        return set()
    positions, names, _ = core.jit_options(jitted)
    return {*positions, *names}


def _jit_call(found: Any) -> Call | None:
    jitted = found.get("jit_func")
    function = found.get("fun") if jitted is None else core.jit_function(jitted)
    if function is None or "args" not in found:
        return None
    info = found.get("jit_info")
    static = {*info.static_argnums, *info.static_argnames} if info else _static_of(jitted)
    return Call(Via.JIT, function, found["args"], found.get("kwargs", {}), static, function)


def _wrapper_call(found: Any, is_ours: bool) -> Call | None:
    wrapper = found.get("self", found.get("__self"))
    function = getattr(wrapper, "__wrapped__", None)
    if function is None or "args" not in found:
        return None
    if not is_ours:
        return Call(Via.FILTER_JIT, function, found["args"], found["kwargs"], set(), wrapper)
    given = wrapper._options.given
    static = {*given["static_argnums"], *given["static_argnames"]}
    return Call(Via.JITONCE, function, found["args"], found["kwargs"], static, wrapper)


def _control_flow_call(frame: FrameType) -> Call | None:
    code, found = frame.f_code, frame.f_locals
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
    return Call(Via.CONTROL_FLOW, tuple(bodies), (), given, static, name=code.co_name.lstrip("_"))


def is_tracing_ahead_of_time() -> bool:
    """Whether the trace that has just ended was for `lower` or `trace`, and not for a call."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if frame.f_code.co_name in _JIT_ENTRIES and _module(frame) == "jax._src.pjit":
            return frame.f_code.co_name != "cache_miss"
        frame = frame.f_back
    return False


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

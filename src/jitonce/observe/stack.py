"""Finds, on the stack of a compile event, the call that caused it.

This reads the local variables of libraries' frames, and never the user's.
"""

import enum
import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any

from jitonce._compat import frames
from jitonce._origin import is_installed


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
        for frame in _outwards(sys._getframe(1)):
            code = frame.f_code
            is_generated = code.co_filename == "<string>" and code.co_name.startswith("__")
            if not (is_generated or is_installed(frame.f_globals)):
                self.user.append(frame)
            elif not self.user:
                self.library.append(frame)
            if frames.module_of(frame).startswith("jax."):
                self.outermost = frame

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

    def is_ahead_of_time(self) -> bool:
        return any(map(frames.is_stage_compile, self.library))

    def is_backward_pass(self) -> bool:
        return any(map(frames.is_backward_pass, self.library))

    def is_in_another_library(self) -> bool:
        """Whether the user's call was to a package other than JAX."""
        return not frames.module_of(self.library[-1]).startswith("jax.")

    def lowered_shapes(self) -> list[tuple[int, ...]]:
        """The shapes of the arguments of what is being compiled ahead of time."""
        return frames.stage_shapes(next(filter(frames.is_stage, self.library)))

    def is_sampling(self) -> bool:
        """Whether the user is drawing random numbers or initial weights."""
        return any(map(frames.is_sampling, self.library))

    def is_inside_jax_numpy(self) -> bool:
        """Whether JAX itself, rather than the user or another library, made the innermost call."""
        return any(map(frames.is_operation, self.library))

    def compiled_name(self) -> str:
        """JAX's name for the program that is being compiled."""
        names = map(frames.program_name, self.library)
        return next((name for name in names if name is not None), "<unnamed>")

    def call(self) -> Call | None:
        """The outermost call that we can read."""
        calls = [call for call in map(_read, self.library) if call is not None]
        # Control flow also runs small operations of its own, such as clamping an index.
        if not any(c.via is Via.PRIMITIVE and c.name in frames.CONTROL_PRIMITIVES for c in calls):
            calls = [call for call in calls if call.via is not Via.CONTROL_FLOW]
        if not calls:
            return None
        jits = [call for call in calls if call.via is Via.JIT]
        calls[-1].inner = jits[-1].function if jits else None
        return calls[-1]


def is_tracing_ahead_of_time() -> bool:
    """Whether the trace that has just ended was for `lower` or `trace`, and not for a call."""
    entry = next(filter(frames.is_jit_entry, _outwards(sys._getframe(1))), None)
    return entry is not None and not frames.is_cache_miss(entry)


def _outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def _read_jitonce(frame: FrameType) -> frames.Passed | None:
    module = frames.module_of(frame)
    is_ours = module.startswith("jitonce.") and module.endswith(".jit")
    if not is_ours or frame.f_code.co_name not in ("__call__", "lower"):
        return None
    found = frame.f_locals
    wrapper = found.get("self")
    function = getattr(wrapper, "__wrapped__", None)
    if function is None or "args" not in found:
        return None
    static = _static_arguments(wrapper)
    return frames.Passed(function, found["args"], found["kwargs"], static, wrapper)


def _static_arguments(wrapper: Any) -> set[int | str]:
    """The positions and names that were declared static to `jitonce.jit`."""
    given = wrapper._options.given
    return {*given["static_argnums"], *given["static_argnames"]}


_READERS = {
    Via.JIT: frames.read_jit,
    Via.FILTER_JIT: frames.read_filter_jit,
    Via.NNX: frames.read_nnx_jit,
    Via.JITONCE: _read_jitonce,
    Via.CONTROL_FLOW: frames.read_control_flow,
    Via.PRIMITIVE: frames.read_primitive,
}


def _read(frame: FrameType) -> Call | None:
    for via, read in _READERS.items():
        if (passed := read(frame)) is not None:
            return Call(via, **passed._asdict())
    return None

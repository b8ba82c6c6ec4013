"""Finds, on the stack of one of JAX's events, the user's line and the call that it made."""

import enum
import inspect
import itertools
import sys
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from types import FrameType, FunctionType
from typing import Any, TypeVar

from jitonce._compat import calls, frames, libraries
from jitonce._origin import JAX_ECOSYSTEM, is_installed, is_jax_function
from jitonce.observe.places import NOWHERE, Place, key_of, place_at

T = TypeVar("T")

_MAX_USER_FRAMES = 16  # frames
# These pass a call on, and build no function that the user has not asked for.
_TRANSPARENT = frozenset({"jax", "jaxlib", "equinox", "jitonce", "jaxtyping", "beartype", "chex"})
# One call of these runs a model once, however much of the user's code it calls back.
_MODELLING = frozenset({"jax", "equinox", "flax", "optax", "haiku", "numpyro"})


class CallApi(enum.Enum):
    """The API that a call was made through, which decides what is static in its arguments."""

    JIT = enum.auto()
    PMAP = enum.auto()
    FILTER_JIT = enum.auto()
    NNX = enum.auto()
    JITONCE = enum.auto()
    CONTROL_FLOW = enum.auto()
    PRIMITIVE = enum.auto()


@dataclass
class CallOnStack:
    """A call as it was written, read from a frame. It holds arrays, so must not be kept."""

    api: CallApi
    function: Any
    args: Sequence[Any]
    kwargs: dict[str, object]
    static: set[int | str] = field(default_factory=set)
    handle: object = None  # the object whose death shows that the user has let go of the function
    name: str | None = None
    inner: object = None  # what `jax.jit` itself was given
    is_solver: bool = False  # It builds a new loop around `function` on each call.
    entry: FrameType | None = None  # of the library that made this call for the user, if one did


class Stack:
    """The current call stack, split into the user's frames and the libraries'.

    `user` has the user's frames, and `library` those that the innermost of them has called. Both
    start at the innermost. `own_frames` is `library` up to the first trace in progress.
    """

    def __init__(self) -> None:
        self.library: list[FrameType] = []
        self.user: list[FrameType] = []
        self._outer_jax_frame: FrameType | None = None  # the outermost
        self._outer: FrameType | None = None
        self.is_in_init = False  # of a model
        self.is_called_back = False  # The user's line runs inside the outer call.
        for frame in _outwards(sys._getframe(1)):
            code, package = frame.f_code, package_of(frame)
            is_generated = code.co_filename == "<string>" and code.co_name.startswith("__")
            is_generated |= package == "__channelexec__"  # the loop of a pytest-xdist worker
            if not (package in JAX_ECOSYSTEM or is_generated or is_installed(frame.f_globals)):
                if not self.user and self.library:
                    self._outer = self.library[-1]
                self.user.append(frame)
                continue
            if not self.user:
                self.library.append(frame)
            # Any method of a module, such as `fit`, runs inside a method of Equinox's.
            if package in _MODELLING and not (package == "equinox" and _is_method(frame)):
                is_constructor = code.co_varnames[:1] == ("cls",)
                self._outer, self.is_called_back = frame, bool(self.user)
                self.is_in_init |= is_constructor or code.co_name.startswith("init")
            if package == "jax":
                self._outer_jax_frame = frame
        # What runs while a function is traced, such as a constant's operations, is not that call.
        traces = (i for i, frame in enumerate(self.library) if frames.is_trace(frame))
        self.own_frames = self.library[: next(traces, None)]
        self.place = place_of(self.user[0]) if self.user else NOWHERE

    def user_path(self) -> tuple[Hashable, ...]:
        """Returns the path through the user's code, which tells apart the callers of one line."""
        return tuple(map(_position, self.user[:_MAX_USER_FRAMES]))

    def library_path(self) -> int:
        """Returns a hash of the path from the user's line through the libraries."""
        return hash(tuple([(frame.f_code.co_name, frame.f_lineno) for frame in self.library]))

    def outer_jax_call(self) -> object:
        """Returns an object that identifies the outermost call into JAX, such as a `grad`."""
        return _call_marker(self._outer_jax_frame or self.library[-1])

    def outer_call(self) -> object:
        """Returns an object that identifies the user's call of a library, such as an `init`."""
        return _call_marker(self._outer or self.library[-1])

    def jax_call(self) -> object:
        """Returns an object that is the same for a compile and for the traces that lead to it."""
        jax_frames = (f for f in reversed(self.library) if package_of(f) in ("jax", "jitonce"))
        return _call_marker(next(jax_frames))

    def has(self, test: Callable[[FrameType], bool]) -> bool:
        return any(map(test, self.own_frames))

    def innermost(self, read: Callable[[FrameType], T | None]) -> T | None:
        return next((found for found in map(read, self.own_frames) if found is not None), None)

    def outermost(self, read: Callable[[FrameType], T | None]) -> T | None:
        return next(
            (found for found in map(read, self.own_frames[::-1]) if found is not None), None
        )

    def is_in_shard_map(self) -> bool:
        return any(map(frames.is_eager_shard_map, _outwards(self.library[0])))

    def layer(self) -> object:
        """Returns the module of Equinox or Flax that the user has called, if any."""
        owners = (owner_of(f) for f in reversed(self.library) if package_of(f) != "jax")
        return next((owner for owner in owners if libraries.is_layer(type(owner))), None)

    def call(self) -> CallOnStack | None:
        """Returns the outermost call that we can read, of those that this compile is for."""
        known = [(f, _read(f)) for f in self.own_frames if f.f_code.co_name in calls.FUNCTIONS]
        found = [(frame, call) for frame, call in known if call is not None]
        found = found[: _depth_of_operation([call for _, call in found])]
        if not any(_is_loop(call) for _, call in found):
            found = [(frame, call) for frame, call in found if call.api is not CallApi.CONTROL_FLOW]
        if not found:
            return None
        frame, call = found[-1]
        solver = self.outermost(lambda f: f if frames.is_solver(f) else None)
        if _is_loop(call) and solver and (passed := calls.read_solver(solver)):
            call = CallOnStack(CallApi.CONTROL_FLOW, **passed._asdict(), is_solver=True)
        call.inner = next((c.function for _, c in reversed(found) if c.api is CallApi.JIT), None)
        between = self.library[self.library.index(frame) + 1 :] if self.user else []
        entries = list(filter(_builds_functions, reversed(between)))
        # A decorator's frame says less than that of the method which it wraps.
        call.entry = next(itertools.chain(filter(_is_method, entries), entries), None)
        return call


def _is_loop(call: CallOnStack) -> bool:
    return call.api is CallApi.PRIMITIVE and call.name in frames.CONTROL_PRIMITIVES


def _depth_of_operation(nested: list[CallOnStack]) -> int | None:
    """Counts the nested calls that belong to an eager operation. None if this is not one.

    A call may run small operations of its own, to clamp an index or to shard an argument.
    """
    for depth, call in enumerate(nested[:2], 1):
        if call.api is CallApi.PRIMITIVE:
            return None if _is_loop(call) else depth
    return 1 if nested and is_named_operation(nested[0].function) else None


def is_named_operation(function: object) -> bool:
    """Whether a function is one of JAX's own that closes over nothing, such as `jnp.sum`."""
    return type(function) is FunctionType and is_jax_function(function) and not function.__closure__


def package_of(frame: FrameType) -> str:
    return frames.module_of(frame).partition(".")[0]


def owner_of(frame: FrameType) -> object:
    """The `self` of a library's frame."""
    return locals_of(frame).get("self") if _is_method(frame) else None


def arguments_of(frame: FrameType) -> dict[str, object]:
    """Returns the arguments of a library's frame, as they stand now."""
    given, found = inspect.getargs(frame.f_code), locals_of(frame)
    return {
        name: found[name] for name in (*given.args, given.varargs, given.varkw) if name in found
    }


def locals_of(frame: FrameType) -> dict[str, object]:
    """Returns the local variables of a function's frame.

    Before Python 3.13 the frame keeps a copy of them, which would keep their values alive, so that
    copy is emptied.
    """
    copy, code = frame.f_locals, frame.f_code
    found = dict(copy)
    is_only_ours = sys.version_info < (3, 13) and sys.getrefcount(copy) <= 3 and not sys.gettrace()
    for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars) if is_only_ours else ():
        copy.pop(name, None)
    return found


def _is_method(frame: FrameType) -> bool:
    return frame.f_code.co_varnames[:1] == ("self",)


def _builds_functions(frame: FrameType) -> bool:
    package = package_of(frame)
    is_transparent = package in _TRANSPARENT or package in sys.stdlib_module_names
    return frames.is_solver(frame) or not (is_transparent or libraries.is_nnx_transform(frame))


def _call_marker(frame: FrameType) -> object:
    """Returns an object that stays the same throughout one call of a library's function.

    The frame itself will not do: it cannot be weakly referred to, would keep its arrays alive if it
    were held, and mostly passes its id on to the next call.
    """
    if "locals" in frame.f_code.co_names or not frame.f_code.co_flags & 1:
        return object()  # Its variables may be read by others, so nothing is added to them.
    frame.f_locals.setdefault("<jitonce>", object())
    return locals_of(frame)["<jitonce>"]


def place_of(frame: FrameType) -> Place:
    return place_at(file_of(frame), frame.f_lineno)


def file_of(frame: FrameType) -> str:
    """Returns a frame's file. Code that cloudpickle has sent has it only in its globals."""
    file = frame.f_code.co_filename
    return str(frame.f_globals.get("__file__", file)) if file == "<dynamic-code>" else file


def _position(frame: FrameType) -> Hashable:
    """Returns a frame's line and columns, which tell two calls on one line apart.

    An instruction's offset is used only without columns, since it can move as Python specialises.
    """
    where: Hashable = frame.f_lasti
    if sys.version_info >= (3, 11):
        where = next(itertools.islice(frame.f_code.co_positions(), frame.f_lasti // 2, None))[2:]
    return key_of(frame.f_code.co_filename, frame.f_lineno), where


def is_tracing_ahead_of_time() -> bool:
    """Whether the trace that has just ended was for `lower` or `trace`, and not for a call."""
    entry = next(filter(frames.is_jit_entry, _outwards(sys._getframe(1))), None)
    return entry is not None and not frames.is_cache_miss(entry)


def _outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def _read_jitonce(frame: FrameType) -> calls.CallArguments | None:
    module = frames.module_of(frame)
    is_ours = module.startswith("jitonce.") and module.endswith(".jit")
    if not is_ours or frame.f_code.co_name not in ("__call__", "lower"):
        return None
    found = frame.f_locals
    wrapper: Any = found.get("self")
    function = getattr(wrapper, "__wrapped__", None)
    if function is None or "args" not in found:
        return None
    given = wrapper._options.given
    static = {*given["static_argnums"], *given["static_argnames"]}
    return calls.CallArguments(function, found["args"], found["kwargs"], static, wrapper)


_READERS = {
    CallApi.JIT: calls.read_jit,
    CallApi.PMAP: calls.read_pmap,
    CallApi.FILTER_JIT: calls.read_filter_jit,
    CallApi.NNX: calls.read_nnx_jit,
    CallApi.JITONCE: _read_jitonce,
    CallApi.CONTROL_FLOW: calls.read_control_flow,
    CallApi.PRIMITIVE: calls.read_primitive,
}


def _read(frame: FrameType) -> CallOnStack | None:
    for api, read in _READERS.items():
        if (passed := read(frame)) is not None:
            return CallOnStack(api, **passed._asdict())
    return None

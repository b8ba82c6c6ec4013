"""What is remembered of one compile and of the call behind it."""

import contextlib
import enum
import weakref
from collections.abc import Callable, Hashable
from types import FrameType, FunctionType
from typing import Any, NamedTuple

from jitonce._compat import core, frames, libraries
from jitonce._programs.digest import Digest, Similarity
from jitonce._programs.prediction import Prediction
from jitonce.observe.places import Place, place_at
from jitonce.observe.reading import functions, signature
from jitonce.observe.reading import stack as stacks
from jitonce.observe.reading.description import Description, describe
from jitonce.observe.reading.signature import Signature
from jitonce.observe.reading.stack import CallApi, CallOnStack, Stack

# The operations behind `jnp.zeros`, `jnp.arange` and `jnp.asarray`.
_CREATORS = frozenset({"broadcast_in_dim", "iota", "stage", "convert_element_type"})

Reference = Callable[[], object]


class CompileKind(enum.Enum):
    FUNCTION = "one that was jitted, or a loop's body"
    OPERATION = "one of JAX's, run outside `jit`"
    BACKWARD = "the second half of a gradient"
    UNREAD = "its call could not be read"


class LibraryCall(NamedTuple):
    """The user's call of a library that has jitted a function or run a loop for them."""

    package: str
    entry: str  # what the user called
    owner: Reference | None  # the object whose method that is
    owner_class: str
    mcmc_options: str | None  # the options that would end NumPyro's recompiles
    arguments: Description  # of `entry`


class ObservedCompile:
    """One compile and the call behind it, in a form that later ones can be compared with.

    It refers to the user's functions weakly, and to no array at all.
    """

    def __init__(self, call: CallOnStack | None, stack: Stack) -> None:
        self.api = call.api if call else None
        self.is_solver = call is not None and call.is_solver
        self.place, self.user_path, self.library_path = (
            stack.place,
            stack.user_path(),
            stack.library_path(),
        )
        self.outer_jax_call, self.outer_call = stack.outer_jax_call(), stack.outer_call()
        self.is_in_init, self.is_called_back = stack.is_in_init, stack.is_called_back
        self.digest: Digest | None = None
        self.options: dict[str, Any] = {}  # that it was lowered and compiled with
        self.prediction = Prediction()
        self.clearing: Place | None = None  # where JAX's caches were last cleared before it
        self.signature: Signature | None = None
        self.library: LibraryCall | None = None
        self.package: str | None = None  # of the function, or the library that has run an operation
        self.descriptions: list[Description] = []  # of the functions
        self.functions: list[Reference] = []
        self.handle: Reference | None = None
        self.inner: Reference | None = None
        self.layer: Reference | None = None
        self.is_creation = self.is_sampling = self.is_in_shard_map = False
        self.group_key: Hashable
        is_backward = stack.has(frames.is_backward_pass)
        if call is None or is_backward:
            self.name = stack.innermost(frames.program_name) or "<unnamed>"
            self.kind = (
                CompileKind.OPERATION if stack.has(frames.is_operation) else CompileKind.UNREAD
            )
            self.kind = CompileKind.BACKWARD if is_backward else self.kind
            self.group_key = (
                self.user_path[:1],
                self.name,
                tuple(frame.f_code for frame in stack.library),
            )
            return
        if frames.CAN_EXPLAIN or call.api is CallApi.JITONCE:
            with contextlib.suppress(Exception):  # the cause is then unknown
                self.signature = signature.signature_of(call)
        under = self.signature and (self.signature.transformations, bool(self.signature.batching))
        self.name = call.name or functions.name_of(call.function)
        self.is_in_shard_map = call.api is CallApi.JIT and stack.is_in_shard_map()
        if self.is_in_shard_map or _is_operation(call, stack):
            self._note_operation(call, stack)
            self.group_key = self.user_path[:1], self.name, under
        else:
            self._note_functions(call, stack)
            self.group_key = (
                *map(functions.code_key, _keyed_functions(call)),
                call.api,
                under,
                *call.static,
            )

    def _note_operation(self, call: CallOnStack, stack: Stack) -> None:
        self.kind, self.is_sampling = CompileKind.OPERATION, stack.has(frames.is_sampling)
        self.name = "shard_map" if self.is_in_shard_map else self.name
        if (package := stacks.package_of(stack.library[-1])) != "jax":
            self.package = package
        has_operands = any(core.is_array(a) and a.ndim for a in call.args)
        self.is_creation = self.name in _CREATORS and not has_operands
        if (layer := stack.layer()) is not None:
            self.layer = _refer(layer)

    def _note_functions(self, call: CallOnStack, stack: Stack) -> None:
        self.kind = CompileKind.FUNCTION
        given = list(call.function) if call.api is CallApi.CONTROL_FLOW else [call.function]
        packages = [functions.package_of(function) for function in _keyed_functions(call)]
        self.package = None if None in packages else packages[0]
        self.library = call.entry and _library(call.entry)
        code = getattr(functions.innermost(call.function), "__code__", None)
        if code is not None and not stack.user:  # a thread pool has called it
            self.place = place_at(code.co_filename, code.co_firstlineno)
        if self.library is not None and self.is_library_internal:
            self.name = self.library.entry
        elif call.api is CallApi.CONTROL_FLOW:
            self.name += f"({', '.join(map(functions.name_of, given))})"
        is_by_value = call.api is CallApi.JITONCE or (
            call.api is CallApi.FILTER_JIT and core.pytree_rule(type(call.function)) is not None
        )
        self.functions = [] if is_by_value else [_refer(function) for function in given]
        self.descriptions = [describe(function) for function in given]
        self.handle = None if call.handle is None else _refer(call.handle)
        self.inner = None if call.inner is None or self.is_transformed else _refer(call.inner)

    @property
    def is_eager(self) -> bool:
        return self.kind in (CompileKind.OPERATION, CompileKind.BACKWARD)

    @property
    def is_library_internal(self) -> bool:
        """Whether a library has compiled a function of its own, which the user never sees."""
        return self.library is not None and self.package is not None

    @property
    def is_transformed(self) -> bool:
        return bool(self.signature and (self.signature.transformations or self.signature.batching))

    @property
    def result_shape(self) -> tuple[int, ...]:
        """The shape of an operation's result. If it has several, one stands for all."""
        return max(self.digest.results, default=()) if self.digest else ()

    def similarity(self, other: "ObservedCompile") -> Similarity | None:
        return self.digest and other.digest and self.digest.similarity(other.digest)

    def is_dropped(self) -> bool:
        """Whether the function, or its wrapper, has been garbage collected."""
        held = filter(None, [self.handle, *self.functions])
        return any(found() is None for found in held)


def _refer(value: object) -> Reference:
    """Returns a weak reference, or a function that gives the id of a value that allows none."""
    try:
        return weakref.ref(value)
    except TypeError:
        identity = id(value)
        return lambda: identity


def _keyed_functions(call: CallOnStack) -> list[object]:
    """Returns the functions whose code decides which earlier calls this one is compared with."""
    if call.api is CallApi.CONTROL_FLOW:
        return list(call.function)
    if call.api is CallApi.JITONCE and _is_from(call.function, "jax", "jitonce"):  # control flow
        bodies = [b for a in call.args for b in (a if type(a) is tuple else [a]) if callable(b)]
        return [call.function, *bodies]
    return [call.function]


def _library(entry: FrameType) -> LibraryCall:
    owner, name = stacks.owner_of(entry), entry.f_code.co_name
    owner_class = "" if owner is None else type(owner).__name__
    return LibraryCall(
        stacks.package_of(entry),
        owner_class
        if owner_class and name.startswith("__")
        else f"{owner_class}.{name}".lstrip("."),
        None if owner is None else _refer(owner),
        owner_class,
        libraries.options_to_keep_loop(owner),
        describe(stacks.arguments_of(entry)),
    )


def _is_from(function: object, *packages: str) -> bool:
    return type(function) is FunctionType and str(function.__module__).partition(".")[0] in packages


def _is_operation(call: CallOnStack, stack: Stack) -> bool:
    if call.api is not CallApi.JIT:
        return call.api is CallApi.PRIMITIVE
    is_inside = stack.has(frames.is_operation)
    if any(map(callable, call.args)) and not is_inside:
        return False
    return is_inside or stacks.is_named_operation(call.function)

"""What is remembered of one compile and of the call behind it."""

import contextlib
import enum
import weakref
from collections.abc import Callable, Hashable
from types import FrameType, FunctionType
from typing import Any, NamedTuple

from jitonce._compat import core, frames, libraries
from jitonce._programs.digest import Digest, Likeness
from jitonce.observe import stack as stacks
from jitonce.observe.diagnosis import changes, comparison, functions, signature
from jitonce.observe.diagnosis.changes import Cause, Change, Trail
from jitonce.observe.diagnosis.description import Description, Sort, describe
from jitonce.observe.diagnosis.signature import Signature
from jitonce.observe.records import Place
from jitonce.observe.stack import Call, Stack, Via

# The operations behind `jnp.zeros`, `jnp.arange` and `jnp.asarray`.
_CREATORS = frozenset({"broadcast_in_dim", "iota", "stage", "convert_element_type"})

Reference = Callable[[], Any]


class Kind(enum.Enum):
    FUNCTION = "one that was jitted, or a loop's body"
    OPERATION = "one of JAX's, run outside `jit`"
    BACKWARD = "the second half of a gradient"
    UNREAD = "its call could not be read"


class Library(NamedTuple):
    """One that has jitted a function or run a loop for the user."""

    package: str
    entry: str  # what the user called
    owner: Reference | None  # the object whose method that is
    owner_class: str
    mcmc_options: str | None  # that end NumPyro's recompiles
    arguments: Description  # of `entry`


class Compiled:
    """It refers to the user's functions weakly, and to no array at all."""

    def __init__(self, call: Call | None, stack: Stack) -> None:
        self.via = call.via if call else None
        self.is_solver = call is not None and call.is_solver
        self.site, self.place = stack.site(), stack.place
        self.execution, self.users_call = stack.execution(), stack.users_call()
        self.model_call = stack.model_call()
        self.digest: Digest | None = None
        self.clearing: Place | None = None  # where JAX's caches were last cleared before it
        self.signature: Signature | None = None
        self.library: Library | None = None
        self.package: str | None = None  # of the function, unless it is the user's
        self.descriptions: list[Description] = []  # of the functions
        self.functions: list[Reference] = []
        self.handle: Reference | None = None
        self.inner: Reference | None = None
        self.layer: Reference | None = None
        self.instruction: int | None = None  # of the user's, that has called an operation itself
        self.is_creation = self.is_sampling = self.is_in_shard_map = False
        self.family: Hashable
        is_backward = stack.has(frames.is_backward_pass)
        if call is None or is_backward:
            self.name = stack.innermost(frames.program_name) or "<unnamed>"
            self.kind = Kind.OPERATION if stack.has(frames.is_operation) else Kind.UNREAD
            self.kind = Kind.BACKWARD if is_backward else self.kind
            self.family = self.site, self.name, tuple(frame.f_code for frame in stack.library)
            return
        if frames.CAN_EXPLAIN or call.via is Via.JITONCE:
            with contextlib.suppress(Exception):  # the cause is then unknown
                self.signature = signature.sign(call)
        under = self.signature and (self.signature.transformations, bool(self.signature.batching))
        self.name = call.name or functions.name_of(call.function)
        self.is_in_shard_map = call.via is Via.JIT and stack.is_in_shard_map()
        if self.is_in_shard_map or _is_operation(call, stack):
            self._note_operation(call, stack)
            self.family = self.site, self.name, under
        else:
            self._note_functions(call, stack)
            self.family = *map(functions.lineage, _relatives(call)), call.via, under, *call.static

    def _note_operation(self, call: Call, stack: Stack) -> None:
        self.kind, self.is_sampling = Kind.OPERATION, stack.has(frames.is_sampling)
        self.name = "shard_map" if self.is_in_shard_map else self.name
        has_operands = any(core.is_array(a) and a.ndim for a in call.args)
        self.is_creation = self.name in _CREATORS and not has_operands
        if not stack.is_in_another_library():
            self.instruction = stack.user[0].f_lasti if stack.user else None
        elif (layer := stack.layer()) is not None:
            self.layer = _refer(layer)

    def _note_functions(self, call: Call, stack: Stack) -> None:
        self.kind = Kind.FUNCTION
        given = list(call.function) if call.via is Via.CONTROL_FLOW else [call.function]
        packages = [functions.package_of(function) for function in _relatives(call)]
        self.package = None if None in packages else packages[0]
        self.library = call.entry and _library(call.entry)
        code = getattr(functions.innermost(call.function), "__code__", None)
        if code is not None and not stack.user:  # a thread pool has called it
            self.place = stacks.place_at(code.co_filename, code.co_firstlineno)
        if self.library is not None and self.is_a_librarys:
            self.name = self.library.entry
        elif call.via is Via.CONTROL_FLOW:
            self.name += f"({', '.join(map(functions.name_of, given))})"
        is_by_value = call.via is Via.JITONCE or (
            call.via is Via.FILTER_JIT and core.pytree_rule(type(call.function)) is not None
        )
        self.functions = [] if is_by_value else [_refer(function) for function in given]
        self.descriptions = [describe(function) for function in given]
        self.handle = None if call.handle is None else _refer(call.handle)
        self.inner = None if call.inner is None or self.is_transformed else _refer(call.inner)

    @property
    def is_eager(self) -> bool:
        return self.kind in (Kind.OPERATION, Kind.BACKWARD)

    @property
    def is_a_librarys(self) -> bool:
        """Whether a library has compiled a function of its own, which the user never sees."""
        return self.library is not None and self.package is not None

    @property
    def is_transformed(self) -> bool:
        return bool(self.signature and (self.signature.transformations or self.signature.batching))

    def likeness(self, other: "Compiled") -> Likeness | None:
        return self.digest and other.digest and self.digest.likeness(other.digest)

    def is_same_function(self, other: "Compiled") -> bool:
        if self.is_solver:
            return False
        if self.via is Via.JITONCE:
            is_kept = self.handle == other.handle
            return is_kept or self.site == other.site or not self.captures_since(other)
        if not self.functions:  # a module under `filter_jit`: another one only if both are in use
            return self.handle == other.handle or other.is_dropped()
        pairs = [(mine(), theirs()) for mine, theirs in zip(self.functions, other.functions)]
        return all(a is b is not None or (b is not None and (a == b) is True) for a, b in pairs)

    def could_have_used(self, other: "Compiled") -> bool:
        """Whether JAX, had it kept that program, would have run it for an equal call.

        It does not notice what a function reads. Transformations and operations can differ unseen.
        """
        is_plain = self.kind is Kind.FUNCTION and not self.is_transformed
        return is_plain or self.likeness(other) is not Likeness.OTHER

    def is_dropped(self) -> bool:
        held = filter(None, [self.handle, *self.functions])
        return self.is_solver or any(found() is None for found in held)

    def captures_since(self, old: "Compiled", path: str | None = None) -> tuple[Change, ...]:
        """How the functions differ in what they reach."""
        pairs = zip(old.descriptions, self.descriptions)
        return tuple(change for a, b in pairs for change in changes.captured(a, b, Trail(path)))

    def changes_since(self, old: "Compiled") -> list[Change]:
        """How two calls of one function differ, with the change to blame first."""
        if self.signature is None or old.signature is None:
            return []
        found = comparison.between(old.signature, self.signature, self.via is Via.JITONCE)
        if self.via is Via.JITONCE:
            found = _under_jitonce([*self.captures_since(old, "function"), *found])
        if self.is_eager or self.via is Via.CONTROL_FLOW:  # bounds and lengths follow shapes
            found.sort(key=lambda change: change.cause is not Cause.SHAPE)
        return found


def _under_jitonce(found: list[Change]) -> list[Change]:
    """It makes arguments of captured arrays, so their content is the last thing to blame."""
    blamed, contents = [], []
    for change in found:
        if change.cause is not Cause.STATIC_VALUE or change.sort is not Sort.ARRAY:
            blamed.append(change)
        elif change.is_resized:
            blamed.append(change._replace(cause=Cause.SHAPE))
        else:
            contents.append(change)
    return comparison.in_order(blamed) or contents


def _refer(value: Any) -> Reference:
    try:
        return weakref.ref(value)
    except TypeError:
        identity = id(value)
        return lambda: identity


def _relatives(call: Call) -> list[Any]:
    """The functions whose code decides which earlier calls this one is like."""
    if call.via is Via.CONTROL_FLOW:
        return list(call.function)
    if call.via is Via.JITONCE and _is_from(call.function, "jax", "jitonce"):  # control flow
        bodies = [b for a in call.args for b in (a if type(a) is tuple else [a]) if callable(b)]
        return [call.function, *bodies]
    return [call.function]


def _library(entry: FrameType) -> Library:
    owner, name = stacks.owner_of(entry), entry.f_code.co_name
    owner_class = "" if owner is None else type(owner).__name__
    return Library(
        stacks.package_of(entry),
        owner_class
        if owner_class and name.startswith("__")
        else f"{owner_class}.{name}".lstrip("."),
        None if owner is None else _refer(owner),
        owner_class,
        libraries.options_to_keep_loop(owner),
        describe(stacks.arguments_of(entry)),
    )


def _is_from(function: Any, *packages: str) -> bool:
    return type(function) is FunctionType and str(function.__module__).partition(".")[0] in packages


def _is_operation(call: Call, stack: Stack) -> bool:
    if call.via is not Via.JIT:
        return call.via is Via.PRIMITIVE
    is_inside = stack.has(frames.is_operation)
    if any(map(callable, call.args)) and not is_inside:
        return False
    return is_inside or stacks.is_named_operation(call.function)

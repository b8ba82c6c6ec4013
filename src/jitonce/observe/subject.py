"""What is remembered of the call behind one compilation."""

import contextlib
import weakref
from collections.abc import Hashable
from types import FunctionType
from typing import Any

from jitonce._compat import core, frames
from jitonce.observe import portrait, signature
from jitonce.observe.signature import Signature
from jitonce.observe.stack import Call, Stack, Via

# The operations behind `jnp.zeros`, `jnp.arange` and `jnp.asarray`.
_CREATORS = frozenset({"broadcast_in_dim", "iota", "stage", "convert_element_type"})


class Subject:
    """What is kept of a call. It refers to the user's functions weakly, and to no array at all."""

    def __init__(self, call: Call | None, stack: Stack) -> None:
        self.via = call.via if call else None
        self.site, self.place, self.execution = stack.site(), stack.place(), stack.execution()
        self.signature: Signature | None = None
        self.is_backward = stack.is_backward_pass()
        self.functions: list[Any] = []
        self.handle = self.inner = None
        self.looks: list[portrait.Portrait] = []
        self.is_creation = self.is_sampling = False
        if call is None or self.is_backward:
            self.name = stack.compiled_name()
            self.is_eager = stack.is_inside_jax_numpy() or self.is_backward
            path = tuple(frame.f_code for frame in stack.library)
            self.family: Hashable = self.site, self.name, path
            return
        functions = [] if call.function is None else [call.function]
        if call.via is Via.CONTROL_FLOW:
            functions = list(call.function)
        self.is_eager = _is_eager(call, stack)
        code = getattr(portrait.innermost(call.function), "__code__", None)
        if code is not None and not stack.user:  # a thread pool has called it
            self.place = code.co_filename, code.co_firstlineno
        self.name = call.name or portrait.name_of(call.function)
        if call.via is Via.CONTROL_FLOW:
            self.name += f"({', '.join(map(portrait.name_of, functions))})"
        if frames.CAN_EXPLAIN:
            with contextlib.suppress(Exception):  # the cause is then unknown
                self.signature = signature.sign(call)
        under = frozenset(self.signature.transformations if self.signature else ())
        if self.is_eager:
            self.family = self.site, self.name, under
            self.is_creation = not any(core.is_array(a) and a.ndim for a in call.args) and (
                self.name in _CREATORS
            )
            self.is_creation |= stack.is_in_another_library()  # such as a model's constructor
            self.is_sampling = stack.is_sampling()
            return
        self._note_functions(call, functions, under)

    def _note_functions(self, call: Call, functions: list[Any], under: frozenset[str]) -> None:
        relatives = list(functions)
        if call.via is Via.JITONCE and _is_from(call.function, "jax", "jitonce"):  # control flow
            bodies = [b for a in call.args for b in (a if type(a) is tuple else [a]) if callable(b)]
            relatives += bodies
        self.family = (
            *(tuple(portrait.lineage(f)) for f in relatives),
            call.via,
            under,
            frozenset(call.static),
        )
        is_by_value = call.via is Via.JITONCE or (
            call.via is Via.FILTER_JIT and core.pytree_rule(type(call.function)) is not None
        )
        self.functions = [] if is_by_value else [_refer(function) for function in functions]
        self.looks = [portrait.portray(function) for function in functions]
        self.handle = None if call.handle is None else _refer(call.handle)
        self.inner = None if call.inner is None or under else _refer(call.inner)

    def is_same_function(self, other: "Subject") -> bool:
        if self.via is Via.JITONCE:
            is_kept = self.handle == other.handle
            return is_kept or self.site == other.site or self.looks == other.looks
        if not self.functions:  # a module under `filter_jit`: another one only if both are in use
            return self.handle == other.handle or other.is_dropped()
        pairs = [(mine(), theirs()) for mine, theirs in zip(self.functions, other.functions)]
        return all(a is b is not None or (b is not None and (a == b) is True) for a, b in pairs)

    def has_shapes(self, shapes: list[tuple[int, ...]]) -> bool:
        known = self.signature.traced.values() if self.signature else ()
        texts = [f"[{','.join(map(str, shape))}]" for shape in shapes]
        return [traced.shape.removeprefix(traced.dtype) for traced in known] == texts

    def is_dropped(self) -> bool:
        return any(
            reference() is None for reference in filter(None, [self.handle, *self.functions])
        )


def _refer(value: Any) -> Any:
    try:
        return weakref.ref(value)
    except TypeError:
        identity = id(value)
        return lambda: identity


def _is_from(function: Any, *packages: str) -> bool:
    return type(function) is FunctionType and str(function.__module__).partition(".")[0] in packages


def _is_eager(call: Call, stack: Stack) -> bool:
    """Whether this is one of JAX's own operations, run outside `jit`."""
    if call.via is not Via.JIT:
        return call.via is Via.PRIMITIVE
    if any(map(callable, call.args)) and not stack.is_inside_jax_numpy():
        return False
    is_named = _is_from(call.function, "jax") and call.function.__closure__ is None
    return is_named or stack.is_inside_jax_numpy()

"""Finds out whether a jaxpr is opaque: whether lowering it runs code that no key covers."""

from types import FunctionType

from jitonce._compat import primitives
from jitonce._origin import is_jax_function
from jitonce._programs.callbacks import shared_callback_token
from jitonce._programs.outline import Outline
from jitonce._programs.parameters import DeferredFunction, FunctionRole
from jitonce._programs.tokens import Same, Token


def has_opaque_lowering(part: Outline) -> bool:
    """Whether lowering this jaxpr's own equations may run such code."""
    # A primitive may differentiate its jaxpr while it is lowered.
    may_use_rules = any(
        inner.parameter is None
        and inner.outline.has_rules
        and part.eqns[inner.equation].primitive.name != "shard_map"
        for inner in part.inner
    )
    is_understood = all(map(primitives.lowers_purely, {eqn.primitive for eqn in part.eqns}))
    return may_use_rules or bool(part.parameters.foreign) or not is_understood


def function_token(found: DeferredFunction) -> Token:
    """Returns a function's token, or None if lowering may call it and it may do anything."""
    role, function = found
    if role is FunctionRole.RULE:
        return role
    if role is FunctionRole.CALLBACK:
        return shared_callback_token(function)
    is_fixed = (
        type(function) is FunctionType and is_jax_function(function) and not function.__closure__
    )
    return Same(function) if is_fixed else None

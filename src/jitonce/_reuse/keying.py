"""All that decides a program's executable, apart from the data that may become arguments."""

from types import FunctionType
from typing import NamedTuple

from jitonce._compat import hooks, lowering, primitives
from jitonce._compat.lowering import Call
from jitonce._compat.primitives import RuleState
from jitonce._origin import is_jax_function
from jitonce._programs.callbacks import shared_callback_token
from jitonce._programs.data import Datum, Kind, data_of, places_of
from jitonce._programs.outline import Outline, Purpose, outline_of
from jitonce._programs.parameters import Deferred, Role
from jitonce._programs.tokens import Equal, Key, Same, Token


class Keyed(NamedTuple):
    key: Key  # of its family
    outline: Outline
    data: list[Datum]
    is_opaque: bool  # Lowering it runs code that the key cannot vouch for.


def keyed(call: Call, rules: RuleState, is_exact: bool) -> Keyed:
    """With `is_exact`, no constant becomes an argument. Raises an exception if there is no key."""
    outline = outline_of(call.jaxpr, Purpose.LOWER)
    data, parts = data_of(outline), outline.each()
    functions = [_function_token(found) for part in parts for found in part.parameters.functions]
    hoisted = [datum for datum in data if datum.kind is Kind.HOISTED]
    is_opaque = (
        rules.is_patched
        or None in functions
        or any(map(_is_opaque, parts))
        or any(datum.kind is Kind.LEFT_TO_JAX for datum in data)
        or (
            bool(hoisted)
            and any(d.kind is Kind.HOISTED and not at for d, at in zip(data, places_of(outline)))
        )
    )
    free = (Kind.HOISTED,) if is_exact else tuple(Kind)
    shapes = [datum.array.shape for datum in data if datum.kind is Kind.BROADCAST]
    fixed = [datum.kind if datum.kind in free else (datum.kind, datum.checksum()) for datum in data]
    placements = [lowering.placement_of(datum.array) for datum in hoisted]
    context, options = hooks.settings()
    surroundings = call.signature, context, Equal(options), rules, is_exact, is_opaque
    key = Key(outline.key, surroundings, *functions, *placements, *shapes, *fixed)
    return Keyed(key, outline, data, is_opaque)


def _is_opaque(part: Outline) -> bool:
    # A primitive may differentiate its jaxpr while it is lowered.
    may_use_rules = any(
        inner.parameter is None
        and inner.outline.has_rules
        and part.eqns[inner.equation].primitive.name != "shard_map"
        for inner in part.inner
    )
    is_understood = all(map(primitives.lowers_purely, {eqn.primitive for eqn in part.eqns}))
    return may_use_rules or bool(part.parameters.foreign) or not is_understood


def _function_token(found: Deferred) -> Token:
    """None for a function that lowering may call, and that may do anything."""
    role, function = found
    if role is Role.RULE:
        return role
    if role is Role.CALLBACK:
        return shared_callback_token(function)
    is_fixed = (
        type(function) is FunctionType and is_jax_function(function) and not function.__closure__
    )
    return Same(function) if is_fixed else None

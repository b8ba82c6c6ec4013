"""All that decides a program's executable, apart from the data that may become arguments."""

from collections.abc import Hashable
from typing import NamedTuple

from jitonce._compat import hooks, lowering
from jitonce._compat.lowering import Call
from jitonce._compat.primitives import RuleState
from jitonce._programs.data import Datum, Kind, data_of, places_of
from jitonce._programs.opacity import function_token, has_opaque_lowering
from jitonce._programs.outline import Outline, Purpose, outline_of
from jitonce._programs.tokens import Equal, Key


class Keyed(NamedTuple):
    key: Key  # of its family
    lasting_key: Key  # the same without its functions, which are new in each process
    settings: Hashable  # the part of it that is neither the program nor its placement
    rules: RuleState
    outline: Outline
    data: list[Datum]
    is_opaque: bool  # Lowering it runs code that the key cannot vouch for.


def keyed(call: Call, rules: RuleState, is_exact: bool) -> Keyed:
    """With `is_exact`, no constant becomes an argument. Raises an exception if there is no key."""
    outline = outline_of(call.jaxpr, Purpose.LOWER)
    data, parts = data_of(outline), outline.each()
    functions = [function_token(found) for part in parts for found in part.parameters.functions]
    hoisted = [datum for datum in data if datum.kind is Kind.HOISTED]
    is_opaque = (
        rules.is_patched
        or None in functions
        or any(map(has_opaque_lowering, parts))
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
    settings = context, Equal(options), rules
    surroundings = call.signature, settings, is_exact, is_opaque
    lasting = Key(outline.key, surroundings, *placements, *shapes, *fixed)
    return Keyed(Key(lasting, *functions), lasting, settings, rules, outline, data, is_opaque)

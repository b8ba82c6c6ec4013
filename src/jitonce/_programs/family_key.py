"""The key of a family: all that decides an executable, apart from data that may be lifted."""

import sys
from collections.abc import Hashable
from types import FrameType
from typing import NamedTuple

from jitonce._compat import hooks, lowering, patches
from jitonce._compat.lowering import PendingLowering
from jitonce._compat.primitives import RuleState
from jitonce._origin import is_installed
from jitonce._programs.data import Datum, DatumKind, data_of, places_of
from jitonce._programs.opacity import function_token, has_opaque_lowering
from jitonce._programs.outline import KeyPurpose, Outline, outline_of
from jitonce._programs.padded.decline import PadDeclineReason
from jitonce._programs.padded.request import PadRequest
from jitonce._programs.tokens import Equal, Key


class KeyedProgram(NamedTuple):
    """A traced program, split into its family's key and its data."""

    key: Key  # of its family
    key_without_functions: Key  # the same without its functions, which are new in each process
    settings: Hashable  # the part of it that is neither the program nor its placement
    rules: RuleState
    outline: Outline
    data: list[Datum]
    is_opaque: bool  # Lowering it runs code that the key does not cover.


def forbids_lifting(call: PendingLowering, rules: RuleState) -> bool:
    """Whether the rules in `exact`, which assume JAX's own lowering and options, cannot apply."""
    return rules.is_patched or call.has_compiler_options()


def keyed_program(call: PendingLowering, rules: RuleState, is_exact: bool) -> KeyedProgram:
    """Splits a call into key and data, or raises an exception if it has no key.

    With `is_exact`, the data are part of the key, so no constant becomes an argument.
    """
    outline = outline_of(call.jaxpr, KeyPurpose.LOWER)
    data, parts = data_of(outline), outline.each()
    functions = [function_token(found) for part in parts for found in part.parameters.functions]
    hoisted = [datum for datum in data if datum.kind is DatumKind.HOISTED]
    is_opaque = (
        rules.is_patched
        or patches.is_jax_patched()
        or None in functions
        or any(map(has_opaque_lowering, parts))
        or any(datum.kind is DatumKind.LEFT_TO_JAX for datum in data)
        or (
            bool(hoisted)
            and any(
                d.kind is DatumKind.HOISTED and not at for d, at in zip(data, places_of(outline))
            )
        )
    )
    free = (DatumKind.HOISTED,) if is_exact else tuple(DatumKind)
    shapes = [datum.array.shape for datum in data if datum.kind is DatumKind.BROADCAST]
    fixed = [datum.kind if datum.kind in free else (datum.kind, datum.checksum()) for datum in data]
    placements = [lowering.placement_of(datum.array) for datum in hoisted]
    context, options = hooks.settings()
    settings = context, Equal(options), rules
    surroundings = call.signature, settings, is_exact, is_opaque
    without_functions = Key(outline.key, surroundings, *placements, *shapes, *fixed)
    return KeyedProgram(
        Key(without_functions, *functions),
        without_functions,
        settings,
        rules,
        outline,
        data,
        is_opaque,
    )


def padding_request(call: PendingLowering, program: KeyedProgram, is_watched: bool) -> PadRequest:
    """Makes the request to pad a call that has no executable for its real sizes."""
    obstacle = None
    if call.places_itself() or call.has_compiler_options():
        obstacle = PadDeclineReason.PLACEMENT
    elif is_watched:
        obstacle = PadDeclineReason.WATCHED
    caller = _caller(sys._getframe()) if call.is_operation() else None
    parts = call.name, call.jaxpr, program.outline, call.arguments, call.donated()
    return PadRequest(*parts, (call.name, program.settings), obstacle, caller)


def _caller(frame: FrameType | None) -> Hashable:
    """Keys the stack up to the user's line.

    All code shares an operation such as `add`, and two uses of it must not look like one varying
    size.
    """
    stack = []
    while frame is not None:
        stack.append((frame.f_code, frame.f_lasti))
        frame = frame.f_back if is_installed(frame.f_globals) else None
    return Key(*stack)

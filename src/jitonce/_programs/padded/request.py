"""A traced program that is about to be compiled, and whether it may be padded at all."""

import collections
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jitonce._compat import devices, primitives, transfers
from jitonce._programs.data import Datum, DatumKind, data_of
from jitonce._programs.opacity import function_token, has_opaque_lowering
from jitonce._programs.outline import KeyPurpose, Outline, outline_of
from jitonce._programs.padded.body import Body
from jitonce._programs.padded.decline import NoRule, PadDeclineReason, require
from jitonce._programs.padded.sizes import sizes_of
from jitonce._programs.tokens import Key


class PadRequest(NamedTuple):
    name: str
    jaxpr: Any
    outline: Outline  # as for lowering
    arguments: Sequence[Any]
    donated: tuple[int, ...]
    surroundings: Hashable  # all else that its executable depends on
    obstacle: PadDeclineReason | None  # that its options hold
    caller: Hashable = None  # Sizes count as varying only among the calls of one.


class SplitRequest:
    """A request, parted into its family's key, its sizes and its data."""

    def __init__(self, request: PadRequest) -> None:
        self.request, self.outline = request, request.outline
        if any(e.primitive.name in primitives.COMPOSITE for e in self._equations()):
            self.outline = outline_of(request.jaxpr, KeyPurpose.PAD)
        self.data = list(map(_in_full, data_of(self.outline)))
        structure, self.sizes, self.is_axis = sizes_of(self.outline)
        self._inputs = [
            *[d.array for d in self.data if d.kind is DatumKind.HOISTED],
            *request.arguments,
        ]
        home = devices.home_of(self._inputs)
        self.device, self.is_committed = devices.place_of(home)[0], home is not None
        held = [part.parameters for part in self.outline.each()]
        self._functions = [function_token(found) for part in held for found in part.functions]
        self._objects = [item for part in held for item in part.objects]
        place = self.device, self.is_committed, self._obstacle()
        self.lasting_key = Key(structure, request.donated, request.surroundings, *place)
        self.key = Key(self.lasting_key, *self._functions)

    def _equations(self) -> list[Any]:
        return [eqn for part in self.outline.each() for eqn in part.eqns]

    def _obstacle(self) -> PadDeclineReason | None:
        committed = devices.committed_among(self._inputs)
        is_plain = all(transfers.lies_plainly(array, self.device) for array in committed)
        if not is_plain or devices.names_a_place(self._objects) or devices.is_under_mesh():
            return PadDeclineReason.PLACEMENT
        if any(datum.kind is DatumKind.LEFT_TO_JAX for datum in self.data):
            return PadDeclineReason.TYPE
        if None in self._functions or any(map(has_opaque_lowering, self.outline.each())):
            return PadDeclineReason.OPAQUE
        if not are_usual(self.request.arguments, self.request.donated):
            return PadDeclineReason.ARGUMENT
        return self.request.obstacle

    def check(self, body: Body) -> None:
        """Raises `NoRule` for what stands in the way besides the equations' rules."""
        if (reason := self._obstacle()) is not None:
            blamed = (
                [max(self._equations(), key=_opacity)] if reason is PadDeclineReason.OPAQUE else []
            )
            raise NoRule(reason, blamed)
        # JAX would warn of such an argument, and keep it.
        given, results = (
            collections.Counter((slot.shape, slot.aval.dtype) for slot in slots)
            for slots in ([body.inputs[at] for at in self.request.donated], body.results)
        )
        require(given <= results, PadDeclineReason.DONATION)


def are_usual(arguments: Sequence[Any], donated: Sequence[int]) -> bool:
    """JAX takes a deleted array that it does not read, and refuses to read one that it donates."""
    arrays = [argument for argument in arguments if isinstance(argument, jax.Array)]
    if any(array.is_deleted() for array in arrays):
        return False
    uses = collections.Counter(map(id, arrays)) if donated else {}
    return all(uses.get(id(arguments[at]), 0) < 2 for at in donated)


def _opacity(eqn: Any) -> tuple[bool, bool]:
    """Greatest for the equation that is likeliest to have made its program opaque."""
    holds_code = eqn.primitive.name != "jit" and any(map(callable, eqn.params.values()))
    return not primitives.is_trusted(eqn.primitive), holds_code


def _in_full(datum: Datum) -> Datum:
    """The part of a broadcast does not say along which axes it lies."""
    if datum.kind is DatumKind.BROADCAST and datum.array.size:
        return Datum(datum.aval, np.broadcast_to(datum.array, datum.aval.shape))
    return datum

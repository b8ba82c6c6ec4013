"""A traced program that is about to be compiled, and whether it may be padded at all."""

import collections
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import jax
import numpy as np

from jitonce._compat import devices, primitives, transfers
from jitonce._compat.types import ClosedJaxpr, JaxprEqn
from jitonce._programs.data import Datum, DatumKind, data_of
from jitonce._programs.opacity import function_token, has_opaque_lowering
from jitonce._programs.outline import KeyPurpose, Outline, outline_of
from jitonce._programs.padded.body import Body
from jitonce._programs.padded.decline import CannotPad, PadDeclineReason, require
from jitonce._programs.padded.sizes import sizes_of
from jitonce._programs.tokens import Key


class PadRequest(NamedTuple):
    """A traced program with its arguments, for which a padded executable is wanted."""

    name: str
    jaxpr: ClosedJaxpr
    outline: Outline  # read with `KeyPurpose.LOWER`
    arguments: Sequence[object]
    donated: tuple[int, ...]
    extra_key: Hashable  # all else that its executable depends on
    obstacle: PadDeclineReason | None  # if the options of the call rule out padding
    caller: Hashable = None  # Sizes count as varying only among one caller's calls.


class SplitRequest:
    """A request, split into its family's key, its sizes and its data."""

    def __init__(self, request: PadRequest) -> None:
        self.request, self.outline = request, request.outline
        if any(e.primitive.name in primitives.COMPOSITE for e in self._equations()):
            self.outline = outline_of(request.jaxpr, KeyPurpose.PAD)
        self.data = list(map(_expanded, data_of(self.outline)))
        structure, self.sizes, self.is_axis = sizes_of(self.outline)
        self._inputs = [
            *[d.array for d in self.data if d.kind is DatumKind.HOISTED],
            *request.arguments,
        ]
        sharding = devices.committed_sharding(self._inputs)
        self.device, self.is_committed = devices.devices_of(sharding)[0], sharding is not None
        held = [part.parameters for part in self.outline.each()]
        self._functions = [function_token(found) for part in held for found in part.functions]
        self._objects = [item for part in held for item in part.objects]
        place = self.device, self.is_committed, self._obstacle()
        # This key holds across processes, as it leaves out the functions.
        self.lasting_key = Key(structure, request.donated, request.extra_key, *place)
        self.key = Key(self.lasting_key, *self._functions)

    def _equations(self) -> list[JaxprEqn]:
        return [eqn for part in self.outline.each() for eqn in part.eqns]

    def _obstacle(self) -> PadDeclineReason | None:
        committed = devices.committed_among(self._inputs)
        is_plain = all(transfers.has_default_placement(array, self.device) for array in committed)
        if not is_plain or devices.names_devices(self._objects) or devices.is_under_mesh():
            return PadDeclineReason.PLACEMENT
        if any(datum.kind is DatumKind.LEFT_TO_JAX for datum in self.data):
            return PadDeclineReason.TYPE
        if None in self._functions or any(map(has_opaque_lowering, self.outline.each())):
            return PadDeclineReason.OPAQUE
        if not are_plain_arguments(self.request.arguments, self.request.donated):
            return PadDeclineReason.ARGUMENT
        return self.request.obstacle

    def check(self, body: Body) -> None:
        """Raises `CannotPad` if anything besides the equations' rules prevents padding."""
        if (reason := self._obstacle()) is not None:
            blamed = (
                [max(self._equations(), key=_opacity)] if reason is PadDeclineReason.OPAQUE else []
            )
            raise CannotPad(reason, blamed)
        # JAX would warn of a donated argument that fits no result, and keep it.
        given, results = (
            collections.Counter((atom.shape, atom.aval.dtype) for atom in atoms)
            for atoms in ([body.inputs[at] for at in self.request.donated], body.results)
        )
        require(given <= results, PadDeclineReason.DONATION)


def are_plain_arguments(arguments: Sequence[object], donated: Sequence[int]) -> bool:
    """Whether no argument is deleted, and none that is donated is passed twice.

    JAX accepts a deleted array that it does not read, and refuses to read one that it donates.
    """
    arrays = [argument for argument in arguments if isinstance(argument, jax.Array)]
    if any(array.is_deleted() for array in arrays):
        return False
    uses = collections.Counter(map(id, arrays)) if donated else {}
    return all(uses.get(id(arguments[at]), 0) < 2 for at in donated)


def _opacity(eqn: JaxprEqn) -> tuple[bool, bool]:
    """Greatest for the equation that is likeliest to have made its program opaque."""
    holds_code = eqn.primitive.name != "jit" and any(map(callable, eqn.params.values()))
    return not primitives.is_trusted(eqn.primitive), holds_code


def _expanded(datum: Datum) -> Datum:
    """Expands a broadcast to its full shape, since the stored part does not say on which axes."""
    if datum.kind is DatumKind.BROADCAST and datum.array.size:
        return Datum(datum.aval, np.broadcast_to(datum.array, datum.aval.shape))
    return datum

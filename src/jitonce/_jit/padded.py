"""`jit(pad=True)`: a trace that runs on a padded executable, in place of a program of its own."""

import weakref
from collections.abc import Iterable, Sequence
from typing import Any

from jitonce._compat import core, devices, transfers
from jitonce._compat.types import AbstractValue, ClosedJaxpr
from jitonce._programs.outline import KeyPurpose, outline_of
from jitonce._programs.padded import family
from jitonce._programs.padded.decline import PadDeclineReason
from jitonce._programs.padded.request import PadRequest
from jitonce._programs.program import CacheMiss, ProgramUser

_HARMLESS = frozenset({"donate_argnums", "inline", "keep_unused"})


def choose(
    name: str, jaxpr: ClosedJaxpr, inputs: Sequence[Any], options: dict[str, Any]
) -> family.PadChoice:
    """Decides whether a jaxpr runs on a padded executable. `options` are those of its `jax.jit`."""
    obstacle = None
    if not _HARMLESS.issuperset(options):
        obstacle = PadDeclineReason.PLACEMENT
    elif transfers.is_watched():
        obstacle = PadDeclineReason.WATCHED
    elif _dtypes(map(core.aval_of, inputs)) != _dtypes(jaxpr.in_avals):
        # A captured array may be wider than the jaxpr takes it to be.
        obstacle = PadDeclineReason.TYPE
    outline, donated = outline_of(jaxpr, KeyPurpose.LOWER), options.get("donate_argnums", ())
    context = name, core.trace_context()
    return family.choose(PadRequest(name, jaxpr, outline, inputs, donated, context, obstacle))


def _dtypes(avals: Iterable[AbstractValue]) -> list[object]:
    return [getattr(aval, "dtype", None) for aval in avals]


class PaddedProgram:
    """Stands in for a `Program`. Raises `CacheMiss` once its sizes deserve their own compile."""

    is_retired = False

    def __init__(
        self, runner: family.PaddedRunner, inputs: Sequence[Any], has_compiled: bool
    ) -> None:
        self.calls = int(not has_compiled)  # 0 only if this trace has caused the compile
        self.users: weakref.WeakSet[ProgramUser] = weakref.WeakSet()
        self._runner, self._signature = runner, _signature(inputs)

    def run(self, *inputs: Any) -> object:
        if not (_signature(inputs) == self._signature and self._runner.is_wanted(inputs)):
            raise CacheMiss
        return self.run_traced(inputs)

    def run_traced(self, inputs: Sequence[Any]) -> object:
        outputs = self._runner(inputs)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)


def _signature(inputs: Sequence[Any]) -> tuple[object, ...]:
    """The settings, placement and types of a call: all that JAX's own fast path would check."""
    places = [array.sharding for array in devices.committed_among(inputs)]
    settings = core.is_tracing(), core.trace_context(), core.jit_is_disabled()
    return settings, places, devices.default_device(), list(map(core.aval_of, inputs))

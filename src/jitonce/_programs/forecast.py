"""What `reuse` would have done with the programs that plain JAX compiles.

It takes the same keys, plans and padding rules, and compiles nothing. So it cannot know the little
that `reuse` learns from its own executables, or from how often a padded size is called.
"""

import operator
from collections.abc import Sequence
from types import CodeType, FunctionType
from typing import Any

import jax

from jitonce._compat import devices, hlo, hooks, jaxprs, lowering, quiet, serial, transfers
from jitonce._compat.primitives import LoweringRules
from jitonce._programs import family as exact
from jitonce._programs.bounded_cache import BoundedCache
from jitonce._programs.callbacks import is_from_jax
from jitonce._programs.digest import Digest
from jitonce._programs.keying import Keyed, forbids_lifting, keyed, padding_request
from jitonce._programs.padded import family as padded
from jitonce._programs.padded.decline import PadDecline
from jitonce._programs.padded.executable import Sketch
from jitonce._programs.padded.request import PadRequest, SplitRequest
from jitonce._programs.prediction import Prediction, ReuseOutcome
from jitonce._programs.tokens import Equal, Same, Token

_MAX_FAMILIES, _MAX_BYTES, _BYTES_PER_PART = 1024, 2**26, 2**10
# A forecast may take this share of its compile's time, or a moment. It is skipped if these rates,
# in seconds for an equation, an input and a byte of data, say that it would take longer.
_SHARE, _MOMENT_S, _RATES = 0.05, 0.002, (8e-6, 9e-6, 1e-9)
# A plan takes longer, so a family that plans have not helped is given up, and one with too many
# varying data, for which the time grows with their square.
_VAIN_PLANS, _MOST_VARYING = 3, 256
_MOST_STORED = 10**8  # bytes of data in a program. The store refuses entries of a few times that.


class _DataForecast(exact.Family):
    vain_plans = 0  # since one has last served


class _SizeForecast(padded.PaddedFamily):
    _executable = Sketch

    def _runner(self, *_: Any) -> bool:
        return True


class Forecaster:
    """It keeps none of the user's arrays or closures. One thread may use it at a time."""

    def __init__(self) -> None:
        self._data: BoundedCache[_DataForecast] = BoundedCache(_MAX_FAMILIES, _MAX_BYTES)
        self._sizes: BoundedCache[_SizeForecast] = BoundedCache(_MAX_FAMILIES, _MAX_BYTES)
        self._rules = LoweringRules()

    def prospect(
        self,
        arguments: Sequence[Any],
        jaxpr: Any,
        params: dict[str, Any],
        compiled: Any,
        digest: Digest,
        seconds: float,
    ) -> Prediction:
        """For a call of a `jit`, of which XLA has just made `compiled` in `seconds`."""
        data_bytes = sum(array.nbytes for array in digest.arrays)
        if hooks.obstacle() is not None or data_bytes > _MOST_STORED:
            return Prediction()
        cost = sum(map(operator.mul, _RATES, (digest.distinct, digest.width, data_bytes)))
        if cost > max(_SHARE * seconds, _MOMENT_S):
            return Prediction(is_stored=not (digest.is_opaque or digest.calls_the_host))
        call, is_watched = (
            lowering.PendingLowering(arguments, jaxpr, params),
            transfers.is_watched(),
        )
        with quiet.unobserved(), jax.transfer_guard("allow"):
            rules = self._rules.state(devices.platform(call.device))
            program = keyed(call, rules, forbids_lifting(call, rules))
            is_stored = _is_stored(call, program)
            if program.is_opaque or _holds_objects(program.key.tokens[1:]):
                return Prediction(is_stored=is_stored)
            family = self._data.setdefault(program.key, _sized(_DataForecast(), program))
            has_new_sizes, plain = not family.versions, _with_data(family, call, program, compiled)
            if not has_new_sizes:
                return Prediction(plain, plain, is_stored)
            outcome, refusal = self._with_sizes(padding_request(call, program, is_watched), program)
        unpadded = refusal and f"`{refusal.operation}`: {refusal.reason.value}"
        return Prediction(plain, outcome, is_stored, unpadded)

    def _with_sizes(
        self, request: PadRequest, program: Keyed
    ) -> tuple[ReuseOutcome, PadDecline | None]:
        reading = SplitRequest(request)
        family = self._sizes.setdefault(reading.key, _sized(_SizeForecast(), program))
        family.calls += 1
        choice = family.with_existing(reading) or family.with_new(reading, None)
        if choice.runner is None:
            return ReuseOutcome.COMPILES, choice.refusal
        return ReuseOutcome.PREPARES if choice.has_compiled else ReuseOutcome.SHARES, None


def _with_data(
    family: _DataForecast, call: lowering.PendingLowering, program: Keyed, compiled: Any
) -> ReuseOutcome:
    family.calls += 1
    data = program.data
    if family.find(data) is not None:
        family.vain_plans = 0
        return ReuseOutcome.SHARES
    if family.vain_plans >= _VAIN_PLANS:
        return ReuseOutcome.COMPILES
    pattern, setting = family.next_pattern(data), family.setting(call.device, len(call.devices) > 1)
    if len({entry for entry in pattern if isinstance(entry, int)}) > _MOST_VARYING:
        return ReuseOutcome.COMPILES
    if family.versions:
        setting = setting._replace(small_sizes=hlo.loops_of(compiled).small_sizes)
    plan = exact.rewrite(call.jaxpr, program.outline, data, pattern, setting).plan
    serves_later = plan.lifts() and not family.to_blame(plan)
    family.vain_plans += bool(family.versions)
    family.add(exact.Version(pattern, plan, None, 0.0, 0))
    return ReuseOutcome.PREPARES if serves_later else ReuseOutcome.COMPILES


def _sized(family: Any, program: Keyed) -> Any:
    family.size = _BYTES_PER_PART * (program.outline.equations + len(program.data))
    return family


def _is_stored(call: lowering.PendingLowering, program: Keyed) -> bool:
    eqns = [eqn for part in program.outline.each() for eqn in part.eqns]
    if any(map(jaxprs.calls_the_host, eqns)) and not serial.takes_callbacks(list(call.devices)):
        return False
    names = {eqn.primitive.name for eqn in eqns}
    return names.isdisjoint(("custom_partitioning", "inspect_sharding"))


def _holds_objects(token: Token) -> bool:
    """Whether a function's token holds more than code and modules."""
    if type(token) is tuple:
        return any(map(_holds_objects, token))
    if type(token) is not Same:
        return type(token) is Equal and not is_from_jax(type(token.value))
    held = token.value
    is_jaxs = type(held) is FunctionType and is_from_jax(held) and not held.__closure__
    return not (is_jaxs or type(held) is CodeType or _is_namespace(held))


def _is_namespace(value: Any) -> bool:
    return type(value) is dict and "__builtins__" in value

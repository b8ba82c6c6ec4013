"""Predicts what `reuse` would have done with the programs that plain JAX compiles.

It uses the same keys, plans and padding rules, and compiles nothing. So it cannot know the little
that `reuse` learns from its own executables, or from how often a padded size is called.
"""

import operator
from collections.abc import Sequence
from types import CodeType, FunctionType
from typing import Any, TypeVar

import jax

from jitonce._compat import devices, hlo, hooks, jaxprs, lowering, quiet, serialisation, transfers
from jitonce._compat.primitives import LoweringRules
from jitonce._compat.types import ClosedJaxpr
from jitonce._programs import family as exact
from jitonce._programs.bounded_cache import BoundedCache, CacheItem
from jitonce._programs.callbacks import is_from_jax
from jitonce._programs.digest import Digest
from jitonce._programs.family_key import (
    KeyedProgram,
    forbids_lifting,
    keyed_program,
    padding_request,
)
from jitonce._programs.padded import family as padded
from jitonce._programs.padded.decline import PadDecline
from jitonce._programs.padded.executable import PaddedTrace
from jitonce._programs.padded.request import PadRequest, SplitRequest
from jitonce._programs.prediction import Prediction, ReuseOutcome
from jitonce._programs.tokens import Equal, Same, Token

_MAX_FAMILIES, _MAX_BYTES, _BYTES_PER_PART = 1024, 2**26, 2**10
# A prediction may take this share of its compile's time, or else this minimum. It is skipped if
# these rates, in seconds for an equation, an input and a byte of data, say that it takes longer.
_BUDGET_SHARE, _MIN_BUDGET_S, _RATES = 0.05, 0.002, (8e-6, 9e-6, 1e-9)
# A plan takes longer, so a family that plans have not helped is given up, and one with too many
# varying data, for which the time grows with their square.
_MAX_UNUSED_PLANS, _MAX_VARYING = 3, 256
_MAX_STORED = 10**8  # bytes of data in a program. The store refuses entries of a few times that.

_FamilyT = TypeVar("_FamilyT", bound=CacheItem)


class _DataForecast(exact.Family):
    """A family whose versions have plans and no executables."""

    unused_plans = 0  # made since a version last served a program


class _SizeForecast(padded.PaddedFamily):
    """A padded family that chooses capacities and compiles nothing."""

    _executable = PaddedTrace

    def _runner(self, *_: object) -> bool:
        return True


class Forecaster:
    """Makes a prediction for each compile, from caches of families like those of `reuse`.

    It keeps none of the user's arrays or closures. One thread may use it at a time.
    """

    def __init__(self) -> None:
        self._data: BoundedCache[_DataForecast] = BoundedCache(_MAX_FAMILIES, _MAX_BYTES)
        self._sizes: BoundedCache[_SizeForecast] = BoundedCache(_MAX_FAMILIES, _MAX_BYTES)
        self._rules = LoweringRules()

    def predict(
        self,
        arguments: Sequence[object],
        jaxpr: ClosedJaxpr,
        params: dict[str, Any],
        compiled: Any,
        digest: Digest,
        seconds: float,
    ) -> Prediction:
        """Predicts for a call of a `jit`, of which XLA has just made `compiled` in `seconds`."""
        data_bytes = sum(array.nbytes for array in digest.arrays)
        if hooks.obstacle() is not None or data_bytes > _MAX_STORED:
            return Prediction()
        cost = sum(map(operator.mul, _RATES, (digest.distinct, digest.width, data_bytes)))
        if cost > max(_BUDGET_SHARE * seconds, _MIN_BUDGET_S):
            return Prediction(is_stored=not (digest.is_opaque or digest.calls_the_host))
        call = lowering.PendingLowering(arguments, jaxpr, params)
        is_watched = transfers.is_watched()
        with quiet.unobserved(), jax.transfer_guard("allow"):
            rules = self._rules.state(devices.platform(call.device))
            program = keyed_program(call, rules, forbids_lifting(call, rules))
            is_stored = _is_stored(call, program)
            if program.is_opaque or _holds_objects(program.key.tokens[1:]):
                return Prediction(is_stored=is_stored)
            family = self._data.setdefault(program.key, _sized(_DataForecast(), program))
            has_new_sizes, plain = not family.versions, _with_data(family, call, program, compiled)
            if not has_new_sizes:
                return Prediction(plain, plain, is_stored)
            outcome, decline = self._with_sizes(padding_request(call, program, is_watched), program)
        unpadded = decline and f"`{decline.operation}`: {decline.reason.value}"
        return Prediction(plain, outcome, is_stored, unpadded)

    def _with_sizes(
        self, request: PadRequest, program: KeyedProgram
    ) -> tuple[ReuseOutcome, PadDecline | None]:
        """Predicts the outcome under `pad`, with the reason if padding is declined."""
        split = SplitRequest(request)
        family = self._sizes.setdefault(split.key, _sized(_SizeForecast(), program))
        family.calls += 1
        choice = family.with_existing(split) or family.with_new(split, None)
        if choice.runner is None:
            return ReuseOutcome.COMPILES, choice.decline
        return ReuseOutcome.PREPARES if choice.has_compiled else ReuseOutcome.SHARES, None


def _with_data(
    family: _DataForecast, call: lowering.PendingLowering, program: KeyedProgram, compiled: Any
) -> ReuseOutcome:
    """Predicts the outcome without `pad`, and adds the version that `reuse` would compile."""
    family.calls += 1
    data = program.data
    if family.find(data) is not None:
        family.unused_plans = 0
        return ReuseOutcome.SHARES
    if family.unused_plans >= _MAX_UNUSED_PLANS:
        return ReuseOutcome.COMPILES
    pattern, setting = family.next_pattern(data), family.setting(call.device, len(call.devices) > 1)
    if len({entry for entry in pattern if isinstance(entry, int)}) > _MAX_VARYING:
        return ReuseOutcome.COMPILES
    if family.versions:
        setting = setting._replace(small_sizes=hlo.loops_of(compiled).small_sizes)
    plan = exact.rewrite(call.jaxpr, program.outline, data, pattern, setting).plan
    serves_later = plan.lifts() and not family.changed_declines(plan)
    family.unused_plans += bool(family.versions)
    family.add(exact.FamilyVersion(pattern, plan, None, 0.0, 0))
    return ReuseOutcome.PREPARES if serves_later else ReuseOutcome.COMPILES


def _sized(family: _FamilyT, program: KeyedProgram) -> _FamilyT:
    """Gives `family` an estimate of its size in bytes, and returns it."""
    family.size = _BYTES_PER_PART * (program.outline.equations + len(program.data))
    return family


def _is_stored(call: lowering.PendingLowering, program: KeyedProgram) -> bool:
    """Whether the store could keep this program's executable."""
    eqns = [eqn for part in program.outline.each() for eqn in part.eqns]
    if any(map(jaxprs.calls_the_host, eqns)) and not serialisation.takes_callbacks(
        list(call.devices)
    ):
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


def _is_namespace(value: object) -> bool:
    return type(value) is dict and "__builtins__" in value

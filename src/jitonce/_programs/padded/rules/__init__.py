"""The table of padding rules. Each keeps padding from affecting its result's real elements."""

from jitonce._compat import jaxprs
from jitonce._programs.padded.body import Equation
from jitonce._programs.padded.context import PadRule
from jitonce._programs.padded.decline import CannotPad, PadDeclineReason, require
from jitonce._programs.padded.rules import (
    control,
    draws,
    elementwise,
    indexing,
    linalg,
    reductions,
    shapes,
    windows,
)

# These apply whether or not anything varies.
_ALWAYS = {**control.RULES, **elementwise.RULES}
RULES: dict[str, PadRule] = {
    **_ALWAYS,
    **shapes.RULES,
    **reductions.RULES,
    **indexing.RULES,
    **windows.RULES,
    **linalg.RULES,
    **draws.RULES,
}


def rule_for(equation: Equation) -> PadRule:
    name = equation.eqn.primitive.name
    if name in _ALWAYS:
        return _ALWAYS[name]
    require(not any(body.varies for _, body in equation.bodies), PadDeclineReason.NO_RULE)
    if not equation.varies:
        return elementwise.unchanged
    if name not in RULES:
        raise CannotPad(
            PadDeclineReason.CALLBACK
            if jaxprs.calls_the_host(equation.eqn)
            else PadDeclineReason.NO_RULE
        )
    return RULES[name]

"""Constant arrays in a loop that XLA compiles whole, as on the CPU if an iteration is small.

Elsewhere a kernel is passed such an array. Here LLVM sees it, and unrolls the work on a short one,
so it treats each element as a number.
"""

import numpy as np

from jitonce._compat import jaxprs
from jitonce._programs.exact.context import (
    DeclineReason,
    ExactContext,
    ValueConstraints,
    operand_forms,
)
from jitonce._programs.exact.forms import NONE, RANGED, STATIC, Form, Forms, XlaValue, join
from jitonce._programs.exact.host import HostExpr
from jitonce._programs.exact.rules import ALIASES, RULES, ExactRule

_SEEN = (Form.CONSTANT, Form.PARTLY)
_SPECIAL = (0, 1, 2)
# These only move the elements of their first operand, or take those that the program picks.
_MOVING = ("dynamic_slice", "gather", "slice", "transpose", "rev", "concatenate", "stack")
_FUNCTIONS = "tanh logistic erf exp expm1 log log1p sin cos pow rsqrt"
_PLAIN = {*RULES, *ALIASES, *jaxprs.BODIES}.difference(_FUNCTIONS.split())
_SURELY_UNROLLED = 128  # instructions, which is half of where LLVM was seen to stop
_OVERHEAD = 7  # instructions for each element, besides its arithmetic


def as_numbers(ctx: ExactContext, rule: ExactRule, forms: Forms) -> Forms:
    """Adds the rules for numbers to the `forms` that the equation's own rule has found."""
    name = ctx.eqn.primitive.name
    if rule.only_reshapes or (rule.is_kernel and name != "dot_general"):
        return forms
    operands = ctx.operands[1:] if name in _MOVING else ctx.operands
    candidates = NONE.union(*[_constants(operand) for operand in operands])
    seen = frozenset(expr for expr in candidates if _is_seen(ctx, expr))
    floats = frozenset(expr for expr in seen if ctx.values[expr].dtype.kind == "f")
    if seen:
        ctx.decline(DeclineReason.BRANCH, seen - floats)
        ctx.constrain(floats, ValueConstraints(special=set(_SPECIAL), is_by_element=True))
    if rule.is_kernel or not seen:
        return forms
    varying = frozenset(expr for expr in floats if expr.sources)
    if _may_unroll_otherwise(ctx):
        ctx.decline(DeclineReason.FUSED, varying)
    others = XlaValue(join(*[o.forms for o in ctx.operands if seen.isdisjoint(o.exprs(*STATIC))]))
    if others.may_be(Form.PARTLY) and ctx.may_be(*STATIC):
        ctx.decline(DeclineReason.MERGED, varying | others.exprs(Form.PARTLY))
    found = {Form.DOWNSTREAM: varying}
    if Form.PRODUCT in forms:  # Any element may be negative, and a sum of them all is reordered.
        found |= {Form.PRODUCT: varying, Form.NEGATED: NONE}
    if others.may_be(*RANGED, Form.INDEXED):
        if name in ("add", "add_any", "sub", "mul", "div"):
            found[Form.BOUNDED] = varying | others.exprs(*RANGED)
        else:
            ctx.decline(DeclineReason.BRANCH, varying | others.exprs(*RANGED, *STATIC))
    # An element that is compiled in may make the operation vanish.
    may_vanish = any(np.isin(abs(ctx.values[expr]), _SPECIAL).any() for expr in floats)
    return join(forms, found, XlaValue(operand_forms(ctx)).without(*STATIC) if may_vanish else {})


def _may_unroll_otherwise(ctx: ExactContext) -> bool:
    """Whether LLVM may unroll this work for a constant array, and not for an argument.

    It unrolls a little more for a constant. Around a function such as `tanh`, what it has unrolled
    is then fused in another way.
    """
    loop, size = ctx.setting.loop, getattr(ctx.result, "size", 1)
    assert loop is not None
    is_plain = all(eqn.primitive.name in _PLAIN for part in loop.each() for eqn in part.eqns)
    return not is_plain and size * (loop.equations + _OVERHEAD) > _SURELY_UNROLLED


def _constants(operand: XlaValue) -> frozenset[HostExpr]:
    return operand.exprs(*_SEEN) | ({operand.expr} if operand.expr else NONE)


def _is_seen(ctx: ExactContext, expr: HostExpr) -> bool:
    """Whether LLVM may see this array's elements, since a small loop has an array of its size."""
    value = ctx.values[expr]
    return value.size > 1 and value.size in ctx.setting.small_sizes

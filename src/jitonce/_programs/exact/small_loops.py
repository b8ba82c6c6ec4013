"""Constant arrays in a loop that XLA compiles whole, as it does on the CPU if a turn is small.

Elsewhere a kernel is handed such an array. Here LLVM sees it, and writes out the work on a short
one, so each element is a number to it.
"""

import numpy as np

from jitonce._compat import jaxprs
from jitonce._programs.exact.context import DeclineReason, Demands, ExactContext, passed_on
from jitonce._programs.exact.forms import NONE, STATIC, Form, Forms, XlaValue, join
from jitonce._programs.exact.host import HostExpr
from jitonce._programs.exact.rules import ALIASES, RULES, Rule

_SEEN = (Form.CONSTANT, Form.PARTLY)
_RANGED = (Form.POSITIVE, Form.BOUNDED)
_SPECIAL = (0, 1, 2)
# These only move the elements of their first operand, or take those that the program picks.
_MOVING = ("dynamic_slice", "gather", "slice", "transpose", "rev", "concatenate", "stack")
_FUNCTIONS = "tanh logistic erf exp expm1 log log1p sin cos pow rsqrt"
_PLAIN = {*RULES, *ALIASES, *jaxprs.BODIES}.difference(_FUNCTIONS.split())
_SURELY_WRITTEN_OUT = 128  # instructions, which is half of where LLVM was seen to stop
_OVERHEAD = 7  # instructions for each element, besides its arithmetic


def as_numbers(step: ExactContext, rule: Rule, forms: Forms) -> Forms:
    """Adds the rules for numbers to the `forms` that the equation's own rule has found."""
    name = step.eqn.primitive.name
    if rule.only_reshapes or (rule.is_kernel and name != "dot_general"):
        return forms
    operands = step.operands[name in _MOVING :]
    candidates = NONE.union(*[_constants(operand) for operand in operands])
    seen = frozenset(node for node in candidates if _is_seen(step, node))
    floats = frozenset(node for node in seen if step.values[node].dtype.kind == "f")
    if seen:
        step.decline(DeclineReason.BRANCH, seen - floats)
        step.demand(floats, Demands(special=set(_SPECIAL), is_by_element=True))
    if rule.is_kernel or not seen:
        return forms
    varying = frozenset(node for node in floats if node.sources)
    if _may_unroll_otherwise(step):
        step.decline(DeclineReason.FUSED, varying)
    others = XlaValue(join(*[o.forms for o in step.operands if seen.isdisjoint(o.nodes(*STATIC))]))
    if others.may_be(Form.PARTLY) and step.may_be(*STATIC):
        step.decline(DeclineReason.MERGED, varying | others.nodes(Form.PARTLY))
    found = {Form.DOWNSTREAM: varying}
    if Form.PRODUCT in forms:  # Any element may be negative, and a sum of them all is reordered.
        found |= {Form.PRODUCT: varying, Form.NEGATED: NONE}
    if others.may_be(*_RANGED, Form.INDEXED):
        if name in ("add", "add_any", "sub", "mul", "div"):
            found[Form.BOUNDED] = varying | others.nodes(*_RANGED)
        else:
            step.decline(DeclineReason.BRANCH, varying | others.nodes(*_RANGED, *STATIC))
    # An element that is compiled in may make the operation vanish.
    may_vanish = any(np.isin(abs(step.values[node]), _SPECIAL).any() for node in floats)
    return join(forms, found, XlaValue(passed_on(step)).without(*STATIC) if may_vanish else {})


def _may_unroll_otherwise(step: ExactContext) -> bool:
    """LLVM writes out a little more work for a constant array than for an argument.

    Around a function such as `tanh`, what it has written out is then fused in another way.
    """
    loop, size = step.setting.loop, getattr(step.result, "size", 1)
    assert loop is not None
    is_plain = all(eqn.primitive.name in _PLAIN for part in loop.each() for eqn in part.eqns)
    return not is_plain and size * (loop.equations + _OVERHEAD) > _SURELY_WRITTEN_OUT


def _constants(operand: XlaValue) -> frozenset[HostExpr]:
    return operand.nodes(*_SEEN) | ({operand.node} if operand.node else NONE)


def _is_seen(step: ExactContext, node: HostExpr) -> bool:
    value = step.values[node]
    return value.size > 1 and value.size in step.setting.small_sizes

"""Kernels that read one product or sum at two places of its array, as `y[1:] + y[:-1]` does.

LLVM may compute an element of it once for both, and then fuses other products with sums. Whether it
does can depend on any other value in that kernel being a constant.
"""

import collections
import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from jitonce._programs.exact import arrays
from jitonce._programs.exact.context import DeclineReason, ExactContext, operation_of
from jitonce._programs.exact.forms import NONE, STATIC, Form, Forms, Kernel, XlaValue, join
from jitonce._programs.exact.rules import Rule

_IN_PLACE, _ONE_ELEMENT = "in place", "one element"  # Single elements do not sway each other.


def followed(step: ExactContext, rule: Rule, forms: Forms, label: int) -> tuple[Forms, Kernel]:
    """The result's forms, and what it is computed from in its kernel."""
    forms, size = XlaValue(forms).without(Form.REREAD), _size(step.result)
    if rule.is_kernel or (rule.forms is arrays.reduction and size < _size(step.avals[0])):
        return forms, Kernel()
    terms: Mapping[int, Hashable] = {}
    is_reread, own = step.may_be(Form.REREAD), step.nodes(*STATIC)
    for position, (aval, operand) in enumerate(zip(step.avals, step.operands)):
        read = operand.kernel.terms
        if (rule.moves and _size(aval) > 1) or 1 < _size(aval) < size:
            read = dict.fromkeys(read, _ONE_ELEMENT if size == 1 else (id(step.eqn), position))
        joined = {**terms, **read}
        is_reread |= joined != {**read, **terms}
        terms = joined
    data = own.union(*[operand.kernel.data for operand in step.operands])
    moved = data if rule.moves else NONE.union(*[o.kernel.moved for o in step.operands])
    is_product = Form.PRODUCT in forms and not (rule.moves or rule.only_reshapes)
    if size > 1 and (is_product or (operation_of(step.eqn) == "add" and step.is_float())):
        terms = {**terms, label: _IN_PLACE}
        is_reread |= is_product and not own.isdisjoint(moved)  # It may repeat one from before.
    if not is_reread:
        return forms, Kernel(terms, data, moved)
    if varying := data | step.nodes(Form.DOWNSTREAM):
        step.decline(DeclineReason.FUSED, varying)
    return join(forms, {Form.REREAD: NONE}), Kernel()


def either(cases: Sequence[XlaValue]) -> Kernel:
    """For a result of a `cond`, whose branches XLA may put in its place."""
    terms, data, moved = zip(*[case.kernel for case in cases])
    return Kernel(dict(collections.ChainMap(*terms)), NONE.union(*data), NONE.union(*moved))


def _size(aval: Any) -> int:
    return math.prod(getattr(aval, "shape", ()))

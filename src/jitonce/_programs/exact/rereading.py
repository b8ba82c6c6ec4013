"""Kernels that read one product at two places of its array, as `y[1:] + y[:-1]` does.

LLVM may compute an element of it once for both, and then does not fuse it with a sum. Whether it
does can depend on any number in that kernel being a constant.
"""

import math
from typing import Any

from jitonce._programs.exact import arrays
from jitonce._programs.exact.forms import NONE, Form, Forms, Products, Value, join
from jitonce._programs.exact.rules import Rule
from jitonce._programs.exact.step import Reason, Step

_IN_PLACE, _ONE_ELEMENT = "in place", "one element"  # Single elements do not sway each other.


def followed(step: Step, rule: Rule, forms: Forms, label: int) -> tuple[Forms, Products]:
    """The result's forms, and the products that it is computed from in its kernel."""
    forms, size = Value(forms).without(Form.REREAD), _size(step.result)
    if rule.is_kernel or (rule.forms is arrays.reduction and size < _size(step.avals[0])):
        return forms, {}
    products: Products = {}
    is_reread = step.may_be(Form.REREAD)
    for position, (aval, operand) in enumerate(zip(step.avals, step.operands)):
        read = operand.products
        if (rule.moves and _size(aval) > 1) or 1 < _size(aval) < size:
            read = dict.fromkeys(read, _ONE_ELEMENT if size == 1 else (id(step.eqn), position))
        joined = {**products, **read}
        is_reread = is_reread or joined != {**read, **products}
        products = joined
    if is_reread:
        if numbers := step.nodes(Form.DOWNSTREAM):
            step.decline(Reason.FUSED, numbers)
        return join(forms, {Form.REREAD: NONE}), {}
    if Form.PRODUCT in forms and size > 1 and not (rule.moves or rule.only_reshapes):
        products = {**products, label: _IN_PLACE}
    return forms, products


def _size(aval: Any) -> int:
    return math.prod(getattr(aval, "shape", ()))

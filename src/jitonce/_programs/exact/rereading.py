"""Kernels that read one product or sum at two places of its array, as `y[1:] + y[:-1]` does.

LLVM may compute an element of it once for both, and then fuses other products with sums. Whether it
does can depend on any other value in that kernel being a constant.
"""

import collections
import math
from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING

from jitonce._programs.exact import arrays
from jitonce._programs.exact.context import DeclineReason, ExactContext, operation_of
from jitonce._programs.exact.forms import NONE, STATIC, Form, Forms, KernelContents, XlaValue, join
from jitonce._programs.exact.rules import ExactRule

if TYPE_CHECKING:
    from jitonce._compat.types import AbstractValue

_IN_PLACE, _ONE_ELEMENT = "in place", "one element"  # Single elements do not affect each other.


def track_kernel(
    ctx: ExactContext, rule: ExactRule, forms: Forms, label: int
) -> tuple[Forms, KernelContents]:
    """Returns a result's forms and the contents of its kernel, and declines data on a reread."""
    forms, size = XlaValue(forms).without(Form.REREAD), _size(ctx.result)
    if rule.is_kernel or (rule.forms is arrays.reduction and size < _size(ctx.avals[0])):
        return forms, KernelContents()
    terms: Mapping[int, Hashable] = {}
    is_reread, own = ctx.may_be(Form.REREAD), ctx.exprs(*STATIC)
    for position, (aval, operand) in enumerate(zip(ctx.avals, ctx.operands)):
        read = operand.kernel.terms
        if (rule.moves and _size(aval) > 1) or 1 < _size(aval) < size:
            read = dict.fromkeys(read, _ONE_ELEMENT if size == 1 else (id(ctx.eqn), position))
        joined = {**terms, **read}
        is_reread |= joined != {**read, **terms}
        terms = joined
    data = own.union(*[operand.kernel.data for operand in ctx.operands])
    moved = data if rule.moves else NONE.union(*[o.kernel.moved for o in ctx.operands])
    is_product = Form.PRODUCT in forms and not (rule.moves or rule.only_reshapes)
    if size > 1 and (is_product or (operation_of(ctx.eqn) == "add" and ctx.is_float())):
        terms = {**terms, label: _IN_PLACE}
        is_reread |= is_product and not own.isdisjoint(moved)  # It may repeat one from before.
    if not is_reread:
        return forms, KernelContents(terms, data, moved)
    if varying := data | ctx.exprs(Form.DOWNSTREAM):
        ctx.decline(DeclineReason.FUSED, varying)
    return join(forms, {Form.REREAD: NONE}), KernelContents()


def kernel_of_branches(cases: Sequence[XlaValue]) -> KernelContents:
    """Merges the kernel contents of a result of a `cond`, whose branches XLA may inline."""
    terms, data, moved = zip(*[case.kernel for case in cases])
    return KernelContents(dict(collections.ChainMap(*terms)), NONE.union(*data), NONE.union(*moved))


def _size(aval: "AbstractValue") -> int:
    return math.prod(getattr(aval, "shape", ()))

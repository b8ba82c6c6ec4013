"""What LLVM may know of a value's range. With that, a constant can settle a comparison outright.

The program then loses an arm of a select, which changes its speed and which products are fused.
"""

from jitonce._programs.exact.context import DeclineReason, ExactContext, ValueConstraints
from jitonce._programs.exact.forms import NONE, RANGED, STATIC, Form, Forms

_NEVER_NEGATIVE = ("abs", "exp", "sqrt", "rsqrt", "logistic", "square")
_OF_ANY_SIGN = ("log", "sin", "cos")


def range_of(ctx: ExactContext) -> Forms:
    """Returns the forms that describe the range of a result, unless it is only reshaped."""
    name, exprs = ctx.eqn.primitive.name, ctx.exprs(*RANGED, *STATIC)
    dtypes = [getattr(aval, "dtype", None) for aval in (*ctx.avals[:1], ctx.result)]
    if name == "iota" or getattr(dtypes[-1], "kind", None) == "b":
        return {}
    if any(getattr(dtype, "kind", "f") in "iu" for dtype in dtypes):
        wraps = name in ("add", "sub", "slice", "dynamic_slice", "gather")
        return {} if wraps and not ctx.may_be(Form.BOUNDED, Form.INDEXED) else {Form.BOUNDED: exprs}
    is_square = name == "mul" and len({operand.label for operand in ctx.operands}) == 1
    if name in _NEVER_NEGATIVE or is_square or (name == "integer_pow" and ctx.params["y"] % 2 == 0):
        return {Form.POSITIVE: NONE}
    first = 1 if name == "select_n" else 0
    positions = range(first, len(ctx.operands))
    ranged = [ctx.operands[i].may_be(*RANGED) or ctx.may_be_number(i) for i in positions]
    if not (any if name in ("max", "min") else all)(ranged) or name in _OF_ANY_SIGN:
        return {}
    positive = [_is_positive(ctx, i, or_zero=True) for i in positions if ranged[i - first]]
    if name == "sub" and all(positive) and not any(ctx.may_be_among(i, (0,)) for i in positions):
        return {}
    is_positive = all(positive) and name not in ("neg", "sub") and (name != "min" or all(ranged))
    return {Form.POSITIVE if is_positive else Form.BOUNDED: exprs}


def _is_positive(ctx: ExactContext, position: int, or_zero: bool = False) -> bool:
    """Whether all that may be known of an operand is that it is not negative."""
    operand, value = ctx.operands[position], ctx.value(position)
    if value is None:
        return operand.may_be(Form.POSITIVE) and not operand.may_be(Form.BOUNDED, *STATIC)
    return bool(value.flat[0].real > 0 or (or_zero and value.flat[0] == 0))


def keep_undecided(ctx: ExactContext) -> None:
    """Declines the numbers that could settle an operation's result, or make it vanish."""
    positions, exprs = range(len(ctx.operands)), ctx.exprs(*RANGED, *STATIC)
    ranged = [operand.may_be(*RANGED, Form.INDEXED) for operand in ctx.operands]
    is_known = all(ranged[i] or ctx.may_be_number(i) for i in positions)
    if not (any(ranged) and is_known) or all(operand.expr for operand in ctx.operands):
        return
    if ctx.may_be(Form.INDEXED) and not ctx.may_be(*RANGED):  # an iota as it is
        shortest = min((n for n in ctx.result.shape if n > 1), default=1)
        ctx.constrain(exprs, ValueConstraints(is_positive=True, limit=shortest - 1))
    elif len(positions) > 1 and all(_is_positive(ctx, i) for i in positions):
        ctx.constrain(exprs, ValueConstraints(is_positive=True))
    else:
        ctx.decline(DeclineReason.BRANCH, exprs)

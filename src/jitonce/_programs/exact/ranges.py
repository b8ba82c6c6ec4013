"""What LLVM may know of a value's range. With that, a constant can settle a comparison outright.

The program then loses an arm of a select, which changes its speed and which products are fused.
"""

from jitonce._programs.exact.context import DeclineReason, Demands, ExactContext
from jitonce._programs.exact.forms import NONE, STATIC, Form, Forms

_RANGED = (Form.POSITIVE, Form.BOUNDED)
_NEVER_NEGATIVE = ("abs", "exp", "sqrt", "rsqrt", "logistic", "square")
_OF_ANY_SIGN = ("log", "sin", "cos")


def range_of(step: ExactContext) -> Forms:
    """For the result of an operation that does more than reshape."""
    name, nodes = step.eqn.primitive.name, step.nodes(*_RANGED, *STATIC)
    dtypes = [getattr(aval, "dtype", None) for aval in (*step.avals[:1], step.result)]
    if name == "iota" or getattr(dtypes[-1], "kind", None) == "b":
        return {}
    if any(getattr(dtype, "kind", "f") in "iu" for dtype in dtypes):
        wraps = name in ("add", "sub", "slice", "dynamic_slice", "gather")
        return (
            {} if wraps and not step.may_be(Form.BOUNDED, Form.INDEXED) else {Form.BOUNDED: nodes}
        )
    is_square = name == "mul" and len({operand.label for operand in step.operands}) == 1
    if (
        name in _NEVER_NEGATIVE
        or is_square
        or (name == "integer_pow" and step.params["y"] % 2 == 0)
    ):
        return {Form.POSITIVE: NONE}
    first = 1 if name == "select_n" else 0
    positions = range(first, len(step.operands))
    ranged = [step.operands[i].may_be(*_RANGED) or step.may_be_number(i) for i in positions]
    if not (any if name in ("max", "min") else all)(ranged) or name in _OF_ANY_SIGN:
        return {}
    positive = [_is_positive(step, i, or_zero=True) for i in positions if ranged[i - first]]
    if name == "sub" and all(positive) and not any(step.may_be_among(i, (0,)) for i in positions):
        return {}
    is_positive = all(positive) and name not in ("neg", "sub") and (name != "min" or all(ranged))
    return {Form.POSITIVE if is_positive else Form.BOUNDED: nodes}


def _is_positive(step: ExactContext, position: int, or_zero: bool = False) -> bool:
    """Whether all that may be known of an operand is that it is not negative."""
    operand, value = step.operands[position], step.value(position)
    if value is None:
        return operand.may_be(Form.POSITIVE) and not operand.may_be(Form.BOUNDED, *STATIC)
    return bool(value.flat[0].real > 0 or (or_zero and value.flat[0] == 0))


def keep_open(step: ExactContext) -> None:
    """Declines the numbers that could settle an operation's result, or make it vanish."""
    positions, nodes = range(len(step.operands)), step.nodes(*_RANGED, *STATIC)
    ranged = [operand.may_be(*_RANGED, Form.INDEXED) for operand in step.operands]
    is_known = all(ranged[i] or step.may_be_number(i) for i in positions)
    if not (any(ranged) and is_known) or all(operand.node for operand in step.operands):
        return
    if step.may_be(Form.INDEXED) and not step.may_be(*_RANGED):  # an iota as it is
        shortest = min((n for n in step.result.shape if n > 1), default=1)
        step.demand(nodes, Demands(is_positive=True, limit=shortest - 1))
    elif len(positions) > 1 and all(_is_positive(step, i) for i in positions):
        step.demand(nodes, Demands(is_positive=True))
    else:
        step.decline(DeclineReason.BRANCH, nodes)

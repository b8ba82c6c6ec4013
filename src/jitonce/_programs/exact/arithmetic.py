"""The rules for elementwise operations. Each declines what it must, and returns forms."""

from collections.abc import Callable, Sequence

import numpy as np

from jitonce._programs.exact.context import (
    DeclineReason,
    ExactContext,
    ValueConstraints,
    operand_forms,
    unknown,
)
from jitonce._programs.exact.forms import (
    ANYTHING,
    MERGING,
    NONE,
    STATIC,
    FoldStage,
    Form,
    Forms,
    XlaValue,
    join,
)
from jitonce._programs.exact.ranges import keep_undecided


def elementwise(ctx: ExactContext) -> Forms:
    """The rule for any elementwise operation.

    XLA moves one ahead of a broadcast if it can, and LLVM moves it into the arms of a select.
    """
    positions = range(len(ctx.operands))
    forms = {Form.BROADCAST: NONE} if all(map(ctx.is_broadcast, positions)) else {}
    partly = [operand.may_be(Form.PARTLY) for operand in ctx.operands]
    if any(partly) and all(partly[i] or ctx.may_be_number(i) for i in positions):
        ctx.decline(DeclineReason.MERGED, ctx.exprs(Form.PARTLY, *STATIC))
        forms[Form.PARTLY] = NONE
    return join(forms, _reshape_moved(ctx))


def _reshape_moved(ctx: ExactContext) -> Forms:
    """Declines a constant array that XLA would reshape, to move a reshape past the operation.

    XLA then makes other kernels than it would for an argument.
    """
    arrays = [operand for i, operand in enumerate(ctx.operands) if not ctx.is_smaller(i)]
    is_reshaped = any(array.may_be(Form.RESHAPED) for array in arrays)
    if not is_reshaped or not all(a.may_be(Form.RESHAPED, Form.BROADCAST, *STATIC) for a in arrays):
        return {}
    for position, operand in enumerate(ctx.operands):
        if ctx.is_non_uniform(position) and not ctx.is_smaller(position):
            ctx.decline(DeclineReason.MERGED, operand.exprs(Form.CONSTANT))
    return {Form.RESHAPED: NONE}


def _if_neutral(ctx: ExactContext, *magnitudes: float) -> Forms:
    """Returns the other operand's forms, if one may be a number that makes this a no-op."""
    return join(*[ctx.operands[1 - i].forms for i in (0, 1) if ctx.may_be_among(i, magnitudes)])


def _integer(ctx: ExactContext, *deciding: int) -> Forms:
    """The rule for integer arithmetic, whose result no rewriting changes.

    It matters only whether a number of a `deciding` magnitude may make the result a constant.
    """
    atoms = ctx.eqn.invars
    is_decided = any(ctx.may_be_among(position, deciding) for position in range(len(atoms)))
    if is_decided or (len(atoms) == 2 and atoms[0] is atoms[1]):
        return join(operand_forms(ctx), {Form.CONSTANT: NONE})
    return elementwise(ctx)


def bits(ctx: ExactContext) -> Forms:
    keep_undecided(ctx)
    return _integer(ctx, 0, 1)


def connective(deciding: bool) -> Callable[[ExactContext], Forms]:
    """Makes the rule for `and` or `or`.

    The truth value `deciding` fixes the result, and the other one makes the operation a no-op.
    """

    def rule(ctx: ExactContext) -> Forms:
        if ctx.result.dtype != bool:
            return bits(ctx)
        values = [ctx.value(position) for position in (0, 1) if ctx.may_be_number(position)]
        if any(value is None or value.flat[0] == deciding for value in values):
            return {Form.CONSTANT: NONE}
        return join(elementwise(ctx), _if_neutral(ctx))

    return rule


def addition(ctx: ExactContext) -> Forms:
    if not ctx.is_float():
        return _integer(ctx)
    left, right = ctx.operands
    is_difference = ctx.eqn.primitive.name == "sub"
    is_merged = left.may_be(Form.SHIFTED) and right.may_be(*STATIC)
    if is_merged or (right.may_be(Form.SHIFTED) and left.may_be(*STATIC) and not is_difference):
        ctx.decline(DeclineReason.MERGED, ctx.exprs(Form.SHIFTED, *STATIC))
    # LLVM makes `x + x` of `2 * x`.
    ctx.constrain(ctx.exprs(Form.PRODUCT), ValueConstraints(special={2}))
    if left.may_be(Form.PRODUCT) and right.may_be(Form.PRODUCT):
        # LLVM fuses the first. It sorts a sum's terms by what they load, but not a difference's.
        if is_difference and not ctx.may_be(Form.NEGATED):
            ctx.constrain(ctx.exprs(Form.PRODUCT), ValueConstraints(is_positive=True))
        else:
            ctx.decline(DeclineReason.FUSED, ctx.exprs(Form.DOWNSTREAM))
    forms = join(elementwise(ctx), _if_neutral(ctx, 0))
    if ctx.may_be_among(0, (0,)):
        forms = join(forms, {Form.NEGATED: NONE})
    if ctx.may_be(*STATIC):
        return join(forms, {Form.SHIFTED: ctx.exprs(*STATIC)})
    return forms


def _signs(ctx: ExactContext, *positions: int) -> Forms:
    """Returns the forms of a product or a quotient, which may be negated.

    LLVM takes the minus sign out of a negative number anywhere in one.
    """
    numbers = [position for position in positions if ctx.may_be_number(position)]
    values = map(ctx.value, numbers)
    is_negated = any(value is None or not value.flat[0].real > 0 for value in values)
    exprs = ctx.exprs(Form.PRODUCT).union(*[ctx.operands[i].exprs(*STATIC) for i in numbers])
    negated = {Form.NEGATED: NONE} if is_negated or ctx.may_be(Form.NEGATED) else {}
    return {Form.PRODUCT: exprs, **negated}


def factors(ctx: ExactContext, left: int, right: int) -> Forms:
    """Returns the forms of a product of two operands, and declines factors that may merge.

    XLA moves a constant factor next to another one, or to a broadcast.
    """
    operands = ctx.operands
    if operands[left].may_be(Form.POWER) and operands[right].may_be(Form.POWER):
        ctx.decline(DeclineReason.MERGED, ctx.exprs(Form.POWER, Form.SCALED, *STATIC))
        return ANYTHING
    forms = _signs(ctx, left, right)
    is_merged = any(
        operands[one].may_be(Form.SCALED)
        and (operands[other].may_be(Form.SCALED, *STATIC) or ctx.is_broadcast(other))
        for one, other in ((left, right), (right, left))
    )
    if is_merged:
        ctx.decline(DeclineReason.MERGED, ctx.exprs(Form.SCALED, *STATIC))
    is_scaled = is_merged or ctx.may_be(*STATIC)
    return join(forms, {Form.SCALED: ctx.exprs(*STATIC)} if is_scaled else {})


def product(ctx: ExactContext) -> Forms:
    if not ctx.is_float():
        return _integer(ctx, 0)
    selects = [operand.only(Form.PARTLY) for operand in ctx.operands]  # as by a truth value
    return join(factors(ctx, 0, 1), elementwise(ctx), _if_neutral(ctx, 1), *selects)


def quotient(ctx: ExactContext) -> Forms:
    """The rule for division. XLA makes a product where it can, and merges two quotients."""
    if not ctx.is_float():
        return rewritten_per_constant(ctx)
    dividend, divisor = ctx.operands
    is_inverted = divisor.may_be(Form.POWER, Form.QUOTIENT, *STATIC) or ctx.is_broadcast(1)
    forms = join(elementwise(ctx), factors(ctx, 0, 1) if is_inverted else _signs(ctx, 0, 1))
    if (
        divisor.expr is not None
        and divisor.folded <= FoldStage.FROM_THE_START
        and not ctx.is_static()
    ):
        ctx.divides_by_constant = ctx.result.dtype in (np.float32, np.float64)
    else:
        held = ctx.exprs(Form.QUOTIENT, Form.SCALED, Form.POWER, *STATIC)
        forms = join(forms, {Form.QUOTIENT: held})
        if ctx.may_be(Form.QUOTIENT):
            ctx.decline(DeclineReason.MERGED, held)
            return join(forms, ANYTHING if divisor.may_be(Form.QUOTIENT, *STATIC) else {})
        is_sure = divisor.expr is not None and divisor.folded is FoldStage.LATER
        # An array that a loop computes may be moved out of it, and is then no constant in there.
        if divisor.expr is not None and divisor.expr.datum is None and ctx.setting.loop:
            is_sure &= not ctx.value(1).ndim
        is_plain = ctx.result.dtype in (np.float32, np.float64) and not divisor.may_be(Form.POWER)
        ctx.divides_by_constant = is_sure and is_plain and not ctx.is_static()
    is_folded = ctx.is_static() and not divisor.may_be(Form.POWER)
    if divisor.may_be(*STATIC) and not (ctx.divides_by_constant or is_folded):
        ctx.decline(DeclineReason.FOLDED, divisor.exprs(*STATIC))
    return join(forms, dividend.forms if ctx.may_be_among(1, (1,)) else {})


def rewritten_per_constant(ctx: ExactContext) -> Forms:
    """The rule for `pow`, `rem` and integer `div`, which XLA rewrites for each constant."""
    ctx.decline(DeclineReason.FASTER, ctx.operands[1].exprs(*STATIC))
    ctx.decline(DeclineReason.MERGED, ctx.exprs(*MERGING))
    made = dict.fromkeys((Form.POWER, Form.PRODUCT, Form.NEGATED, Form.SCALED, Form.QUOTIENT), NONE)
    is_decided = any(ctx.may_be_among(position, (0, 1)) for position in (0, 1))
    left = XlaValue(operand_forms(ctx)).without(*STATIC)
    return join(left, made, {Form.CONSTANT: NONE} if is_decided else {})


def integer_power(ctx: ExactContext) -> Forms:
    """The rule for `integer_pow` and `square`, which JAX lowers to products of the base."""
    exponent = ctx.params.get("y", 2)
    if exponent in (0, 1):
        return join(unknown(ctx), {Form.CONSTANT: NONE})
    forms = join(factors(ctx, 0, 0), elementwise(ctx))
    if exponent > 0:
        return forms
    ctx.decline(DeclineReason.MERGED, ctx.exprs(Form.QUOTIENT))
    return join(forms, {Form.QUOTIENT: NONE})


def negation(ctx: ExactContext) -> Forms:
    return join(operand_forms(ctx), {Form.NEGATED: NONE})


def power(ctx: ExactContext) -> Forms:
    """The rule for roots and `exp`, which XLA may merge with logarithms, quotients and powers."""
    return join(elementwise(ctx), {Form.POWER: ctx.exprs(*Form), Form.PRODUCT: NONE})


def logarithm(ctx: ExactContext) -> Forms:
    if ctx.operands[0].may_be(Form.POWER):
        ctx.decline(DeclineReason.MERGED, ctx.exprs(Form.POWER))
        return ANYTHING
    return elementwise(ctx)


def logistic(ctx: ExactContext) -> Forms:
    """The rule for `logistic`, which JAX lowers to `1 / (1 + exp(-x))`."""
    return join(elementwise(ctx), {Form.QUOTIENT: NONE})


def magnitude(ctx: ExactContext) -> Forms:
    """The rule for `abs`, which XLA drops from non-negative values and the factors of a square."""
    keep_undecided(ctx)
    return join(elementwise(ctx), operand_forms(ctx))


def bound(ctx: ExactContext) -> Forms:
    # Two bounds on a float do not settle it, since it may be NaN.
    if not ctx.is_float() or ctx.may_be(Form.PRODUCT):
        keep_undecided(ctx)
    return join(elementwise(ctx), _if_neutral(ctx)) if ctx.is_float() else _integer(ctx)


def comparison(ctx: ExactContext) -> Forms:
    keep_undecided(ctx)
    return elementwise(ctx) if ctx.is_float() else _integer(ctx)


def conversion(ctx: ExactContext) -> Forms:
    """The rule for a cast, which turns a truth value into a select of 0 and 1.

    LLVM does an operation in a narrower type if its result is cast to that and its number fits.
    """
    before, after = ctx.avals[0].dtype, ctx.result.dtype
    if before.kind == after.kind == "f" and after.itemsize < before.itemsize:
        near = ctx.exprs(Form.SHIFTED, Form.SCALED, Form.QUOTIENT, Form.PARTLY)
        if numbers := near & ctx.exprs(Form.DOWNSTREAM):
            ctx.decline(DeclineReason.MERGED, numbers)
    is_select = ctx.avals[0].dtype == bool and ctx.result.dtype != bool
    return join(operand_forms(ctx), {Form.PARTLY: NONE} if is_select else {})


def select(ctx: ExactContext) -> Forms:
    which, *cases = ctx.operands
    if ctx.may_be_number(0):
        if exprs := which.exprs(*STATIC):
            ctx.decline(DeclineReason.BRANCH, exprs)
        if (chosen := ctx.value(0)) is not None and which.folded is not FoldStage.PERHAPS:
            return cases[int(chosen.flat[0])].forms
        return join(*[case.forms for case in cases])
    forms = join(one_of(cases), _reshape_moved(ctx))
    if which.may_be(Form.INDEXED, Form.PARTLY) and ctx.may_be(Form.PRODUCT):
        # LLVM may unroll it.
        ctx.decline(DeclineReason.FUSED, which.exprs(Form.INDEXED, Form.PARTLY))
    return forms


def one_of(cases: Sequence[XlaValue]) -> Forms:
    """Returns the forms of a choice made at run time, which XLA drops if the cases are equal."""
    every = XlaValue(join(*[case.forms for case in cases]))
    shared = [form for form in every.forms if all(case.may_be(form) for case in cases)]
    forms = {**every.only(*shared, Form.PRODUCT, Form.NEGATED, Form.DOWNSTREAM, Form.REREAD)}
    forms[Form.CARRIED] = frozenset.intersection(*[case.exprs(Form.CARRIED) for case in cases])
    if every.may_be(Form.PARTLY, *STATIC):
        forms[Form.PARTLY] = every.exprs(Form.PARTLY, *STATIC)
    return forms

"""The rules for elementwise operations."""

from collections.abc import Callable, Sequence

import numpy as np

from jitonce._programs.exact.context import DeclineReason, Demands, ExactContext, passed_on, unknown
from jitonce._programs.exact.forms import (
    ANYTHING,
    MERGING,
    NONE,
    STATIC,
    Folded,
    Form,
    Forms,
    XlaValue,
    join,
)
from jitonce._programs.exact.ranges import keep_open


def elementwise(step: ExactContext) -> Forms:
    """XLA does it before a broadcast if it can, and LLVM inside the arms of a select."""
    positions = range(len(step.operands))
    forms = {Form.BROADCAST: NONE} if all(map(step.is_broadcast, positions)) else {}
    partly = [operand.may_be(Form.PARTLY) for operand in step.operands]
    if any(partly) and all(partly[i] or step.may_be_number(i) for i in positions):
        step.decline(DeclineReason.MERGED, step.nodes(Form.PARTLY, *STATIC))
        forms[Form.PARTLY] = NONE
    return join(forms, _reshape_moved(step))


def _reshape_moved(step: ExactContext) -> Forms:
    """XLA reshapes a constant array to move a reshape past it, and then makes other kernels."""
    arrays = [operand for i, operand in enumerate(step.operands) if not step.is_smaller(i)]
    is_reshaped = any(array.may_be(Form.RESHAPED) for array in arrays)
    if not is_reshaped or not all(a.may_be(Form.RESHAPED, Form.BROADCAST, *STATIC) for a in arrays):
        return {}
    for position, operand in enumerate(step.operands):
        if step.is_varied(position) and not step.is_smaller(position):
            step.decline(DeclineReason.MERGED, operand.nodes(Form.CONSTANT))
    return {Form.RESHAPED: NONE}


def _if_neutral(step: ExactContext, *magnitudes: float) -> Forms:
    """What is left of the other operand, if one is a number that makes the operation vanish."""
    return join(*[step.operands[1 - i].forms for i in (0, 1) if step.may_be_among(i, magnitudes)])


def _integer(step: ExactContext, *deciding: int) -> Forms:
    """No rewriting changes it. It matters only whether a number may make the result a constant."""
    atoms = step.eqn.invars
    is_decided = any(step.may_be_among(position, deciding) for position in range(len(atoms)))
    if is_decided or (len(atoms) == 2 and atoms[0] is atoms[1]):
        return join(passed_on(step), {Form.CONSTANT: NONE})
    return elementwise(step)


def bits(step: ExactContext) -> Forms:
    keep_open(step)
    return _integer(step, 0, 1)


def connective(deciding: bool) -> Callable[[ExactContext], Forms]:
    """For `and` and `or`. Of truth values, one decides the result and the other vanishes."""

    def rule(step: ExactContext) -> Forms:
        if step.result.dtype != bool:
            return bits(step)
        values = [step.value(position) for position in (0, 1) if step.may_be_number(position)]
        if any(value is None or value.flat[0] == deciding for value in values):
            return {Form.CONSTANT: NONE}
        return join(elementwise(step), _if_neutral(step))

    return rule


def addition(step: ExactContext) -> Forms:
    if not step.is_float():
        return _integer(step)
    left, right = step.operands
    is_difference = step.eqn.primitive.name == "sub"
    is_merged = left.may_be(Form.SHIFTED) and right.may_be(*STATIC)
    if is_merged or (right.may_be(Form.SHIFTED) and left.may_be(*STATIC) and not is_difference):
        step.decline(DeclineReason.MERGED, step.nodes(Form.SHIFTED, *STATIC))
    step.demand(step.nodes(Form.PRODUCT), Demands(special={2}))  # LLVM makes `x + x` of `2 * x`
    if left.may_be(Form.PRODUCT) and right.may_be(Form.PRODUCT):
        # LLVM fuses the first. It sorts a sum's terms by what they load, but not a difference's.
        if is_difference and not step.may_be(Form.NEGATED):
            step.demand(step.nodes(Form.PRODUCT), Demands(is_positive=True))
        else:
            step.decline(DeclineReason.FUSED, step.nodes(Form.DOWNSTREAM))
    forms = join(elementwise(step), _if_neutral(step, 0))
    if step.may_be_among(0, (0,)):
        forms = join(forms, {Form.NEGATED: NONE})
    if step.may_be(*STATIC):
        return join(forms, {Form.SHIFTED: step.nodes(*STATIC)})
    return forms


def _signs(step: ExactContext, *positions: int) -> Forms:
    """LLVM takes the minus sign out of a negative number, anywhere in a product or a quotient."""
    numbers = [position for position in positions if step.may_be_number(position)]
    values = map(step.value, numbers)
    is_negated = any(value is None or not value.flat[0].real > 0 for value in values)
    nodes = step.nodes(Form.PRODUCT).union(*[step.operands[i].nodes(*STATIC) for i in numbers])
    negated = {Form.NEGATED: NONE} if is_negated or step.may_be(Form.NEGATED) else {}
    return {Form.PRODUCT: nodes, **negated}


def factors(step: ExactContext, left: int, right: int) -> Forms:
    """For the product of two operands. XLA moves a constant factor to another or a broadcast."""
    operands = step.operands
    if operands[left].may_be(Form.POWER) and operands[right].may_be(Form.POWER):
        step.decline(DeclineReason.MERGED, step.nodes(Form.POWER, Form.SCALED, *STATIC))
        return ANYTHING
    forms = _signs(step, left, right)
    is_merged = any(
        operands[one].may_be(Form.SCALED)
        and (operands[other].may_be(Form.SCALED, *STATIC) or step.is_broadcast(other))
        for one, other in ((left, right), (right, left))
    )
    if is_merged:
        step.decline(DeclineReason.MERGED, step.nodes(Form.SCALED, *STATIC))
    is_scaled = is_merged or step.may_be(*STATIC)
    return join(forms, {Form.SCALED: step.nodes(*STATIC)} if is_scaled else {})


def product(step: ExactContext) -> Forms:
    if not step.is_float():
        return _integer(step, 0)
    selects = [operand.only(Form.PARTLY) for operand in step.operands]  # as by a truth value
    return join(factors(step, 0, 1), elementwise(step), _if_neutral(step, 1), *selects)


def quotient(step: ExactContext) -> Forms:
    """XLA makes a product of it where it can, and one quotient of two."""
    if not step.is_float():
        return specialised(step)
    dividend, divisor = step.operands
    is_inverted = divisor.may_be(Form.POWER, Form.QUOTIENT, *STATIC) or step.is_broadcast(1)
    forms = join(elementwise(step), factors(step, 0, 1) if is_inverted else _signs(step, 0, 1))
    if (
        divisor.node is not None
        and divisor.folded <= Folded.FROM_THE_START
        and not step.is_static()
    ):
        step.divides_by_constant = step.result.dtype in (np.float32, np.float64)
    else:
        held = step.nodes(Form.QUOTIENT, Form.SCALED, Form.POWER, *STATIC)
        forms = join(forms, {Form.QUOTIENT: held})
        if step.may_be(Form.QUOTIENT):
            step.decline(DeclineReason.MERGED, held)
            return join(forms, ANYTHING if divisor.may_be(Form.QUOTIENT, *STATIC) else {})
        is_sure = divisor.node is not None and divisor.folded is Folded.LATER
        # An array that a loop computes may be moved out of it, and is then no constant in there.
        if divisor.node is not None and divisor.node.datum is None and step.setting.loop:
            is_sure &= not step.value(1).ndim
        is_plain = step.result.dtype in (np.float32, np.float64) and not divisor.may_be(Form.POWER)
        step.divides_by_constant = is_sure and is_plain and not step.is_static()
    is_folded = step.is_static() and not divisor.may_be(Form.POWER)
    if divisor.may_be(*STATIC) and not (step.divides_by_constant or is_folded):
        step.decline(DeclineReason.FOLDED, divisor.nodes(*STATIC))
    return join(forms, dividend.forms if step.may_be_among(1, (1,)) else {})


def specialised(step: ExactContext) -> Forms:
    """For a power, a remainder or an integer quotient, which XLA rewrites for each constant."""
    step.decline(DeclineReason.FASTER, step.operands[1].nodes(*STATIC))
    step.decline(DeclineReason.MERGED, step.nodes(*MERGING))
    made = dict.fromkeys((Form.POWER, Form.PRODUCT, Form.NEGATED, Form.SCALED, Form.QUOTIENT), NONE)
    is_decided = any(step.may_be_among(position, (0, 1)) for position in (0, 1))
    left = XlaValue(passed_on(step)).without(*STATIC)
    return join(left, made, {Form.CONSTANT: NONE} if is_decided else {})


def integer_power(step: ExactContext) -> Forms:
    """JAX lowers it to products of the base with itself."""
    exponent = step.params.get("y", 2)
    if exponent in (0, 1):
        return join(unknown(step), {Form.CONSTANT: NONE})
    forms = join(factors(step, 0, 0), elementwise(step))
    if exponent > 0:
        return forms
    step.decline(DeclineReason.MERGED, step.nodes(Form.QUOTIENT))
    return join(forms, {Form.QUOTIENT: NONE})


def negation(step: ExactContext) -> Forms:
    return join(passed_on(step), {Form.NEGATED: NONE})


def power(step: ExactContext) -> Forms:
    """XLA may merge it with a logarithm, a quotient or another of its kind."""
    return join(elementwise(step), {Form.POWER: step.nodes(*Form), Form.PRODUCT: NONE})


def logarithm(step: ExactContext) -> Forms:
    if step.operands[0].may_be(Form.POWER):
        step.decline(DeclineReason.MERGED, step.nodes(Form.POWER))
        return ANYTHING
    return elementwise(step)


def logistic(step: ExactContext) -> Forms:
    """JAX lowers it to `1 / (1 + exp(-x))`."""
    return join(elementwise(step), {Form.QUOTIENT: NONE})


def magnitude(step: ExactContext) -> Forms:
    """XLA drops it from what cannot be negative, and from both factors of a square."""
    keep_open(step)
    return join(elementwise(step), passed_on(step))


def bound(step: ExactContext) -> Forms:
    # Two bounds on a float do not settle it, since it may be NaN.
    if not step.is_float() or step.may_be(Form.PRODUCT):
        keep_open(step)
    return join(elementwise(step), _if_neutral(step)) if step.is_float() else _integer(step)


def comparison(step: ExactContext) -> Forms:
    keep_open(step)
    return elementwise(step) if step.is_float() else _integer(step)


def conversion(step: ExactContext) -> Forms:
    """A truth value becomes a select of 0 and 1.

    LLVM does an operation in a narrower type if its result is cast to that and its number fits.
    """
    before, after = step.avals[0].dtype, step.result.dtype
    if before.kind == after.kind == "f" and after.itemsize < before.itemsize:
        near = step.nodes(Form.SHIFTED, Form.SCALED, Form.QUOTIENT, Form.PARTLY)
        if numbers := near & step.nodes(Form.DOWNSTREAM):
            step.decline(DeclineReason.MERGED, numbers)
    is_select = step.avals[0].dtype == bool and step.result.dtype != bool
    return join(passed_on(step), {Form.PARTLY: NONE} if is_select else {})


def select(step: ExactContext) -> Forms:
    which, *cases = step.operands
    if step.may_be_number(0):
        if nodes := which.nodes(*STATIC):
            step.decline(DeclineReason.BRANCH, nodes)
        if (chosen := step.value(0)) is not None and which.folded is not Folded.PERHAPS:
            return cases[int(chosen.flat[0])].forms
        return join(*[case.forms for case in cases])
    forms = join(one_of(cases), _reshape_moved(step))
    if which.may_be(Form.INDEXED, Form.PARTLY) and step.may_be(Form.PRODUCT):
        step.decline(
            DeclineReason.FUSED, which.nodes(Form.INDEXED, Form.PARTLY)
        )  # LLVM may unroll it
    return forms


def one_of(cases: Sequence[XlaValue]) -> Forms:
    """For a choice that is made while the program runs. It vanishes if the cases are equal."""
    every = XlaValue(join(*[case.forms for case in cases]))
    shared = [form for form in every.forms if all(case.may_be(form) for case in cases)]
    forms = {**every.only(*shared, Form.PRODUCT, Form.NEGATED, Form.DOWNSTREAM, Form.REREAD)}
    forms[Form.CARRIED] = frozenset.intersection(*[case.nodes(Form.CARRIED) for case in cases])
    if every.may_be(Form.PARTLY, *STATIC):
        forms[Form.PARTLY] = every.nodes(Form.PARTLY, *STATIC)
    return forms

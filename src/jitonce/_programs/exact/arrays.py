"""The rules for operations that move elements about, or work on whole arrays."""

import math

import jax

from jitonce._compat import jaxprs
from jitonce._programs.exact.arithmetic import factors
from jitonce._programs.exact.context import DeclineReason, ExactContext, passed_on, unknown
from jitonce._programs.exact.forms import (
    ANYTHING,
    MERGING,
    NONE,
    STATIC,
    Folded,
    Form,
    Forms,
    join,
)

# Earlier releases store a constant matrix by columns if a vector is multiplied with it.
_STORES_BY_COLUMNS = jax.__version_info__ < (0, 10)
# Later ones tell the CPU's library which operand is a constant, and it may pick another kernel.
_MARKS_CONSTANTS = jax.__version_info__ >= (0, 12, 2)


def _reshaped(step: ExactContext) -> Forms:
    """For an operation whose lowering may end in a reshape or a transposition."""
    is_variable = step.operands[0].node is None and math.prod(step.result.shape) > 1
    return {Form.RESHAPED: NONE} if is_variable else {}


def reshape(step: ExactContext) -> Forms:
    if step.is_smaller(0):
        return join(step.operands[0].without(Form.RESHAPED), {Form.BROADCAST: NONE})
    return join(
        passed_on(step), _reshaped(step) if step.result.shape != step.avals[0].shape else {}
    )


def unstacking(step: ExactContext) -> Forms:
    return join(slicing(step), _reshaped(step))


def transposition(step: ExactContext) -> Forms:
    """A constant that XLA has transposed, and not MLIR before it, keeps an unusual layout."""
    if step.operands[0].folded is Folded.PERHAPS and step.is_varied(0):
        step.decline(DeclineReason.FOLDED, step.nodes(*STATIC))
    rearranged = {} if step.is_folded_in_mlir() else {Form.REARRANGED: NONE}
    return join(passed_on(step), _reshaped(step), rearranged)


def joining(step: ExactContext) -> Forms:
    if all(operand.node is not None for operand in step.operands):
        return passed_on(step)
    forms = join(*[operand.without(*STATIC) for operand in step.operands], {Form.REARRANGED: NONE})
    if step.may_be(*STATIC):
        return join(forms, {Form.PARTLY: step.nodes(*STATIC)})
    return forms


def slicing(step: ExactContext) -> Forms:
    """Any further operands are its starts. If XLA knows those, it moves the slice upstream."""
    array, *starts = step.operands
    if not all(start.may_be(*STATIC) for start in starts):
        return row_of(step, 0)
    if array.node is not None and all(start.node is not None for start in starts):
        return array.forms
    if (
        array.without(Form.DOWNSTREAM, Form.REREAD, Form.CARRIED)
        or step.setting.is_spread
        or step.setting.is_in_branch
    ):
        step.decline(DeclineReason.MERGED, NONE.union(*[start.nodes(*STATIC) for start in starts]))
    if array.may_be(Form.PARTLY, *STATIC):
        step.decline(DeclineReason.FOLDED, array.nodes(Form.PARTLY, *STATIC))
        return join(array.forms, {Form.CONSTANT: NONE})
    return array.forms


def row_of(step: ExactContext, position: int) -> Forms:
    """For part of an operand, at a place that only the running program knows."""
    array = step.operands[position]
    if step.is_varied(position):
        return {Form.REARRANGED: array.nodes(*STATIC)}
    return array.forms


def _has_several_indices(step: ExactContext) -> bool:
    """With one index, XLA makes a slice of a gather, and an update of a scatter."""
    return math.prod(step.avals[1].shape[:-1]) > 1


def gather(step: ExactContext) -> Forms:
    array, indices = step.operands
    if indices.may_be(*STATIC) and not (step.is_varied(1) and _has_several_indices(step)):
        return unknown(step)
    is_filled = {Form.PARTLY: NONE} if step.params["mode"].name == "FILL_OR_DROP" else {}
    if array.may_be(Form.PARTLY, Form.BROADCAST) or step.may_be_number(0):
        step.decline(DeclineReason.MERGED, step.nodes(Form.PARTLY, *STATIC))
    is_spread = {Form.BROADCAST: NONE} if step.is_broadcast(0) else {}
    return join(row_of(step, 0), is_filled, is_spread, {Form.RESHAPED: NONE})


def scatter(step: ExactContext) -> Forms:
    if step.may_be_number(1) or (
        step.operands[1].may_be(*STATIC) and not _has_several_indices(step)
    ):
        return unknown(step)
    if not _has_several_indices(step):  # XLA writes out its arithmetic
        step.decline(DeclineReason.MERGED, step.operands[2].nodes(*MERGING))
    return {}


def update(step: ExactContext) -> Forms:
    """XLA joins the pieces itself if it knows where the update goes, or if that covers all."""
    starts = step.operands[2:]
    if all(start.may_be(*STATIC) for start in starts) or step.avals[0].shape == step.avals[1].shape:
        return unknown(step)
    return {}


def reduction(step: ExactContext) -> Forms:
    """XLA drops one of a single element, multiplies a broadcast, and parts joined arrays."""
    array = step.operands[0]
    if math.prod(step.avals[0].shape) <= math.prod(step.result.shape):
        return join(array.forms, _reshaped(step))
    if array.node is None and array.may_be(Form.BROADCAST):
        step.decline(DeclineReason.MERGED, step.nodes(*MERGING))
        return join(array.forms, ANYTHING)
    if array.may_be(Form.PARTLY):
        step.decline(DeclineReason.FOLDED, array.nodes(Form.PARTLY))
        return {Form.SHIFTED: NONE}
    return {}


def matrix_product(step: ExactContext) -> Forms:
    (contracted, _), (batched, _) = step.params["dimension_numbers"]
    length, batch = (
        math.prod(step.avals[0].shape[i] for i in axes) for axes in (contracted, batched)
    )
    if length <= 1:  # XLA makes it an elementwise product
        return unknown(step)
    is_vector = [math.prod(aval.shape) == length * batch for aval in step.avals]
    if all(is_vector):  # XLA makes it a sum of products
        factors(step, 0, 1)  # for what it declines
    elif is_vector[0] and _STORES_BY_COLUMNS:
        step.decline(DeclineReason.MERGED, step.operands[1].nodes(*STATIC))
    elif _MARKS_CONSTANTS and not any(is_vector):
        step.decline(DeclineReason.MERGED, step.nodes(*STATIC))
    is_canonical = all(aval.ndim <= 2 + len(batched) for aval in step.avals)
    return join(_contraction(step), {} if is_canonical else {Form.RESHAPED: NONE})


def _contraction(step: ExactContext) -> Forms:
    """XLA may rearrange a constant operand to suit the other."""
    for position, operand in enumerate(step.operands):
        other = step.operands[1 - position]
        is_plain = not (step.may_be(Form.REARRANGED) or other.may_be(Form.BROADCAST))
        if operand.may_be(*STATIC) and not (step.is_varied(position) and is_plain):
            step.decline(DeclineReason.MERGED, step.nodes(Form.REARRANGED, *STATIC))
    return {}


def convolution(step: ExactContext) -> Forms:
    """XLA transposes the result from an order of axes of its own."""
    if _MARKS_CONSTANTS:
        step.decline(DeclineReason.MERGED, step.nodes(*STATIC))
    return join(_contraction(step), {Form.RESHAPED: NONE})


def library_call(step: ExactContext) -> Forms:
    """XLA hands the operands to code that it does not compile."""
    return {}


def lapack(step: ExactContext) -> Forms:
    """On the CPU it is a library call, whose failure selects NaN."""
    return {Form.PARTLY: NONE} if step.setting.is_cpu else unknown(step)


def random_bits(step: ExactContext) -> Forms:
    """On the CPU, Threefry is a loop, which XLA does not fold."""
    is_threefry = all(
        jaxprs.key_impl(aval).name == "threefry2x32" for aval in step.avals if jaxprs.is_key(aval)
    )
    return {} if step.setting.is_cpu and is_threefry else unknown(step)

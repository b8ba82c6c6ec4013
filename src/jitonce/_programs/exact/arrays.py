"""The rules for operations that move elements about, or work on whole arrays."""

import math

import jax

from jitonce._compat import jaxprs
from jitonce._programs.exact.arithmetic import factors
from jitonce._programs.exact.context import DeclineReason, ExactContext, operand_forms, unknown
from jitonce._programs.exact.forms import (
    ANYTHING,
    MERGING,
    NONE,
    STATIC,
    FoldStage,
    Form,
    Forms,
    join,
)

# Earlier releases store a constant matrix by columns if a vector is multiplied with it.
_STORES_BY_COLUMNS = jax.__version_info__ < (0, 10)
# Later ones tell the CPU's library which operand is a constant, and it may pick another kernel.
_MARKS_CONSTANTS = jax.__version_info__ >= (0, 12, 2)


def _reshaped(ctx: ExactContext) -> Forms:
    """Returns the forms that an operation adds if it may end by reshaping or transposing."""
    is_variable = ctx.operands[0].expr is None and math.prod(ctx.result.shape) > 1
    return {Form.RESHAPED: NONE} if is_variable else {}


def reshape(ctx: ExactContext) -> Forms:
    if ctx.is_smaller(0):
        return join(ctx.operands[0].without(Form.RESHAPED), {Form.BROADCAST: NONE})
    return join(
        operand_forms(ctx), _reshaped(ctx) if ctx.result.shape != ctx.avals[0].shape else {}
    )


def unstacking(ctx: ExactContext) -> Forms:
    return join(slicing(ctx), _reshaped(ctx))


def transposition(ctx: ExactContext) -> Forms:
    """The rule for `transpose` and `rev`.

    A constant that XLA has transposed, and not MLIR before it, keeps an unusual layout.
    """
    if ctx.operands[0].folded is FoldStage.PERHAPS and ctx.is_non_uniform(0):
        ctx.decline(DeclineReason.FOLDED, ctx.exprs(*STATIC))
    rearranged = {} if ctx.is_folded_in_mlir() else {Form.REARRANGED: NONE}
    return join(operand_forms(ctx), _reshaped(ctx), rearranged)


def joining(ctx: ExactContext) -> Forms:
    if all(operand.expr is not None for operand in ctx.operands):
        return operand_forms(ctx)
    forms = join(*[operand.without(*STATIC) for operand in ctx.operands], {Form.REARRANGED: NONE})
    if ctx.may_be(*STATIC):
        return join(forms, {Form.PARTLY: ctx.exprs(*STATIC)})
    return forms


def slicing(ctx: ExactContext) -> Forms:
    """The rule for slices, whose further operands are their starts.

    If XLA knows the starts, it moves the slice ahead of the operations that made the array.
    """
    array, *starts = ctx.operands
    if not all(start.may_be(*STATIC) for start in starts):
        return row_of(ctx, 0)
    if array.expr is not None and all(start.expr is not None for start in starts):
        return array.forms
    if (
        array.without(Form.DOWNSTREAM, Form.REREAD, Form.CARRIED)
        or ctx.setting.is_spread
        or ctx.setting.is_in_branch
    ):
        ctx.decline(DeclineReason.MERGED, NONE.union(*[start.exprs(*STATIC) for start in starts]))
    if array.may_be(Form.PARTLY, *STATIC):
        ctx.decline(DeclineReason.FOLDED, array.exprs(Form.PARTLY, *STATIC))
        return join(array.forms, {Form.CONSTANT: NONE})
    return array.forms


def row_of(ctx: ExactContext, position: int) -> Forms:
    """Returns the forms of a part of an operand, taken at an index known only at run time."""
    array = ctx.operands[position]
    if ctx.is_non_uniform(position):
        return {Form.REARRANGED: array.exprs(*STATIC)}
    return array.forms


def _has_several_indices(ctx: ExactContext) -> bool:
    """Whether XLA keeps a gather or a scatter. With one index it makes a slice or an update."""
    return math.prod(ctx.avals[1].shape[:-1]) > 1


def gather(ctx: ExactContext) -> Forms:
    array, indices = ctx.operands
    if indices.may_be(*STATIC) and not (ctx.is_non_uniform(1) and _has_several_indices(ctx)):
        return unknown(ctx)
    is_filled = {Form.PARTLY: NONE} if ctx.params["mode"].name == "FILL_OR_DROP" else {}
    if array.may_be(Form.PARTLY, Form.BROADCAST) or ctx.may_be_number(0):
        ctx.decline(DeclineReason.MERGED, ctx.exprs(Form.PARTLY, *STATIC))
    is_spread = {Form.BROADCAST: NONE} if ctx.is_broadcast(0) else {}
    return join(row_of(ctx, 0), is_filled, is_spread, {Form.RESHAPED: NONE})


def scatter(ctx: ExactContext) -> Forms:
    if ctx.may_be_number(1) or (ctx.operands[1].may_be(*STATIC) and not _has_several_indices(ctx)):
        return unknown(ctx)
    if not _has_several_indices(ctx):  # XLA inlines its arithmetic
        ctx.decline(DeclineReason.MERGED, ctx.operands[2].exprs(*MERGING))
    return {}


def update(ctx: ExactContext) -> Forms:
    """The rule for `dynamic_update_slice`.

    XLA joins the pieces itself if it knows where the update goes, or if that covers all.
    """
    starts = ctx.operands[2:]
    if all(start.may_be(*STATIC) for start in starts) or ctx.avals[0].shape == ctx.avals[1].shape:
        return unknown(ctx)
    return {}


def reduction(ctx: ExactContext) -> Forms:
    """The rule for reductions.

    XLA drops one over a single element, makes a product of one over a broadcast, and splits one
    over joined arrays.
    """
    array = ctx.operands[0]
    if math.prod(ctx.avals[0].shape) <= math.prod(ctx.result.shape):
        return join(array.forms, _reshaped(ctx))
    if array.expr is None and array.may_be(Form.BROADCAST):
        ctx.decline(DeclineReason.MERGED, ctx.exprs(*MERGING))
        return join(array.forms, ANYTHING)
    if array.may_be(Form.PARTLY):
        ctx.decline(DeclineReason.FOLDED, array.exprs(Form.PARTLY))
        return {Form.SHIFTED: NONE}
    return {}


def matrix_product(ctx: ExactContext) -> Forms:
    (contracted, _), (batched, _) = ctx.params["dimension_numbers"]
    length, batch = (
        math.prod(ctx.avals[0].shape[i] for i in axes) for axes in (contracted, batched)
    )
    if length <= 1:  # XLA makes it an elementwise product
        return unknown(ctx)
    is_vector = [math.prod(aval.shape) == length * batch for aval in ctx.avals]
    if all(is_vector):  # XLA makes it a sum of products
        factors(ctx, 0, 1)  # for what it declines
    elif is_vector[0] and _STORES_BY_COLUMNS:
        ctx.decline(DeclineReason.MERGED, ctx.operands[1].exprs(*STATIC))
    elif _MARKS_CONSTANTS and not any(is_vector):
        ctx.decline(DeclineReason.MERGED, ctx.exprs(*STATIC))
    is_canonical = all(aval.ndim <= 2 + len(batched) for aval in ctx.avals)
    return join(_contraction(ctx), {} if is_canonical else {Form.RESHAPED: NONE})


def _contraction(ctx: ExactContext) -> Forms:
    """Declines a constant operand that XLA may rearrange to suit the other operand."""
    for position, operand in enumerate(ctx.operands):
        other = ctx.operands[1 - position]
        is_plain = not (ctx.may_be(Form.REARRANGED) or other.may_be(Form.BROADCAST))
        if operand.may_be(*STATIC) and not (ctx.is_non_uniform(position) and is_plain):
            ctx.decline(DeclineReason.MERGED, ctx.exprs(Form.REARRANGED, *STATIC))
    return {}


def convolution(ctx: ExactContext) -> Forms:
    """The rule for a convolution, whose result XLA transposes from its own order of axes."""
    if _MARKS_CONSTANTS:
        ctx.decline(DeclineReason.MERGED, ctx.exprs(*STATIC))
    return join(_contraction(ctx), {Form.RESHAPED: NONE})


def library_call(ctx: ExactContext) -> Forms:
    """The rule for a callback, whose operands go to code that XLA does not compile."""
    return {}


def lapack(ctx: ExactContext) -> Forms:
    """The rule for linear algebra: on the CPU, a library call that selects NaN on failure."""
    return {Form.PARTLY: NONE} if ctx.setting.is_cpu else unknown(ctx)


def random_bits(ctx: ExactContext) -> Forms:
    """The rule for random bits. On the CPU, Threefry is a loop, which XLA does not fold."""
    is_threefry = all(
        jaxprs.key_impl(aval).name == "threefry2x32" for aval in ctx.avals if jaxprs.is_key(aval)
    )
    return {} if ctx.setting.is_cpu and is_threefry else unknown(ctx)

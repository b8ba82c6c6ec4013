"""How the host folds each operation, given an equation whose operands are all known.

A fold returns a NumPy function for each result. It returns None for an equation that XLA does not
fold, or that NumPy would round in another way.
"""

import functools
import math
from collections.abc import Callable

import numpy as np

from jitonce._programs.exact import host
from jitonce._programs.exact.context import ExactContext
from jitonce._programs.exact.forms import FoldStage, Form
from jitonce._programs.exact.host import Compute

Fold = Callable[[ExactContext], list[Compute] | None]  # for each result


def _is_plain(dtype: np.dtype) -> bool:
    """Whether XLA computes in exactly this type.

    It may compute a narrower float in a wider type, and leave out roundings in between.
    """
    return dtype.kind in "biu" or dtype in (np.float32, np.float64)


def elementwise(compute: Compute) -> Fold:
    def fold(ctx: ExactContext) -> list[Compute] | None:
        shapes = {np.shape(ctx.value(position)) for position in range(len(ctx.operands))}
        is_whole = shapes == {()} or ctx.result.shape in shapes  # not only broadcasts of arrays
        # A narrow datum that is only widened is as exact as any.
        is_widened = (
            len(ctx.avals) == 1
            and ctx.operands[0].folded <= FoldStage.FROM_THE_START
            and ctx.avals[0].dtype.name in ("float16", "bfloat16")
            and ctx.result.dtype.kind == "f"
        )
        is_plain = _is_plain(ctx.result.dtype) and (
            is_widened or all(_is_plain(aval.dtype) for aval in ctx.avals)
        )
        is_typed = ctx.params.get("out_dtype") is None and ctx.params.get("accuracy") is None
        return [compute] if is_whole and is_plain and is_typed else None

    return fold


def arithmetic(function: Compute) -> Fold:
    return elementwise(host.arithmetic(function))


def transcendental(function: Compute) -> Fold:
    """Makes the fold of a function such as `exp`, for where MLIR computes it in float64.

    What MLIR leaves to XLA is computed less exactly, in float32, and is not folded here.
    """
    rounded = elementwise(host.through_float64(function))

    def fold(ctx: ExactContext) -> list[Compute] | None:
        return rounded(ctx) if ctx.is_folded_in_mlir() and ctx.result.dtype == np.float32 else None

    return fold


_divide, _divide_either_way = arithmetic(np.divide), elementwise(host.either_quotient)


def division(ctx: ExactContext) -> list[Compute] | None:
    """Folds a division. XLA divides two direct constants, and else may use a reciprocal."""
    is_direct = all(
        operand.folded <= FoldStage.FROM_THE_START and not ctx.is_broadcast(position)
        for position, operand in enumerate(ctx.operands)
    )
    return (_divide if is_direct else _divide_either_way)(ctx) if ctx.is_float() else None


def square(ctx: ExactContext) -> list[Compute] | None:
    return arithmetic(np.square)(ctx) if ctx.params.get("y", 2) == 2 else None


def conversion(ctx: ExactContext) -> list[Compute] | None:
    """Folds a cast, except from a truth value to a float.

    A product with such a value becomes a select, if XLA sees it before folding.
    """
    dtype = ctx.result.dtype
    is_rewritten = ctx.avals[0].dtype == bool and dtype.kind not in "biu"
    return None if is_rewritten else elementwise(host.conversion(dtype))(ctx)


select = elementwise(lambda which, *cases: np.choose(which.astype(np.intp), cases))


def _moving(*computes: Compute) -> list[Compute]:
    """Wraps functions that move elements, so that they leave a broadcast of one number as it is."""
    return [lambda x, move=move: move(x) if x.ndim else x for move in computes]


def reshape(ctx: ExactContext) -> list[Compute] | None:
    shape, name = ctx.result.shape, ctx.eqn.primitive.name
    order = ctx.params.get("dimensions" if name == "reshape" else "broadcast_dimensions") or ()
    is_reshape = math.prod(shape) == math.prod(ctx.avals[0].shape) and list(order) == sorted(order)
    if is_reshape or not np.ndim(ctx.value(0)):
        return _moving(lambda x: x.reshape(shape))
    return None


def transposition(ctx: ExactContext) -> list[Compute]:
    return _moving(functools.partial(np.transpose, axes=ctx.params["permutation"]))


def reversal(ctx: ExactContext) -> list[Compute]:
    return _moving(functools.partial(np.flip, axis=tuple(ctx.params["dimensions"])))


def slicing(ctx: ExactContext) -> list[Compute]:
    """Folds a slice. Its starts are the further operands, if there are any."""
    shape, whole = ctx.result.shape, ctx.avals[0].shape
    if len(ctx.operands) == 1:
        params = ctx.params
        strides = params.get("strides") or (1,) * len(whole)
        index = tuple(
            map(slice, params.get("start_indices", ()), params.get("limit_indices", ()), strides)
        )
        return _moving(lambda x: x[index])

    def compute(x: np.ndarray, *starts: np.ndarray) -> np.ndarray:
        clamped = [min(max(int(at), 0), n - size) for at, n, size in zip(starts, whole, shape)]
        return x[tuple(slice(at, at + size) for at, size in zip(clamped, shape))] if x.ndim else x

    return [compute]


def splitting(ctx: ExactContext) -> list[Compute]:
    axis = ctx.params["axis"]
    if "sizes" in ctx.params:
        ends = np.cumsum(ctx.params["sizes"])
        parts = [np.arange(end - size, end) for end, size in zip(ends, ctx.params["sizes"])]
    else:
        parts = list(np.arange(ctx.avals[0].shape[axis]))
    return _moving(*[functools.partial(np.take, indices=part, axis=axis) for part in parts])


def joining(ctx: ExactContext) -> list[Compute] | None:
    """Folds a concatenation or a stack. XLA folds none that is made of broadcasts alone."""
    shapes, params = [aval.shape for aval in ctx.avals], ctx.params
    join, axis = (
        (np.stack, params["axis"]) if "axis" in params else (np.concatenate, params["dimension"])
    )
    if all(operand.may_be(Form.BROADCAST) for operand in ctx.operands):
        return None
    return [lambda *parts: join(list(map(np.broadcast_to, parts, shapes)), axis)]


def logical_reduction(function: Compute) -> Fold:
    def fold(ctx: ExactContext) -> list[Compute] | None:
        reduce = functools.partial(function, axis=tuple(ctx.params["axes"]))
        return _moving(reduce) if ctx.result.dtype == bool else None

    return fold

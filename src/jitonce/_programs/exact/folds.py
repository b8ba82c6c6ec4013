"""For each operation that the host can fold: how, given an equation whose operands are all known.

None stands for an equation that XLA does not fold, or that NumPy would round in another way.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from jitonce._programs.exact import host
from jitonce._programs.exact.context import ExactContext
from jitonce._programs.exact.forms import Folded, Form
from jitonce._programs.exact.host import Compute

Fold = Callable[[ExactContext], list[Compute] | None]  # for each result


def _is_plain(dtype: Any) -> bool:
    """XLA may compute a narrower float in a wider type, and leave out roundings in between."""
    return dtype.kind in "biu" or dtype in (np.float32, np.float64)


def elementwise(compute: Compute) -> Fold:
    def fold(step: ExactContext) -> list[Compute] | None:
        shapes = {np.shape(step.value(position)) for position in range(len(step.operands))}
        is_whole = shapes == {()} or step.result.shape in shapes  # not only broadcasts of arrays
        # A narrow datum that is only widened is as exact as any.
        is_widened = (
            len(step.avals) == 1
            and step.operands[0].folded <= Folded.FROM_THE_START
            and step.avals[0].dtype.name in ("float16", "bfloat16")
            and step.result.dtype.kind == "f"
        )
        is_plain = _is_plain(step.result.dtype) and (
            is_widened or all(_is_plain(aval.dtype) for aval in step.avals)
        )
        is_typed = step.params.get("out_dtype") is None and step.params.get("accuracy") is None
        return [compute] if is_whole and is_plain and is_typed else None

    return fold


def arithmetic(function: Compute) -> Fold:
    return elementwise(host.arithmetic(function))


def transcendental(function: Compute) -> Fold:
    """MLIR computes it in float64. What it leaves to XLA is computed less exactly, in float32."""
    rounded = elementwise(host.through_float64(function))

    def fold(step: ExactContext) -> list[Compute] | None:
        return (
            rounded(step) if step.is_folded_in_mlir() and step.result.dtype == np.float32 else None
        )

    return fold


_divide, _divide_either_way = arithmetic(np.divide), elementwise(host.either_quotient)


def division(step: ExactContext) -> list[Compute] | None:
    """XLA divides two constants that it meets as such. Otherwise it may take a reciprocal first."""
    is_direct = all(
        operand.folded <= Folded.FROM_THE_START and not step.is_broadcast(position)
        for position, operand in enumerate(step.operands)
    )
    return (_divide if is_direct else _divide_either_way)(step) if step.is_float() else None


def square(step: ExactContext) -> list[Compute] | None:
    return arithmetic(np.square)(step) if step.params.get("y", 2) == 2 else None


def conversion(step: ExactContext) -> list[Compute] | None:
    """A product with a converted truth value becomes a select, if XLA sees it before folding."""
    dtype = step.result.dtype
    is_rewritten = step.avals[0].dtype == bool and dtype.kind not in "biu"
    return None if is_rewritten else elementwise(host.conversion(dtype))(step)


select = elementwise(lambda which, *cases: np.choose(which.astype(np.intp), cases))


def _moving(*computes: Compute) -> list[Compute]:
    """However a broadcast of one number is cut or turned, it remains one."""
    return [lambda x, move=move: move(x) if x.ndim else x for move in computes]


def reshape(step: ExactContext) -> list[Compute] | None:
    shape, name = step.result.shape, step.eqn.primitive.name
    order = step.params.get("dimensions" if name == "reshape" else "broadcast_dimensions") or ()
    is_reshape = math.prod(shape) == math.prod(step.avals[0].shape) and list(order) == sorted(order)
    if is_reshape or not np.ndim(step.value(0)):
        return _moving(lambda x: x.reshape(shape))
    return None


def transposition(step: ExactContext) -> list[Compute]:
    return _moving(functools.partial(np.transpose, axes=step.params["permutation"]))


def reversal(step: ExactContext) -> list[Compute]:
    return _moving(functools.partial(np.flip, axis=tuple(step.params["dimensions"])))


def slicing(step: ExactContext) -> list[Compute]:
    """The starts are the further operands, if there are any."""
    shape, whole = step.result.shape, step.avals[0].shape
    if len(step.operands) == 1:
        params = step.params
        strides = params.get("strides") or (1,) * len(whole)
        index = tuple(
            map(slice, params.get("start_indices", ()), params.get("limit_indices", ()), strides)
        )
        return _moving(lambda x: x[index])

    def compute(x: np.ndarray, *starts: np.ndarray) -> np.ndarray:
        clamped = [min(max(int(at), 0), n - size) for at, n, size in zip(starts, whole, shape)]
        return x[tuple(slice(at, at + size) for at, size in zip(clamped, shape))] if x.ndim else x

    return [compute]


def splitting(step: ExactContext) -> list[Compute]:
    axis = step.params["axis"]
    if "sizes" in step.params:
        ends = np.cumsum(step.params["sizes"])
        parts = [np.arange(end - size, end) for end, size in zip(ends, step.params["sizes"])]
    else:
        parts = list(np.arange(step.avals[0].shape[axis]))
    return _moving(*[functools.partial(np.take, indices=part, axis=axis) for part in parts])


def joining(step: ExactContext) -> list[Compute] | None:
    """XLA joins broadcasts only together with a real constant."""
    shapes, params = [aval.shape for aval in step.avals], step.params
    join, axis = (
        (np.stack, params["axis"]) if "axis" in params else (np.concatenate, params["dimension"])
    )
    if all(operand.may_be(Form.BROADCAST) for operand in step.operands):
        return None
    return [lambda *parts: join(list(map(np.broadcast_to, parts, shapes)), axis)]


def logical_reduction(function: Compute) -> Fold:
    def fold(step: ExactContext) -> list[Compute] | None:
        reduce = functools.partial(function, axis=tuple(step.params["axes"]))
        return _moving(reduce) if step.result.dtype == bool else None

    return fold

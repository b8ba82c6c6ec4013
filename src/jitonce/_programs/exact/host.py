"""Folds constants with NumPy, giving the same bits as XLA does while it compiles."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from jitonce._programs.data import Datum
from jitonce._programs.tokens import Key

Compute = Callable[..., Any]  # from the values of an expression's operands to its own


class Unfoldable(Exception):
    """Raised for values for which it is not sure what XLA would compute."""


class HostExpr:
    """An expression that the host can evaluate: a datum, or a function of other expressions.

    It holds no array, so it can be evaluated again for other data.
    """

    __slots__ = ("compute", "datum", "name", "operands", "sources")

    def __init__(
        self,
        compute: Compute | None = None,
        operands: Sequence["HostExpr"] = (),
        origin: Hashable = None,
    ) -> None:
        """`origin` tells it from other expressions with these operands, in any trace."""
        self.compute, self.operands = compute, operands
        self.name: Hashable = Key(origin, *[expr.name for expr in operands]) if operands else None
        self.datum: int | None = None
        # The varying data that it is made from.
        self.sources: frozenset[HostExpr] = frozenset().union(*[expr.sources for expr in operands])

    @classmethod
    def of_datum(cls, index: int, varies: bool) -> "HostExpr":
        expr = cls()
        expr.datum = expr.name = index
        expr.sources = frozenset([expr] if varies else [])
        return expr


class HostValues(dict[HostExpr, Any]):
    """The value of each expression for one program's data, computed when first needed.

    A value with a single element has no axes.
    """

    def __init__(self, data: Sequence[Datum]) -> None:
        self.data = data

    def __missing__(self, expr: HostExpr) -> Any:
        value = self._computed(expr) if expr.datum is None else self.data[expr.datum].array
        self[expr] = value.reshape(()) if value.size == 1 else value
        return self[expr]

    def _computed(self, expr: HostExpr) -> np.ndarray:
        assert expr.compute is not None
        operands = [self[operand] for operand in expr.operands]
        for operand, value in zip(expr.operands, operands):
            # XLA makes a broadcast of the one and an iota of the other, and then folds less.
            is_broadcast = operand.datum is not None and value.ndim > 0 and is_uniform(value)
            if expr.compute is not common_element and (is_broadcast or counts_up(value)):
                raise Unfoldable
        try:
            with np.errstate(all="raise"):
                return np.asarray(expr.compute(*operands))
        except FloatingPointError:
            raise Unfoldable from None

    def datum(self, expr: HostExpr) -> Datum:
        return Datum(None, self[expr]) if expr.datum is None else self.data[expr.datum]


def is_uniform(value: np.ndarray) -> bool:
    first = value.flat[0]
    if first != first:
        return bool((value != value).all())
    return bool(first == value.flat[-1] and (value == first).all())


def counts_up(value: np.ndarray) -> bool:
    """Whether it is 0, 1, 2 and so on, or for integers a multiple of that."""
    if value.ndim != 1 or value.dtype == bool or value[0] != 0 or value[1] == 0:
        return False
    stride = value[1] if value.dtype.kind in "iu" else 1
    return bool((value == (np.arange(len(value)) * stride).astype(value.dtype)).all())


def common_element(value: np.ndarray) -> np.ndarray:
    """Returns the element that fills an array, or raises `Unfoldable` if any bits differ."""
    elements = np.ascontiguousarray(value).reshape(-1, 1)
    if not is_uniform(value) or (elements.view(np.uint8) != elements[:1].view(np.uint8)).any():
        raise Unfoldable
    return elements[0].copy()


def _reject_subnormal(*values: np.ndarray) -> None:
    """Raises `Unfoldable` for a subnormal, which XLA takes for zero in some places only."""
    for value in values:
        if (
            value.dtype.kind == "f"
            and ((abs(value) < np.finfo(value.dtype).tiny) & (value != 0)).any()
        ):
            raise Unfoldable


def arithmetic(function: Compute) -> Compute:
    """Wraps `function` to raise `Unfoldable` for a subnormal, or a NaN, whose sign is unsure."""

    def compute(*values: np.ndarray) -> np.ndarray:
        result = np.asarray(function(*values))
        _reject_subnormal(*values, result)
        if result.dtype.kind == "f" and np.isnan(result).any():
            raise Unfoldable
        return result

    return compute


def through_float64(function: Compute) -> Compute:
    """Wraps `function` to compute a float32 result in float64.

    Libraries differ in float64's last places, so it raises `Unfoldable` if those would matter.
    """

    def compute(value: np.ndarray) -> np.ndarray:
        wide = function(value.astype(np.float64))
        low, high = (np.asarray(wide * (1 + side * 2.0**-50), np.float32) for side in (-1, 1))
        if (low != high).any():
            raise Unfoldable
        return low

    return arithmetic(compute)


def add(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Adds, unless XLA could keep a negative zero by leaving out a sum with zero."""
    for zero, other in ((left, right), (right, left)):
        if other.dtype.kind == "f" and not zero.any() and np.signbit(other[other == 0]).any():
            raise Unfoldable
    return left + right


def subtract(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return add(left, np.asarray(-right)) if left.dtype.kind == "f" else left - right


reciprocal = arithmetic(np.reciprocal)


@arithmetic
def either_quotient(dividend: np.ndarray, divisor: np.ndarray) -> np.ndarray:
    """Divides, if multiplying by the reciprocal, as XLA may do instead, gives the same bits."""
    quotient = dividend / divisor
    if (quotient != dividend * reciprocal(divisor)).any():
        raise Unfoldable
    return quotient


def conversion(dtype: np.dtype) -> Compute:
    def compute(value: np.ndarray) -> np.ndarray:
        if value.dtype.kind == "f" and dtype.kind in "iu":  # XLA saturates, and NumPy does not
            limits = np.iinfo(dtype)
            if not (
                float(limits.min) <= float(value.min()) and float(value.max()) < float(limits.max)
            ):
                raise Unfoldable
        return value.astype(dtype)

    return arithmetic(compute)

"""What a rule is given about one equation, and what it can decline or constrain."""

import dataclasses
import enum
import math
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np

from jitonce._programs.exact.forms import (
    ANYTHING,
    MERGING,
    NONE,
    STATIC,
    FoldStage,
    Form,
    Forms,
    HostExprs,
    join,
)
from jitonce._programs.exact.host import HostValues, is_uniform
from jitonce._programs.exact.scope import EqnInScope

if TYPE_CHECKING:
    from jitonce._compat.types import JaxprEqn


class DeclineReason(enum.Enum):
    """Why a value stays compiled in."""

    MERGED = "XLA may merge it with a neighbouring operation"
    FUSED = "it may decide which products are fused with sums"
    FOLDED = "XLA computes with it while compiling"
    SPECIAL = "XLA has shortcuts for this value"
    REPEATED = "it equals another constant, and XLA may merge the two"
    BRANCH = "it decides which work is done"
    TRIP_COUNT = "it decides how often a loop runs"
    HOISTED = "as an argument, it would make XLA move other work out of a loop"
    TYPE = "XLA computes with a complex number or a 16-bit float in steps that it may merge"
    FASTER = "XLA has faster code for a constant exponent or divisor"
    DEVICES = "XLA divides a constant among devices in its own way"
    UNKNOWN = "this operation is not known to treat an argument like a constant"


# A primitive, and the labels of its operands that are not constants.
Operation = tuple[Hashable, ...]


@dataclasses.dataclass
class ValueConstraints:
    """What a constant's value must be like for XLA to have no special case for it."""

    operations: set[Operation] = dataclasses.field(default_factory=set)  # that use it
    special: set[float] = dataclasses.field(default_factory=set)  # magnitudes that it must not have
    is_positive: bool = False
    limit: float = math.inf  # that its magnitude must stay below
    is_by_element: bool = False  # Each element of an array must meet these, and be unique.

    def add(self, more: "ValueConstraints") -> None:
        self.operations |= more.operations
        self.special |= more.special
        self.is_positive |= more.is_positive
        self.is_by_element |= more.is_by_element
        self.limit = min(self.limit, more.limit)


_MLIR_FOLDS = 2**16  # elements at most, on JAX 0.7.2
_SIMPLIFIED_TO = {"add_any": "add", "sub": "add", "div": "mul", "dynamic_slice": "slice"}


def operation_of(eqn: "JaxprEqn") -> str:
    """Returns the primitive's name, or a common one for primitives that XLA may make the same."""
    return _SIMPLIFIED_TO.get(eqn.primitive.name, eqn.primitive.name)


class ExactContext:
    """A rule's argument: it gives the operands, and collects declines and constraints."""

    def __init__(self, here: EqnInScope, values: HostValues) -> None:
        self.eqn, self.params, self.operands = here.eqn, here.eqn.params, here.operands
        self.setting, self.values = here.scope.setting, values
        self.avals: list[Any] = [atom.aval for atom in self.eqn.invars]
        self.result: Any = self.eqn.outvars[0].aval if self.eqn.outvars else None  # the first
        self.declined: list[tuple[DeclineReason, HostExprs]] = []
        self.constrained: list[tuple[HostExprs, ValueConstraints]] = []
        self.divides_by_constant = False  # so that XLA multiplies by the reciprocal

    def decline(self, reason: DeclineReason, exprs: HostExprs) -> None:
        """Keeps `exprs` compiled in. Even with none, it keeps the host from folding this."""
        self.declined.append((reason, exprs))

    def constrain(self, exprs: HostExprs, constraints: ValueConstraints) -> None:
        """Lets `exprs` become arguments only for as long as their values meet `constraints`."""
        self.constrained.append((exprs, constraints))

    def may_be(self, *forms: Form) -> bool:
        """Whether any operand may have one of `forms`."""
        return any(operand.may_be(*forms) for operand in self.operands)

    def exprs(self, *forms: Form) -> HostExprs:
        """Returns the varying constants that give any operand one of `forms`."""
        return NONE.union(*[operand.exprs(*forms) for operand in self.operands])

    def value(self, position: int) -> Any:
        """Returns an operand's value, or None if the host cannot compute it."""
        expr = self.operands[position].expr
        return None if expr is None else self.values[expr]

    def is_float(self) -> bool:
        return self.avals[0].dtype.kind not in "biu"

    def is_scalar_arithmetic(self) -> bool:
        is_scalar = math.prod(getattr(self.result, "shape", (0,))) == 1
        return is_scalar and any(
            jnp.issubdtype(getattr(a, "dtype", bool), jnp.inexact) for a in self.avals
        )

    def has_empty_array(self) -> bool:
        """Whether an operand or a result is empty. XLA replaces such an array by a constant."""
        avals = *self.avals, *[variable.aval for variable in self.eqn.outvars]
        return any(0 in getattr(aval, "shape", ()) for aval in avals)

    def is_folded_in_mlir(self) -> bool:
        """Whether this operation on one constant is gone before XLA's own passes begin."""
        operand = self.operands[0]
        is_direct = operand.expr is not None and operand.folded is FoldStage.IN_MLIR
        return is_direct and self.result.size <= _MLIR_FOLDS

    def is_static(self) -> bool:
        """Whether every operand may be independent of the program's arguments."""
        return all(operand.may_be(*STATIC) for operand in self.operands)

    def reads_array(self) -> bool:
        """Whether any operand is more than a number or a broadcast of one."""
        values = map(self.value, range(len(self.avals)))
        return any(
            math.prod(getattr(aval, "shape", ())) > 1 and (value is None or value.ndim)
            for aval, value in zip(self.avals, values)
        )

    def is_non_uniform(self, position: int) -> bool:
        """Whether an operand is sure to be an array of constants that are not all one number."""
        operand, value = self.operands[position], self.value(position)
        if value is None:
            return operand.may_be(Form.INDEXED) and not operand.may_be(Form.CONSTANT)
        return not is_uniform(value)

    def may_be_number(self, position: int) -> bool:
        """Whether an operand may be one number, or a broadcast of one."""
        return self.operands[position].may_be(*STATIC) and not self.is_non_uniform(position)

    def may_be_among(self, position: int, magnitudes: Sequence[float]) -> bool:
        """Whether an operand may be a number of one of these magnitudes, or an extreme one."""
        value = self.value(position)
        is_unguarded = self.is_static() and self.operands[position].exprs(Form.CONSTANT)
        if not self.may_be_number(position) or value is None or is_unguarded:
            return self.may_be_number(position)
        return is_extreme(value.flat[0]) or abs(value.flat[0].item()) in magnitudes

    def is_smaller(self, position: int) -> bool:
        """Whether an operand has fewer elements than the result."""
        return math.prod(self.avals[position].shape) < math.prod(self.result.shape)

    def is_broadcast(self, position: int) -> bool:
        """Whether an operand of an elementwise operation is too small, or may be a broadcast."""
        return self.is_smaller(position) or self.operands[position].may_be(Form.BROADCAST)


def is_extreme(number: Any) -> bool:
    """Whether a NumPy scalar is a limit of its type, subnormal, or no real number at all."""
    if number.dtype.kind in "iu":
        limits = np.iinfo(number.dtype)
        return number.item() in (limits.min, limits.max)
    if not jnp.issubdtype(number.dtype, jnp.floating):
        return True
    return not math.isfinite(number) or 0 < abs(float(number)) < float(jnp.finfo(number.dtype).tiny)


def operand_forms(ctx: ExactContext) -> Forms:
    """Returns the forms of all operands, for an operation that XLA may replace by one of them."""
    return join(*[operand.forms for operand in ctx.operands])


def unknown(ctx: ExactContext) -> Forms:
    """The rule for an operation whose lowering may hold any arithmetic and its own constants."""
    ctx.decline(DeclineReason.UNKNOWN, ctx.exprs(*MERGING, Form.PRODUCT))
    may_fold = ctx.eqn.effects or ctx.may_be(*STATIC)
    return join(operand_forms(ctx), ANYTHING, {Form.CONSTANT: NONE} if may_fold else {})

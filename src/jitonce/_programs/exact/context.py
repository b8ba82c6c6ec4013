"""One equation, as a rule of the table sees it."""

import dataclasses
import enum
import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from jitonce._programs.exact.forms import (
    ANYTHING,
    MERGING,
    NONE,
    STATIC,
    Folded,
    Form,
    Forms,
    HostExprs,
    join,
)
from jitonce._programs.exact.host import Values, is_uniform
from jitonce._programs.exact.scope import Application


class DeclineReason(enum.Enum):
    """Why a value stays compiled in."""

    MERGED = "XLA may merge it with a neighbouring operation"
    FUSED = "it may decide which products are fused with sums"
    FOLDED = "XLA computes with it while compiling"
    SPECIAL = "XLA has shortcuts for this value"
    REPEATED = "it equals another constant, and XLA may merge the two"
    BRANCH = "it decides which work is done"
    TURNS = "it decides how often a loop runs"
    HOISTED = "as an argument, it would make XLA move other work out of a loop"
    TYPE = "XLA computes with a complex number or a 16-bit float in steps that it may merge"
    FASTER = "XLA has faster code for a constant exponent or divisor"
    DEVICES = "XLA divides a constant among devices in its own way"
    UNKNOWN = "this operation is not known to treat an argument like a constant"


Operation = tuple[Any, ...]  # a primitive, and the labels of its operands that are no constants


@dataclasses.dataclass
class Demands:
    """What a constant must be like for XLA to have no shortcut for it."""

    operations: set[Operation] = dataclasses.field(default_factory=set)  # that use it
    special: set[float] = dataclasses.field(default_factory=set)  # magnitudes that it must not have
    is_positive: bool = False
    limit: float = math.inf  # that its magnitude must stay below
    is_by_element: bool = False  # Each element of an array must meet these, and be unique.

    def add(self, more: "Demands") -> None:
        self.operations |= more.operations
        self.special |= more.special
        self.is_positive |= more.is_positive
        self.is_by_element |= more.is_by_element
        self.limit = min(self.limit, more.limit)


_MLIR_FOLDS = 2**16  # elements at most, on JAX 0.7.2
_SIMPLIFIED_TO = {"add_any": "add", "sub": "add", "div": "mul", "dynamic_slice": "slice"}


def operation_of(eqn: Any) -> str:
    """The same for two primitives that XLA may turn into one."""
    return _SIMPLIFIED_TO.get(eqn.primitive.name, eqn.primitive.name)


class ExactContext:
    """A rule reads the operands here, and notes what it declines and demands."""

    def __init__(self, here: Application, values: Values) -> None:
        self.eqn, self.params, self.operands = here.eqn, here.eqn.params, here.operands
        self.setting, self.values = here.scope.setting, values
        self.avals = [atom.aval for atom in self.eqn.invars]
        self.result: Any = self.eqn.outvars[0].aval if self.eqn.outvars else None  # the first
        self.declined: list[tuple[DeclineReason, HostExprs]] = []
        self.demanded: list[tuple[HostExprs, Demands]] = []
        self.divides_by_constant = False  # so that XLA multiplies by the reciprocal

    def decline(self, reason: DeclineReason, nodes: HostExprs) -> None:
        """Keeps `nodes` compiled in. Even with no nodes, it keeps the host from folding this."""
        self.declined.append((reason, nodes))

    def demand(self, nodes: HostExprs, demands: Demands) -> None:
        """Lets `nodes` become arguments only for as long as their values meet `demands`."""
        self.demanded.append((nodes, demands))

    def may_be(self, *forms: Form) -> bool:
        """Whether any operand may."""
        return any(operand.may_be(*forms) for operand in self.operands)

    def nodes(self, *forms: Form) -> HostExprs:
        return NONE.union(*[operand.nodes(*forms) for operand in self.operands])

    def value(self, position: int) -> Any:
        """An operand's, as the host has it, or else None."""
        node = self.operands[position].node
        return None if node is None else self.values[node]

    def is_float(self) -> bool:
        return self.avals[0].dtype.kind not in "biu"

    def is_scalar_arithmetic(self) -> bool:
        is_scalar = math.prod(getattr(self.result, "shape", (0,))) == 1
        return is_scalar and any(
            jnp.issubdtype(getattr(a, "dtype", bool), jnp.inexact) for a in self.avals
        )

    def has_empty_array(self) -> bool:
        """XLA puts a constant in the place of one."""
        avals = *self.avals, *[variable.aval for variable in self.eqn.outvars]
        return any(0 in getattr(aval, "shape", ()) for aval in avals)

    def is_folded_in_mlir(self) -> bool:
        """Whether this operation on one constant is gone before XLA's own passes begin."""
        operand = self.operands[0]
        is_direct = operand.node is not None and operand.folded is Folded.IN_MLIR
        return is_direct and self.result.size <= _MLIR_FOLDS

    def is_static(self) -> bool:
        return all(operand.may_be(*STATIC) for operand in self.operands)

    def reads_array(self) -> bool:
        """Whether any operand is more than a number or a broadcast of one."""
        values = map(self.value, range(len(self.avals)))
        return any(
            math.prod(getattr(aval, "shape", ())) > 1 and (value is None or value.ndim)
            for aval, value in zip(self.avals, values)
        )

    def is_varied(self, position: int) -> bool:
        """Whether an operand is sure to be an array of constants that are not all one number."""
        operand, value = self.operands[position], self.value(position)
        if value is None:
            return operand.may_be(Form.INDEXED) and not operand.may_be(Form.CONSTANT)
        return not is_uniform(value)

    def may_be_number(self, position: int) -> bool:
        """Whether an operand may be one number, or a broadcast of one."""
        return self.operands[position].may_be(*STATIC) and not self.is_varied(position)

    def may_be_among(self, position: int, magnitudes: Sequence[float]) -> bool:
        """Whether an operand may be a number of one of these magnitudes, or an extreme one."""
        value = self.value(position)
        is_unguarded = self.is_static() and self.operands[position].nodes(Form.CONSTANT)
        if not self.may_be_number(position) or value is None or is_unguarded:
            return self.may_be_number(position)
        return is_extreme(value.flat[0]) or abs(value.flat[0].item()) in magnitudes

    def is_smaller(self, position: int) -> bool:
        """Whether an operand has fewer elements than the result."""
        return math.prod(self.avals[position].shape) < math.prod(self.result.shape)

    def is_broadcast(self, position: int) -> bool:
        """For an elementwise operation, which broadcasts an operand that is too small."""
        return self.is_smaller(position) or self.operands[position].may_be(Form.BROADCAST)


def is_extreme(number: Any) -> bool:
    """Whether a NumPy scalar is a limit of its type, subnormal, or no real number at all."""
    if number.dtype.kind in "iu":
        limits = np.iinfo(number.dtype)
        return number.item() in (limits.min, limits.max)
    if not jnp.issubdtype(number.dtype, jnp.floating):
        return True
    return not math.isfinite(number) or 0 < abs(float(number)) < float(jnp.finfo(number.dtype).tiny)


def passed_on(step: ExactContext) -> Forms:
    """For an operation that XLA may remove: its result is then one of its operands."""
    return join(*[operand.forms for operand in step.operands])


def unknown(step: ExactContext) -> Forms:
    """Its lowering may hold any arithmetic, with constants of its own."""
    step.decline(DeclineReason.UNKNOWN, step.nodes(*MERGING, Form.PRODUCT))
    may_fold = step.eqn.effects or step.may_be(*STATIC)
    return join(passed_on(step), ANYTHING, {Form.CONSTANT: NONE} if may_fold else {})

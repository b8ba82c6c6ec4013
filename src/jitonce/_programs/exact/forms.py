"""What XLA may find a value to be, as it simplifies the program that plain JAX gives it."""

import enum
from collections.abc import Hashable, Mapping
from types import MappingProxyType
from typing import NamedTuple

from jitonce._programs.exact.host import HostExpr


class Form(enum.Enum):
    """A form that a value may have. To suspect one that is not there is safe: it declines more."""

    CONSTANT = "depends on no argument"
    INDEXED = "is made of an iota and single numbers, which XLA does not fold"
    PARTLY = "is a constant in some places, or in one arm of a select"
    SHIFTED = "is a sum with a constant"
    SCALED = "is a product with a constant"
    PRODUCT = "is a product, which LLVM fuses with a sum that follows"
    NEGATED = "is a product with a minus sign, which turns a difference into a sum"
    QUOTIENT = "is a quotient"
    POWER = "is a root, a power or an exponential"
    POSITIVE = "is known not to be negative"
    BOUNDED = "has other bounds, a sign or bits that are known"
    BROADCAST = "is a broadcast"
    RESHAPED = "is reshaped or transposed, which XLA moves past elementwise work with constants"
    REARRANGED = "is transposed, joined or cut from a constant, which a matrix product can undo"
    DOWNSTREAM = "is computed from single numbers that vary, perhaps in one kernel with them"
    REREAD = "may lie in a kernel that reads one product or sum at two places"
    CARRIED = "is the very value that a loop's body was given"


HostExprs = frozenset[HostExpr]
Forms = Mapping[Form, HostExprs]  # with the varying constants that cause each form

NONE: HostExprs = frozenset()
STATIC = (Form.CONSTANT, Form.INDEXED)  # independent of the arguments
RANGED = (Form.POSITIVE, Form.BOUNDED)
# The forms through which a constant can reach a neighbouring operation.
MERGING = (*STATIC, Form.PARTLY, Form.SHIFTED, Form.SCALED, Form.QUOTIENT, Form.POWER, Form.BOUNDED)
ANYTHING: Forms = {form: NONE for form in Form if form not in (*STATIC, Form.REREAD, Form.CARRIED)}


class FoldStage(enum.IntEnum):
    """The earliest stage of the compiler at which a value is a constant."""

    IN_MLIR = enum.auto()  # It stands in the very function that uses it.
    FROM_THE_START = enum.auto()  # of the passes on HLO, which see through calls
    LATER = enum.auto()  # after a first round of rewriting, which takes it for a variable
    PERHAPS = enum.auto()


class KernelContents(NamedTuple):
    """The values that may be computed in one kernel with a value, on the way to it."""

    # Its products and sums by their labels, with the operation that last moved each.
    terms: Mapping[int, Hashable] = MappingProxyType({})
    data: HostExprs = NONE  # the varying constants
    moved: HostExprs = NONE  # those of them that came before a slice, a join or the like


class XlaValue(NamedTuple):
    """The interpreter's abstract value: what XLA may know of one variable.

    `expr` is set if the host can compute it. A broadcast of one number has that number's `expr`.
    """

    forms: Forms = MappingProxyType({})
    expr: HostExpr | None = None
    folded: FoldStage = FoldStage.FROM_THE_START
    label: int = 0  # a value number: the same for two values that XLA may find to be one
    kernel: KernelContents = KernelContents()

    def may_be(self, *forms: Form) -> bool:
        return any(form in self.forms for form in forms)

    def exprs(self, *forms: Form) -> HostExprs:
        """Returns the varying constants that give this value one of `forms`."""
        return NONE.union(*[self.forms.get(form, NONE) for form in forms])

    def only(self, *forms: Form) -> Forms:
        return {form: self.forms[form] for form in forms if form in self.forms}

    def without(self, *forms: Form) -> Forms:
        return {form: exprs for form, exprs in self.forms.items() if form not in forms}

    def no_earlier_than(self, stage: FoldStage) -> "XlaValue":
        """Returns this value as one that is a constant at `stage` at the earliest."""
        return self._replace(folded=max(self.folded, stage))


def join(*several: Forms) -> Forms:
    """Returns the union of several sets of forms, and of the constants behind each form."""
    joined: dict[Form, HostExprs] = {}
    for forms in several:
        for form, exprs in forms.items():
            joined[form] = joined.get(form, NONE) | exprs
    return joined

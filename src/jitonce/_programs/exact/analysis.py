"""What a run through a jaxpr finds out about its varying constants."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jitonce._compat import jaxprs
from jitonce._programs.exact.context import DeclineReason, Operation, ValueConstraints, operation_of
from jitonce._programs.exact.forms import HostExprs, XlaValue
from jitonce._programs.exact.host import HostExpr, HostValues
from jitonce._programs.exact.scope import EqnInScope, EqnPath, JaxprScope
from jitonce._programs.lifting import CallPath
from jitonce._programs.numbers import INDEX
from jitonce._programs.outline import OperandIndex
from jitonce._programs.sites import operation_and_line

SpecialValues = Sequence[float] | None  # the `special` of a `ExactRule`


class ValueDecline(NamedTuple):
    """Why and where a value is declined. `line` is None if no code of the user's leads there."""

    reason: DeclineReason
    operation: str
    line: str | None

    @classmethod
    def at(cls, reason: DeclineReason, site: EqnPath) -> "ValueDecline":
        return cls(reason, *operation_and_line(site))


class UnfoldedUse(NamedTuple):
    """A use of a constant that XLA does not fold, and where an argument could replace it."""

    expr: HostExpr
    aval: Any
    site: EqnPath
    is_reciprocal: bool = False


class Analysis:
    """Collects the uses of varying constants, the constraints on them, and those declined."""

    def __init__(self, values: HostValues) -> None:
        self.uses: dict[tuple[CallPath, OperandIndex], UnfoldedUse] = {}  # of varying constants
        self.constraints: dict[HostExpr, ValueConstraints] = {}  # on any constant that XLA looks at
        self.declined: dict[HostExpr, tuple[DeclineReason, EqnPath]] = {}
        self.constant_work: set[CallPath] = set()  # jaxprs in loops that work on constants alone
        self.risks_hoisting = False  # An argument may make XLA move such work out of its loop.
        self._values = values
        # By label, the numbers that are computed straight from varying ones, and their users.
        self._scalars: dict[int, dict[HostExpr, EqnPath]] = {}
        self._users: dict[int, set[Hashable]] = {}

    def trial(self) -> "Analysis":
        """Returns an empty analysis of the same data, for a run that may be thrown away."""
        return Analysis(self._values)

    def decline(self, exprs: HostExprs, reason: DeclineReason, site: EqnPath) -> None:
        """Keeps those of `exprs` that vary compiled in. The first reason for each is kept."""
        for expr in exprs:
            if expr.sources:
                self.declined.setdefault(expr, (reason, site))

    def constraints_on(self, expr: HostExpr) -> ValueConstraints:
        return self.constraints.setdefault(expr, ValueConstraints())

    def note_use(
        self,
        here: EqnInScope,
        position: int,
        special: SpecialValues,
        reciprocal: HostExpr | None = None,
    ) -> None:
        """Notes that an operand is used as it is, or as its `reciprocal`, if it is a constant."""
        if (expr := reciprocal or here.operands[position].expr) is not None:
            atoms = here.eqn.invars
            aval = atoms[position].aval if position < len(atoms) else INDEX
            others = sorted(operand.label for operand in here.operands if operand.expr is None)
            use = UnfoldedUse(expr, aval, here.site, reciprocal is not None)
            operation = operation_of(here.eqn), *others
            self._note(here.scope, (here.at, position), use, operation, special)

    def note_results(
        self, scope: JaxprScope, results: Sequence[XlaValue], special: SpecialValues
    ) -> None:
        """Notes the uses of constants as results of a jaxpr."""
        at = len(scope.outline.eqns)
        self.note_user(results, (scope.path, at))
        for position, (value, atom) in enumerate(zip(results, jaxprs.opened(scope.jaxpr).outvars)):
            if value.expr is not None:
                use = UnfoldedUse(value.expr, atom.aval, scope.site)
                self._note(scope, (at, position), use, ("return",), special)

    def _note(
        self,
        scope: JaxprScope,
        place: OperandIndex,
        use: UnfoldedUse,
        operation: Operation,
        special: SpecialValues,
    ) -> None:
        expr, value = use.expr, self._values[use.expr]
        if special is not None:
            self.constraints_on(expr).operations.add(operation)
            self.constraints_on(expr).special.update(special)
        if not expr.sources:
            return
        self.uses[scope.path, place] = use
        is_plain = value.dtype.kind in "iu" or value.dtype in (np.float32, np.float64)
        if special is not None and not value.ndim and not is_plain:
            reason = DeclineReason.BRANCH if value.dtype == bool else DeclineReason.TYPE
            self.decline(frozenset([expr]), reason, use.site)
        if scope.setting.is_spread and use.aval.shape:
            self.decline(frozenset([expr]), DeclineReason.DEVICES, use.site)

    def note_scalar(self, label: int, exprs: HostExprs, site: EqnPath) -> None:
        """Notes that the scalar with `label` is computed directly from the varying `exprs`."""
        if exprs:
            self._scalars.setdefault(label, {}).update(dict.fromkeys(exprs, site))

    def note_user(self, operands: Sequence[XlaValue], user: Hashable) -> None:
        """Notes a user of `operands`, and declines the constants of a scalar with two users.

        XLA repeats an operation on a number and a constant in each kernel that uses it. With an
        argument for the constant it may not, and LLVM then fuses other products.
        """
        for label in {operand.label for operand in operands} & self._scalars.keys():
            self._users.setdefault(label, set()).add(user)
            if len(self._users[label]) > 1:
                for expr, site in self._scalars[label].items():
                    self.decline(frozenset([expr]), DeclineReason.FUSED, site)
